//! Files in and out.

pub mod kubernetes;
pub mod logs;
pub mod report;
pub mod results;
pub mod scenario;
pub mod text_file;
