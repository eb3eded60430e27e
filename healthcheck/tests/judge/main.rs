//! `gpuwarden judge`, from the outside, on generated logs.

mod bounds;
mod command_line;
mod copies;
mod failures;
mod json;
mod launchers;
mod layouts;
mod limits;
mod properties;
mod remarks;
#[path = "../support/mod.rs"]
mod support;
mod untrusted_text;

const H100: &str = "--machine hgx-h100-8";
const H100_MODEL: &str = "H100 80GB HBM3";
const PASS: &str = "pass within-limit";
const SLOW: &str = "fail below-limit";
const WRONG: &str = "fail wrong-values";
const TRUNCATED: &str = "error truncated";
const UNJUDGED: &str = "skip no-limit";
