//! Keeps secrets out of text that comes from outside: a program's output, a path, a command line.
//!
//! A value is a secret by where it came from. Anything in the environment may be one, whatever its variable is called.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use regex_lite::Regex;
use tiny_sort::stable::sort_by_key;

use super::words::{clipped, printable};

pub const MASK: &str = "[masked]";
/// A shorter value is masked only where it stands as a word, or it would blot out parts of other words.
const SHORTEST_ANYWHERE: usize = 6;
/// Variables that describe the machine.
const PUBLIC_VARIABLES: [&str; 10] =
    ["LANG", "LANGUAGE", "LC_ALL", "TERM", "COLORTERM", "USER", "LOGNAME", "HOSTNAME", "TZ", "NO_PROXY"];

/// Whether the name of a variable, a header, a field or a flag says that its value is a secret.
pub fn sounds_secret(name: &str) -> bool {
    const PARTS: [&str; 9] = ["key", "token", "secret", "passw", "credential", "auth", "cookie", "bearer", "signature"];
    const WORDS: [&str; 8] = ["creds", "pat", "pass", "pw", "pwd", "pin", "otp", "dsn"];
    let name = name.to_lowercase();
    PARTS.iter().any(|part| name.contains(part))
        || name.split(|letter: char| !letter.is_alphanumeric()).any(|word| WORDS.contains(&word))
}

/// Names with their separators removed, under which a request's content has a password or else a token.
const PASSWORD_ENDINGS: &str = "secret password passwd passphrase pwd";
const TOKEN_ENDINGS: &str = "token credential credentials cookie authorization jwt signature apikey accesskey \
                             secretkey privatekey sessionid assertion";

fn has_ending(name: &str, endings: &str) -> bool {
    let name: String =
        name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect();
    let is_cursor =
        ["pag", "next", "continuation", "sync"].iter().any(|word| name.contains(word)) && name.ends_with("token");
    endings.split(' ').any(|ending| name.ends_with(ending)) && !is_cursor
}

/// Like [`sounds_secret`] for a request's content, where a `keyword`, an `author` and `max_tokens` are none.
pub fn names_secret(name: &str) -> bool {
    has_ending(name, PASSWORD_ENDINGS) || has_ending(name, TOKEN_ENDINGS)
}

/// Like [`sounds_secret`] for a flag, where `--key-file`, `--author` and `--max-tokens` are none.
pub fn names_secret_option(name: &str) -> bool {
    const OTHERS: [&str; 8] = ["file", "path", "env", "max", "no", "author", "keyword", "keywords"];
    let lower = name.to_lowercase();
    let mut words = lower.split(['-', '_']).filter(|word| !word.is_empty());
    let is_other = |word: Option<&str>| word.is_some_and(|word| OTHERS.contains(&word));
    names_secret(name) || (sounds_secret(name) && !is_other(words.next()) && !is_other(words.next_back()))
}

/// Whether a word is one of those that stand before the secret in an `Authorization` value.
#[inline]
pub fn is_scheme(word: &str) -> bool {
    ["bearer", "basic", "token", "apikey"].iter().any(|scheme| scheme.eq_ignore_ascii_case(word))
}

/// The secret in an `Authorization` value.
pub fn without_scheme(value: &str) -> &str {
    let length = value.bytes().take("bearer ".len()).position(|byte| !byte.is_ascii_alphabetic());
    match length.map(|length| value.split_at(length)) {
        Some((word, rest)) if is_scheme(word) && rest.starts_with(char::is_whitespace) => rest.trim_start(),
        _ => value,
    }
}

/// Whether a value is made up as a token is, and so is no word, flag or phrase.
pub fn looks_like_token(value: &str) -> bool {
    let value = without_scheme(value);
    value.len() >= SHORTEST_ANYWHERE && !is_word(value) && !value.contains([' ', '<'])
}

/// Whether text has a long run of letters and digits that is neither a word nor a number.
pub fn holds_token(text: &str) -> bool {
    let is_made_up = |run: &str| run.len() >= 8 && run.contains(char::is_alphabetic) && !is_word(run);
    text.split(|letter: char| !letter.is_ascii_alphanumeric()).any(is_made_up)
}

