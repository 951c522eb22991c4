//! A log's text: from a file or standard input, unzipped and decoded.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

/// The most bytes in one line or row.
pub const LONGEST_LINE: usize = 16 << 20;
pub const TOO_LONG: &str = "it is longer than 16 MiB";

/// UTF-8, as far as the file is what it claims to be.
pub type LogText<'a> = BufReader<Box<dyn Read + 'a>>;

/// `-` is standard input.
pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// The text's beginning, to recognise its format by, and the whole of it.
pub fn decode<'a>(bytes: impl Read + 'a, encoding: Option<&'static Encoding>) -> io::Result<(String, LogText<'a>)> {
    let (magic, bytes) = peek(bytes, 2);
    let bytes = if magic == [0x1f, 0x8b] { Box::new(MultiGzDecoder::new(bytes)) } else { bytes };
    let mut decoder = DecodeReaderBytesBuilder::new();
    let (head, text) = peek(decoder.encoding(encoding).bom_override(true).strip_bom(true).build(bytes), 256 << 10);
    let mut text = BufReader::with_capacity(64 << 10, text);
    text.fill_buf()?;
    Ok((String::from_utf8_lossy(&head).into_owned(), text))
}

/// An error is held back until the bytes before it have been read, so that a file cut short still gives its start.
fn peek<'a>(mut input: impl Read + 'a, length: u64) -> (Vec<u8>, Box<dyn Read + 'a>) {
    let mut head = Vec::new();
    let rest: Box<dyn Read> = match input.by_ref().take(length).read_to_end(&mut head) {
        Ok(_) => Box::new(input),
        Err(error) => Box::new(Failing(Some(error))),
    };
    (head.clone(), Box::new(Cursor::new(head).chain(rest)))
}

struct Failing(Option<io::Error>);

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

/// Lines that end in LF, CR LF or CR.
pub struct Lines<'a> {
    text: LogText<'a>,
    line: Vec<u8>,
    mended: String,
    number: u64,
    after_cr: bool,
}

impl<'a> Lines<'a> {
    pub const fn new(text: LogText<'a>) -> Self {
        Self { text, line: Vec::new(), mended: String::new(), number: 0, after_cr: false }
    }

    /// The next line's number from 1, and its text unless it is too long.
    pub fn read(&mut self) -> io::Result<Option<(u64, Option<&str>)>> {
        self.line.clear();
        loop {
            let ahead = self.text.fill_buf()?;
            let start = usize::from(std::mem::take(&mut self.after_cr) && ahead.first() == Some(&b'\n'));
            if ahead.is_empty() && self.line.is_empty() {
                return Ok(None);
            }
            let end = memchr::memchr2(b'\n', b'\r', &ahead[start..]).map(|end| start + end);
            if self.line.len() <= LONGEST_LINE {
                self.line.extend_from_slice(&ahead[start..end.unwrap_or(ahead.len())]);
            }
            self.after_cr = end.is_some_and(|end| ahead[end] == b'\r');
            let (is_whole, taken) = (end.is_some() || ahead.is_empty(), end.map_or(ahead.len(), |end| end + 1));
            self.text.consume(taken);
            if is_whole {
                break;
            }
        }
        self.number += 1;
        if self.line.len() > LONGEST_LINE {
            return Ok(Some((self.number, None)));
        }
        // This checks a word at a time, where the lossy conversion takes each byte.
        let line = str::from_utf8(&self.line).unwrap_or_else(|_| {
            self.mended = String::from_utf8_lossy(&self.line).into_owned();
            &self.mended
        });
        // Each of several joined files may begin with a byte-order mark.
        Ok(Some((self.number, Some(line.trim_start_matches('\u{feff}')))))
    }
}
