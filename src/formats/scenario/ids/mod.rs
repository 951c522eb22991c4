//! Tells the ids to delete from all else that stands in a spreadsheet's export. In doubt it refuses the file.

mod cell;
mod column;
mod row;

pub use row::{RowCheck, RowPlace};

use crate::model::hash::hash;
use crate::model::workload::Rows;

/// A count may take in this many lines that are no rows, such as the header and itself.
const OTHER_LINES: u128 = 2;

fn is_among(words: &str, text: &str) -> bool {
    !has_digit(text) && words.split(' ').any(|word| word.eq_ignore_ascii_case(text))
}

fn has_digit(id: &str) -> bool {
    id.bytes().any(|byte| byte.is_ascii_digit())
}

fn is_number(id: &str) -> bool {
    id.bytes().all(|byte| byte.is_ascii_digit())
}

/// The rows without repeats, or a row that holds what may be no id and why.
pub fn distinct(mut rows: Rows) -> Result<Rows, (usize, String)> {
    for (place, name) in rows.columns.iter().enumerate() {
        let ids = rows.column(place);
        let unfit = ids.clone().enumerate().find_map(|(row, id)| Some((row, cell::unfit_id(id, name)?)));
        if let Some(found) = unfit.or_else(|| column::stray_row(ids, name)) {
            return Err(found);
        }
    }
    // Two rows in a billion billion share a hash. One of them would then be left, and not deleted.
    let mut seen = foldhash::HashSet::with_capacity_and_hasher(rows.len(), Default::default());
    let is_new = |row| seen.insert(rows.row(row).fold(0, |sum, cell| hash((sum, cell))));
    let are_new: Vec<bool> = (0..rows.len()).map(is_new).collect();
    drop(seen);
    if are_new.contains(&false) {
        let mut kept = Rows::new(rows.columns.clone());
        (0..rows.len()).filter(|&row| are_new[row]).for_each(|row| kept.push(rows.row(row)));
        rows = kept;
    }
    Ok(rows)
}
