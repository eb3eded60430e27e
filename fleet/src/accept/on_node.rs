//! One part of a burn-in, as its node runs it in a job.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use gpuwarden_checks::bundle::gpus::Identity;
use gpuwarden_checks::burn_in::{self, Load};
use gpuwarden_checks::checker::Checker;
use gpuwarden_checks::{bundle, undrain};
use gpuwarden_host::{child, config, node, record};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::Input;
use serde::{Deserialize, Serialize};

use crate::SECTIONS;
use crate::sweeper::own_checks::{self, Checks};

pub const SERVICE: &str = "burn-in";

/// Seconds. The pair tests come after the last part, and may wait for their partners.
const MAY_BE_DRAINED_FOR: u64 = 24 * 3600;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub seconds: u64,
    /// All the node's checks come first.
    pub is_first: bool,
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
    if order.is_first {
        let (machine, gpus) = bundle::identify(&config);
        child::tell(&Told::Hardware(Hardware { machine, gpus }));
        let mut findings = own_checks::run(&config, &node, Some(Checks::ForReturn)).0;
        findings.retain(|found| found.verdict > Verdict::Pass);
        // An event with no remedy since fails the node, and is itself what the report should name.
        if findings.iter().any(|found| found.code == undrain::UNPROVEN) {
            findings.retain(|found| found.check != "drain");
            let events = findings
                .iter_mut()
                .filter(|found| found.code == undrain::UNPROVEN);
            events.for_each(|found| found.verdict = Verdict::Fail);
        }
        let has_failed = Verdict::of(&findings) == Verdict::Fail;
        child::tell(&Told::Checked(findings));
        if has_failed {
            return Ok(());
        }
    }
    let mut load = burn_in::probe::run(&checker, Duration::from_secs(order.seconds));
    // Between two parts, only the health check reads the kernel log.
    let record = record::read().record;
    let events = record
        .confirmed_faults()
        .filter(|fault| fault.finding.event);
    load.add_findings(events.map(|fault| fault.finding.clone()));
    child::tell(&Told::Load(load));
    Ok(())
}
