//! Testing a job's own nodes: each alone, then in pairs with every rail, then all together.
//!
//! Every node runs an [`agent`], and the first node also runs the [`leader`], which gives the
//! orders. [`in_prolog`] starts them as root before the job's script, and [`in_job`] as the user.

pub mod agent;
mod consequences;
pub mod in_job;
pub mod in_prolog;
mod leader;
mod meeting;
pub mod outcome;
pub mod plan;
pub mod test;
