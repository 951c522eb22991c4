//! What binds, what would help, and how much room there is.

use indexmap::IndexMap;

use super::candidates;
use super::change::{Change, Variant, limit_field};
use super::needs::{count_of, lasting_needs, unit_of};
use super::pacing::GENTLEST;
use super::request::support_request;
use super::search::{Found, boundary, least, round_steps};
use super::trials::{Halted, PlanForecast, Trials};
use crate::model::policy::{Level, LimitId, Rule};
use crate::model::summary::{Growth, Lever, Outlook, PlanSummary, Remedy, Sweep, SweepPoint};

/// Relief that closes less of the gap than this is noise.
const LEAST_RELIEF: f64 = 0.02;
/// Traffic is tried up to this percentage of itself.
const MOST_TRAFFIC: u64 = 1000;
/// The shares of their room that batches are tried at, in percent. Down to half is worth it to be refused nothing.
const PACES: [u64; 9] = [100, 95, 90, 80, 70, 60, 50, 35, 20];
/// Fixed paces lead unless they need this much more of a limit than a shared pacer does.
const MOST_EXTRA: f64 = 1.3;
const CURVE_POINTS: u64 = 9;
const CURVE_SEEDS: u32 = 3;

/// Fills in a plan's advice. What it has found stays there if it is halted.
pub struct Adviser<'a, 'watch> {
    pub trials: &'a mut Trials<'watch>,
    base: &'a Variant,
    plan: &'a mut PlanSummary,
    /// The loosest first.
    limits: Vec<LimitId>,
    /// The part of the trouble that lifting each of those takes away.
    reliefs: Vec<f64>,
    /// The changes of each of the plan's remedies.
    found: Vec<Vec<Change>>,
}

impl<'a, 'watch> Adviser<'a, 'watch> {
    pub fn new(trials: &'a mut Trials<'watch>, base: &'a Variant, plan: &'a mut PlanSummary) -> Self {
        let limits = candidates::limits_in_use(&base.policy, &plan.needs);
        Self { trials, base, plan, limits, reliefs: Vec::new(), found: Vec::new() }
    }

    /// Lifts each limit in turn, in the worst run. Refusals say little, since retries pile up on the wrong limit.
    pub fn find_binding(&mut self, forecast: &PlanForecast) -> Result<(), Halted> {
        let fits = self.plan.fits;
        let before = if fits { forecast.worst.batch_seconds() } else { forecast.worst.shortfall() };
        let mut worst = self.base.clone();
        worst.workload.seed = forecast.worst.seed;
        forecast.outlooks[0].algorithm.inspect(|&guess| worst.policy = worst.policy.assuming(guess));
        let mut reliefs = Vec::new();
        for &limit in self.limits.iter().filter(|_| before > 0.0) {
            let run = self.trials.run_once(worst.with(&candidates::lifted(&worst.policy, limit)))?.remove(0);
            reliefs.push(1.0 - if fits { run.batch_seconds() } else { run.shortfall() } / before);
        }
        self.reliefs = reliefs;
        self.name_binding();
        Ok(())
    }

    /// Where two limits hold a job back alike, lifting one alone does nothing, and only the ask shows them.
    fn binding(&self) -> Option<LimitId> {
        let is_asked = |limit| self.plan.ask.contains_key(&self.base.policy.limit(limit).name);
        let ranked = self
            .limits
            .iter()
            .zip(&self.reliefs)
            .map(|(&limit, relief)| (limit, is_asked(limit), (relief / LEAST_RELIEF) as u32));
        ranked
            .filter(|&(_, is_asked, relief)| is_asked || relief > 0)
            .max_by_key(|&(_, is_asked, relief)| (is_asked, relief))
            .map(|(limit, ..)| limit)
    }

    fn name_binding(&mut self) {
        self.plan.binding = self.binding().map(|limit| self.base.policy.limit(limit).name.clone());
    }

