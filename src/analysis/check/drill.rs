//! The drills: what each answers, and how long it goes on.

use std::fmt;
use std::str::FromStr;

use crate::analysis::retries::LONGEST_WAIT;
use crate::model::check::{CheckOptions, ExtraDrill};
use crate::model::time::Span;

/// The least wait that tests obedience: a backoff of the client's own would satisfy one second by accident.
pub const SHORT_WAIT: Span = Span::from_secs(3);
/// A client that has not given up after this many refusals fails `--drill endless`.
pub const ENDLESS: u32 = 12;
/// Refusals in the drill that announces no wait.
pub const UNANNOUNCED: u32 = 3;
/// After a wait this long, a client is plainly not in a tight loop.
const CALM: Span = Span::from_millis(500);

/// The spellings of a date in RFC 9110.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateForm {
    Imf,
    Rfc850,
    Asctime,
}

impl DateForm {
    pub const ALL: [Self; 3] = [Self::Imf, Self::Rfc850, Self::Asctime];

    pub const fn pattern(self) -> &'static str {
        match self {
            Self::Imf => "%a, %d %b %Y %H:%M:%S GMT",
            Self::Rfc850 => "%A, %d-%b-%y %H:%M:%S GMT",
            Self::Asctime => "%a %b %e %H:%M:%S %Y",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drill {
    /// A refusal with the first wait and, if there is a second, another with that.
    Wait(Span, Option<Span>),
    Date(DateForm),
    Fraction,
    Missing,
    /// Four refusals with a wait of one second, since a longer one would hide growth.
    Repeats,
    /// Such refusals until the client gives up.
    Endless,
    ServerError(u16),
    /// The call is applied, and its answer outlasts the client's timeout.
    LateAnswer,
    /// The call is applied, and its connection closed.
    Dropped,
    Balance,
}

/// How far the open-ended drills go.
#[derive(Clone, Copy, Debug)]
pub struct DrillBounds {
    pub is_virtual: bool,
    /// How long a late answer is held.
    pub late_answer: Span,
    /// `endless` lets up after this long.
    pub endless: Span,
    /// How long a silent program is waited for, beyond the waits that it was asked for.
    pub patience: Span,
    /// A call must be refused this often to show that it breaks a bound on its attempts.
    least_refusals: u32,
    max_attempts: u32,
}

impl DrillBounds {
    pub fn new(options: &CheckOptions, is_virtual: bool) -> Self {
        let max_attempts = options.max_attempts.unwrap_or(0);
        let least_refusals = max_attempts.max(if options.drills.contains(&ExtraDrill::Endless) { ENDLESS } else { 0 });
        // Ten minutes is the longest default timeout of a well-known SDK.
        let [late_answer, endless, patience] =
            if is_virtual { [610, 86_400, 3600] } else { [65, 60, 20] }.map(Span::from_secs);
        Self { is_virtual, late_answer, endless, patience, least_refusals, max_attempts }
    }
}

impl Drill {
    const NAMED: [(&str, Self); 10] = [
        ("date", Self::Date(DateForm::Imf)),
        ("date-rfc850", Self::Date(DateForm::Rfc850)),
        ("date-asctime", Self::Date(DateForm::Asctime)),
        ("fraction", Self::Fraction),
        ("missing", Self::Missing),
        ("repeats", Self::Repeats),
        ("endless", Self::Endless),
        ("late-answer", Self::LateAnswer),
        ("dropped", Self::Dropped),
        ("balance", Self::Balance),
    ];

    pub const fn refuses(self) -> bool {
        !matches!(self, Self::ServerError(_) | Self::LateAnswer | Self::Dropped | Self::Balance)
    }

    /// The call takes effect, though the client never hears so.
    pub const fn loses_answer(self) -> bool {
        matches!(self, Self::LateAnswer | Self::Dropped)
    }

    /// Whether it tests how the program reads a wait, and so lets the call through soon.
    pub const fn tests_a_wait(self) -> bool {
        self.refuses() && !self.is_series()
    }

    /// Whether it measures how waits grow and vary.
    pub const fn is_series(self) -> bool {
        matches!(self, Self::Repeats | Self::Endless)
    }

    /// Drills of one family can share a run.
    pub const fn family(self) -> &'static str {
        match self {
            Self::Wait(..) | Self::Date(_) | Self::Fraction | Self::Missing => "waits",
            Self::Repeats => "repeats",
            Self::Endless => "endless",
            Self::ServerError(_) | Self::LateAnswer | Self::Dropped | Self::Balance => "faults",
        }
    }

    /// The wait that it announces after `earlier` forced answers.
    pub fn wait(self, earlier: u32) -> Span {
        match self {
            Self::Wait(first, then) => then.filter(|_| earlier > 0).unwrap_or(first),
            Self::Date(_) => SHORT_WAIT,
            Self::Fraction => Span::from_millis(2900),
            // Longer waits then outlast a client that gives up by the clock.
            Self::Endless if earlier >= ENDLESS => Span::from_secs(10),
            Self::Repeats | Self::Endless => Span::SECOND,
            _ => Span::ZERO,
        }
    }

    /// Whether a retry meets the drill again, after `forced` answers over `lasted`, the last of them `waited` ago.
    pub fn goes_on(self, forced: u32, lasted: Span, waited: Span, bounds: &DrillBounds) -> bool {
        match self {
            Self::Wait(_, then) => then.is_some() && forced < 2,
            Self::Missing => forced < UNANNOUNCED,
            Self::Repeats => forced < 4,
            Self::Endless => forced < bounds.least_refusals || (forced < 40 && lasted < bounds.endless),
            Self::ServerError(_) => forced < bounds.max_attempts || (forced < 12 && waited < CALM),
            Self::LateAnswer => forced < bounds.max_attempts || (forced < 5 && waited < CALM),
            Self::Date(_) | Self::Fraction | Self::Dropped | Self::Balance => false,
        }
    }

    /// About how long it holds a correct client up.
    pub fn usual_length(self, bounds: &DrillBounds) -> Span {
        match self {
            Self::Wait(first, then) => first + then.unwrap_or_default(),
            Self::Repeats => Span::from_secs(17),
            Self::Endless => Span::from_secs(35),
            Self::LateAnswer => bounds.late_answer,
            _ => SHORT_WAIT,
        }
    }
}

impl fmt::Display for Drill {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Wait(first, None) => write!(out, "wait-{}s", first.ceil_secs()),
            Self::Wait(first, Some(then)) => write!(out, "wait-{}s-{}s", first.ceil_secs(), then.ceil_secs()),
            Self::ServerError(status) => write!(out, "{status}"),
            _ => out.write_str(Self::NAMED.iter().find(|(_, drill)| drill == self).map_or("", |(name, _)| name)),
        }
    }
}

