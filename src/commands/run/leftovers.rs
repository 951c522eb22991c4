//! Lists what a run should have deleted and did not: ids from a file, and records of its own making.

use std::fs::File;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use http::Method;
use serde_json::Value;
use tiny_sort::stable::sort_by_key;

use super::reader::is_plain;
use crate::engine::client::Call;
use crate::formats::scenario::Scenario;
use crate::model::attempt::JobId;
use crate::model::payload::text_of;
use crate::model::policy::{AnswerPart, Capture, Kind, OperationId};
use crate::model::redact::{MASK, sounds_secret};
use crate::model::words::{count, counted, spreadsheet_safe};
use crate::model::workload::{Carried, RequestTemplate, RequestValue};
use crate::net::secrets::sent_secrets;

const FILE: &str = "leftovers.csv";

/// What an operation does to the records that a run makes.
#[derive(Clone, Debug, Default)]
struct RecordRole {
    /// For a write: the captures that name a record, by their places.
    ids: Vec<(usize, String)>,
    /// Otherwise it makes a record only if it answers 201.
    always_creates: bool,
    /// For a delete: the captured values that say which record.
    deletes: Vec<String>,
}

#[derive(Debug)]
struct CreatedRecord {
    operation: OperationId,
    number: u64,
    ids: Vec<(String, String)>,
}

/// By its name or its place, as with `order_id` or `$.data.uuid`. Other captures may hold anything, such as a model's text.
fn looks_like_id(capture: &Capture) -> bool {
    let place = if let AnswerPart::Json(query) = &capture.from { query.to_string() } else { String::new() };
    let is_id = |text: &str| {
        let text = text.trim_end_matches(['\'', '"', ']']).to_lowercase();
        ["id", "ids", "key", "number", "slug", "url", "location"].iter().any(|ending| text.ends_with(ending))
    };
    capture.from == AnswerPart::LocationId || is_id(&capture.name) || is_id(&place)
}

/// An issue's `key` is its id, though it sounds like a secret.
fn is_secret(name: &str) -> bool {
    name != "key" && sounds_secret(name)
}

/// The records that one worker has made and not deleted.
#[derive(Debug, Default)]
pub struct CreatedRecords {
    /// By operation. Empty if nothing is to be listed.
    roles: Vec<RecordRole>,
    by_flow: HashMap<(JobId, u64), Vec<CreatedRecord>>,
    /// Calls that may have made a record whose id never came.
    unknown: u64,
}

impl CreatedRecords {
    pub fn new(scenario: &Scenario, is_wanted: bool) -> Self {
        let used = |id: OperationId| scenario.requests[id.index()].captured_names();
        let is = |id, kind| scenario.policy.operation(id).effect() == kind;
        let deletes = scenario.policy.operation_ids().filter(|&id| is(id, Kind::Delete));
        let deleted: HashSet<_> = deletes.flat_map(used).collect();
        let role = |id: OperationId| {
            let operation = scenario.policy.operation(id);
            let captures = || operation.captures.iter().enumerate().filter(|_| is(id, Kind::Write));
            let is_deleted = |name: &String| deleted.contains(name) && !used(id).any(|own| own == name);
            let is_id =
                |(_, one): &(usize, &Capture)| is_deleted(&one.name) || (looks_like_id(one) && !is_secret(&one.name));
            let has_ids = captures().any(|one| is_id(&one));
            let is_update = used(id).next().is_some() || operation.method == Some(Method::PATCH);
            RecordRole {
                ids: captures().filter(|one| !has_ids || is_id(one)).map(|(at, one)| (at, one.name.clone())).collect(),
                always_creates: captures().any(|(_, one)| is_deleted(&one.name)) || (has_ids && !is_update),
                deletes: used(id).filter(|_| is(id, Kind::Delete)).cloned().collect(),
            }
        };
        Self { roles: scenario.policy.operation_ids().filter(|_| is_wanted).map(role).collect(), ..Self::default() }
    }

    fn role(&self, call: &Call) -> Option<&RecordRole> {
        self.roles.get(call.operation.index())
    }

    /// `found` has what each of the operation's captures found.
    pub fn add(&mut self, call: &Call, number: u64, found: &[Option<Value>], status: u16, is_success: bool) {
        let Some(role) = self.role(call).filter(|role| role.always_creates || status == 201) else { return };
        let exact = |place: usize| found[place].as_ref().filter(|value| !value.is_number() || is_plain(value));
        let id = |(place, name): &(usize, String)| Some((name.clone(), text_of(exact(*place)?).into_owned()));
        let ids: Vec<_> = role.ids.iter().filter_map(id).collect();
        if ids.is_empty() {
            self.unknown += u64::from(is_success && !role.ids.is_empty());
        } else {
            self.by_flow.entry(call.flow()).or_default().push(CreatedRecord { operation: call.operation, number, ids });
        }
    }

