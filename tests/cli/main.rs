//! The binary, run as users run it, on loopback.

mod audit;
mod faults;
mod mock;
mod run;
mod shards;
mod support;
mod transport;
