//! The command that runs some of a check's drills again.

use std::ffi::OsString;
use std::path::Path;

use crate::analysis::check::drill::NamedDrill;
use crate::model::redact::{MASK, Redactor, holds_token, is_scheme, sounds_secret};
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
    let words = shown.into_iter().chain(only).chain(without_secrets(program.iter().map(|word| &**word), mask));
    words.fold("quotabench".to_owned(), |line, word| format!("{line} {}", shell_word(&word)))
}

fn upstream(url: &str) -> String {
    let shown = |target: Target| target.without_secrets().map_or_else(|| format!("{target}/{MASK}"), str::to_owned);
    url.parse().map_or(MASK.to_owned(), shown)
}

/// Anything that a request holds may be a secret, unless it is a `{{gap}}`.
fn setting(assignment: &str, mask: &Redactor) -> String {
    let (field, value) = assignment.split_once('=').unwrap_or((assignment, ""));
    let is_sent = assignment.split(['.', '=', '{', ',', ' ']).any(|name| SENT_FIELDS.contains(&name));
    match is_sent && value != "off" {
        true if value.contains("{{") => without_secrets([assignment].into_iter(), mask).collect(),
        true => format!("{field}={MASK}"),
        false => format!("{field}={}", without_secrets([value].into_iter(), mask).collect::<String>()),
    }
}

/// Masks known secrets, what is made up as a token is, and whatever follows a flag or a name that sounds like a
/// secret's. A variable's name is no secret, and nor is a file's.
fn without_secrets<'a>(words: impl Iterator<Item = &'a str>, mask: &Redactor) -> impl Iterator<Item = String> {
    let (mut is_value, mut is_port_or_password) = (false, false);
    let mut piece = move |piece: &str| {
        let text = piece.trim_end_matches(is_mark);
        let is_scheme = is_scheme(text);
        if text.is_empty() {
            return piece.to_owned();
        }
        let is_named = (is_value && !is_scheme) || (is_port_or_password && text.parse::<u16>().is_err());
        let is_hidden = ((is_named && !text.starts_with('-')) || (holds_token(text) && !Path::new(text).exists()))
            && !text.starts_with(['$', '{'])
            && !text.contains("[$");
        let is_name = text.starts_with('-') || piece.ends_with(['=', ':']) || is_scheme;
        is_value = is_name && (sounds_secret(text) || is_scheme || ["-u", "--user"].contains(&text));
        is_port_or_password = text == "-p";
        if is_hidden { format!("{MASK}{}", &piece[text.len()..]) } else { piece.to_owned() }
    };
    words.map(move |word| mask.text(word).split_inclusive(is_mark).map(&mut piece).collect())
}

fn is_mark(letter: char) -> bool {
    letter.is_whitespace() || "=:&?\"'".contains(letter)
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
             'Authorization: Bearer [masked]' 'https://a.test/?api_key=[masked]&n=1' '$KEY'"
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
    fn a_secret_is_masked_after_any_scheme() {
        for scheme in ["Bearer", "basic", "Token", "ApiKey"] {
            let words = ["check", "--", "curl", "-H", &format!("Authorization: {scheme} hush")].map(OsString::from);
            assert!(command(&words, &[], &Redactor::default()).ends_with(&format!("{scheme} [masked]'")), "{scheme}");
        }
    }
}
