//! The layers of a scenario (its presets, its file and each `--set`), merged, and the way back from a
//! field to the layer that gave it.

use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use super::error::{Field, FieldError, ScenarioError};
use super::{Builtin, overrides};
use crate::formats::text_file::read_text;

const MOST_SCENARIO_BYTES: u64 = 1 << 20;
const MOST_PRESETS: usize = 8;

/// One TOML text.
pub struct SourceFile {
    origin: String,
    text: String,
    /// What its relative paths start from.
    folder: PathBuf,
}

impl SourceFile {
    pub fn new(origin: impl Into<String>, text: impl Into<String>, folder: &Path) -> Self {
        Self { origin: origin.into(), text: text.into(), folder: folder.to_owned() }
    }

    /// A built-in name, else a path from `folder`. Built-in names win, so that a file of the same name can build on one.
    pub fn open(name: &str, folder: &Path) -> Result<Self, ScenarioError> {
        if let Some(builtin) = Builtin::named(name) {
            return Ok(Self::new(format!("built-in {}", builtin.name), builtin.text, folder));
        }
        let path = folder.join(name);
        let origin = path.display().to_string();
        if !path.exists() {
            let hint = Builtin::nearest(name);
            return Err(ScenarioError::new(origin, format!("no such file or built-in scenario; {hint}")));
        }
        let text = read_text(&path, MOST_SCENARIO_BYTES).map_err(|why| ScenarioError::new(&origin, why))?;
        Ok(Self::new(origin, text, path.parent().unwrap_or(folder)))
    }

    fn parse(&self) -> Result<Table, ScenarioError> {
        self.text.parse().map_err(|error: toml::de::Error| {
            let located = ScenarioError::new(&self.origin, format!("not valid TOML: {}", error.message()));
            located.on_line(&self.text, error.span().map_or(0, |span| span.start))
        })
    }

    /// How many steps of the way to `field` this text holds, and where the last of them is.
    fn find(&self, field: &Field) -> (usize, usize) {
        let Ok(root) = DeTable::parse(&self.text) else { return (0, 0) };
        let root = DeValue::Table(root.into_inner());
        let (mut value, mut found) = (&root, (0, 0));
        for name in &field.0 {
            let next = match value {
                DeValue::Table(table) => {
                    table.iter().find(|(key, _)| key.get_ref() == name).map(|(key, value)| (key.span(), value))
                }
                DeValue::Array(items) => {
                    name.parse().ok().and_then(|at: usize| items.get(at)).map(|item| (item.span(), item))
                }
                _ => None,
            };
            let Some((span, next)) = next else { break };
            (value, found) = (next.get_ref(), (found.0 + 1, span.start));
        }
        found
    }
}

/// A scenario's layers and what they add up to.
pub struct Sources {
    /// The scenario itself, then its preset, then that one's.
    documents: Vec<SourceFile>,
    /// The fields that `--set` gave.
    pub assigned: Vec<Field>,
    pub merged: Table,
}

impl Sources {
    pub fn read(document: SourceFile, assignments: &[String]) -> Result<Self, ScenarioError> {
        let merged = document.parse()?;
        let mut sources = Self { documents: vec![document], assigned: Vec::new(), merged };
        let (presets, others): (Vec<_>, Vec<_>) = assignments.iter().partition(|text| text.starts_with("api.preset="));
        for assignment in presets {
            sources.assign(assignment)?;
        }
        while let Some(preset) = sources.api().and_then(|api| api.remove("preset")) {
            sources.build_on(&preset)?;
        }
        let written = sources.merged.clone();
        for assignment in others {
            sources.assign(assignment)?;
        }
        overrides::put_in_order(&mut sources.merged, Some(&written));
        Ok(sources)
    }

    fn api(&mut self) -> Option<&mut Table> {
        self.merged.get_mut("api")?.as_table_mut()
    }

    fn assign(&mut self, assignment: &str) -> Result<(), ScenarioError> {
        let known_limits = limit_names(self.merged.get("api"));
        self.assigned.push(overrides::assign(&mut self.merged, assignment)?);
        self.reject_near_misses(&known_limits)
    }

