//! What is described and recorded. No I/O, clock or unseeded randomness.

pub mod attempt;
pub mod check;
pub mod content;
pub mod failure;
pub mod hash;
pub mod order;
pub mod outcome;
pub mod payload;
pub mod policy;
pub mod redact;
pub mod summary;
pub mod support;
pub mod template;
pub mod time;
pub mod words;
pub mod workload;
