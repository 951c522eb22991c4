//! Takes from a successful answer what the scenario asks for, or says why its call fails after all.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use http::HeaderValue;
use serde_json::Value;

use super::leftovers::CreatedRecords;
use super::requests::Requests;
use crate::engine::client::{Client, Dispatch};
use crate::formats::scenario::Scenario;
use crate::model::attempt::KeyId;
use crate::model::hash::hash;
use crate::model::payload::{Payload, text_of};
use crate::model::policy::{Auth, Follow, Kind, Login};

use crate::model::workload::RequestValue;
use crate::net::client::Answer;

const MOST_PROBLEMS: usize = 10;
const LONGEST_IN_A_PATH: usize = 2000;

pub struct AnswerReader {
    /// The value of the key's header, for keys that have logged in.
    pub tokens: HashMap<KeyId, HeaderValue>,
    pub created: CreatedRecords,
    /// They quote the scenario, and never an answer.
    pub problems: BTreeSet<String>,
    /// The captured values that some request has in its path, and in a header.
    in_paths: HashSet<String>,
    in_headers: HashSet<String>,
    /// Those that say what a delete is to remove.
    in_deletes: HashSet<String>,
}

/// The key's header from now on.
pub fn token(login: &Login, auth: &Auth, answer: &Answer, payload: &Payload) -> Option<HeaderValue> {
    let token = login.token.read(&answer.headers, payload).filter(is_plain)?;
    let token = text_of(&token);
    auth.value(token.strip_prefix(&auth.prefix).unwrap_or(&token).trim())
}

/// Text or a whole number. Any other number may have been rounded, and would then name another record.
pub fn is_plain(value: &Value) -> bool {
    value.is_string() || value.is_i64() || value.is_u64()
}

fn fits_header(value: &Value) -> bool {
    HeaderValue::from_str(&text_of(value)).is_ok()
}

impl AnswerReader {
    pub fn new(scenario: &Scenario, lists_leftovers: bool) -> Self {
        let requests = || scenario.requests.iter();
        let in_headers = requests().flat_map(|request| &request.headers).flat_map(|(_, value)| value.values());
        let deletes = requests().zip(&scenario.policy.operations).filter(|(_, one)| one.effect() == Kind::Delete);
        Self {
            in_deletes: deletes.flat_map(|(request, _)| request.captured_names()).cloned().collect(),
            tokens: HashMap::default(),
            created: CreatedRecords::new(scenario, lists_leftovers),
            problems: BTreeSet::new(),
            in_paths: requests()
                .flat_map(|request| request.path.values())
                .filter_map(RequestValue::flow_name)
                .cloned()
                .collect(),
            in_headers: in_headers.filter_map(RequestValue::flow_name).cloned().collect(),
        }
    }

    /// Settles the dispatch's cost, and says whether the call stands as a success.
    pub fn read(&mut self, client: &mut Client, requests: &Requests, dispatch: &mut Dispatch, answer: &Answer) -> bool {
        let Err(why) = self.take(client, requests, dispatch, answer) else { return true };
        if self.problems.len() < MOST_PROBLEMS {
            let name = &requests.policy().operation(dispatch.call.operation).name;
            self.problems.insert(format!("Calls of {name} got a {} and still failed: {why}.", answer.status));
        }
        false
    }

    fn take(
        &mut self,
        client: &mut Client,
        requests: &Requests,
        dispatch: &mut Dispatch,
        answer: &Answer,
    ) -> Result<(), String> {
        let (call, policy) = (dispatch.call, requests.policy());
        let (operation, payload) =
            (policy.operation(call.operation), Payload::of_answer(&answer.headers, &answer.body));
        dispatch.cost = dispatch.cost.settle(&operation.metered, &payload);
        let broken = operation.requires.iter().find(|test| !test.holds(&payload));
        let required = broken.map_or(Ok(()), |test| Err(format!("{} is not as `require` asks", test.query)));
        if let Some(login) = operation.login.as_ref().filter(|_| client.is_login(&call)) {
            required?;
            let token = token(login, &policy.wire.auth, answer, &payload);
            self.tokens.insert(call.key, token.ok_or("the answer has no token where `login.token` says")?);
            client.token_lasts(call.key, login.life(&payload));
            return Ok(());
        }
        let found: Vec<_> = operation.captures.iter().map(|one| one.from.read(&answer.headers, &payload)).collect();
        // Before `require`: an answer that names a record has probably made one, whatever else it says.
        self.created.add(&call, requests.number(&call), &found, answer.status, required.is_ok());
        required?;
        if operation.captures.is_empty() && operation.follow.is_none() {
            return Ok(());
        }
        let carried = client.carried_mut(&call);
        for (name, value) in operation.captures.iter().map(|capture| &capture.name).zip(found) {
            match value {
                Some(value) if self.fits(name, &value) => carried.set(name, value),
                Some(_) => {
                    return Err(format!("what `capture.{name}` found cannot serve as an id, or stand in a header"));
                }
                // A list's last page may be empty.
                None if carried.next_page.is_some() => {}
                None => return Err(format!("`capture.{name}` found nothing")),
            }
        }
        let Some(follow) = &operation.follow else { return Ok(()) };
        carried.next_page = match follow.next_page(&answer.headers, &payload) {
            None => None,
            Some(next) if !carried.seen_pages.insert(hash(text_of(&next))) => {
                return Err(
                    "the list leads back to a page that it has given; if that is its end, set `follow.more`".to_owned()
                );
            }
            Some(_) if carried.seen_pages.len() as u64 > Follow::MOST_PAGES => {
                return Err("the list has over 100,000 pages; set `follow.pages`".to_owned());
            }
            Some(next) if follow.is_url => {
                let path = requests.path_of_link(&call, carried, &text_of(&next));
                Some(path.ok_or("the next page's URL is not on the target, and the key is sent nowhere else")?.into())
            }
            Some(next) => Some(Some(next).filter(fits_header).ok_or("the cursor holds a line break or the like")?),
        };
        Ok(())
    }

    /// Escaping cannot make the others safe: they would change which record is meant or which header is sent.
    fn fits(&self, name: &str, value: &Value) -> bool {
        let fits_path = || {
            let text = text_of(value);
            is_plain(value) && !matches!(text.trim(), "" | "." | "..") && text.len() <= LONGEST_IN_A_PATH
        };
        let is_list = value.as_array().is_some_and(|ids| !ids.is_empty() && ids.iter().all(is_plain));
        (!self.in_paths.contains(name) || fits_path())
            && (!self.in_deletes.contains(name) || is_list || fits_path())
            && (!self.in_headers.contains(name) || fits_header(value))
    }
}
