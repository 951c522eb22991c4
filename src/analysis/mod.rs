//! What concludes from attempts. No I/O, clock or unseeded randomness.

pub mod audit;
pub mod check;
pub mod compare;
mod distinct;
pub mod fit;
pub mod judge;
pub mod plan;
pub mod probe;
pub mod retries;
pub mod stats;
