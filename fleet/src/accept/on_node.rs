//! One part of a burn-in, as its node runs it in a job.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use gpuwarden_checks::bundle;
use gpuwarden_checks::bundle::gpus::Identity;
use gpuwarden_checks::burn_in::{self, Load};
use gpuwarden_checks::checker::Checker;
use gpuwarden_host::{child, config, node, record};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::Input;
use serde::{Deserialize, Serialize};

use crate::SECTIONS;
use crate::sweeper::own_checks::{self, Checks};

pub const SERVICE: &str = "burn-in";

/// Seconds. The pair tests come after the last part. A later drain is learnt with the next summary.
const MAY_BE_DRAINED_FOR: u64 = 2 * 3600;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// All the node's checks, then load.
    First,
    Load,
    /// After the pair tests, with no load: what has gone wrong since the last part?
    LastLook,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub seconds: u64,
    pub stage: Stage,
    /// The reason and the time of a drain that was lifted for this.
    pub lent: Option<(String, u64)>,
    pub may_be_drained: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hardware {
    /// Its vendor, product, serial, BIOS, system, kernel and driver.
    pub machine: BTreeMap<String, String>,
    pub gpus: Vec<Identity>,
}

/// What the job prints, a line for each. Those before a crash still count.
#[derive(Serialize, Deserialize)]
pub enum Told {
    Hardware(Hardware),
    Checked(Vec<Finding>),
    Load(Load),
}

pub fn serve(args: &[String]) -> Result<()> {
    let order: Order = serde_json::from_str(args.first().context("no order")?)?;
    let node = node::name();
    child::tell(&Told::Checked(Vec::new()));
    let config = config::load(None, &node, &SECTIONS)?;
    let checker = Checker::new(&config, &node).in_own_job();
    if let Some((reason, since)) = order.lent {
        checker.tell(Input::Retest { reason, since }, false);
    } else if order.may_be_drained {
        let until = node::now() + order.seconds + MAY_BE_DRAINED_FOR;
        checker.tell(Input::SweepMayDrain { until }, false);
    }
    if order.stage == Stage::First {
        let (machine, gpus) = bundle::identify(&config);
        child::tell(&Told::Hardware(Hardware { machine, gpus }));
        let mut findings = own_checks::run(&config, &node, Some(Checks::ForAcceptance)).0;
        findings.retain(|found| found.verdict > Verdict::Pass);
        findings.extend(snoozes());
        let has_failed = Verdict::of(&findings) == Verdict::Fail;
        child::tell(&Told::Checked(findings));
        if has_failed {
            return Ok(());
        }
    }
    child::tell(&Told::Load(match order.stage {
        Stage::LastLook => burn_in::probe::look(&checker),
        _ => burn_in::probe::run(&checker, Duration::from_secs(order.seconds)),
    }));
    Ok(())
}

fn snoozes() -> impl Iterator<Item = Finding> {
    let snoozes = record::read().record.snoozes.into_iter();
    snoozes
        .filter(|snooze| node::now() < snooze.until)
        .map(|snooze| {
            let message = format!(
                "has a snooze on its {} check, which may hide a fault from this test",
                snooze.what.check.name()
            );
            Finding::new(burn_in::CHECK, Verdict::Warn, "snoozed", message)
                .advise("`gpuwarden snooze --cancel` ends it.")
        })
}
