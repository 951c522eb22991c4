//! The rate-limit headers that the mock writes, in each dialect.

use std::fmt::Write;
use std::sync::LazyLock;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::json;

use crate::engine::limiter::{BudgetState, Limiter, Refused, Request};
use crate::model::attempt::Caller;
use crate::model::policy::{Dialect, Policy};
use crate::model::time::{Span, Time};

const fn name(name: &'static str) -> HeaderName {
    HeaderName::from_static(name)
}

const RATELIMIT: HeaderName = name("ratelimit");
const POLICY: HeaderName = name("ratelimit-policy");
const PLAIN: [HeaderName; 3] = [name("ratelimit-limit"), name("ratelimit-remaining"), name("ratelimit-reset")];
const PREFIXED: [HeaderName; 4] =
    [name("x-ratelimit-limit"), name("x-ratelimit-remaining"), name("x-ratelimit-used"), name("x-ratelimit-reset")];

/// Describes the budgets that a request has just spent, or been refused by.
pub fn write_headers(
    headers: &mut HeaderMap,
    policy: &Policy,
    limiter: &Limiter,
    now: Time,
    request: Request,
    refused: Option<Refused>,
) {
    let dialect = policy.wire.dialect;
    match (dialect, refused) {
        (Dialect::None, _) | (_, None) => {}
        (Dialect::XRatelimit, Some(refused)) if policy.limit(refused.limit).resource.is_some() => {}
        (Dialect::Shopify, Some(refused)) => put(headers, RETRY_AFTER, &format!("{}.0", refused.wait.ceil_secs())),
        (_, Some(refused)) => drop(headers.insert(RETRY_AFTER, number(refused.wait.ceil_secs()))),
    }
    if matches!(dialect, Dialect::None | Dialect::RetryAfter) {
        return;
    }
    let all = || policy.limit_ids().filter_map(|limit| limiter.budget_state(limit, now, request));
    // The limit that refused, or else the one nearest exhaustion.
    let Some(main) = refused.map_or_else(
        || all().min_by_key(|standing| standing.remaining),
        |Refused { limit, wait }| {
            Some(BudgetState {
                limit,
                capacity: policy.limit(limit).quota.capacity(),
                remaining: 0,
                next_in: wait,
                full_in: wait,
            })
        },
    ) else {
        return;
    };
    let (used, reset) = (main.capacity - main.remaining, main.next_in.ceil_secs());
    match dialect {
        Dialect::None | Dialect::RetryAfter => {}
        Dialect::Ratelimit => put_numbers(headers, PLAIN, [main.capacity, main.remaining, reset]),
        Dialect::XRatelimit => {
            // GitHub's headers are about a primary limit, whichever one refused, and even for a free request.
            let is_named = |one: &BudgetState| policy.limit(one.limit).resource.is_some();
            let primary = all().find(is_named).or_else(|| resources(policy, limiter, now, request.caller).next());
            let main = primary.or_else(|| all().next()).filter(|first| first.limit != main.limit).unwrap_or(main);
            put_numbers(headers, PREFIXED, with_epoch(main, now));
            put(
                headers,
                name("x-ratelimit-resource"),
                policy.limit(main.limit).resource.as_deref().unwrap_or_default(),
            );
        }
        Dialect::Shopify => put(headers, name("x-shopify-shop-api-call-limit"), &format!("{used}/{}", main.capacity)),
        Dialect::Draft7 => {
            put(headers, RATELIMIT, &format!("limit={}, remaining={}, reset={reset}", main.capacity, main.remaining));
            let policies = all().filter_map(|one| window(policy, one)).map(|(quota, secs)| format!("{quota};w={secs}"));
            put(headers, POLICY, &policies.collect::<Vec<_>>().join(", "));
        }
        Dialect::Draft10 => {
            all().for_each(|one| draft_10(headers, policy, if one.limit == main.limit { main } else { one }))
        }
        Dialect::Anthropic => {
            all().for_each(|one| super::anthropic::write(headers, &policy.limit(one.limit).name, one, now))
        }
        Dialect::Openai => all().for_each(|one| openai(headers, policy, one)),
    }
}

/// The limit, what remains, what is used, and the reset in epoch seconds.
fn with_epoch(state: BudgetState, now: Time) -> [u64; 4] {
    [state.capacity, state.remaining, state.capacity - state.remaining, (now + state.next_in - Time::EPOCH).ceil_secs()]
}

/// A caller's budget under each limit that has a `resource`.
fn resources(policy: &Policy, limiter: &Limiter, now: Time, caller: Caller) -> impl Iterator<Item = BudgetState> {
    policy.limit_ids().filter(|&limit| policy.limit(limit).resource.is_some()).filter_map(move |limit| {
        let mut operations = std::iter::once(None).chain(policy.operation_ids().map(Some));
        operations.find_map(|operation| limiter.budget_state(limit, now, Request::new(caller, operation)))
    })
}

