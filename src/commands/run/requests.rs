//! Turns a call into its HTTP request.

use std::fmt;

use anyhow::{Context, ensure};
use http::{HeaderValue, Method};
use uuid::Uuid;

use super::rows::RowNumbering;
use crate::engine::client::{Call, CostEstimator};
use crate::engine::mock::OPERATION_HEADER;
use crate::formats::scenario::Scenario;
use crate::model::attempt::{IDEMPOTENCY_KEY, KeyId};
use crate::model::payload::Payload;
use crate::model::policy::{Kind, Level, OperationId, Policy, RequestCost, Rule};
use crate::model::workload::{CallValues, Carried, RequestTemplate, RequestValue, Traffic};
use crate::net::client::Outgoing;
use crate::net::secrets::Secrets;
use crate::net::target::Target;

/// Makes the requests of one run.
pub struct Requests {
    scenario: Scenario,
    target: Target,
    secrets: Secrets,
    numbering: RowNumbering,
    /// By operation: its request, if that is the same for every call.
    fixed: Vec<Option<Outgoing>>,
    /// Operations that the embedded mock would take for others, and so must be told by number.
    hidden: foldhash::HashSet<OperationId>,
    /// Not from the seed: a second run that reused a first one's `Idempotency-Key` would only get replays.
    nonce: u128,
}

impl Requests {
    pub fn new(scenario: &Scenario, target: &Target, secrets: Secrets, is_mock: bool) -> anyhow::Result<Self> {
        let mut requests = Self {
            numbering: RowNumbering::new(scenario)?,
            fixed: vec![None; scenario.requests.len()],
            scenario: scenario.clone(),
            target: target.clone(),
            secrets,
            hidden: scenario.policy.hidden_operations().filter(|_| is_mock).map(|(hidden, _)| hidden).collect(),
            nonce: rand::random(),
        };
        for operation in scenario.operations_in_use() {
            let (template, name) = (&scenario.requests[operation.index()], &scenario.policy.operation(operation).name);
            let sample = requests.fill(requests.method(operation), template, &CallValues::default());
            let sample = sample
                .with_context(|| format!("operation {name}: its path is not valid in a URL; write a space as %20"))?;
            ensure!(
                !sample.uri().path().contains('{'),
                "operation {name}: its path has a gap with nothing to fill it; use {{{{row.COLUMN}}}} with a `rows_file`"
            );
            requests.fixed[operation.index()] = template.values().next().is_none().then_some(sample);
        }
        Ok(requests)
    }

    pub const fn policy(&self) -> &Policy {
        &self.scenario.policy
    }

    fn method(&self, operation: OperationId) -> Method {
        self.scenario.policy.operation(operation).method.clone().unwrap_or(Method::POST)
    }

    fn fill(&self, method: Method, template: &RequestTemplate, values: &CallValues<'_>) -> http::Result<Outgoing> {
        self.target.request(method, template.fill(values, |name| self.secrets.variable(name)))
    }

    fn with_key(&self, mut request: Outgoing, key: KeyId, token: Option<&HeaderValue>) -> Outgoing {
        if let Some(value) = token.or(self.secrets.key(key)) {
            request.headers_mut().insert(&self.scenario.policy.wire.auth.header, value.clone());
        }
        request
    }

    /// The same for every attempt of a call.
    fn uuid(&self, call: &Call) -> Uuid {
        let mut random = rand_pcg::Pcg64::new(self.nonce, u128::from(call.job.0) << 64 | u128::from(call.id));
        uuid::Builder::from_random_bytes(rand::RngExt::random(&mut random)).into_uuid()
    }

    /// A call's place among all calls of its operation.
    pub fn number(&self, call: &Call) -> u64 {
        self.numbering.calls.number(call.job, call.slot.into(), call.ordinal)
    }

