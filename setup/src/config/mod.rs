//! `gpuwarden config`: what is wrong with a config, and where each value comes from.

pub mod audit;
pub mod line_rate;
pub mod listing;
pub mod origins;