    pub fn find_remedies(&mut self) -> Result<(), Halted> {
        let base = self.base;
        let is_refused = self.plan.outlooks.iter().any(|outlook| outlook.throttled_percent.most > 0.0);
        let (required, shared) = (candidates::one_key(base), Vec::from_iter(candidates::pace_by_budget(base)));
        // Where being refused is itself against the rules, a remedy should not go on with it.
        let must_pace = is_refused && base.policy.rules.level(Rule::Budget) == Level::Require;
        let can_fix_paces = !shared.is_empty() && base.workload.has_batch();
        if self.plan.fits {
            if must_pace {
                self.seek_fixed_paces(&[], &[], if can_fix_paces { &PACES } else { &[] }, true)?;
                self.seek(&shared, &[])?;
            }
            return Ok(());
        }
        let client = candidates::client(base);
        let unpaced: Vec<_> = client.iter().copied().filter(|change| !matches!(change, Change::Pace(_))).collect();
        let paced = [&required[..], &shared].concat();
        if must_pace || !self.seek(&required, &client)? {
            // A pace alone is the least to ask of a program.
            let opens = [&[][..], &unpaced].into_iter().take(if unpaced.is_empty() { 1 } else { 2 });
            for (open, is_clean) in opens.flat_map(|open| [(open, true), (open, false)]).filter(|_| can_fix_paces) {
                if self.seek_fixed_paces(&required, open, if is_clean { &PACES[..7] } else { &PACES }, is_clean)? {
                    break;
                }
            }
            self.seek_or_rule_out(&paced, &client)?;
        }
        let fixed = if must_pace { &paced } else { &required };
        if self.found.is_empty() {
            let keys = candidates::own_keys(base, self.binding());
            if !keys.is_empty() && !self.seek(&[], &keys)? {
                self.seek_or_rule_out(fixed, &[&keys[..], &client].concat())?;
            }
            let credits = Vec::from_iter(candidates::credits(base));
            if credits.is_empty() || !self.seek(fixed, &[&credits[..], &client].concat())? {
                self.seek_higher_limits(&required, &shared, &[&credits[..], &client].concat())?;
            }
        }
        self.seek_in_workload(&required, fixed, &client)
    }

    /// The fastest of these paces that fits, and with `is_clean` is never refused.
    fn seek_fixed_paces(
        &mut self,
        fixed: &[Change],
        open: &[Change],
        paces: &[u64],
        is_clean: bool,
    ) -> Result<bool, Halted> {
        self.trials.forbids_refusals = is_clean;
        let mut is_found = Ok(false);
        for &percent in paces {
            let fixed = [fixed, &[Change::Pace(percent)]].concat();
            is_found = self
                .trials
                .fits(self.base.with(&[&fixed, open].concat()))
                .and_then(|fits| Ok(fits && self.seek(&fixed, open)?));
            if is_found != Ok(false) {
                break;
            }
        }
        self.trials.forbids_refusals = false;
        is_found
    }

    /// A request follows the vendor's own advice first: the largest page, and calls spread out.
    fn seek_higher_limits(&mut self, required: &[Change], shared: &[Change], others: &[Change]) -> Result<(), Halted> {
        let base = self.base;
        let limits: Vec<_> = self.limits.iter().flat_map(|&limit| candidates::lifted(&base.policy, limit)).collect();
        let (pages, others): (Vec<_>, Vec<_>) =
            others.iter().partition(|change| matches!(change, Change::LargestPages(_)));
        let (advice, open, before) = ([required, &pages].concat(), [&limits[..], &others].concat(), self.found.len());
        if limits.is_empty() {
            return Ok(());
        } else if !shared.is_empty() {
            let open: Vec<_> = open.iter().copied().filter(|change| !matches!(change, Change::Pace(_))).collect();
            self.seek(&[&advice[..], &[Change::Pace(GENTLEST)]].concat(), &open)?;
        }
        self.seek(&[&advice, shared].concat(), &open)?;
        if let [fixed, pooled] = &self.found[before..] {
            let figure = |changes: &[Change], limit| count_of(&base.with(changes).policy.limit(limit).quota) as f64;
            // Streams have no pace to fix, so for them only a shared pacer spreads calls out.
            let extra = if base.workload.has_batch() { MOST_EXTRA } else { 1.0 };
            if self.limits.iter().any(|&limit| figure(fixed, limit) > figure(pooled, limit) * extra) {
                self.found.swap(before, before + 1);
                self.plan.remedies.swap(before, before + 1);
                self.settle_ask();
            }
        }
        let credits = others.iter().copied().filter(|change| change.lever() == Lever::Credits);
        let is_alone = |changes: &Vec<Change>| changes.iter().all(|change| change.lever() >= Lever::Credits);
        if !self.found.iter().any(is_alone)
            && required.is_empty()
            && !self.seek(&[], &credits.chain(limits.clone()).collect::<Vec<_>>())?
            && self.plan.ask.is_empty()
        {
            self.rule_out(&limits, Some("have every limit lifted"))?;
        }
        Ok(())
    }

