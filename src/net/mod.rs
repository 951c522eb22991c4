//! The machine: sockets, TLS, secrets, signals, processes and clocks.

pub mod activity;
pub mod alarm;
pub mod catalog;
pub mod client;
pub mod clock;
pub mod consent;
pub mod forward;
mod http1;
pub mod metrics;
pub mod pause;
pub mod sandbox;
pub mod secrets;
pub mod server;
pub mod signals;
mod sys;
pub mod target;
pub mod tls;
