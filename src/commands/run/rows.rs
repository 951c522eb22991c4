//! Which row of its file a call takes. The steps of one flow that read one file all take the same row.

use anyhow::ensure;
use foldhash::HashMap;

use crate::engine::client::Call;
use crate::formats::scenario::Scenario;
use crate::model::attempt::JobId;
use crate::model::workload::Numbering;

pub struct RowNumbering {
    pub calls: Numbering,
    /// By job and slot: the slot whose number is the row. A delete's is, since it must take each id once.
    leaders: Vec<Vec<usize>>,
}

impl RowNumbering {
    /// Fails where a flow could look at one record and delete another.
    pub fn new(scenario: &Scenario) -> anyhow::Result<Self> {
        let calls = Numbering::new(&scenario.workload);
        let leaders =
            scenario.workload.job_ids().map(|job| leaders(scenario, &calls, job)).collect::<Result<_, _>>()?;
        Ok(Self { calls, leaders })
    }

    pub fn row(&self, call: &Call) -> u64 {
        self.calls.number(call.job, self.leaders[call.job.index()][usize::from(call.slot)], call.ordinal)
    }
}

fn leaders(scenario: &Scenario, calls: &Numbering, id: JobId) -> anyhow::Result<Vec<usize>> {
    let (job, operations) = (scenario.workload.job(id), scenario.workload.job(id).operations());
    let rows = |slot: usize| &scenario.requests[operations[slot].index()].rows;
    let deletes = |slot: &usize| scenario.ids_to_delete(operations[*slot]).is_some();
    let name = |slot: usize| &scenario.policy.operation(operations[slot]).name;
    let with_rows = (0..operations.len()).filter(|&slot| !rows(slot).is_empty());
    let (mut leaders, mut first_of) = (Vec::from_iter(0..operations.len()), HashMap::default());
    for slot in with_rows.clone().filter(deletes).chain(with_rows.filter(|slot| !deletes(slot))) {
        let leader = *first_of.entry((job.entry_of(slot), rows(slot).source)).or_insert(slot);
        let (own, other) = (name(slot), name(leader));
        ensure!(
            rows(slot).len() == rows(leader).len(),
            "{own} and {other} are steps of one flow, but {other} drops rows of their `rows_file` that repeat an id; remove the repeats"
        );
        let is_in_step = [0, 1].iter().all(|&turn| calls.number(id, slot, turn) == calls.number(id, leader, turn));
        ensure!(
            is_in_step || !deletes(&slot),
            "{own} and {other} delete by one `rows_file` in one flow, but one is also called elsewhere, so they would take different rows; give the flow operations of its own"
        );
        leaders[slot] = leader;
    }
    Ok(leaders)
}
