//! Reads a whole text file of bounded size.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// A text file as an editor saved it: UTF-8, or UTF-16 with its byte order mark.
pub fn read_text(path: &Path, most_bytes: u64) -> Result<String, String> {
    let mut bytes = Vec::with_capacity(path.metadata().map_or(0, |file| file.len().min(most_bytes) + 1) as usize);
    let read = File::open(path).and_then(|file| file.take(most_bytes + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot be read: {error}"))? as u64 > most_bytes {
        return Err(format!("is over the limit of {} MiB", most_bytes >> 20));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let line = text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count() + 1;
        return Err(format!("is not UTF-8 text (see line {line}); save it as UTF-8"));
    }
    match text {
        // A large file is nearly always plain UTF-8, which needs no copy.
        Cow::Borrowed(same) if same.len() == bytes.len() => String::from_utf8(bytes).map_err(|error| error.to_string()),
        decoded => Ok(decoded.into_owned()),
    }
}
