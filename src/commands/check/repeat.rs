//! The command that runs some of a check's drills again.

use std::borrow::Cow;
use std::ffi::OsString;

use crate::analysis::check::drill::NamedDrill;
use crate::model::redact::{Redactor, is_scheme, sounds_secret};
use crate::model::words::shell_word;

/// `arguments` are those of this check, without the name of quotabench itself.
pub fn command(arguments: &[OsString], drills: &[NamedDrill], mask: &Redactor) -> String {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let (own, program) = words.split_at(words.iter().position(|word| word == "--").unwrap_or(words.len()));
    let is_dropped = |flag: &str| ["--out", "--only"].contains(&flag);
    let own = own.iter().enumerate().filter(|&(place, word)| {
        let flag = word.split('=').next().unwrap_or_default();
        !is_dropped(flag) && flag != "--json" && !(place > 0 && is_dropped(&own[place - 1]))
    });
    let only = drills.iter().flat_map(|drill| ["--only".to_owned(), drill.to_string()]);
    // Of our own arguments, only a setting or a URL can hold a secret.
    let masked = |(_, word): (usize, &Cow<'_, str>)| {
        if word.contains(['=', '@']) {
            without_secrets([&**word].into_iter(), mask).collect()
        } else {
            word.to_string()
        }
    };
    let own = own.map(masked).chain(only);
    let words = own.chain(without_secrets(program.iter().map(|word| &**word), mask));
    words.fold("quotabench".to_owned(), |line, word| format!("{line} {}", shell_word(&word)))
}

/// Masks known secrets, and whatever follows a flag or a name that sounds like one. A variable's name is no secret.
fn without_secrets<'a>(words: impl Iterator<Item = &'a str>, mask: &Redactor) -> impl Iterator<Item = String> {
    let mut is_value = false;
    let mut piece = move |piece: &str| {
        let text = piece.trim_end_matches(is_mark);
        let is_scheme = is_scheme(text);
        if text.is_empty() {
            return piece.to_owned();
        }
        let is_hidden = is_value && !is_scheme && !text.starts_with(['$', '-']);
        let is_name = text.starts_with('-') || piece.ends_with(['=', ':']) || is_scheme;
        let is_setting = ["api.rules.", "api.limits.", "check."].iter().any(|table| text.starts_with(table))
            || text.ends_with(".env");
        is_value = is_name && !is_setting && (sounds_secret(text) || is_scheme || ["-u", "--user"].contains(&text));
        if is_hidden { format!("[masked]{}", &piece[text.len()..]) } else { piece.to_owned() }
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
    fn a_secret_is_masked_after_any_scheme() {
        for scheme in ["Bearer", "basic", "Token", "ApiKey"] {
            let words = ["check", "--", "curl", "-H", &format!("Authorization: {scheme} hush")].map(OsString::from);
            assert!(command(&words, &[], &Redactor::default()).ends_with(&format!("{scheme} [masked]'")), "{scheme}");
        }
    }
}
