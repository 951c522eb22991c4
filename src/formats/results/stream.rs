//! Finds summaries in the mixed output of several runs, as `kubectl logs` prints it.

use std::io::Read;

use anyhow::{Context, ensure};
use regex_lite::Regex;
use serde_json::value::RawValue;

use super::{MOST_SUMMARY_BYTES, parse_summary};
use crate::model::summary::Summary;

#[derive(Debug, Default)]
pub struct FoundSummaries {
    pub summaries: Vec<Summary>,
    /// A line on each summary that was cut short. Its shard then shows as missing.
    pub skipped: Vec<String>,
}

/// Whatever stands before or after a summary, on its line or on others, is passed over.
pub fn summaries_in(input: impl Read) -> anyhow::Result<FoundSummaries> {
    let mut bytes = Vec::new();
    let mut decoded = encoding_rs_io::DecodeReaderBytes::new(input).take(MOST_SUMMARY_BYTES + 1);
    decoded.read_to_end(&mut bytes).context("cannot read standard input")?;
    ensure!(bytes.len() as u64 <= MOST_SUMMARY_BYTES, "standard input is longer than {} MiB", MOST_SUMMARY_BYTES >> 20);
    let text = String::from_utf8_lossy(&bytes);

    let opening = Regex::new(r#"\{\s*"format"\s*:\s*[0-9]+\s*,\s*"command""#)?;
    let starts: Vec<_> = opening.find_iter(&text).map(|found| found.start()).chain([text.len()]).collect();
    let mut line = 1 + text[..starts[0]].matches('\n').count();
    let mut found = FoundSummaries::default();
    for stretch in starts.windows(2).map(|pair| &text[pair[0]..pair[1]]) {
        let place = format!("the summary on line {line} of standard input");
        match serde_json::Deserializer::from_str(stretch).into_iter::<&RawValue>().next() {
            Some(Ok(json)) => found.summaries.push(parse_summary(json.get()).context(place)?),
            _ => found.skipped.push(format!("{place} is cut short, and is left out")),
        }
        line += stretch.matches('\n').count();
    }
    ensure!(
        !found.summaries.is_empty(),
        "standard input holds no whole summary; a run prints one with --json, and `kubectl logs` needs --tail=-1"
    );
    Ok(found)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::model::summary::sample;

    fn line() -> String {
        serde_json::to_string(&sample::passing()).unwrap()
    }

    #[test]
    fn summaries_are_found_among_other_lines_however_they_are_printed() {
        let (line, pretty) = (line(), serde_json::to_string_pretty(&sample::passing()).unwrap());
        let log = format!(
            "PASS {{\n{{\"level\":\"info\"}}\n{line}\r\n[pod/fleet-1-x/run] 2027-01-31T02:01:00Z {line} bye\n{pretty}\n"
        );
        let utf16: Vec<u8> = format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [[b"\xff\n", log.as_bytes()].concat(), utf16] {
            let found = summaries_in(bytes.as_slice()).unwrap();
            assert_eq!((found.summaries.len(), found.skipped.len()), (3, 0));
        }
    }

    #[test]
    fn a_summary_that_is_cut_short_is_named_and_does_not_take_the_next_with_it() {
        let line = line();
        let found = summaries_in(format!("starting\n{}\n{line}\n", &line[..200]).as_bytes()).unwrap();
        assert_eq!(found.summaries.len(), 1);
        assert_eq!(found.skipped, ["the summary on line 2 of standard input is cut short, and is left out"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn mangled_input_is_read_or_refused(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
            let mut bytes = line().into_bytes();
            edits.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
            if let Ok(found) = summaries_in(bytes.as_slice()) {
                prop_assert!(!crate::formats::report::text(&found.summaries[0]).is_empty());
            }
        }
    }
}
