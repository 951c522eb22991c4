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

/// Docker logs a long line in pieces, of which only the last ends in a line feed.
#[derive(Default)]
pub struct Pieces {
    /// For standard output and standard error, the first piece's line and the record so far.
    open: [Option<(u64, String)>; 2],
}

impl Pieces {
    const START: &str = r#"{"log":""#;
    const LENGTH: usize = 16 << 10;

    /// The whole record, or `None` while more of it is to come. It stops growing once it is past the limit.
    pub fn join<'a>(&mut self, line: &'a str, number: u64) -> Option<Cow<'a, str>> {
        let may_be_piece = line.len() > Self::LENGTH || self.open.iter().any(Option::is_some);
        let record = may_be_piece.then(|| line.strip_prefix(Self::START)).flatten();
        let Some((piece, rest)) = record.and_then(|record| Some(record.split_at(record.find(r#"","stream":""#)?)))
        else {
            return Some(line.into());
        };
        let open = &mut self.open[usize::from(rest.contains("stderr"))];
        let (first, mut text) = open.take().unwrap_or_else(|| (number, Self::START.to_owned()));
        if text.len() <= LONGEST_LINE {
            text.push_str(piece);
        }
        if piece.len() < Self::LENGTH || piece.ends_with("\\n") {
            return Some((text + rest).into());
        }
        *open = Some((first, text));
        None
    }

    /// The lines of the records whose last piece never came.
    pub fn unfinished(self) -> impl Iterator<Item = u64> {
        self.open.into_iter().flatten().map(|(number, _)| number)
    }
}
