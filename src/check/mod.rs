//! Runs a real client against the mock, provokes refusals and judges what it does.

pub mod account;
pub mod authority;
pub mod child;
pub mod course;
mod drill;
mod habits;
mod request;
mod retries;
mod run;
mod schedule;
pub mod secrets;
#[cfg(test)]
mod tests;
mod verdicts;
