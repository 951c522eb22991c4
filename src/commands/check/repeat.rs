//! The command that runs some of a check's drills again.

use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::analysis::check::drill::NamedDrill;
use crate::model::redact::{MASK, Redactor, holds_token, is_scheme, names_secret_option, passwords, without_scheme};
use crate::model::words::shell_word;
use crate::net::target::Target;

/// The fields of a scenario that are sent as they are written.
const SENT_FIELDS: [&str; 4] = ["headers", "query", "body", "path"];

/// `arguments` are those of this check, without the name of quotabench itself.
pub fn command(arguments: &[OsString], drills: &[NamedDrill], mask: &Redactor) -> String {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let (own, program) = words.split_at(words.iter().position(|word| word == "--").unwrap_or(words.len()));
    let (mut own, mut shown) = (own.iter().map(|word| &**word), Vec::new());
    while let Some(word) = own.next() {
        let (flag, joined) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
        let mut value = || joined.or_else(|| own.next()).unwrap_or_default();
        match flag {
            "--json" => {}
            "--out" | "--only" => drop(value()),
            "--upstream" => shown.extend([flag.to_owned(), upstream(value())]),
            "--set" => shown.extend([flag.to_owned(), setting(value(), mask)]),
            _ => shown.push(word.to_owned()),
        }
    }
    let only = drills.iter().flat_map(|drill| ["--only".to_owned(), drill.to_string()]);
    let flags = [""].into_iter().chain(program.iter().map(|word| &**word));
    let program = program.iter().zip(flags).map(|(word, flag)| argument(flag, word, mask));
    let words = shown.into_iter().chain(only).map(|word| shell_word(&word)).chain(program);
    words.fold("quotabench".to_owned(), |line, word| format!("{line} {word}"))
}

fn upstream(url: &str) -> String {
    let shown = |target: Target| target.without_secrets().map_or_else(|| format!("{target}/{MASK}"), str::to_owned);
    url.parse().map_or(MASK.to_owned(), shown)
}

/// Anything that a request holds may be a secret.
fn setting(assignment: &str, mask: &Redactor) -> String {
    let (field, value) = assignment.split_once('=').unwrap_or((assignment, ""));
    let is_sent = assignment.split(['.', '=', '{', ',', ' ']).any(|name| SENT_FIELDS.contains(&name));
    let is_plain = value == "off" || is_reference(value) || !(is_sent || is_secret("", value, mask));
    if is_plain { assignment.to_owned() } else { format!("{field}={MASK}") }
}

/// One of the program's arguments, quoted for a shell. It is masked whole, since nothing shows where a secret ends.
fn argument(before: &str, word: &str, mask: &Redactor) -> String {
    let masked = mask.text(word);
    let variable = masked.strip_prefix("[$").and_then(|name| name.strip_suffix(']'));
    match (variable.filter(|name| std::env::var(name).is_ok_and(|value| value == word)), word.split_once('=')) {
        _ if !is_secret(before, word, mask) => shell_word(word),
        (Some(name), _) => format!("\"${name}\""),
        (_, Some((flag, _))) if flag.starts_with("--") && !flag.contains(' ') => shell_word(&format!("{flag}={MASK}")),
        _ => shell_word(MASK),
    }
}

/// `$API_KEY` or `{{env.KEY}}`, which only name a secret.
fn is_reference(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(\$\{?[A-Z_][A-Z\d_]*\}?|\{\{[\w. ]+\}\})$").expect("the pattern is valid"));
    REFERENCE.is_match(without_scheme(value))
}

