//! The hardware check.

mod bmc;
mod host;
