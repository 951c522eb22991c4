//! What shows in one cell alone.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::{has_digit, is_among};

const PLACEHOLDERS: &str = "null commit rollback \\n nil none nan n/a na undefined true false blank";
const QUOTES: [char; 8] = ['\'', '`', '´', '‘', '’', '„', '«', '»'];

pub fn reformatted(name: &str) -> String {
    format!("has an `{name}` that a spreadsheet has rounded or reformatted; export the column as text")
}

/// Why a cell is no id, whatever the others hold.
pub fn unfit_id(id: &str, name: &str) -> Option<String> {
    static REFORMATTED: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            r"[.,]\d+[eE][+-]?\d+|[eE]\+\d+",
            r"\d*[.,]0+",
            r"\d?/\d\d?/\d{4}",
            r"\d{0,2}([,. '’\u{a0}\u{2009}\u{202f}]\d{3})+([.,]\d\d?)?|\d?(,\d\d)+,\d{3}",
        ];
        let month = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)";
        Regex::new(&format!(r"^([$€£]?\d({})|\d\d?-{month}|{month}-\d\d)$", forms.join("|")))
            .expect("the pattern is valid")
    });
    let is_error = id.starts_with("Err:")
        || (id.starts_with('#')
            && (id.ends_with(['!', '?']) || id.contains('/') || !has_digit(id) && id == id.to_uppercase()));
    // Such as `(3 rows)` and `<null>`. A GUID has braces.
    let is_remark =
        matches!(id.as_bytes(), [b'(', .., b')'] | [b'[', .., b']'] | [b'<', .., b'>']) && !id.contains('@');
    if id.is_empty() {
        Some(format!("has no `{name}`, and a delete with no id could remove everything"))
    } else if is_error || is_among(PLACEHOLDERS, id) || is_remark || !id.contains(char::is_alphanumeric) {
        Some(format!("has an `{name}` that is a placeholder, a remark or a spreadsheet's error; remove the row"))
    } else if !id.is_ascii()
        && id.contains(['\u{ad}', '\u{200b}', '\u{200c}', '\u{200d}', '\u{200e}', '\u{200f}', '\u{2060}', '\u{feff}'])
    {
        Some(format!("has an `{name}` with an invisible character in it; type it again"))
    } else if id.contains(['"', '\n', '“', '”']) || id.starts_with('=') || id.trim_matches(QUOTES) != id {
        Some(format!("has an `{name}` with a quote, a formula or a line break in it"))
    } else {
        let has_marks =
            id.contains(['.', ',', '+', ' ', '\'', '/']) || !id.is_ascii() || (id.len() <= 6 && id.contains('-'));
        (has_marks && REFORMATTED.is_match(id) && id.parse::<Ipv4Addr>().is_err()).then(|| reformatted(name))
    }
}
