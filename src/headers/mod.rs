//! Rate-limit headers, read and written.

mod wait;

pub use wait::{announced_wait, retry_after};
