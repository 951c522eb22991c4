//! Sends a scenario's traffic in real time.

mod alarm;
mod answer;
mod books;
mod catalog;
mod consent;
mod direct;
mod leftovers;
mod requests;
mod review;
mod run;
mod secrets;
mod send_order;
mod target;
mod transport;
mod worker;

pub use answer::{Answer, BodyLimits};
pub use requests::IDEMPOTENCY_KEY;
pub use review::explain_client;
pub use run::{Options, Run, SetupError, Shard, check_sendable};
pub use secrets::KeySecrets;
pub use target::{Target, TargetError};
pub use transport::{HttpVersion, Line, Outgoing, Transport, TransportOptions, install_tls_provider};
pub use worker::Brakes;
