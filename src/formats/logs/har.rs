//! HAR 1.2, as browsers and proxies export it, read an entry at a time.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::fields::{Column, LogField};
use super::intake::Intake;
use super::json::without_half_characters;
use super::number::TimeUnit;
use super::{FileError, RequestEdge};
use crate::model::time::Span;

pub fn take(text: &str, number: u64, intake: &mut Intake<'_>) -> Result<(), FileError> {
    match serde_json::from_str(&without_half_characters(text)) {
        Ok(entry) if never_left(&entry) => intake.file.passed_over += 1,
        Ok(entry) => {
            fill(&entry, intake);
            return intake.take(number, text);
        }
        Err(_) => intake.unreadable(number, 1, "it is not a JSON object", || text.to_owned()),
    }
    Ok(())
}

/// Whether the browser answered by itself. A 304 shows that it asked the server first.
fn never_left(entry: &Value) -> bool {
    let (response, text) = (&entry["response"], |value: &'_ Value| value.as_str().unwrap_or_default().to_lowercase());
    let is_cached = matches!(text(&entry["_fromCache"]).as_str(), "memory" | "disk")
        || [&entry["_fromCache"], &entry["_fromDiskCache"], &response["_fromDiskCache"]].iter().any(|&set| set == true)
        || [&entry["_fetchType"], &response["_serviceWorkerResponseSource"]]
            .iter()
            .any(|one| text(one).contains("cache"));
    // Firefox marks no cache hit, but gives it no time.
    let may_be_cached =
        entry.get("_securityState").is_some() || entry["cache"].as_object().is_some_and(|state| !state.is_empty());
    let is_cached = is_cached || (may_be_cached && entry["time"] == 0 && response["status"] == 200);
    let url = text(&entry["request"]["url"]);
    (is_cached && response["status"] != 304)
        || ["data:", "blob:", "file:", "chrome-extension:", "moz-extension:"].iter().any(|local| url.starts_with(local))
}

fn fill(entry: &Value, intake: &mut Intake<'_>) {
    let (request, response) = (&entry["request"], &entry["response"]);
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let number = |value: &Value| text(value).parse::<f64>().ok().filter(|number| number.is_finite());
    intake.record.clear();
    intake.record.origin = Some(("HAR", false));
    intake.columns.use_dialect(0);
    for (message, wanted) in [
        (request, &[LogField::Key, LogField::Job, LogField::IdempotencyKey][..]),
        (response, &[LogField::RetryAfter, LogField::Header]),
    ] {
        for header in message["headers"].as_array().into_iter().flatten() {
            let column = header["name"].as_str().and_then(|name| intake.columns.named(name));
            if let Some(column) = column.filter(|column| wanted.contains(&column.field)) {
                intake.record.set(column, &text(&header["value"]));
            }
        }
    }
    let record = &mut intake.record;
    record.set(Column::of(LogField::Time).stamped_at(RequestEdge::Start), &text(&entry["startedDateTime"]));
    record.set(Column::of(LogField::Status), &text(&response["status"]));
    record.set(Column::of(LogField::Method), &text(&request["method"]));
    record.set(Column::of(LogField::Path), &text(&request["url"]));
    // Every request header is here, so a key that is absent was not sent.
    record.set(Column::of(LogField::IdempotencyKey), "");

    // A timing that does not apply is -1. The request leaves once it has a connection, whose time includes `ssl`.
    let phases =
        |names: &[&str]| names.iter().filter_map(|name| number(&entry["timings"][name])).filter(|&ms| ms > 0.0).sum();
    let (setup, exchange): (f64, f64) = (phases(&["blocked", "dns", "connect"]), phases(&["send", "wait"]));
    record.setup = Span::from_secs_f64(setup / 1000.0);
    let whole = number(&entry["time"]).map(|total| total - setup);
    if let Some(latency) = Some(exchange).filter(|&ms| ms > 0.0).or(whole) {
        record.set(Column::of(LogField::Latency).counted_in(TimeUnit::Millis), &format!("{:.6}", latency.max(0.0)));
    }

    let payload = request["postData"]["text"].as_str().filter(|body| !body.is_empty());
    if let Some(payload) = payload.or((request["bodySize"] == 0).then_some("")) {
        record.set(Column::of(LogField::Payload), payload);
    }
    if let Some(body) = response["content"]["text"].as_str() {
        let decoded =
            (response["content"]["encoding"] == "base64").then(|| BASE64_STANDARD.decode(body).ok()).flatten();
        record.set(Column::of(LogField::Body), &decoded.as_deref().map_or(body.into(), String::from_utf8_lossy));
    }
}
