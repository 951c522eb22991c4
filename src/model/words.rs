//! Figures and names as a reader sees them.

use std::borrow::Cow;

use crate::model::time::Span;

/// `12,345`.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 call`, `2,400 calls`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Whole from 100 up, and three significant figures below.
pub fn number(value: f64) -> String {
    if value < 0.0 {
        return format!("-{}", number(-value));
    }
    if value >= 100.0 || value.fract() == 0.0 {
        return count(value.round() as u64);
    }
    let decimals = (2.0 - value.log10().floor()).min(9.0) as usize;
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// A value from 0 to 100. It is never rounded to none or all.
pub fn percent(value: f64) -> String {
    match value {
        _ if 0.0 < value && value < 0.1 => "<0.1%".to_owned(),
        _ if 99.9 < value && value < 100.0 => ">99.9%".to_owned(),
        _ => format!("{}%", (value * 10.0).round() / 10.0),
    }
}

/// `part` as a percentage of `whole`; empty if there is no whole.
pub fn share(part: u64, whole: u64) -> String {
    if whole == 0 { String::new() } else { percent(part as f64 * 100.0 / whole as f64) }
}

pub fn seconds(secs: f64) -> String {
    Span::from_secs_f64(secs).in_words()
}

pub fn millis(millis: f64) -> String {
    if millis == 0.0 { "0 ms".to_owned() } else { seconds(millis / 1000.0) }
}

/// `a, b and c`. Past `most` items, the rest are only counted.
pub fn listed(items: impl IntoIterator<Item = impl Into<String>>, most: usize) -> String {
    let mut items: Vec<String> = items.into_iter().map(Into::into).collect();
    if items.len() > most {
        let rest = items.split_off(most);
        items.push(format!("{} more", count(rest.len() as u64)));
    }
    match items.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// At most `most` characters. The middle goes, since long names tend to differ at their ends.
pub fn clipped(text: &str, most: usize) -> String {
    let length = text.chars().count();
    if length <= most {
        return text.to_owned();
    }
    let tail = most / 3;
    let head = text.chars().take(most.saturating_sub(tail + 1));
    head.chain(['…']).chain(text.chars().skip(length - tail)).collect()
}

/// The words of `text` in lower case with hyphens between them, cut off after `most` characters.
pub fn slug(text: &str, is_letter: fn(char) -> bool, most: usize) -> String {
    let words: Vec<_> = text.split(|letter| !is_letter(letter)).filter(|word| !word.is_empty()).collect();
    words.join("-").to_lowercase().chars().take(most).collect()
}

/// One line with nothing that a terminal would obey, that XML forbids or that reorders its neighbours.
pub fn printable(text: &str) -> String {
    let shown = |letter: char| match letter {
        '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => ' ',
        '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FFFE}' | '\u{FFFF}' => char::REPLACEMENT_CHARACTER,
        _ if letter.is_control() => char::REPLACEMENT_CHARACTER,
        _ => letter,
    };
    text.chars().map(shown).collect()
}

/// Text for a CSV cell, with an apostrophe before it if a spreadsheet would run it as a formula.
pub fn spreadsheet_safe(text: &str) -> Cow<'_, str> {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula || text.starts_with(['\t', '\r', '\n']) { format!("'{text}").into() } else { text.into() }
}

/// Text as one argument of a POSIX shell.
pub fn shell_word(text: &str) -> String {
    // shlex quotes `=` too, which every `--set` has and no shell minds in an argument.
    match shlex::try_quote(&text.replace('=', "-")) {
        Ok(Cow::Borrowed(_)) => text.to_owned(),
        _ => shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_what_a_reader_needs() {
        let written = [0.0, 0.01234, 1.5, 9.999, 99.96, 1234.5, -20.0].map(number);
        assert_eq!(written, ["0", "0.0123", "1.5", "10", "100", "1,235", "-20"]);
    }

    #[test]
    fn a_share_is_not_rounded_to_none_or_all() {
        let written = [0, 1, 33_333, 99_999, 100_000].map(|part| share(part, 100_000));
        assert_eq!(written, ["0%", "<0.1%", "33.3%", ">99.9%", "100%"]);
    }

    #[test]
    fn long_lists_and_names_are_shortened() {
        assert_eq!(listed(["a"], 2), "a");
        assert_eq!(listed(["a", "b", "c", "d"], 2), "a, b and 2 more");
        assert_eq!(clipped("größe-of-tenant-0042", 12), "größe-o…0042");
    }

    #[test]
    fn no_cell_starts_as_a_formula() {
        for text in ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\tx", "\rx", "＝1"] {
            assert_eq!(spreadsheet_safe(text), format!("'{text}"));
        }
        assert_eq!(spreadsheet_safe("a=b"), "a=b");
    }
}