    /// The server may have acted on it.
    pub fn unanswered(&mut self, call: &Call) {
        self.unknown += u64::from(self.role(call).is_some_and(|role| role.always_creates));
    }

    /// If it was a delete, it took the last record that it names: in `/lists/A/items/B`, the item.
    pub fn succeeded(&mut self, call: &Call, carried: Option<&Carried>) {
        let Some(role) = self.roles.get(call.operation.index()).filter(|role| !role.deletes.is_empty()) else { return };
        let Some(records) = self.by_flow.get_mut(&call.flow()) else { return };
        let was_sent = |(name, id): &(String, String)| {
            role.deletes.contains(name)
                && carried.and_then(|own| own.get(name)).is_some_and(|sent| text_of(sent) == *id)
        };
        let is_named = |record: &CreatedRecord| record.ids.iter().any(was_sent);
        if let Some(place) = records.iter().rposition(is_named) {
            records.remove(place);
        }
        if records.is_empty() {
            self.by_flow.remove(&call.flow());
        }
    }
}

/// What the workers of a run know of what is left.
#[derive(Debug, Default)]
pub struct Leftovers {
    /// The rows of files whose deletes succeeded.
    deleted_rows: HashSet<(OperationId, u64)>,
    records: Vec<CreatedRecord>,
    unknown: u64,
}

impl Leftovers {
    pub fn add(&mut self, deleted_rows: Vec<(OperationId, u64)>, created: CreatedRecords) {
        self.deleted_rows.extend(deleted_rows);
        self.records.extend(created.by_flow.into_values().flatten());
        self.unknown += created.unknown;
    }

    /// Writes a row for each value of each id that is left, and gives warnings that point to the file.
    /// A shard lists no ids from files, since it cannot know which the others deleted.
    pub fn write(mut self, scenario: &Scenario, is_shard: bool, folder: &Path) -> anyhow::Result<Vec<String>> {
        // Streamed, since a file of ids can have millions. It gets its name once it is whole.
        let mut file =
            csv::Writer::from_writer(tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?);
        file.write_record(["operation", "row", "column", "value"])?;
        let mask = sent_secrets(scenario);
        let mut put = |id: OperationId, row: u64, column: &str, value: &str| {
            let cells = [&scenario.policy.operation(id).name, itoa::Buffer::new().format(row + 1), column, value]
                .map(|cell| spreadsheet_safe(cell).into_owned());
            file.write_record(cells)
        };
        let mut left = 0;
        for id in scenario.operations_in_use().into_iter().filter(|_| !is_shard) {
            let Some(rows) = scenario.ids_to_delete(id) else { continue };
            let credentials: Vec<_> = scenario.requests[id.index()].credentials().collect();
            for row in (0..rows.len()).filter(|&row| !self.deleted_rows.contains(&(id, row as u64))) {
                left += 1;
                for (place, (name, value)) in rows.columns.iter().zip(rows.row(row)).enumerate() {
                    put(
                        id,
                        row as u64,
                        name,
                        if credentials.contains(&&RequestValue::Column(place)) { MASK } else { value },
                    )?;
                }
            }
        }
        sort_by_key(&mut self.records, |record| (record.operation, record.number));
        let credentials: HashSet<_> = scenario
            .requests
            .iter()
            .flat_map(RequestTemplate::credentials)
            .filter_map(RequestValue::flow_name)
            .collect();
        for record in &self.records {
            for (name, value) in &record.ids {
                let shown =
                    if is_secret(name) || credentials.contains(name) { MASK.to_owned() } else { mask.text(value) };
                put(record.operation, record.number, name, &shown)?;
            }
        }
        let made = self.records.len() as u64;
        if left + made > 0 {
            file.into_inner().map_err(csv::IntoInnerError::into_error)?.persist(folder.join(FILE))?;
        }
        let warnings = [
            (left, format!("{} of the ids to delete were not deleted; {FILE} lists them.", count(left))),
            (made, format!("The run created {} that it did not delete; see {FILE}.", counted(made, "record"))),
            (
                self.unknown,
                format!(
                    "{} gave no id and may still have created a record; look on the server.",
                    counted(self.unknown, "call")
                ),
            ),
        ];
        Ok(warnings.into_iter().filter(|&(number, _)| number > 0).map(|(_, warning)| warning).collect())
    }
}
