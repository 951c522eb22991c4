//! What some tools do to a line beyond putting it in a record: cut it into pieces, or frame it in text of their own.

use std::borrow::Cow;

use super::source::LONGEST_LINE;

/// The entry within a line of `aws logs --output text` or of Splunk's XML, or else the line itself.
pub fn unframed(line: &str) -> Cow<'_, str> {
    if matches!(line.as_bytes(), [b'{', ..]) {
        return line.into();
    } else if let Some(cells) = line.strip_prefix("EVENTS\t") {
        return cells.rsplit('\t').nth(1).unwrap_or(line).into();
    }
    let Some(element) = line.strip_prefix("<field k='_raw'>") else { return line.into() };
    // Tags within it mark what the search matched.
    let text: String = element.split('<').filter_map(|tag| Some(tag.split_once('>')?.1)).collect();
    let entities = [("&quot;", "\""), ("&apos;", "'"), ("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")];
    entities.iter().fold(text, |text, (entity, character)| text.replace(entity, character)).into()
}

/// A container's long line is logged in pieces. Of Docker's only the last ends in a line feed, and CRI marks the others.
#[derive(Default)]
pub struct SplitLines {
    /// For standard output and standard error, the first piece's line and the record so far.
    open: [Option<(u64, String)>; 2],
}

struct Piece<'a> {
    /// The piece, between what the runtime put before and after it.
    parts: [&'a str; 3],
    is_error: bool,
    is_last: bool,
}

impl SplitLines {
    const START: &str = r#"{"log":""#;
    const LENGTH: usize = 16 << 10;

    /// The whole record, or `None` while more of it is to come. It stops growing once it is past the limit.
    pub fn join<'a>(&mut self, line: &'a str, number: u64) -> Option<Cow<'a, str>> {
        let may_be_piece = line.len() > Self::LENGTH || self.open.iter().any(Option::is_some);
        let found = Self::of_runtime(line).or_else(|| may_be_piece.then(|| Self::of_docker(line))?);
        let Some(Piece { parts: [before, piece, after], is_error, is_last }) = found else { return Some(line.into()) };
        let open = &mut self.open[usize::from(is_error)];
        if is_last && open.is_none() {
            return Some(line.into());
        }
        let (first, mut text) = open.take().unwrap_or_else(|| (number, before.to_owned()));
        if text.len() <= LONGEST_LINE {
            text.push_str(piece);
        }
        if is_last {
            return Some((text + after).into());
        }
        *open = Some((first, text));
        None
    }

    fn of_docker(line: &str) -> Option<Piece<'_>> {
        let record = line.strip_prefix(Self::START)?;
        let (piece, rest) = record.split_at(record.find(r#"","stream":""#)?);
        let is_last = piece.len() < Self::LENGTH || piece.ends_with("\\n");
        Some(Piece { parts: [Self::START, piece, rest], is_error: rest.contains("stderr"), is_last })
    }

    /// containerd and CRI-O write `TIME stdout P TEXT`, with `F` on the last piece.
    fn of_runtime(line: &str) -> Option<Piece<'_>> {
        let space = line.starts_with('2').then(|| memchr::memchr(b' ', line.as_bytes()))??;
        let (is_error, is_last) = match line.get(space..space + 9)? {
            " stdout P" => (false, false),
            " stdout F" => (false, true),
            " stderr P" => (true, false),
            " stderr F" => (true, true),
            _ => return None,
        };
        let (before, piece) = line.split_at_checked(space + 10).unwrap_or((line, ""));
        Some(Piece { parts: [before, piece, ""], is_error, is_last })
    }

    /// The lines of the records whose last piece never came.
    pub fn unfinished(self) -> impl Iterator<Item = u64> {
        self.open.into_iter().flatten().map(|(number, _)| number)
    }
}
