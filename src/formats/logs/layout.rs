//! A program's own description of its lines: nginx's `log_format` or Apache's `LogFormat`.

use std::str::FromStr;

use super::columns::Columns;
use super::fields::LogField;
use super::record::Record;

/// Named values with fixed text between them.
#[derive(Clone, Debug)]
pub struct Layout {
    lead: String,
    /// Each value's name and the text after it.
    values: Vec<(String, String)>,
    /// Whether it has values that only a server knows.
    is_server_log: bool,
}

impl FromStr for Layout {
    type Err = &'static str;

    fn from_str(format: &str) -> Result<Self, Self::Err> {
        let format = format.trim().replace("\\\"", "\"").replace("\\t", "\t");
        let format = if format.contains('$') { format } else { from_apache(&format) };
        let mut parts = format.split('$');
        let lead = parts.next().unwrap_or_default().to_owned();
        let values: Vec<_> = parts.map(name_and_rest).collect();
        if values.is_empty() {
            return Err("write nginx's log_format, with its $variables, or Apache's LogFormat, in single quotes");
        }
        let is_server_log = values.iter().any(|(name, _)| {
            ["remote_addr", "time_local", "time_iso8601", "msec", "request_time"].contains(&name.as_str())
        });
        Ok(Self { lead, values, is_server_log })
    }
}

fn name_and_rest(part: &str) -> (String, String) {
    let bare = || part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()));
    let (name, rest) = part.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or_else(bare);
    (name.to_owned(), rest.to_owned())
}

/// The same layout in nginx's notation.
fn from_apache(format: &str) -> String {
    let directive = regex_lite::Regex::new(r"%[<>!,\d]*(?:\{([^}]*)\})?([a-zA-Z])").expect("the pattern is valid");
    let translated = directive.replace_all(format, |found: &regex_lite::Captures<'_>| {
        let name = match (found.get(1).map_or("", |argument| argument.as_str()), &found[2]) {
            ("", "t") => return "[${start}]".to_owned(),
            ("end:sec" | "end:msec" | "end:usec", "t") => "end",
            (argument, "t") if argument.ends_with("sec") => "start",
            (_, "h" | "a") => "remote_addr",
            (_, "u") => "remote_user",
            (_, "r" | "U") => "request",
            (_, "m") => "method",
            (_, "s") => "status",
            (_, "D") | ("us", "T") => "latency_us",
            ("ms", "T") => "latency_ms",
            (_, "T") => "latency_s",
            (header, "i" | "o") => return format!("${{http_{header}}}"),
            _ => "",
        };
        format!("${{{name}}}")
    });
    translated.into_owned()
}

impl Layout {
    pub fn is_json(&self) -> bool {
        self.lead.starts_with('{')
    }

    /// `None` if the line has another layout.
    pub fn fill(&self, line: &str, record: &mut Record, columns: &mut Columns<'_>) -> Option<()> {
        record.clear();
        record.origin = Some(("--log-format", self.is_server_log));
        let mut rest = line.strip_prefix(&self.lead)?;
        for (place, (name, after)) in self.values.iter().enumerate() {
            // Two values that touch, as in `$uri$args`, are read as the first.
            let next_text = self.values[place..].iter().map(|(_, after)| after).find(|after| !after.is_empty());
            // Programs pad a level or a name to one width.
            rest = if self.values[place.saturating_sub(1)].1 == " " { rest.trim_start_matches(' ') } else { rest };
            let column = columns.named(name);
            let is_time = column.is_some_and(|column| column.field.is_time() && column.field != LogField::Date);
            let from = if is_time { shortest_time(rest) } else { 0 };
            let end = match next_text {
                Some(text) => {
                    let mut ends = rest.match_indices(text.as_str()).map(|(end, _)| end);
                    ends.find(|&end| end >= from && !rest[..end].ends_with('\\'))?
                }
                None => rest.len(),
            };
            if let Some(column) = column {
                record.set(column, &rest[..end]);
            }
            rest = &rest[end + after.len()..];
        }
        record.get(LogField::Status).is_none_or(|status| status.starts_with(|c: char| !c.is_alphabetic())).then_some(())
    }
}

/// How much of `text` the time that it begins with must take up, since a time can have spaces of its own.
fn shortest_time(text: &str) -> usize {
    let is_count = text.bytes().take(9).all(|byte| byte.is_ascii_digit());
    let Some(colon) = text.bytes().take(24).position(|byte| byte == b':').filter(|_| !is_count) else { return 0 };
    let end = colon + text[colon..].bytes().take_while(|byte| b"0123456789:.,".contains(byte)).count();
    match text.as_bytes()[end..] {
        [b' ', b'+' | b'-', b'0'..=b'9', ..] | [b' ', b'A' | b'P', b'M', ..] | [b' ', b'U', b'T', b'C', ..] => end + 2,
        _ => colon,
    }
}
