//! Whether an argument on a command line may hold a secret.

use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::model::redact::{Redactor, holds_token, is_scheme, names_secret_option, passwords, without_scheme};

/// A longer argument is data, and is not searched.
const LONGEST_SHOWN: usize = 2000;

/// `$API_KEY` or `{{env.KEY}}`, which only name a secret.
pub fn is_reference(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(\$\{?[A-Z_][A-Z\d_]*\}?|\{\{[\w. ]+\}\})$").expect("the pattern is valid"));
    REFERENCE.is_match(without_scheme(value))
}

/// By the flag `before` it, by a name inside it, or by its form. A script is one if any of its words is.
pub fn is_secret(before: &str, word: &str, mask: &Redactor) -> bool {
    static NAMED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([\w-]+)\\?["'\]]?\s*[:=]\s*\\?["']?"#).expect("the pattern is valid"));
    if word.len() > LONGEST_SHOWN {
        return true;
    }
    let is_port = |text: &str| text.split(':').all(|part| part.parse::<u16>().is_ok());
    let is_flags_value = match before {
        "-u" | "--user" => word.contains(':') && !word.rsplit(':').next().is_some_and(is_reference),
        "-p" => !is_port(word),
        "Bearer" | "bearer" | "Basic" => true,
        name => (name.starts_with('-') || name.ends_with(':')) && !name.contains('=') && names_secret_option(name),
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
        let words = shlex::split(word).unwrap_or_else(|| word.split(' ').map(str::to_owned).collect());
        words.windows(2).any(|pair| is_secret(&pair[0], &pair[1], mask))
    };
    let joined = word.split_once('=').filter(|(flag, _)| flag.starts_with("--"));
    let joined = joined.or_else(|| Some(("-u", word.strip_prefix("-u")?)));
    let has_token = word.split([' ', '=']).any(|part| holds_token(part) && !is_file(part));
    !Path::new(word).exists()
        && !is_reference(word)
        && (mask.text(word) != word
            || (is_flags_value && !word.starts_with("--") && !is_scheme(word))
            || is_joined_password
            || passwords(word).any(|password| !is_reference(password))
            || has_named_value
            || has_token
            || joined.is_some_and(|(flag, value)| is_secret(flag, value, mask))
            || has_secret_word())
}

/// One that is there, or is to be written.
fn is_file(name: &str) -> bool {
    let extension = Path::new(name).extension().and_then(|extension| extension.to_str());
    Path::new(name).exists()
        || (!name.contains(|letter: char| letter == ':' || letter.is_uppercase())
            && extension.is_some_and(|extension| extension.len() <= 5))
}