/// By the flag `before` it, by a name inside it, or by its form. A script is one if any of its words is.
fn is_secret(before: &str, word: &str, mask: &Redactor) -> bool {
    static NAMED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([\w-]+)\\?["']?\s*[:=]\s*\\?["']?"#).expect("the pattern is valid"));
    let is_port = |text: &str| text.split(':').all(|part| part.parse::<u16>().is_ok());
    let is_flags_value = match before {
        "-u" | "--user" => word.contains(':') && !word.rsplit(':').next().is_some_and(is_reference),
        "-p" => !is_port(word),
        flag => flag.starts_with('-') && !flag.starts_with("--no-") && !flag.contains('=') && names_secret_option(flag),
    };
    let is_joined_password = word.strip_prefix("-p").is_some_and(|rest| {
        !is_port(rest) && rest.contains(|letter: char| letter.is_ascii_digit() || letter.is_uppercase())
    });
    let has_named_value = NAMED.captures_iter(word).any(|found| {
        let mut rest = word[found.get(0).map_or(0, |name| name.end())..].split([' ', '"', '\'', '&', ';', '\\']);
        names_secret_option(&found[1])
            && rest.find(|value| !is_scheme(value)).is_some_and(|value| !value.is_empty() && !is_reference(value))
    });
    let has_secret_word = || {
        let words = shlex::split(word).filter(|words| words.len() > 1).unwrap_or_default();
        words.windows(2).any(|pair| is_secret(&pair[0], &pair[1], mask))
    };
    let has_token = word.split([' ', '=']).any(|part| holds_token(part) && !is_file(part));
    !Path::new(word).exists()
        && !is_reference(word)
        && (mask.text(word) != word
            || (is_flags_value && !word.starts_with("--"))
            || is_joined_password
            || passwords(word).any(|password| !is_reference(password))
            || has_named_value
            || has_token
            || has_secret_word())
}

/// One that is there, or is to be written.
fn is_file(name: &str) -> bool {
    let extension = Path::new(name).extension().and_then(|extension| extension.to_str());
    Path::new(name).exists() || (!name.contains(':') && extension.is_some_and(|extension| extension.len() <= 5))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_names_its_drills_and_no_secret() {
        let line = "check a.toml --json --out=x --only 500:1:b --set api.rules.key-pause=off -- run --token hush -H";
        let words = line.split(' ').chain(["Authorization: Bearer hush", "https://a.test/?api_key=hush&n=1", "$KEY"]);
        let drills = ["wait-60s:2:GET /a".parse().unwrap()];
        assert_eq!(
            command(&words.map(OsString::from).collect::<Vec<_>>(), &drills, &Redactor::default()),
            "quotabench check a.toml --set api.rules.key-pause=off --only 'wait-60s:2:GET /a' -- run --token '[masked]' -H \
             '[masked]' '[masked]' '$KEY'"
        );
    }

    #[test]
    fn a_secret_is_masked_by_where_it_stands_or_by_its_form() {
        for (given, shown) in [
            ("--upstream http://u:hush@a.test --", "--upstream 'http://a.test/[masked]' --"),
            ("--upstream=http://a.test/v1?k=hush --", "--upstream 'http://a.test/[masked]' --"),
            ("--upstream http://a.test/hooks/T01Zq85xk --", "--upstream 'http://a.test/[masked]' --"),
            ("--upstream http://a.test/v1 --", "--upstream http://a.test/v1 --"),
            ("--set api.headers.X-Tenant=hush --", "--set 'api.headers.X-Tenant=[masked]' --"),
            ("--set=api.operations.a={query={t='hush'}} --", "--set 'api.operations.a=[masked]' --"),
            ("--set api.headers={A='hush',B='{{uuid}}'} --", "--set 'api.headers=[masked]' --"),
            ("--set api.headers.X-Key={{env.K}} --", "--set 'api.headers.X-Key={{env.K}}' --"),
            (
                "--set keys.main.env=KEY --set api.catalog.path=off --",
                "--set keys.main.env=KEY --set api.catalog.path=off --",
            ),
            ("-- sync -p hush -p 8080 ghp_Zq82xkQm4Lr7", "-- sync -p '[masked]' -p 8080 '[masked]'"),
            (
                "-- python3.11 sync_v2.py --since 2027-01-31T02:00:00Z",
                "-- python3.11 sync_v2.py --since 2027-01-31T02:00:00Z",
            ),
        ] {
            let words: Vec<_> = given.split(' ').map(OsString::from).collect();
            assert_eq!(command(&words, &[], &Redactor::default()), format!("quotabench {shown}"));
        }
    }

    #[test]
    fn a_programs_argument_is_masked_whole_or_left_to_be_run() {
        let shown = |line: &str| {
            let words = ["--".to_owned()].into_iter().chain(shlex::split(line).unwrap());
            command(&words.map(OsString::from).collect::<Vec<_>>(), &[], &Redactor::default())
        };
        for line in [
            "curl -u admin:hush",
            "sync --password 'a long hush'",
            "sync --pwd=a&hush",
            "sync --password '$hush'",
            "mysql -phush2",
            "env MYSQL_PWD=hush sync",
            "curl -H 'Cookie: a=b; sid=hush'",
            "curl -H 'Authorization: ApiKey hush'",
            r#"curl -d '{"password": "hush"}'"#,
            "sync postgres://app:p@hush@db",
            "sync postgres://app:a/hush@db",
            "sync app:hush@tcp/db",
            "sh -c 'sync --token hush'",
        ] {
            assert!(shown(line).contains(MASK) && !shown(line).contains("hush"), "{}", shown(line));
        }
        for line in [
            "python3 -u sync.py --max-tokens 500 --author ann --key-file a.toml --key-env API_KEY --no-auth basic",
            "sync --out out/export20270104.csv -parallel -p 8080:80",
            r#"sh -c 'curl -H "Authorization: Bearer $API_KEY" "$API_URL/a?api_key=${API_KEY}&n=1"'"#,
        ] {
            assert_eq!(shlex::split(&shown(line)).unwrap()[2..], shlex::split(line).unwrap());
        }
    }
}
