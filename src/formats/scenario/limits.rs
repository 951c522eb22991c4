//! `[api.limits]`.

use std::collections::BTreeMap;

use http::Method;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::error::{Field, FieldError, suggest};
use super::format::{AnswerTable, ApiTable};
use super::values::{Choice, OneOrMore, Scalar, method};
use crate::model::policy::{Algorithm, Anchor, CalendarUnit, Cost, Kind, Limit, Operation, Quota, Scope};
use crate::model::time::{Rate, Span};

const MOST_UNITS: u64 = 1_000_000_000_000;

/// How a token bucket's tokens come back.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Refill {
    Steady,
    Steps,
}

/// One limit. Give `rate` or `concurrent`.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct LimitTable {
    /// A count per period, such as `"300/min"`, or `"off"`.
    pub rate: Option<Scalar>,
    /// The most attempts in flight.
    pub concurrent: Option<u64>,
    /// Unset means not known.
    pub algorithm: Option<Choice<Algorithm>>,
    /// A token bucket's size (the rate's count).
    pub burst: Option<u64>,
    /// With `steps`, a token bucket gets the rate's count all at once, each period (`steady`).
    pub refill: Option<Choice<Refill>>,
    /// Where windows or steps start (`first-request`).
    pub anchor: Option<Choice<Anchor>>,
    /// Windows or steps start this long after the clock's.
    pub offset: Option<Span>,
    /// Makes the rate's count a quota for each hour, day or month of the calendar.
    pub calendar: Option<Choice<CalendarUnit>>,
    /// The calendar's time zone, such as `"Europe/Paris"` (UTC).
    pub zone: Option<String>,
    /// The kinds that it counts (all).
    pub kinds: Option<OneOrMore<Choice<Kind>>>,
    /// The methods of the operations that it counts (all).
    pub methods: Option<OneOrMore<String>>,
    /// The names of the operations that it counts (all).
    pub operations: Option<OneOrMore<String>>,
    /// Count only billed operations.
    pub billed: bool,
    /// The units that an attempt of each kind spends (1).
    pub cost: BTreeMap<Kind, u64>,
    /// Whose budget it is (`key`).
    pub scope: Option<OneOrMore<Choice<Scope>>>,
    /// Under `chain` or `independent`, also count the attempts that it refuses.
    pub counts_refused: bool,
    /// A lock-out from the first refusal.
    pub block: Option<Span>,
    /// A fixed wait to announce.
    pub retry_after: Option<Scalar>,
    /// Statuses whose answers spend nothing, such as 304.
    pub free_statuses: Vec<u16>,
    /// Its name in `X-RateLimit-Resource`. Its refusal then announces its reset, and no `Retry-After`.
    pub resource: Option<String>,
    /// One key gets no more than this rate in all, however many budgets its `scope` gives it.
    pub caps_key: bool,
    /// The mock's refusal under this limit, where it differs from `api.answers.refusal`.
    pub answer: Option<AnswerTable>,
}

/// `None` for a limit that is off.
pub fn limit(field: &Field, name: &str, table: &LimitTable, api: &ApiTable) -> Result<Option<Limit>, FieldError> {
    let Some(quota) = quota(field, table)? else { return Ok(None) };
    let cost_of = |kind| table.cost.get(&kind).copied().unwrap_or(1);
    for (kind, &units) in &table.cost {
        check_cost(&field.at("cost").at(kind), units, &quota)?;
    }
    let is_rate = quota.sustained().is_some();
    field
        .at("free_statuses")
        .require(table.free_statuses.is_empty() || is_rate, "only a limit with a `rate` has these")?;
    // A bare number is seconds, as in the header itself.
    let retry_after = table.retry_after.as_ref().map(|text| {
        let wait = text.0.parse().or_else(|error| format!("{}s", text.0).parse::<Span>().map_err(|_| error));
        wait.map_err(|error| field.at("retry_after").fault(error.to_string()))
    });
    Ok(Some(Limit {
        name: name.to_owned(),
        quota,
        kinds: table.kinds.as_ref().map(|kinds| kinds.0.iter().map(|kind| kind.0).collect()),
        methods: methods(&field.at("methods"), table, api)?,
        operations: operations(&field.at("operations"), table, api)?,
        billed_only: table.billed,
        cost: Cost { read: cost_of(Kind::Read), write: cost_of(Kind::Write), delete: cost_of(Kind::Delete) },
        scope: table.scope.as_ref().map_or(vec![Scope::Key], |scopes| scopes.0.iter().map(|scope| scope.0).collect()),
        counts_refused: table.counts_refused,
        block: table.block.filter(|&block| block > Span::ZERO),
        retry_after: retry_after.transpose()?,
        free_statuses: table.free_statuses.clone(),
        resource: table.resource.clone(),
        copy_of: None,
    }))
}

/// A limit knows a request's method by its operation, so one that no operation has would count nothing.
fn methods(field: &Field, table: &LimitTable, api: &ApiTable) -> Result<Vec<Method>, FieldError> {
    let Some(names) = &table.methods else { return Ok(Vec::new()) };
    let methods = names.0.iter().map(|name| method(name)).collect::<Option<Vec<_>>>();
    let methods = methods.ok_or_else(|| field.fault("not an HTTP method; give a list such as [\"POST\", \"PUT\"]"))?;
    let mut used =
        api.operations.values().filter_map(|operation| method(operation.method.as_deref().unwrap_or("POST")));
    field.require(
        used.any(|method| methods.contains(&method)),
        "no operation has such a method, so the limit would count nothing; list them under [api.operations]",
    )?;
    Ok(methods)
}