/// What stands in `user:PASSWORD@`. A list of hosts, a JDBC URL and Go's DSNs are no URLs to a parser.
pub fn passwords(text: &str) -> impl Iterator<Item = &str> {
    static PASSWORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"//[^\s/:@]*:([^\s,]+)@|^[^\s/:@]*:([^\s/]+)@").expect("the pattern is valid"));
    PASSWORD.captures_iter(text).filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()))
}

/// The values that are named as secrets and could be, in JSON, GraphQL, XML, a form or a query. A `{{gap}}` could be.
pub fn secret_fields(text: &str) -> impl Iterator<Item = &str> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        let values = [
            r#"["']?\s*[:=]\s*"((?:[^"\\]|\\.)+)""#,
            r#":\s*\\"([^"\\]+)\\""#,
            r#"["']:\s*(\{\{[^"}]+\}\}|\d+)"#,
            r#"=([^\s&"']+)"#,
            r"(?:\s[^<>]*)?>([^<]+)</",
        ];
        Regex::new(&format!(r"([\w.-]+)(?:{})", values.join("|"))).expect("the pattern is valid")
    });
    // A field that is no secret may hold one, as a GraphQL query does.
    let mut from = 0;
    let fields = std::iter::from_fn(move || {
        let field = FIELD.captures_at(text, from)?;
        let (name, value) = (field.get(1)?, field.iter().skip(2).flatten().next()?);
        from = name.end();
        Some((name.as_str(), value.as_str()))
    });
    let is_secret = |&(name, value): &(&str, &str)| match name {
        "key" => value.len() >= 20 && looks_like_token(value) && !value.contains(['/', '{']),
        _ if has_ending(name, PASSWORD_ENDINGS) => !["true", "false", "0", "1"].contains(&value),
        _ => has_ending(name, TOKEN_ENDINGS) && (value.contains("{{") || looks_like_token(value)),
    };
    fields.filter(is_secret).map(|(_, value)| value)
}

/// Collects secrets, and then masks them in any of their usual spellings.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// Each spelling, and what to show for it.
    spellings: Vec<(String, String)>,
    matcher: std::sync::OnceLock<Option<AhoCorasick>>,
}

impl Redactor {
    /// A key, a token or a password.
    pub fn add(&mut self, secret: &str) {
        self.add_spellings(secret, MASK);
    }

