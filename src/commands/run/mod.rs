//! `run`: sends a scenario's traffic in real time.

mod amounts;
mod early_login;
mod generator;
mod kinds;
mod leftovers;
mod pauses;
mod pipeline;
mod reader;
mod requests;
mod review;
mod rows;
mod send_order;
mod worker;

pub use pipeline::{RunOptions, Shard, check_sendable, run};
pub use review::explain_client;
pub use send_order::SendOrder;