fn operations(field: &Field, table: &LimitTable, api: &ApiTable) -> Result<Vec<String>, FieldError> {
    let Some(names) = &table.operations else { return Ok(Vec::new()) };
    if let Some(name) = names.0.iter().find(|&name| !api.operations.contains_key(name)) {
        let hint = suggest(name, api.operations.keys().map(String::as_str));
        return Err(field.fault(format!("no operation is named `{name}`; {hint}")));
    }
    Ok(names.0.clone())
}

/// Puts each key's ceiling after the limit that asks for one.
pub fn with_key_ceilings(limits: Vec<Limit>, api: &ApiTable, operations: &[Operation]) -> Vec<Limit> {
    let with_ceiling = |limit: Limit| {
        let ceiling = limit.for_each_key(operations).filter(|_| api.limits[&limit.name].caps_key);
        std::iter::once(limit).chain(ceiling.filter(|ceiling| !api.limits.contains_key(&ceiling.name)))
    };
    limits.into_iter().flat_map(with_ceiling).collect()
}

pub fn check_cost(field: &Field, units: u64, quota: &Quota) -> Result<(), FieldError> {
    let most = quota.capacity();
    field.require(
        units <= most,
        format!("a cost of {units} can never fit a budget of {most}; lower it or raise the limit"),
    )
}

fn quota(field: &Field, table: &LimitTable) -> Result<Option<Quota>, FieldError> {
    let text = match (&table.rate, table.concurrent) {
        (Some(text), _) if text.0.trim().eq_ignore_ascii_case("off") => return Ok(None),
        (Some(text), None) => &text.0,
        (None, Some(most)) => {
            no_phase(field, table, "a concurrency limit has no period")?;
            return Ok(Some(Quota::Concurrent { most: field.at("concurrent").count(most, MOST_UNITS)? }));
        }
        (None, None) => return Err(field.fault("a limit needs a `rate`, such as \"300/min\", or `concurrent`")),
        (Some(_), Some(_)) => {
            return Err(field.at("concurrent").fault("give `rate` or `concurrent`, not both; make two limits"));
        }
    };
    if let Some(quota) = calendar_quota(field, table, text)? {
        no_phase(field, table, "a calendar quota resets with its `zone`; remove this or `calendar`")?;
        return Ok(Some(quota));
    }
    field.at("zone").require(table.zone.is_none(), "only a calendar quota has a zone; set `calendar` too")?;
    let rate = text.parse::<Rate>().map_err(|error| field.at("rate").fault(error.to_string()))?;
    let algorithm = table.algorithm.map(|algorithm| algorithm.0);
    let is_bucket = algorithm == Some(Algorithm::TokenBucket);
    field.at("burst").require(
        table.burst.is_none() || is_bucket,
        "only a token bucket has a burst; set algorithm = \"token-bucket\" or remove it",
    )?;
    // 2.5/s is held as 5 in 2 seconds, which as a window or a bucket's size would allow twice the burst.
    let has_fraction = text
        .split(['/', 'p'])
        .next()
        .and_then(|count| count.trim().parse::<f64>().ok())
        .is_some_and(|count| count.fract() != 0.0);
    field.at("rate").require(
        !has_fraction || table.burst.is_some(),
        format!("a window holds a whole count; write \"{rate}\", or make it a token bucket with a `burst`"),
    )?;
    let burst = table.burst.map(|burst| field.at("burst").count(burst, MOST_UNITS)).transpose()?;
    field.at("refill").require(
        table.refill.is_none() || is_bucket,
        "only a token bucket refills; set algorithm = \"token-bucket\" or remove it",
    )?;
    let is_stepped = table.refill.is_some_and(|refill| refill.0 == Refill::Steps);
    field.at("rate").require(!has_fraction || !is_stepped, format!("a step holds a whole count; write \"{rate}\""))?;
    let anchor = table.anchor.map(|anchor| anchor.0).or(table.offset.map(|_| Anchor::Clock)).unwrap_or_default();
    if let Some(offset) = table.offset {
        let (field, has_windows) = (field.at("offset"), !is_bucket && algorithm != Some(Algorithm::SlidingLog));
        field
            .require(has_windows || is_stepped, "only fixed windows, sliding counters and refills in steps have one")?;
        field.require(anchor == Anchor::Clock, "an offset is from the clock; remove it or `anchor`")?;
        field.require(offset < rate.period(), format!("it must be less than the period, {}", rate.period()))?;
    }
    Ok(Some(Quota::Rate { rate, algorithm, burst, anchor, offset: table.offset.unwrap_or_default(), is_stepped }))
}

fn no_phase(field: &Field, table: &LimitTable, why: &str) -> Result<(), FieldError> {
    field.at("offset").require(table.offset.is_none(), why)?;
    field.at("refill").require(table.refill.is_none(), why)
}

/// A rate per month is always on the calendar, since months differ in length.
fn calendar_quota(field: &Field, table: &LimitTable, text: &str) -> Result<Option<Quota>, FieldError> {
    let lowered = text.trim().to_lowercase();
    let monthly = lowered.strip_suffix("month").map(|count| format!("{count}30d"));
    let Some(unit) = table.calendar.map(|unit| unit.0).or(monthly.as_ref().map(|_| CalendarUnit::Month)) else {
        return Ok(None);
    };
    let rate = monthly.unwrap_or(lowered).parse::<Rate>().map_err(|error| field.at("rate").fault(error.to_string()))?;
    let zone = table.zone.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get);
    let zone =
        zone.map_err(|_| field.at("zone").fault("unknown time zone; use an IANA name such as \"Europe/Paris\""))?;
    let quota = Quota::Calendar { count: rate.count(), unit, zone };
    field.at("calendar").require(
        quota.sustained() == Some(rate),
        "the rate's period must be the calendar's unit, as in rate = \"5000/day\" with calendar = \"day\"",
    )?;
    Ok(Some(quota))
}