    /// The plan asks for what its first remedy with a higher limit does.
    fn settle_ask(&mut self) {
        if let Some((remedy, changes)) =
            self.plan.remedies.iter().zip(&self.found).find(|(remedy, _)| !remedy.ask.is_empty())
        {
            self.plan.ask = remedy.ask.clone();
            self.plan.request = Some(support_request(self.base, changes, &remedy.ask));
            self.name_binding();
        }
    }

    /// More time or, as a last resort, less traffic.
    fn seek_in_workload(&mut self, required: &[Change], fixed: &[Change], client: &[Change]) -> Result<(), Halted> {
        let deadlines = candidates::deadlines(self.base, &self.plan.outlooks);
        if !deadlines.is_empty() && !self.seek(&[required, &deadlines].concat(), &[])? && fixed.len() + client.len() > 0
        {
            self.seek(&[fixed, &deadlines].concat(), client)?;
        }
        if self.found.is_empty() {
            let percent = boundary(self.trials, 0, 100, |percent| self.base.scaled(percent))?;
            // With only a few calls left, a run can fit by luck.
            if percent >= 10 {
                self.seek(&[Change::Traffic(percent)], &[])?;
            }
        }
        Ok(())
    }

    /// Adds the least remedy among these changes to the plan, and says whether there is one.
    fn seek(&mut self, fixed: &[Change], open: &[Change]) -> Result<bool, Halted> {
        let Some(Found { changes, outlook }) = least(self.trials, self.base, fixed, open)? else { return Ok(false) };
        let remedy = self.remedy(&changes, outlook);
        let adds_to = |other: &Remedy| other.changes.iter().all(|change| remedy.changes.contains(change));
        if !remedy.changes.is_empty() && !self.plan.remedies.iter().any(adds_to) {
            let place = self.plan.remedies.partition_point(|other| other.lever <= remedy.lever);
            self.plan.remedies.insert(place, remedy);
            self.found.insert(place, changes);
            self.settle_ask();
        }
        Ok(true)
    }

    fn seek_or_rule_out(&mut self, fixed: &[Change], open: &[Change]) -> Result<(), Halted> {
        if !self.seek(fixed, open)? && fixed.len() + open.len() > 0 {
            self.rule_out(&[fixed, open].concat(), None)?;
        }
        Ok(())
    }

    fn rule_out(&mut self, changes: &[Change], words: Option<&str>) -> Result<(), Halted> {
        let seeds = self.trials.seeds.min(CURVE_SEEDS);
        let outlook = self.trials.forecast_with(self.base.with(changes), |_| seeds)?.at_worst();
        let mut remedy = self.remedy(changes, outlook);
        if let Some(words) = words {
            (remedy.changes, remedy.set, remedy.ask) = (vec![words.to_owned()], Vec::new(), IndexMap::new());
        }
        self.plan.ruled_out.extend((!remedy.outlook.fits()).then_some(remedy));
        Ok(())
    }

