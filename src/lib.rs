//! Load tests, capacity plans and client compliance checks for rate-limited HTTP APIs.

pub mod attempt;
pub mod audit;
pub mod check;
pub mod cli;
pub mod client;
pub mod clock;
pub mod compare;
pub mod fit;
pub mod headers;
pub mod judge;
pub mod limiter;
pub mod live;
pub mod load;
pub mod logs;
pub mod mock;
pub mod plan;
pub mod policy;
pub mod provider;
pub mod report;
pub mod results;
pub mod scenario;
pub mod stats;
pub mod summary;
pub mod template;
pub mod time;
pub mod workload;