/// One drill on one call, as `--only` names it: `wait-60s:2:contacts.list`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedDrill {
    pub drill: Drill,
    /// From 1, among the calls of its operation.
    pub call: u64,
    pub operation: String,
}

impl fmt::Display for NamedDrill {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}:{}", self.drill, self.call, self.operation)
    }
}

impl FromStr for NamedDrill {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let wait = |text: &str| text.parse().ok().filter(|wait| (Span::SECOND..=LONGEST_WAIT).contains(wait));
        let read = || {
            let (name, rest) = text.split_once(':')?;
            let (call, operation) = rest.split_once(':')?;
            let drill = match (name.strip_prefix("wait-"), name.parse()) {
                (Some(waits), _) => match waits.split_once('-') {
                    Some((first, then)) => Drill::Wait(wait(first)?, Some(wait(then)?)),
                    None => Drill::Wait(wait(waits)?, None),
                },
                (None, Ok(status @ 500..=599)) => Drill::ServerError(status),
                (None, _) => Drill::NAMED.iter().find(|(own, _)| *own == name)?.1,
            };
            Some(Self { drill, call: call.parse().ok().filter(|&call| call > 0)?, operation: operation.to_owned() })
        };
        read().ok_or("give DRILL:CALL:OPERATION as a report does, such as wait-60s:2:contacts.list")
    }
}

/// A drill that is yet to be run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DrillTask {
    pub drill: Drill,
    /// Its place in the table of operations.
    pub operation: usize,
    /// How many calls of the operation go before it.
    pub after: u64,
    /// The runs in which its call never came.
    pub misses: u8,
    /// Nothing else may disturb its run.
    pub is_alone: bool,
    /// It confirms a failure that skipping time could have caused.
    pub needs_real_clock: bool,
}

impl DrillTask {
    /// The exit code speaks for a whole run, so a drill that ends in a lost call has a run to itself.
    pub const fn new(drill: Drill, operation: usize, after: u64) -> Self {
        Self { drill, operation, after, misses: 0, is_alone: matches!(drill, Drill::Endless), needs_real_clock: false }
    }
}
