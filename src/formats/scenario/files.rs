//! The body and data files that a scenario names.

use std::sync::Arc;

use super::error::{Field, FieldError};
use super::sources::Sources;
use crate::formats::text_file::read_text;

const MOST_FILE_BYTES: u64 = 64 << 20;

/// A file that a scenario names, as it was read.
#[derive(Clone, Debug)]
pub struct Attachment {
    pub field: Field,
    pub text: Arc<String>,
}

/// Reads a scenario's files and remembers them, so that the scenario can be fingerprinted and shipped whole.
pub struct Attachments<'a> {
    sources: &'a Sources,
    pub read: Vec<Attachment>,
}

impl<'a> Attachments<'a> {
    pub const fn new(sources: &'a Sources) -> Self {
        Self { sources, read: Vec::new() }
    }

    /// The text of the file that `field` names.
    pub fn text(&mut self, field: &Field, name: &str) -> Result<Arc<String>, FieldError> {
        // Scenarios written on Windows run on Linux in CI.
        let path = self.sources.path_in(field, &name.replace('\\', "/"));
        let text = read_text(&path, MOST_FILE_BYTES).map_err(|why| field.fault(format!("{} {why}", path.display())))?;
        let text = Arc::new(text);
        self.read.push(Attachment { field: field.clone(), text: text.clone() });
        Ok(text)
    }

    /// The `body` or `body_file` of the table at `field`, with the field that gave it.
    pub fn body(
        &mut self,
        field: &Field,
        inline: Option<&str>,
        file: Option<&str>,
    ) -> Result<Option<(Field, String)>, FieldError> {
        let from_file = field.at("body_file");
        match (inline, file) {
            (Some(_), Some(_)) => Err(from_file.fault("give `body` or `body_file`, not both")),
            (Some(text), None) => Ok(Some((field.at("body"), text.to_owned()))),
            (None, Some(name)) => self.text(&from_file, name).map(|text| Some((from_file, text.to_string()))),
            (None, None) => Ok(None),
        }
    }
}
