//! What is wrong with a scenario, and where.

use std::fmt;

use crate::model::redact::sounds_secret;

/// The way to a field from the top of a scenario. An array's item is its number.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Field(pub Vec<String>);

impl Field {
    pub fn top(name: &str) -> Self {
        Self(vec![name.to_owned()])
    }

    pub(super) fn operation(name: &str) -> Self {
        Self::top("api").at("operations").at(name)
    }

    pub fn at(&self, name: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([name.to_string()]).collect())
    }

    /// Whether an error must not quote what the field holds.
    pub(super) fn may_hold_secret(&self) -> bool {
        self.0.iter().any(|name| ["keys", "headers", "query", "body"].contains(&name.as_str()))
    }

    /// `message` says what is wrong and how to mend it.
    pub fn fault(&self, message: impl Into<String>) -> FieldError {
        FieldError { field: self.clone(), message: message.into() }
    }

    /// A fault unless `holds`.
    pub fn require(&self, holds: bool, message: impl Into<String>) -> Result<(), FieldError> {
        if holds { Ok(()) } else { Err(self.fault(message)) }
    }

    /// `value`, if it is from 1 to `most`.
    pub fn count(&self, value: u64, most: u64) -> Result<u64, FieldError> {
        self.require((1..=most).contains(&value), format!("{value} is out of range; give a number from 1 to {most}"))?;
        Ok(value)
    }
}

impl fmt::Display for Field {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.0.iter().map(|name| toml_edit::Key::new(name).to_string()).collect();
        out.write_str(&keys.join("."))
    }
}

/// A fault in a field, not yet traced to the file or `--set` that gave it.
#[derive(Debug)]
pub struct FieldError {
    pub field: Field,
    pub message: String,
}

impl FieldError {
    /// `origin` is the file or the `--set` that gave the field.
    pub fn given_by(self, origin: &str) -> ScenarioError {
        ScenarioError { field: self.field, ..ScenarioError::new(origin, self.message) }
    }
}

/// A scenario that cannot be used. It shows the file, the line, the field and the fix.
#[derive(Debug, thiserror::Error)]
pub struct ScenarioError {
    /// A file, a built-in scenario or a `--set`.
    pub origin: String,
    /// The line's number and text.
    pub line: Option<(usize, String)>,
    pub field: Field,
    pub message: String,
}

impl ScenarioError {
    pub fn new(origin: impl Into<String>, message: impl Into<String>) -> Self {
        Self { origin: origin.into(), line: None, field: Field::default(), message: message.into() }
    }

    /// Points at the line that holds byte `offset` of `text`.
    pub fn on_line(mut self, text: &str, offset: usize) -> Self {
        let number = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        self.line = Some((number, text.lines().nth(number - 1).unwrap_or_default().trim().to_owned()));
        self
    }
}

/// Short and free of control characters, whatever the file held.
fn excerpt(text: &str, most: usize) -> String {
    let shown = text.chars().take(most).map(|c| if c.is_control() { ' ' } else { c });
    shown.chain(text.chars().nth(most).map(|_| '…')).collect()
}

impl fmt::Display for ScenarioError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&excerpt(&self.origin, 300))?;
        if let Some((number, _)) = &self.line {
            write!(out, ", line {number}")?;
        }
        if !self.field.0.is_empty() {
            write!(out, ": {}", excerpt(&self.field.to_string(), 200))?;
        }
        write!(out, ": {}", excerpt(&self.message, 1000))?;
        match &self.line {
            Some((number, text)) if !self.field.may_hold_secret() && !may_hold_secret(text) => {
                write!(out, "\n  {number} | {}", excerpt(text, 120))
            }
            _ => Ok(()),
        }
    }
}

/// People do paste a secret where its variable's name belongs, and errors end up in CI logs.
fn may_hold_secret(line: &str) -> bool {
    let line = line.to_lowercase();
    sounds_secret(&line.replace("token-bucket", ""))
        || ["env", "header", "query", "://"].iter().any(|word| line.contains(word))
}

/// How alike two names must be, by Jaro and Winkler, for one to be offered for the other.
const LEAST_LIKENESS: f64 = 0.8;
const MOST_CHOICES: usize = 30;

/// The end of a message about an unknown name: the nearest of `known`, or else all of them.
pub fn suggest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest_or_all(unknown, &Vec::from_iter(known))
}

/// Not generic, so that it is compiled once.
fn nearest_or_all(unknown: &str, known: &[&str]) -> String {
    let unknown = unknown.chars().take(100).collect::<String>().to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&unknown, &name.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "none is declared".to_owned(),
        Some(nearest) if likeness(nearest) > LEAST_LIKENESS => format!("did you mean `{nearest}`?"),
        Some(_) => format!("choose from {}", known[..known.len().min(MOST_CHOICES)].join(", ")),
    }
}
