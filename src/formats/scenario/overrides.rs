//! `--set PATH=VALUE`.

use tiny_sort::stable::sort;
use toml::{Table, Value};

use super::error::{Field, ScenarioError};

/// Fields that hold text even when it looks like a number or a table.
const TEXT_FIELDS: [&str; 6] = ["name", "title", "body", "key", "group", "store"];

/// Of two fields that exclude each other, the one in the upper layer stands.
pub fn drop_alternative(table: &mut Table, name: &str) {
    match name {
        "body" => drop(table.remove("body_file")),
        "body_file" => drop(table.remove("body")),
        "rate" => drop(table.remove("concurrent")),
        "concurrent" => drop(table.remove("rate")),
        _ => {}
    }
}

/// Applies one assignment, and gives the field that it set. The value is TOML or else plain text.
pub fn assign(root: &mut Table, assignment: &str) -> Result<Field, ScenarioError> {
    let usage = || ScenarioError::new("--set", "write PATH=VALUE, as in --set api.limits.writes.rate=120/min");
    let (path, text) = assignment.split_once('=').ok_or_else(usage)?;
    let keys = toml_edit::Key::parse(&path.trim().replace('[', ".").replace(']', "")).map_err(|_| usage())?;
    let names: Vec<&str> = keys.iter().map(toml_edit::Key::get).collect();
    let value = match text.trim().parse::<Value>() {
        Ok(Value::String(quoted)) => Value::String(quoted),
        Ok(value) if !names.last().is_some_and(|name| TEXT_FIELDS.contains(name)) => value,
        _ => Value::String(text.to_owned()),
    };
    let mut whole = Value::Table(std::mem::take(root));
    let mut field = Field::default();
    let slot = descend(&mut whole, &names, &mut field).map(|slot| *slot = value);
    if let Value::Table(table) = whole {
        *root = table;
    }
    match slot {
        Ok(()) => Ok(field),
        Err(message) => Err(field.fault(message).given_by("--set")),
    }
}

fn descend<'a>(value: &'a mut Value, names: &[&str], field: &mut Field) -> Result<&'a mut Value, String> {
    let Some(first) = names.first() else { return Ok(value) };
    let (next, taken) = match value {
        Value::Table(table) => {
            // A name such as contacts.list needs no quotes if the scenario already has it.
            let taken = (1..=names.len()).rfind(|&count| table.contains_key(&names[..count].join("."))).unwrap_or(1);
            let name = names[..taken].join(".");
            drop_alternative(table, &name);
            *field = field.at(&name);
            (table.entry(name).or_insert_with(|| Value::Table(Table::new())), taken)
        }
        Value::Array(items) => {
            let count = items.len();
            let item = first.parse().ok().and_then(|index: usize| items.get_mut(index));
            let item = item.ok_or_else(|| format!("this is a list of {count}; name an item by its number, from 0"))?;
            *field = field.at(first);
            (item, 1)
        }
        _ => return Err(format!("this is a single value, with no field `{first}`")),
    };
    descend(next, &names[taken..], field)
}

/// Orders each table as `written` has it, and then what `--set` added by name, so that the order of flags changes nothing.
pub fn put_in_order(table: &mut Table, written: Option<&Table>) {
    let mut fields = std::mem::take(table);
    let mut added: Vec<_> =
        fields.keys().filter(|name| written.is_none_or(|old| !old.contains_key(*name))).cloned().collect();
    sort(&mut added);
    for name in written.into_iter().flat_map(Table::keys).chain(&added) {
        table.extend(fields.get_mut(name).map(|value| (name.clone(), std::mem::replace(value, false.into()))));
    }
    for (name, value) in table {
        let old = written.and_then(|old| old.get(name));
        match value {
            Value::Table(inner) => put_in_order(inner, old.and_then(Value::as_table)),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    if let Value::Table(inner) = item {
                        put_in_order(inner, old.and_then(|old| old.get(index)?.as_table()));
                    }
                }
            }
            _ => {}
        }
    }
}
