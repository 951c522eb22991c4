//! Lines of text in the layouts that servers and gateways write by default.

use smallvec::SmallVec;

use super::RequestEdge;
use super::columns::Columns;
use super::fields::{Column, LogField};
use super::record::Record;
use crate::model::redact::without_scheme;

/// `None` if the line has none of these layouts.
pub fn fill(line: &str, record: &mut Record, columns: &mut Columns<'_>) -> Option<()> {
    let mut fields = LineFields { record, columns };
    // The prefix of a JSON object can look like the start of any of them.
    let has_object = line.ends_with('}') && super::entry::object_start(line).is_some();
    let layouts = [
        LineFields::bracketed,
        LineFields::load_balancer,
        LineFields::cloudfront,
        LineFields::gateway_csv,
        LineFields::gateway_xml,
        LineFields::pairs,
    ];
    layouts.iter().take(if has_object { 1 } else { layouts.len() }).find_map(|layout| {
        fields.record.clear();
        let origin = layout(&mut fields, line)?;
        fields.record.origin = origin.map(|name| (name, true));
        Some(())
    })
}

/// The server whose layout a line has, if the layout says.
type Origin = Option<&'static str>;

/// What stands before the time in brackets, the time, and what follows. syslog's `haproxy[123]` is no time.
fn around_time(line: &str) -> Option<(&str, &str, &str)> {
    line.match_indices('[').take(4).find_map(|(open, _)| {
        let (time, after) = line[open + 1..].split_once(']')?;
        let is_time = time.len() >= 19 && time.contains(':') && time.contains(['/', '-']);
        is_time.then_some((&line[..open], time, after.trim_start()))
    })
}

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    /// The `"` or `{` that it began with.
    opener: Option<char>,
}

/// Words, with whatever is in quotes or braces as one. Apache escapes a quote with a backslash.
fn words(mut rest: &str) -> impl Iterator<Item = Word<'_>> {
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let opener = Some(rest.chars().next()?).filter(|first| matches!(first, '"' | '{'));
        let (mut is_quoted, mut is_escaped) = (false, false);
        let end = match opener {
            Some('{') => rest.find('}').map(|close| close + 1),
            _ => rest.bytes().position(|byte| {
                is_quoted ^= byte == b'"' && !is_escaped;
                is_escaped = byte == b'\\' && !is_escaped;
                byte == b' ' && !is_quoted
            }),
        };
        let word;
        (word, rest) = rest.split_at(end.unwrap_or(rest.len()));
        let text = if opener.is_some() { word[1..].trim_end_matches(['"', '}']) } else { word };
        Some(Word { text, opener })
    })
}

/// Puts values into a record by name, so that `--column` can move or drop them.
struct LineFields<'a, 'b> {
    record: &'a mut Record,
    columns: &'a mut Columns<'b>,
}

impl LineFields<'_, '_> {
    fn put(&mut self, name: &str, value: &str) {
        if let Some(column) = self.columns.named(name) {
            self.record.set(column, value);
        }
    }

    fn put_time(&mut self, time: &str, edge: RequestEdge) {
        self.record.set(Column::of(LogField::Time).stamped_at(edge), time);
    }

