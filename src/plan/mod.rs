//! Runs a workload in virtual time.

mod floor;
mod simulation;

pub use floor::floor;
pub use simulation::{Observer, Simulation};
