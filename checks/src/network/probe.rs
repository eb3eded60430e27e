//! Running the network check.

use anyhow::Result;
use gpuwarden_host::{child, nics};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::machine::Nic;

use super::{Context, ExpectedPorts, Memory, Reading, Settings, finding, judge_all, sysfs};
use crate::bandwidth::bench_env;
use crate::passive::Inputs;

pub fn check(inputs: &Inputs, memory: &mut Memory) -> Vec<Finding> {
    let settings = inputs.config.get::<Settings>();
    let ExpectedPorts {
        present,
        mut findings,
    } = ExpectedPorts::new(
        inputs.machine(),
        &inputs.remembered.nics,
        &nics::with_listed(&inputs.config.machines),
        nics::driverless,
    );
    // Reading these files queries the adapter's firmware, which may hang, so a child process does it.
    let ports: Vec<(&Nic, u32)> = present.iter().map(|port| (&port.nic, port.port)).collect();
    match child::ask_each::<Reading>("ports", &ports, settings.timeout) {
        Ok(readings) => {
            let readings = readings.into_iter().map(|it| it.unwrap_or(Reading::Hung));
            let ports = Vec::from_iter(present.into_iter().zip(readings));
            let context = Context {
                settings,
                gid_index: gid_index(inputs),
                open_faults: inputs.open_faults,
                pcie_past: &inputs.remembered.pcie_widths,
                now: inputs.now,
            };
            findings.extend(judge_all(&ports, context, memory));
        }
        Err(error) => findings.push(
            finding(Verdict::Error, "cannot-tell", format!("{error:#}"))
                .advise("Run `gpuwarden check network` by hand."),
        ),
    }
    findings
}

/// A negative `NCCL_IB_GID_INDEX` leaves the choice to NCCL.
fn gid_index(inputs: &Inputs) -> Option<u32> {
    let env = || bench_env(inputs.config, inputs.machine());
    let of_nccl = || env().get("NCCL_IB_GID_INDEX")?.trim().parse().ok();
    inputs.config.get::<Settings>().gid_index.or_else(of_nccl)
}

/// The child process that reads the ports in /sys.
pub fn serve(args: &[String]) -> Result<()> {
    child::answer_each(args, |(nic, port): &(Nic, u32)| sysfs::read(nic, *port))
}
