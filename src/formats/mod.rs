//! Files in and out.

pub mod kubernetes;
pub mod logs;
pub mod report;
pub mod results;
pub mod scenario;
mod text_file;
