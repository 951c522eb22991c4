//! Rate-limit headers, read and written.

mod anthropic;
mod hints;
mod wait;
mod write;

pub use hints::{Hint, hints};
pub use wait::{announced_wait, read_answer, retry_after, wait_headers};
pub use write::{limits_report, replace, write_headers};
