//! Load tests, capacity plans and client compliance checks for rate-limited HTTP APIs.
//!
//! Most work is done with the `quotabench` command. This library lets a Rust test start the mock and ask
//! for its verdicts:
//!
//! ```
//! use std::io::{Read, Write};
//!
//! use quotabench::{Mock, Rule, Verdict, scenario};
//!
//! let scenario = scenario::load("partner", &["api.limits.writes.rate=1/min".to_owned()])?;
//! let mock = Mock::start(&scenario)?;
//!
//! // Point the client under test at `mock.url()`. This one retries without waiting.
//! for order in [1, 2, 2] {
//!     let mut stream = std::net::TcpStream::connect(mock.address())?;
//!     write!(stream, "POST /contacts.create HTTP/1.0\r\nIdempotency-Key: order-{order}\r\n\r\n")?;
//!     stream.read_to_end(&mut Vec::new())?;
//! }
//!
//! let summary = mock.finish();
//! assert_eq!(summary.total.attempts.throttled, 2);
//! assert_eq!(summary.verdicts[&Rule::IdempotencyKey].verdict, Verdict::Pass);
//! assert_eq!(summary.verdicts[&Rule::Budget].verdict, Verdict::Fail);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The items on this page are the library's interface. The hidden modules serve the command, its tests and
//! its benchmarks, and can change in any release.

pub use mock::Server as Mock;
pub use policy::{Level, Rule};
pub use summary::{Conclusion, Finding, Summary, Verdict};

pub mod scenario;
pub mod summary;

#[doc(hidden)]
pub mod attempt;
#[doc(hidden)]
pub mod audit;
#[doc(hidden)]
pub mod check;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod client;
#[doc(hidden)]
pub mod clock;
#[doc(hidden)]
pub mod compare;
#[doc(hidden)]
pub mod fit;
#[doc(hidden)]
pub mod headers;
#[doc(hidden)]
pub mod judge;
#[doc(hidden)]
pub mod kubernetes;
#[doc(hidden)]
pub mod limiter;
#[doc(hidden)]
pub mod live;
#[doc(hidden)]
pub mod load;
#[doc(hidden)]
pub mod logs;
#[doc(hidden)]
pub mod mock;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod probe;
#[doc(hidden)]
pub mod provider;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod results;
#[doc(hidden)]
pub mod stats;
#[doc(hidden)]
pub mod template;
#[doc(hidden)]
pub mod time;
#[doc(hidden)]
pub mod workload;