    /// Fails only if the values that were filled in made the URL too long.
    pub fn of(&self, call: &Call, carried: Option<&Carried>, token: Option<&HeaderValue>) -> http::Result<Outgoing> {
        let (policy, template) = (&self.scenario.policy, &self.scenario.requests[call.operation.index()]);
        let operation = policy.operation(call.operation);
        let mut request = match &self.fixed[call.operation.index()] {
            Some(fixed) => fixed.clone(),
            None => {
                let job = self.scenario.workload.job(call.job);
                let paging = match &job.traffic {
                    Traffic::Batch(batch) => batch.steps.get(usize::from(call.slot)).and_then(|step| step.paging),
                    Traffic::Stream(_) => None,
                };
                let (number, key) = (self.number(call), self.secrets.bare_key(call.key, &policy.wire.auth.prefix));
                let values = CallValues {
                    number,
                    row: self.numbering.row(call),
                    ordinal: call.ordinal,
                    paging,
                    uuid: self.uuid(call),
                    carried,
                    key,
                };
                self.fill(self.method(call.operation), template, &values)?
            }
        };
        if operation.follow.as_ref().is_some_and(|follow| follow.is_url)
            && let Some(path) = carried.and_then(|carried| carried.next_page.as_ref()?.as_str())
        {
            *request.uri_mut() = path.parse()?;
        }
        if operation.effect() != Kind::Read && policy.rules.level(Rule::IdempotencyKey) != Level::Off {
            let key = HeaderValue::from_str(self.uuid(call).hyphenated().encode_lower(&mut Uuid::encode_buffer()))?;
            request.headers_mut().entry(IDEMPOTENCY_KEY).or_insert(key);
        }
        if self.hidden.contains(&call.operation) {
            request.headers_mut().insert(OPERATION_HEADER, call.operation.index().into());
        }
        // A login has the secret where its request says, and otherwise in the key's header.
        Ok(match operation.login {
            Some(_) if template.values().any(|value| *value == RequestValue::Key) => request,
            Some(_) => self.with_key(request, call.key, None),
            None => self.with_key(request, call.key, token),
        })
    }

    /// The path and query of a link in a call's answer, if it leads to the target.
    pub fn path_of_link(&self, call: &Call, carried: &Carried, link: &str) -> Option<String> {
        let asked =
            url::Url::parse(&format!("{}{}", self.target, self.of(call, Some(carried), None).ok()?.uri())).ok()?;
        let mut next = asked.join(link).ok().filter(|next| next.origin() == asked.origin())?;
        let own = self.target.path_to("");
        for (name, value) in url::form_urlencoded::parse(own.split_once('?').unwrap_or_default().1.as_bytes()) {
            if !next.query_pairs().any(|(present, _)| present == name) {
                next.query_pairs_mut().append_pair(&name, &value);
            }
        }
        let path = &next[url::Position::BeforePath..url::Position::AfterQuery];
        path.parse::<http::uri::PathAndQuery>().is_ok().then(|| path.to_owned())
    }

    /// The request for the API's catalog, if it has one.
    pub fn catalog(&self, key: KeyId, token: Option<&HeaderValue>) -> Option<http::Result<Outgoing>> {
        let request = self.fill(Method::GET, self.scenario.catalog_request.as_ref()?, &CallValues::default());
        Some(request.map(|request| self.with_key(request, key, token)))
    }

    /// Takes the kinds that the catalog gave.
    pub fn correct_kinds(&mut self, scenario: &Scenario) {
        self.scenario.policy.operations.clone_from(&scenario.policy.operations);
    }
}

impl CostEstimator for Requests {
    fn estimate(&self, call: &Call, carried: Option<&Carried>) -> RequestCost {
        let Ok(request) = self.of(call, carried, None) else { return RequestCost::UNKNOWN };
        let payload = Payload::of_request(request.headers(), request.uri().query().unwrap_or_default(), request.body());
        RequestCost::estimate(&self.policy().operation(call.operation).metered, &payload)
    }
}

/// It holds secrets.
impl fmt::Debug for Requests {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Requests").finish_non_exhaustive()
    }
}