/// The body of GitHub's `/rate_limit`.
pub fn limits_report(policy: &Policy, limiter: &Limiter, now: Time, caller: Caller) -> String {
    let each = resources(policy, limiter, now, caller).map(|state| {
        let [limit, remaining, used, reset] = with_epoch(state, now);
        let figures = json!({ "limit": limit, "used": used, "remaining": remaining, "reset": reset });
        (policy.limit(state.limit).resource.clone().unwrap_or_default(), figures)
    });
    let resources: serde_json::Map<_, _> = each.collect();
    json!({ "resources": resources, "rate": resources.values().next() }).to_string()
}

/// Most are small, and those need no allocation.
fn number(value: u64) -> HeaderValue {
    static SMALL: LazyLock<Vec<HeaderValue>> =
        LazyLock::new(|| (0..=1000).map(|value: u64| HeaderValue::from_static(value.to_string().leak())).collect());
    SMALL.get(value as usize).cloned().unwrap_or_else(|| value.into())
}

fn put_numbers<const COUNT: usize>(headers: &mut HeaderMap, names: [HeaderName; COUNT], values: [u64; COUNT]) {
    for (name, value) in names.into_iter().zip(values) {
        headers.insert(name, number(value));
    }
}

/// Sets a header in place of any with its name, where `HeaderMap::extend` would add a second.
pub fn replace(headers: &mut HeaderMap, name: HeaderName, value: &str) {
    headers.remove(&name);
    put(headers, name, value);
}

/// A value that a header cannot hold, from an odd name of a limit, is left out.
fn put(headers: &mut HeaderMap, name: HeaderName, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value)
        && !value.is_empty()
    {
        headers.append(name, value);
    }
}

/// A limit's count and its window in whole seconds.
fn window(policy: &Policy, standing: BudgetState) -> Option<(u64, u64)> {
    policy.limit(standing.limit).quota.sustained().map(|rate| (rate.count(), rate.period().ceil_secs()))
}

fn draft_10(headers: &mut HeaderMap, policy: &Policy, standing: BudgetState) {
    let label =
        policy.limit(standing.limit).name.replace(|c: char| !c.is_ascii_graphic() || c == '"' || c == '\\', "-");
    let quota = window(policy, standing).map_or_else(
        || format!("q={};qu=\"concurrent-requests\"", standing.capacity),
        |(quota, secs)| format!("q={quota};w={secs}"),
    );
    put(headers, RATELIMIT, &format!("\"{label}\";r={};t={}", standing.remaining, standing.next_in.ceil_secs()));
    put(headers, POLICY, &format!("\"{label}\";{quota}"));
}

fn openai(headers: &mut HeaderMap, policy: &Policy, standing: BudgetState) {
    let values = [standing.capacity.to_string(), standing.remaining.to_string(), go_duration(standing.full_in)];
    for (field, value) in ["limit", "remaining", "reset"].into_iter().zip(values) {
        if let Ok(name) = format!("x-ratelimit-{field}-{}", policy.limit(standing.limit).name).parse() {
            put(headers, name, &value);
        }
    }
}

/// As Go prints a duration, to the millisecond: `120ms`, `1.5s`, `6m0s`.
fn go_duration(span: Span) -> String {
    let millis = span.nanos().div_ceil(1_000_000);
    if (1..1000).contains(&millis) {
        return format!("{millis}ms");
    }
    let mut text = String::new();
    if millis >= 3_600_000 {
        let _ = write!(text, "{}h", millis / 3_600_000);
    }
    if millis >= 60_000 {
        let _ = write!(text, "{}m", millis / 60_000 % 60);
    }
    format!("{text}{}s", (millis % 60_000) as f64 / 1000.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::attempt::KeyId;
    use crate::model::policy::{Limit, Quota};

    /// The headers of the first attempt and of the third, which is refused, 400 ms apart.
    fn exchange(dialect: Dialect) -> String {
        let limit = |name, rate: &str| Limit::new(name, Quota::rate(rate.parse().unwrap(), None));
        let mut policy =
            Policy { limits: vec![limit("requests", "2/10s"), limit("tokens", "100/6m")], ..Policy::default() };
        policy.wire.dialect = dialect;
        let (mut limiter, request) = (Limiter::new(&policy), Request::new(Caller::alone(KeyId(0)), None));
        let answers = (0..3).map(|turn| {
            let (now, mut headers) = (Time::EPOCH + Span::from_millis(1_000_000 + 400 * turn), HeaderMap::new());
            let refused = limiter.attempt(now, request).err();
            write_headers(&mut headers, &policy, &limiter, now, request, refused);
            headers.iter().map(|(name, value)| format!("  {name}: {}\n", value.to_str().unwrap())).collect::<String>()
        });
        let answers: Vec<_> = answers.collect();
        format!("{dialect:?}, admitted\n{}{dialect:?}, refused\n{}", answers[0], answers[2])
    }

    #[test]
    fn each_dialect_has_its_own_form() {
        use Dialect::*;
        insta::assert_snapshot!(
            [None, RetryAfter, Ratelimit, Draft7, Draft10, XRatelimit, Shopify, Openai].map(exchange).concat()
        );
    }
}
