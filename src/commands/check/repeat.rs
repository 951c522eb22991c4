//! The command that runs some of a check's drills again.

use std::ffi::OsString;

use super::secret_argument::{is_reference, is_secret};
use crate::analysis::check::drill::NamedDrill;
use crate::model::redact::{MASK, Redactor};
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
    if !is_secret(before, word, mask) {
        return shell_word(word);
    }
    let masked = mask.text(word);
    let variable = masked.strip_prefix("[$").and_then(|name| name.strip_suffix(']'));
    match (variable.filter(|name| std::env::var(name).is_ok_and(|value| value == word)), word.split_once('=')) {
        (Some(name), _) => format!("\"${name}\""),
        (_, Some((flag, _))) if flag.starts_with("--") && !flag.contains(' ') => shell_word(&format!("{flag}={MASK}")),
        _ => shell_word(MASK),
    }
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
    fn a_secret_is_masked_after_any_scheme() {
        for scheme in ["Bearer", "basic", "Token", "ApiKey"] {
            let words = ["check", "--", "curl", "-H", &format!("Authorization: {scheme} hush")].map(OsString::from);
            assert_eq!(
                command(&words, &[], &Redactor::default()),
                "quotabench check -- curl -H '[masked]'",
                "{scheme}"
            );
        }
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
            "sync --api-keys hush",
            "curl --user=admin:hush",
            "curl -uadmin:hush",
            "sync password: hush",
            r#"sh -c "echo it's; sync --token hush""#,
            "sync SG.Zq82xkQm4Lr7.hush",
            "sync --licenseKey hush",
            "env SECRET_KEY_BASE=hush sync",
            "sync --header 'Bearer hush'",
            "sync /a?user[password]=hush",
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