    /// The layouts with a time in brackets.
    fn bracketed(&mut self, line: &str) -> Option<Origin> {
        let (before, time, after) = around_time(line)?;
        let words: SmallVec<[Word<'_>; 24]> = words(after).take(64).collect();
        let is_quoted = after.starts_with('"');
        words.get(if is_quoted { 1 } else { 3 })?.text.parse::<i16>().ok()?;
        let (origin, edge) = if !is_quoted {
            self.haproxy(before, &words)?;
            ("haproxy", RequestEdge::Start)
        } else if time.contains('T') && self.envoy(&words).is_some() {
            ("Envoy", RequestEdge::Start)
        } else {
            self.common_log(before, &words);
            match &words[..] {
                [_, _, _, _, _, _, _, Word { opener: Some(_), .. }, Word { text, .. }] if text.ends_with("ms") => {
                    self.put("latency", text);
                    ("Traefik", RequestEdge::Start)
                }
                // Apache stamps a request's start, but its latency is a bare integer, which is not read.
                _ => ("access log", RequestEdge::End),
            }
        };
        self.put_time(time, edge);
        Some(Some(origin))
    }

    /// Envoy's default, and Istio's, which has more words after the response flags and at the end.
    fn envoy(&mut self, words: &[Word<'_>]) -> Option<()> {
        let is_count = |word: &Word<'_>| word.opener.is_none() && word.text.parse::<u64>().is_ok();
        let sizes = (3..8).find(|&at| words.get(at..at + 3).is_some_and(|run| run.iter().all(is_count)))?;
        let [_, _, duration, _, forwarded_for, agent, rest @ ..] = &words[sizes..] else { return None };
        agent.opener.filter(|_| !is_count(&words[2]))?;
        // A TCP connection is logged in the same layout.
        self.put("request", words[0].text.trim_start_matches("- - -"));
        self.put("status", words[1].text);
        self.put("latency_ms", duration.text);
        self.put("user_agent", agent.text);
        self.put("remote_addr", forwarded_for.text);
        self.record.set(Column::of(LogField::Reason), words[2].text);
        if let [id, host, _, cluster, ..] = rest {
            self.record.set(Column::of(LogField::MeshHost), host.text);
            self.record.set(Column::of(LogField::Reason), words[3].text);
            self.record.set(Column::of(LogField::MeshId), id.text);
            self.record.set(Column::of(LogField::SpanKind), cluster.text);
        }
        self.put("client_ip", rest.get(6).map_or("", |downstream| downstream.text));
        Some(())
    }

    /// AWS's Application Load Balancer, and the Classic one, whose lines lack the first word and the last ones.
    fn load_balancer(&mut self, line: &str) -> Option<Origin> {
        let words: SmallVec<[Word<'_>; 32]> = words(line).take(32).collect();
        let request = words.iter().position(|word| word.opener.is_some())?;
        let [time, _, client, _, reading, waiting, writing, status, _, _, _, request, agent, rest @ ..] =
            &words[request.checked_sub(11)?..]
        else {
            return None;
        };
        let seconds = [reading, waiting, writing].map(|phase| phase.text.parse::<f64>().ok());
        let latency = seconds.into_iter().map(|phase| Some(phase?.max(0.0))).sum::<Option<f64>>()?;
        let (address, _) = client.text.rsplit_once(':').filter(|_| time.text.ends_with('Z'))?;
        for (name, value) in [("status", status), ("request", request), ("user_agent", agent)] {
            self.put(name, value.text);
        }
        self.put("remote_addr", address);
        match rest.get(7).filter(|created| created.text.ends_with('Z')) {
            Some(created) => {
                self.put("start", created.text);
                self.put("end", time.text);
            }
            None => {
                self.put("latency_s", &format!("{latency:.6}"));
                self.put_time(time.text, if rest.len() > 2 { RequestEdge::End } else { RequestEdge::Start });
            }
        }
        Some(Some("ALB"))
    }

    /// CloudFront's lines away from their header: a standard log's, and a real-time log's with all its fields.
    fn cloudfront(&mut self, line: &str) -> Option<Origin> {
        const LAYOUTS: [&str; 2] = [
            "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(Referer) \
             cs(User-Agent) cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id x-host-header cs-protocol \
             cs-bytes time-taken",
            "timestamp c-ip time-to-first-byte sc-status sc-bytes cs-method cs-protocol cs-host cs-uri-stem cs-bytes \
             x-edge-location x-edge-request-id x-host-header time-taken cs-protocol-version c-ip-version cs-user-agent",
        ];
        let cells = |names: &'static str| names.split(' ').zip(line.split('\t').chain(std::iter::repeat("")));
        let fits = |(name, value): (&str, &str)| match name {
            "cs-protocol" => ["http", "https", "ws", "wss", "grpcs"].contains(&value),
            "cs-uri-stem" => value.starts_with('/'),
            "sc-status" | "time-taken" => value.parse::<f64>().is_ok(),
            _ => !value.is_empty(),
        };
        let names = LAYOUTS.into_iter().find(|names| cells(names).all(fits))?;
        cells(names).for_each(|(name, value)| self.put(name, value));
        Some(None)
    }

    /// API Gateway's CSV, which has no header. A REST API also logs the caller and the user.
    fn gateway_csv(&mut self, line: &str) -> Option<Origin> {
        let cells: SmallVec<[&str; 12]> = line.split(',').take(12).map(str::trim).collect();
        let protocol = cells.iter().position(|cell| cell.starts_with("HTTP/")).filter(|at| [4, 6].contains(at))?;
        let [time, method, route, _, status, ..] = cells[protocol - 3..] else { return None };
        time.find(':')?;
        let address = cells[0].rsplit(' ').next()?;
        for (name, value) in [("ip", address), ("requestTime", time), ("httpMethod", method), ("routeKey", route)] {
            self.put(name, value);
        }
        self.put("user", if protocol == 6 { cells[2] } else { "" });
        self.put("status", status);
        Some(None)
    }

    fn gateway_xml(&mut self, line: &str) -> Option<Origin> {
        let (_, elements) = line.strip_suffix("</request>")?.split_once("<request")?;
        for (name, value) in elements.split('<').filter_map(|element| element.split_once('>')) {
            if !name.starts_with('/') {
                self.put(name, value);
            }
        }
        Some(None)
    }

    /// `name=value` pairs, as in logfmt.
    fn pairs(&mut self, line: &str) -> Option<Origin> {
        for (name, value) in
            words(line).filter(|word| word.opener.is_none()).filter_map(|word| word.text.split_once('='))
        {
            let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte));
            if is_name {
                self.put(name, value.trim_end_matches(',').trim_matches('"'));
            }
        }
        (self.record.has(LogField::Status) && self.record.names_request()).then_some(None)
    }

    /// The common and combined formats, and what people add to their end.
    fn common_log(&mut self, before: &str, words: &[Word<'_>]) {
        let mut leading = before.split_whitespace().rev();
        self.put("remote_user", leading.next().unwrap_or_default());
        self.put("remote_addr", leading.nth(1).unwrap_or_default());
        self.put("request", words[0].text);
        self.put("status", words[1].text);
        let mut quoted = 0;
        for (place, &Word { text, opener }) in words.iter().skip(3).enumerate() {
            quoted += usize::from(opener.is_some());
            match (opener, text.split_once('=')) {
                (Some(_), _) if is_credential(text) => self.put("authorization", text),
                (Some(_), _) if (place, quoted) == (1, 2) => self.put("user_agent", text),
                (None, Some((name, value))) => self.put(name, value.trim_matches('"')),
                // Only nginx's own timings have exactly three decimals, and `$request_time` comes first among them.
                _ if has_three_decimals(text) => self.put("request_time", text),
                _ => {}
            }
        }
    }

    /// `option httplog`. Captured headers have no names there, so they are `request1`, `response1` and so on.
    fn haproxy(&mut self, before: &str, words: &[Word<'_>]) -> Option<()> {
        let client = before.split_whitespace().next_back()?;
        self.put("remote_addr", client.rsplit_once(':')?.0);
        let mut words = words.iter().copied().skip(2);
        let (_, active) = words.next()?.text.rsplit_once('/')?;
        self.put("latency_ms", active.trim_start_matches('+'));
        self.put("status", words.next()?.text);
        let mut sides = ["request", "response"].into_iter();
        for Word { text, opener } in words {
            match opener {
                Some('{') => self.captures(sides.next()?, text),
                Some(_) => {
                    self.put("request", text);
                    break;
                }
                None => {}
            }
        }
        Some(())
    }

    fn captures(&mut self, side: &str, captured: &str) {
        for (value, number) in captured.split('|').zip(1..) {
            self.put(&format!("{side}{number}"), value);
            if is_credential(value) {
                self.put("authorization", value);
            } else if side == "request" && is_user_agent(value) {
                self.put("user_agent", value);
            }
        }
    }
}

fn is_credential(text: &str) -> bool {
    without_scheme(text).len() < text.len()
}

fn has_three_decimals(text: &str) -> bool {
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    text.split_once('.').is_some_and(|(whole, fraction)| fraction.len() == 3 && is_digits(whole) && is_digits(fraction))
}

/// A product and its version, as in `curl/8.5`. Anything else that is captured could be a secret.
fn is_user_agent(text: &str) -> bool {
    let version = text.split_once('/').and_then(|(_, version)| version.split_once('.'));
    version.is_some_and(|(major, _)| major.parse::<u16>().is_ok())
}
