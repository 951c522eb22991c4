//! Rate-limit headers, read and written.

mod wait;
mod write;

pub use wait::{announced_wait, retry_after};
pub use write::write_headers;