    /// The value shows as `[$NAME]`, and so do the parts of it that a program may print alone.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        let is_switch =
            ["0", "1", "true", "false", "yes", "no", "on", "off", "none", "null"].contains(&&*value.to_lowercase());
        if PUBLIC_VARIABLES.contains(&&*name.to_uppercase()) || is_switch || (value.len() < 4 && !sounds_secret(name)) {
            return;
        }
        let mask = format!("[${name}]");
        self.add_spellings(value, &mask);
        // Such as `user:PASSWORD`, but not `host:80`.
        let is_pair = |(_, rest): &(&str, &str)| !value.contains([' ', '/']) && rest.contains(char::is_alphabetic);
        let url = url::Url::parse(value).ok();
        let in_url = url.as_ref().and_then(url::Url::password);
        for password in
            passwords(value).chain(in_url).chain(value.split_once(':').filter(is_pair).map(|(_, rest)| rest))
        {
            self.add_spellings(&percent_encoding::percent_decode_str(password).decode_utf8_lossy(), &mask);
        }
        // Lists, connection strings, URLs, JSON and PEM files all hold their secrets between such marks.
        let parts = value.split(|letter: char| letter.is_whitespace() || "\",;:=&?@/".contains(letter));
        let mut is_named_secret = false;
        for part in parts.filter(|part| !part.is_empty() && *part != value) {
            if is_named_secret || (part.len() >= SHORTEST_ANYWHERE && (!is_word(part) || sounds_secret(name))) {
                self.add_spellings(part, &mask);
            }
            is_named_secret = is_word(part) && sounds_secret(part);
        }
    }

    fn add_spellings(&mut self, secret: &str, mask: &str) {
        let secret = secret.trim();
        let json = serde_json::Value::from(secret).to_string();
        let in_form: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        let mut spellings =
            vec![secret.to_owned(), json[1..json.len() - 1].to_owned(), in_form.replace('+', "%20"), in_form];
        // In base64 a secret is spelt in three ways, by how many bytes stand before it.
        spellings.extend((0..3).filter_map(|skipped| {
            let bytes = secret.as_bytes().get(skipped..)?;
            Some(BASE64_STANDARD_NO_PAD.encode(&bytes[..bytes.len() / 3 * 3])).filter(|text| text.len() >= 8)
        }));
        spellings.dedup();
        self.spellings
            .extend(spellings.into_iter().filter(|text| !text.is_empty()).map(|text| (text, mask.to_owned())));
        self.matcher = std::sync::OnceLock::new();
    }

    pub fn text(&self, text: &str) -> String {
        static PASSWORD_IN_URL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(://[^\s/:]*):[^\s/]+@").expect("the pattern is valid"));
        let build = || AhoCorasick::new(self.spellings.iter().map(|(spelling, _)| spelling)).ok();
        let Some(matcher) = self.matcher.get_or_init(build) else { return MASK.to_owned() };
        let is_edge = |neighbour: Option<char>| neighbour.is_none_or(|letter| !letter.is_alphanumeric());
        let mut found: Vec<_> = (matcher.find_overlapping_iter(text))
            .filter(|one| {
                one.len() >= SHORTEST_ANYWHERE
                    || (is_edge(text[..one.start()].chars().next_back()) && is_edge(text[one.end()..].chars().next()))
            })
            .collect();
        sort_by_key(&mut found, |one| (one.start(), std::cmp::Reverse(one.end()), one.pattern()));
        let (mut shown, mut copied) = (String::new(), 0);
        for one in found {
            if one.start() >= copied {
                shown.extend([&text[copied..one.start()], &self.spellings[one.pattern().as_usize()].1]);
            }
            copied = copied.max(one.end());
        }
        shown += &text[copied..];
        if shown.contains("://") {
            PASSWORD_IN_URL.replace_all(&shown, format!("$1:{MASK}@")).into_owned()
        } else {
            shown
        }
    }
}

/// Whether showing a name would give a secret away.
#[inline]
pub fn reveals(name: &str, secret: &str) -> bool {
    (name == secret && !secret.is_empty()) || (secret.len() >= SHORTEST_ANYWHERE && name.contains(secret))
}

/// A request's path with `{id}` for each segment that may be an id or a token, or that holds `key`.
pub fn route(path: &str, key: Option<&str>) -> String {
    let holds_key = |segment: &str| key.is_some_and(|key| reveals(segment, key));
    let segments = path.split('/').take(12);
    let shown: Vec<_> =
        segments.map(|segment| if is_word(segment) && !holds_key(segment) { segment } else { "{id}" }).collect();
    clipped(&printable(&shown.join("/")), 120)
}

