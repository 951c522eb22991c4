//! What `pace` leads with: whether the API still refused, and whether any caller went without.

use super::document::{Document, Headline, Tone};
use crate::model::summary::{Conclusion, Summary};
use crate::model::words::{count, counted, millis};

pub fn lead(document: &mut Document, summary: &Summary) {
    let (calls, attempts) = (summary.total.calls, summary.total.attempts);
    if summary.conclusion() != Conclusion::Held || calls.offered == 0 {
        return;
    }
    let refused = if attempts.throttled == 0 { "none".to_owned() } else { counted(attempts.throttled, "attempt") };
    let sent = count(calls.offered - calls.unsent);
    let failed =
        if calls.failed == 0 { String::new() } else { format!(" {} failed for other reasons.", count(calls.failed)) };
    let mut sentence =
        format!("Sent {sent} of {}, and the API refused {refused}.{failed}", counted(calls.offered, "request"));
    let (tone, verdict, detail, next) = if attempts.errors > 0 && attempts.errors * 2 >= attempts.sent {
        sentence = format!("{} of {} got no answer.", count(attempts.errors), counted(attempts.sent, "attempt"));
        (Tone::Bad, "NO ANSWER", None, "check `--upstream`.")
    } else if attempts.throttled > 0 {
        let why = "The API's limits are tighter than the scenario's, or others use the key.";
        (Tone::Warn, "STILL REFUSED", Some(why.to_owned()), "measure the limits with `quotabench probe`.")
    } else if calls.unsent > 0 {
        let next = "raise `--max-wait` and the callers' timeouts, or see what would fit with `quotabench plan --from`.";
        (Tone::Warn, "NOT ALL SENT", None, next)
    } else {
        let longest = summary.total.latency_ms.lag.as_ref().map_or(0.0, |lag| lag.max);
        let longest = format!("The longest wait was {}.", millis(longest));
        (Tone::Good, "PACED", Some(longest), "keep the callers' timeouts above that.")
    };
    document.lead(Headline { detail, next: Some(next.to_owned()), ..Headline::new(tone, verdict, sentence) }, []);
}
