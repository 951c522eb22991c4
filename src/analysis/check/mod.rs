//! Which drills to run on a real program, and what they come to.
//!
//! Two undisturbed runs give the program's baseline. The `schedule` then gives each operation its drills, and packs
//! them into runs. In a run, `drilled_api` answers as the `script` says; each drilled call is an `episode`, whose
//! `findings` add up to the `verdicts`.

pub mod account;
pub mod context;
pub mod drill;
pub mod drilled_api;
mod episode;
mod findings;
pub mod keys;
pub mod operations;
mod projection;
pub mod run;
pub mod schedule;
mod script;
mod targets;
#[cfg(test)]
mod tests;
mod verdicts;
