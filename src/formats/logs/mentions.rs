//! What a line that gives no request seems to be about. Nothing found here is counted: it can only raise a doubt.

use std::cell::LazyCell;
use std::net::IpAddr;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

fn finder(words: &str) -> AhoCorasick {
    AhoCorasick::builder().ascii_case_insensitive(true).build(words.split('|')).expect("the words are few")
}

/// The places of the numbers of three digits that stand alone, and are no part of a time, an address or a path.
fn lone_numbers(text: &str) -> impl Iterator<Item = (usize, u16)> {
    let bytes = text.as_bytes();
    let starts = (0..bytes.len().saturating_sub(2)).filter(move |&at| bytes[at..at + 3].iter().all(u8::is_ascii_digit));
    starts.filter_map(move |at| {
        let is_joined_before = match bytes[..at] {
            [.., b'0'..=b'9', b':', b'0'..=b'9', b'0'..=b'9', b','] | [.., b'0'..=b'9', b'.' | b':' | b'-'] => true,
            [.., last] => last.is_ascii_alphanumeric() || last == b'/',
            [] => false,
        };
        let is_joined_after = match bytes[at + 3..] {
            [b'.' | b'-', b'0'..=b'9', ..] | [b' ', b'm', b's', ..] => true,
            [next, ..] => next.is_ascii_alphanumeric(),
            [] => false,
        };
        (!is_joined_before && !is_joined_after).then(|| Some((at, text[at..at + 3].parse().ok()?)))?
    })
}

fn has_path(text: &str) -> bool {
    text.contains("://") || text.as_bytes().windows(2).any(|pair| pair[1] == b'/' && b" \t\",;=".contains(&pair[0]))
}

fn has_request(text: &str) -> bool {
    ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"].iter().any(|method| text.contains(method)) && has_path(text)
}

/// Whether the line seems to be a server's record of a request, whole or cut short.
pub fn is_like_request(text: &str) -> bool {
    // nginx's error log quotes the request that its access log also has.
    if text.contains(", request: \"") {
        return false;
    }
    let has_status = || lone_numbers(text).any(|(_, number)| (200..600).contains(&number));
    text.split(' ').next().is_some_and(|first| first.parse::<IpAddr>().is_ok())
        || (has_request(text) && (text.contains("] \"") || has_status()))
}

pub fn has_words_of_refusal(text: &str) -> bool {
    static PHRASES: LazyLock<AhoCorasick> = LazyLock::new(|| {
        finder(
            "too many requests|toomanyrequests|too_many_requests|rate limited|rate-limited|rate_limited|ratelimited|\
             rate limit exceeded|rate_limit_exceeded|ratelimiterror|rate limit hit|rate limit reached|\
             rate exceeded|limitexceeded|quota_exceeded|throttled|throttlingexception|limiting requests|limiting connections|quota exceeded|\
             resource_exhausted|slow down|slowdown|slow_down|limit exceeded|limit reached|throughputexceeded|requestnotpermitted|\
             http429|error429",
        )
    });
    PHRASES.is_match(text)
}

/// Envoy's flag and Cloudflare's source for what a limiter refused, under whatever names they are logged.
pub fn has_flag_of_refusal(text: &str) -> bool {
    text.split([' ', '\t', '"', ',', ';', '=', '\\']).any(|word| word == "RL")
        || ["\"ratelimit\"]", "\"ratelimit\","].iter().any(|source| text.contains(source))
}

/// Whether the line speaks of a refusal, in words or by a status such as `own`.
pub fn speaks_of_refusal(text: &str, own: u16) -> bool {
    static LEADS: LazyLock<AhoCorasick> =
        LazyLock::new(|| finder("status|code|http|err|got|receiv|resp|return|fail|result|warn|answer|->"));
    static TROUBLES: LazyLock<AhoCorasick> =
        LazyLock::new(|| finder("warn|error|retry|retrie|backing off|backoff|sleep"));
    let is_request = LazyCell::new(|| has_request(text) || text.contains("://") || TROUBLES.is_match(text));
    let is_status = |at: usize| {
        let is_cell = text[..at].trim_end_matches(['"', ' ']).ends_with([',', ';', '\t', '|']);
        let before = text.as_bytes()[at.saturating_sub(200)..at].trim_ascii_end();
        let follows_path = before.rsplit(u8::is_ascii_whitespace).next().is_some_and(|word| word.starts_with(b"/"));
        is_cell || follows_path || LEADS.is_match(&text.as_bytes()[at.saturating_sub(16)..at]) || *is_request
    };
    let is_refusal = |number| number == 429 || number == 503 || (number == own && own >= 300);
    has_words_of_refusal(text) || lone_numbers(text).any(|(at, number)| is_refusal(number) && is_status(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_told_from_a_number_that_only_looks_like_one() {
        for line in [
            "WARN got 429, sleeping",
            r#"{"err":{"http":429}}"#,
            "GET /a 503",
            "/a 429",
            "1799834400,/a,429",
            "Rate limited; waiting",
            "WARNING Retrying after 429",
            "Backing off get(...) for 1.2s (429)",
            "failed: HTTP429",
            "API limit exceeded",
        ] {
            assert!(speaks_of_refusal(line, 429), "{line}");
        }
        for line in
            ["10:00:00,429 WARN slow", "saved 429 rows in /tmp", "GET /orders/429 took 429 ms", "error at 1.429 s"]
        {
            assert!(!speaks_of_refusal(line, 429), "{line}");
        }
    }
}