    fn remedy(&self, changes: &[Change], outlook: Outlook) -> Remedy {
        let (Variant { policy, .. }, applied) = self.base.described(changes);
        let raised = policy
            .limits
            .iter()
            .zip(&self.base.policy.limits)
            .filter(|(new, old)| new.quota != old.quota && new.copy_of.is_none());
        let ask = raised.map(|(new, _)| {
            let has_new_burst =
                changes.iter().any(|change| matches!(change, Change::Burst(limit, _) if policy.limit(*limit) == new));
            let burst = if has_new_burst { format!(", burst {}", new.quota.capacity()) } else { String::new() };
            (new.name.clone(), format!("{}{}{burst}", count_of(&new.quota), unit_of(&new.quota)))
        });
        let lever = changes.iter().map(|change| change.lever()).max().unwrap_or(Lever::Client);
        Remedy {
            lever,
            dearest: applied.iter().position(|one| one.lever == lever).unwrap_or_default(),
            set: applied.iter().map(|one| one.set.clone()).collect::<Option<Vec<_>>>().unwrap_or_default().concat(),
            changes: applied.into_iter().map(|one| one.words).collect(),
            command: None,
            ask: ask.collect(),
            outlook,
        }
    }

    pub fn find_growth(&mut self) -> Result<(), Halted> {
        let changes = if self.plan.fits { Some(&[][..]) } else { self.found.first().map(Vec::as_slice) };
        let Some(changes) = changes.filter(|changes| !matches!(changes, [Change::Traffic(_)])) else { return Ok(()) };
        let grown = |percent| self.base.with(&[changes, &[Change::Traffic(percent)]].concat());
        // Room that the streams have only because they stop is no room to grow.
        let lasting = lasting_needs(&self.base.with(changes)).into_values();
        let most = lasting
            .map(|need| (need.allowance as f64 * 100.0 / need.need) as u64)
            .fold(MOST_TRAFFIC, u64::min)
            .max(100);
        let percent = if self.trials.fits(grown(most))? { most } else { boundary(self.trials, 100, most, grown)? };
        self.plan.growth = Some(Growth { percent: percent - 100, is_most_tried: percent == MOST_TRAFFIC });
        Ok(())
    }

    /// The binding limit from its present figure to past those asked for: as written, and with the asking remedy.
    pub fn draw_curves(&mut self) -> Result<(), Halted> {
        let Some(id) = self.binding().map(|id| self.base.policy.declared_limit(id)) else { return Ok(()) };
        let limit = self.base.policy.limit(id);
        let figure =
            |change: &Change| if let Change::Limit(own, count) = *change { (own == id).then_some(count) } else { None };
        let present = count_of(&limit.quota);
        let top = self.found.iter().flatten().filter_map(figure).map(|count| count * 5 / 4).fold(present * 2, u64::max);
        let step =
            round_steps().take_while(|step| step * CURVE_POINTS >= top - present).last().unwrap_or(top - present);
        let later = (present / step + 1..=top.div_ceil(step)).map(|steps| steps * step);
        let counts: Vec<u64> = std::iter::once(present).chain(later).collect();

        let asking = self.found.iter().find(|changes| changes.iter().any(|change| figure(change).is_some()));
        let others: Vec<_> = asking.into_iter().flatten().copied().filter(|change| figure(change).is_none()).collect();
        let remedied =
            (!others.is_empty() && self.base.workload.has_batch()).then_some(("With the other changes", &others[..]));
        let (unit, seeds) = (unit_of(&limit.quota), self.trials.seeds.min(CURVE_SEEDS));
        for (label, changes) in [("As written", &[][..])].into_iter().chain(remedied) {
            let points = counts.iter().map(|&count| {
                let variant = self.base.with(&[changes, &[Change::Limit(id, count)]].concat());
                let outlook = self.trials.forecast_with(variant, |_| seeds)?.at_worst();
                Ok(SweepPoint { value: format!("{count}{unit}"), x: count as f64, outlook })
            });
            let (field, points) = (limit_field(&limit.name, &limit.quota), points.collect::<Result<_, _>>()?);
            self.plan.curves.push(Sweep { field, label: label.to_owned(), unit: Some(unit.clone()), points });
        }
        Ok(())
    }
}
