//! What the linker takes for a retry.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::analysis::retries::{Linker, RequestPrint};
use crate::model::attempt::Idempotency;

fn post(body: &str) -> RequestPrint {
    RequestPrint::of("POST", "/contacts.list", Some(body.as_bytes()))
}

fn ok(secs: f64) -> Attempt {
    Attempt { call: None, has_payload: Some(true), ..sent(secs, 0, 0) }
}

fn keyed(attempt: Attempt, key: u64) -> Attempt {
    Attempt { idempotency: Idempotency::Key(key), ..attempt }
}

/// The last request's attempt number, and whether that is certain.
fn last_link(requests: &[(Attempt, RequestPrint)]) -> (u32, bool) {
    let mut linker = Linker::new(Vantage::SERVER);
    let link = |&(mut attempt, look): &(Attempt, RequestPrint)| {
        linker.link(&mut attempt, look);
        attempt.call.unwrap()
    };
    let call = requests.iter().map(link).collect::<Vec<_>>().pop().unwrap();
    (call.attempt, call.certain)
}

fn after_refusal(first: RequestPrint, second: RequestPrint) -> (u32, bool) {
    last_link(&[(refused(ok(0.0), 3.0), first), (ok(1.0), second)])
}

#[test]
fn a_retry_is_known_through_timestamps_and_nonces() {
    let json = |now| post(&format!(r#"{{"page": 1, "sent_at": "12:00:0{now}", "auth": {{"nonce": {now}}}}}"#));
    assert_eq!(after_refusal(json(1), json(2)), (2, true));
    let signed = |now| RequestPrint::of("GET", &format!("/items?page=1&ts={now}&X-Amz-Signature=f{now}"), None);
    assert_eq!(after_refusal(signed(1), signed(2)), (2, true));
}

#[test]
fn the_next_page_and_a_poll_are_no_retries() {
    assert_eq!(after_refusal(post(r#"{"page":1}"#), post(r#"{"page":2}"#)), (1, true));
    assert_eq!(last_link(&[(ok(0.0), post("id=7")), (ok(1.0), post("id=7"))]), (1, true));
}

#[test]
fn requests_that_all_look_alike_give_only_guesses() {
    let unknown = RequestPrint::of("POST", "/contacts.list", None);
    assert_eq!(after_refusal(unknown, unknown), (2, false));
    assert_eq!(after_refusal(post("{}"), post("{}")), (2, false));
    let poll = post("id=7");
    assert_eq!(last_link(&[(ok(0.0), poll), (refused(ok(1.0), 3.0), poll), (ok(2.0), poll)]), (2, false));
}

#[test]
fn a_request_under_way_is_no_sure_retry_unless_it_shares_the_connection() {
    let at_once = |first, second| last_link(&[(refused(ok(0.0), 3.0), first), (ok(0.002), second)]);
    let look = post("id=7");
    assert_eq!(at_once(look.on_connection(1), look.on_connection(2)), (2, false));
    assert_eq!(at_once(look.on_connection(1), look.on_connection(1)), (2, true));
    let slow = Attempt { answered: at(2.0), ..refused(ok(0.0), 3.0) };
    assert_eq!(last_link(&[(slow, look), (ok(1.0), look)]), (1, true));
}

#[test]
fn an_idempotency_key_follows_a_write_among_twins_and_across_keys() {
    let (look, first) = (post("{}"), refused(keyed(ok(0.1), 2), 3.0));
    let twins = [(keyed(ok(0.0), 1), look), (first, look), (keyed(ok(0.5), 3), look)];
    assert_eq!(last_link(&twins), (1, true));
    assert_eq!(last_link(&[&twins[..], &[(on_spare_key(keyed(ok(1.0), 2)), look)]].concat()), (2, true));
}

#[test]
fn a_changed_idempotency_key_is_sure_only_after_the_wait() {
    let look = post("name=Ada");
    let changed = |secs| last_link(&[(refused(keyed(ok(0.0), 1), 3.0), look), (keyed(ok(secs), 2), look)]);
    assert_eq!((changed(1.0), changed(3.0)), ((2, false), (2, true)));
}

#[test]
fn a_lost_body_is_still_a_retry() {
    let emptied = Attempt { has_payload: Some(false), ..ok(3.0) };
    assert_eq!(last_link(&[(refused(ok(0.0), 3.0), post("name=Ada")), (emptied, post(""))]), (2, true));
}

#[test]
fn another_tenants_like_request_is_never_a_sure_retry() {
    let look = RequestPrint::of("GET", "/items?page=1", None);
    assert_eq!(last_link(&[(refused(ok(0.0), 3.0), look), (on_spare_key(ok(1.0)), look)]), (2, false));
    assert_eq!(last_link(&[(refused(ok(0.0), 3.0), look), (on_spare_key(ok(9.0)), look)]), (1, true));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_have_a_look_that_a_nonce_does_not_change(body in r#"[{}",:&= a-z\x00-\x7fé]{0,120}"#, nonce: u32) {
        prop_assert_eq!(post(&format!("nonce={nonce}&{body}")), post(&format!("nonce=0&{body}")));
    }
}
