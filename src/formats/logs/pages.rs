//! Whether an export says that it is only a part of what was asked for.

use serde_json::Value;

/// Where CloudWatch and Datadog say that another page follows.
const NEXT_PAGE: [&str; 4] = ["/nextToken", "/NextToken", "/meta/page/after", "/links/next"];
/// Where Logs Insights and Elasticsearch count all that matched.
const MATCHED: [&str; 2] = ["/statistics/recordsMatched", "/hits/total/value"];
/// The states of a query of Logs Insights or Datadog that has not run to its end.
const UNFINISHED: [&str; 6] = ["Scheduled", "Running", "Failed", "Cancelled", "Timeout", "timeout"];

/// The answers of a log service, which may be the pages of one query, in any order.
#[derive(Default)]
pub struct ExportPages {
    /// The first file with a page that says that there is more.
    cut: Option<String>,
    has_last_page: bool,
    is_unfinished: bool,
    entries: u64,
    most_matched: u64,
}

impl ExportPages {
    /// `about` is the page without its entries.
    pub fn observe(&mut self, about: &[u8], entries: u64, file: &str) {
        let about: Value = serde_json::from_slice(about).unwrap_or_default();
        let text = |place: &&str| about.pointer(place)?.as_str().filter(|text| !text.is_empty());
        let has_next = NEXT_PAGE.iter().any(|place| text(place).is_some());
        let is_unfinished =
            ["/status", "/meta/status"].iter().filter_map(text).any(|state| UNFINISHED.contains(&state));
        let matched = MATCHED.iter().find_map(|place| about.pointer(place)?.as_f64()).unwrap_or_default() as u64;
        if has_next || is_unfinished || matched > entries {
            self.cut.get_or_insert_with(|| file.to_owned());
        }
        self.has_last_page |= !has_next;
        self.is_unfinished |= is_unfinished;
        (self.entries, self.most_matched) = (self.entries + entries, self.most_matched.max(matched));
    }

    /// A sentence on what is missing, if anything is.
    pub fn shortfall(self) -> Option<String> {
        let why = if self.is_unfinished {
            "its query had not finished"
        } else if self.most_matched > self.entries {
            "its query matched more entries than it holds"
        } else if !self.has_last_page {
            "another page follows"
        } else {
            return None;
        };
        Some(format!("{} is only a part of the log: it says that {why}.", self.cut?))
    }
}