/// Whether a segment reads as part of a route, and not as an identifier or a token: `contacts.list`, `v2`, `2027-01`.
fn is_word(segment: &str) -> bool {
    let is_plain = |part: &str| {
        let letters = part.trim_end_matches(|c: char| c.is_ascii_digit());
        let capitals = letters.chars().filter(|c| c.is_uppercase()).count();
        letters.chars().all(char::is_alphabetic)
            && (part.is_empty() || !letters.is_empty())
            && part.len() - letters.len() <= 2
            && letters.len() <= if capitals == 0 { 15 } else { 28 }
            && capitals * 4 <= letters.len() + 3
    };
    let is_dated_version = segment.len() == 7 && segment.starts_with("20") && segment.as_bytes()[4] == b'-';
    is_dated_version || (segment.len() <= 40 && segment.split(['.', '-', '_', ':']).all(is_plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(variables: &[(&str, &str)], text: &str) -> String {
        let mut redactor = Redactor::default();
        variables.iter().for_each(|(name, value)| redactor.add_variable(name, value));
        redactor.text(text)
    }

    #[test]
    fn a_value_from_the_environment_is_masked_whatever_its_name() {
        let variables =
            [("GH_PAT", "ghp_Zq82xk"), ("FOO", "hunter"), ("DB_PASSWORD", "x7"), ("CI", "true"), ("AUTO_PIN", "0")];
        assert_eq!(
            shown(&variables, "ghp_Zq82xk hunter x7 ax7 true 1.0"),
            "[$GH_PAT] [$FOO] [$DB_PASSWORD] ax7 true 1.0"
        );
    }

    #[test]
    fn so_are_the_secrets_inside_a_value() {
        for (value, printed) in [
            ("postgres://app:p%40ss@db.example.test/x", "p@ss"),
            ("https://hooks.example.test/T01/Zq84xkQm4Lr7?sig=Ab3dE6gH", "Zq84xkQm4Lr7"),
            ("host=db password=tiger", "tiger"),
            ("mongodb://app:Sunshine99@a:27017,b:27017/x", "Sunshine99"),
            ("jdbc:mysql://root:Sunshine99@db/x", "Sunshine99"),
            ("admin:Sunshine99", "Sunshine99"),
            ("smtp://me@example.test:tiger@mail.example.test", "tiger"),
            ("root:tiger@tcp(db)/x", "tiger"),
            (r#"{"client_secret": "abcd"}"#, "abcd"),
            ("-----BEGIN KEY-----\nMIIEvQIBADANBg\n-----END KEY-----", "MIIEvQIBADANBg"),
        ] {
            assert_eq!(shown(&[("X", value)], &format!("saw {printed}.")), "saw [$X].");
        }
        assert_eq!(shown(&[], "at redis://:pw1@cache.example.test"), "at redis://:[masked]@cache.example.test");
    }

    #[test]
    fn a_secret_is_masked_in_a_url_in_json_and_in_basic_credentials() {
        let secret = "s3cr/et \"value\"+0123456789";
        let mut redactor = Redactor::default();
        redactor.add(secret);
        assert_eq!(redactor.text("?k=s3cr%2Fet+%22value%22%2B0123456789"), "?k=[masked]");
        assert_eq!(redactor.text(&serde_json::json!([secret]).to_string()), r#"["[masked]"]"#);
        for user in ["", "a", "ab"] {
            assert!(redactor.text(&BASE64_STANDARD_NO_PAD.encode(format!("{user}:{secret}"))).len() < 20);
        }
    }

    #[test]
    fn secret_fields_are_found_in_any_notation_and_lookalikes_are_not() {
        for (text, secret) in [
            (r#"{"client_secret": "a\"b"}"#, r#"a\"b"#),
            (r#"{"in": {"apiKey":{{env.K}}}}"#, "{{env.K}}"),
            (r#"{"api_key": 1234567890}"#, "1234567890"),
            (r#"{"query": "mutation { login(password: \"tiger\") { id } }"}"#, "tiger"),
            (r#"{"token": "bearer Zq85xk"}"#, "bearer Zq85xk"),
            (r#"{"authorization": "Basic Zq85xk"}"#, "Basic Zq85xk"),
            ("/a?n=1&access_token=Zq85xk", "Zq85xk"),
            ("/a?key=AbcdZq85xkZq85xkZq85xk", "AbcdZq85xkZq85xkZq85xk"),
            (r#"<Password Type="text">tiger</Password>"#, "tiger"),
        ] {
            assert_eq!(Vec::from_iter(secret_fields(text)), [secret]);
        }
        let others = r#"{"max_tokens": "900000", "author": "x1y2z3", "stop_token": "</s>", "email_signature": "Best regards"}
            /a?sellToken=ETH&has_password=false&page_token=Zq85xk&key=name"#;
        assert_eq!(secret_fields(others).next(), None);
    }

    #[test]
    fn a_route_shows_no_id_or_token() {
        assert_eq!(route("/v2/services/T0001B0002Zq84hook/items/17", None), "/v2/services/{id}/items/{id}");
        assert_eq!(route("/bot-password/send", Some("password")), "/{id}/send");
    }
}
