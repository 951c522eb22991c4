//! What the mock would answer to a request, whatever its limits say.

use super::content::RequestContent;
use super::replies::{AnswerContext, Replies};
use crate::model::attempt::Caller;
use crate::model::payload::Payload;
use crate::model::policy::{OperationId, Policy, RequestCost};
use crate::model::workload::FilledRequest;

pub struct Rehearsal {
    policy: Policy,
    replies: Replies,
}

pub struct Rehearsed {
    pub cost: RequestCost,
    pub answer: Payload,
    /// Of the list that it asks for.
    pub pages: u64,
}

impl Rehearsal {
    pub fn new(policy: &Policy) -> Self {
        Self { replies: Replies::new(policy), policy: policy.clone() }
    }

    pub fn put(&self, id: OperationId, request: FilledRequest) -> Rehearsed {
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.uri = request.path_and_query.parse().unwrap_or_default();
        head.headers.extend(request.headers.into_iter().filter_map(|(name, value)| Some((name, value.parse().ok()?))));
        let (body, operation) = (request.body.unwrap_or_default(), self.policy.operation(id));
        let asked = RequestContent::new(&head, body.as_bytes());
        let context =
            AnswerContext { operation: Some(operation), ..AnswerContext::new(&asked, 1, 1, Caller::default()) };
        let answer = self.replies.answer(id, context);
        Rehearsed {
            cost: RequestCost::estimate(&operation.metered, asked.payload()).settle(&operation.metered, &answer),
            pages: self.replies.page(Some(id), &asked).map_or(1, |page| page.total_pages),
            answer,
        }
    }
}
