//! The state that the kernel keeps for each NVMe controller and SCSI disk.

use std::collections::BTreeSet;
use std::path::Path;

use gpuwarden_host::node::{attribute, entries, last_name};
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};

use super::{Examined, finding};

const DEAD: Advice = Advice::hardware(
    Remedy::Replace,
    "Compare nvme list with other nodes, and have the drive reseated or replaced.",
);
const DOWN: Advice = Advice::hardware(
    Remedy::None,
    "A reset or another path may bring it back. Check lsblk and smartctl -a.",
);
const MISSING: Advice = Advice::hardware(
    Remedy::None,
    "Unless it was removed on purpose, look for it in the kernel log, and have it reseated or replaced.",
);

/// `seen` has the NVMe drives of earlier runs. Older kernels remove a drive that they give up on.
pub fn examine(sys: &Path, seen: &mut BTreeSet<String>) -> Examined {
    let mut examined = Examined::default();
    for controller in entries(sys.join("class/nvme")) {
        let read = |file| attribute(controller.join(file));
        // A controller on a network comes and goes with its path, and is not part of this node.
        if read("transport") != "pcie" {
            continue;
        }
        // The kernel's name changes from boot to boot, and the slot does not.
        let subject = format!("NVMe drive ({})", read("address"));
        let name = || format!("{}, serial {}", last_name(&controller), read("serial"));
        let trouble = match &*read("state") {
            "dead" => {
                let message = format!("is dead ({})", name());
                Some(finding(Verdict::Fail, "drive-dead", message).diagnose(DEAD))
            }
            state @ ("resetting" | "connecting") => Some(down(state, &name())),
            _ => None,
        };
        examined
            .troubles
            .extend(trouble.map(|it| it.about(&subject)));
        examined.parts.push(subject);
    }
    let missing = seen.iter().filter(|it| !examined.parts.contains(it));
    examined.troubles.extend(missing.map(|subject| {
        let gone = finding(Verdict::Warn, "drive-missing", "has vanished in this boot");
        gone.diagnose(MISSING).about(subject)
    }));
    seen.extend(examined.parts.iter().cloned());

    for disk in entries(sys.join("class/scsi_disk")) {
        let subject = format!("SCSI disk ({})", last_name(&disk));
        let state = attribute(disk.join("device/state"));
        if ["offline", "transport-offline"].contains(&&*state) {
            let block = entries(disk.join("device/block")).pop().unwrap_or_default();
            // A BMC's virtual media go offline whenever they are detached.
            if attribute(block.join("removable")) != "1" {
                let trouble = down(&state, &last_name(&block));
                examined.troubles.push(trouble.about(&subject));
            }
        }
        examined.parts.push(subject);
    }
    examined
}

fn down(state: &str, name: &str) -> Finding {
    let message = format!("does not answer: it is {state} ({name})");
    finding(Verdict::Warn, "drive-down", message).diagnose(DOWN)
}
