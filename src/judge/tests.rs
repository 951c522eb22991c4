//! Test clients in virtual time.