    /// Puts a preset's `[api]` beneath ours. Its own preset, if it has one, becomes the next to read.
    fn build_on(&mut self, preset: &Value) -> Result<(), ScenarioError> {
        let field = Field::top("api").at("preset");
        let last = &self.documents[self.documents.len() - 1];
        let fault = |message: String| {
            let error = field.fault(message).given_by(&last.origin);
            error.on_line(&last.text, last.find(&field).1)
        };
        let name = preset.as_str().ok_or_else(|| fault("give a built-in name or a path, in quotes".to_owned()))?;
        if self.documents.len() > MOST_PRESETS {
            return Err(fault(format!("presets are nested over {MOST_PRESETS} deep; does one name itself?")));
        }
        let document = SourceFile::open(name, &last.folder).map_err(|error| fault(error.to_string()))?;
        let Some(Value::Table(mut base)) = document.parse()?.remove("api") else {
            return Err(fault(format!("{name} has no [api] table to build on")));
        };
        self.documents.push(document);
        let known_limits = limit_names(Some(&Value::Table(base.clone())));
        if let Some(api) = self.api() {
            overlay(&mut base, std::mem::take(api));
            *api = base;
        }
        self.reject_near_misses(&known_limits)
    }

    /// `write` for `writes` would add a limit on every call and leave the intended one as it was.
    fn reject_near_misses(&self, known: &[String]) -> Result<(), ScenarioError> {
        let is_typo = |new: &str, old: &str| {
            strsim::osa_distance(&new.to_lowercase(), &old.to_lowercase()) <= 1
                && old.len() > 2
                && !new.contains(|c: char| c.is_ascii_digit())
        };
        for new in limit_names(self.merged.get("api")).iter().filter(|name| !known.contains(name)) {
            if let Some(old) = known.iter().find(|old| is_typo(new, old)) {
                let message = format!("did you mean `{old}`? To add a limit, give it a name that differs more");
                return Err(self.locate(Field::top("api").at("limits").at(new).fault(message)));
            }
        }
        Ok(())
    }

    fn document_of(&self, field: &Field) -> (&SourceFile, (usize, usize)) {
        let searched = if field.0.first().is_some_and(|top| top == "api") { self.documents.len() } else { 1 };
        let found = self.documents[..searched].iter().rev().map(|document| (document, document.find(field)));
        found.max_by_key(|(_, (depth, _))| *depth).unwrap_or((&self.documents[0], (0, 0)))
    }

    fn was_assigned(&self, field: &Field, depth_in_files: usize) -> bool {
        self.assigned.iter().any(|assigned| {
            field.0.starts_with(&assigned.0) || (assigned.0.starts_with(&field.0) && depth_in_files < field.0.len())
        })
    }

    pub fn locate(&self, error: FieldError) -> ScenarioError {
        let (document, (depth, offset)) = self.document_of(&error.field);
        if self.was_assigned(&error.field, depth) {
            return error.given_by("--set");
        }
        let error = error.given_by(&document.origin);
        if depth == 0 { error } else { error.on_line(&document.text, offset) }
    }

    /// The file that `field` names: beside the scenario that holds the field or, for `--set`, from here.
    pub fn path_in(&self, field: &Field, path: &str) -> PathBuf {
        let (document, (depth, _)) = self.document_of(field);
        if self.was_assigned(field, depth) { PathBuf::from(path) } else { document.folder.join(path) }
    }
}

fn limit_names(api: Option<&Value>) -> Vec<String> {
    let limits = api.and_then(|api| api.get("limits")).and_then(Value::as_table);
    limits.into_iter().flat_map(Table::keys).cloned().collect()
}

/// Tables merge; anything else replaces what was there.
fn overlay(base: &mut Table, top: Table) {
    for name in top.keys() {
        overrides::drop_alternative(base, name);
    }
    for (name, value) in top {
        match (base.get_mut(&name), value) {
            (Some(Value::Table(base)), Value::Table(top)) => overlay(base, top),
            (_, value) => drop(base.insert(name, value)),
        }
    }
}
