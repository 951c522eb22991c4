//! The binary, run as users run it, on loopback.

mod audit;
mod support;
