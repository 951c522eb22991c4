//! Finds an unknown API's limits by experiment.
//!
//! Only the driver touches the network or the clock, so a whole probe also runs in virtual time.

mod claims;
mod design;
mod driver;
mod experiment;
mod prober;
mod request;
mod scenario;
mod strategy;
#[cfg(test)]
mod tests;
mod waits;

pub use driver::Driver;
pub use prober::{Caps, Findings, Prober, Step};
pub use request::request;
pub use scenario::api_toml;
