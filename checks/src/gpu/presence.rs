//! Whether the node has the GPUs that it should.

use std::collections::BTreeSet;

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::machine::Machine;
use gpuwarden_policy::text::counted;

use super::answers::LOST;
use super::{Context, End, Facts, Gpu, Memory, Slot, error, fail, finding, nvml, warn};

const CORRECT_MACHINE: Advice =
    Advice::config("Correct the `machine` key for this node, or leave it out.");

pub(super) fn no_gpu() -> Finding {
    finding(Verdict::Skip, "no-gpu", "the node has no NVIDIA GPU")
}

pub(super) fn is_confined(facts: &Facts) -> bool {
    let denied = |gpu: &Gpu| gpu.was_refused_with(nvml::ERROR_NO_PERMISSION);
    facts.confined || facts.reading.gpus.iter().any(denied)
}

fn set_aside(facts: &Facts) -> usize {
    facts.excluded + facts.bus.iter().filter(|slot| slot.is_set_aside()).count()
}

fn has_answered(facts: &Facts, address: &str) -> bool {
    let mut gpus = facts.reading.gpus.iter();
    gpus.any(|gpu| gpu.pci_address.as_deref() == Some(address))
}

/// The GPUs on the bus for which NVML gave no address. A display card that this driver does not
/// handle is not among them.
fn silent(facts: &Facts) -> Vec<&Slot> {
    let (working, silent): (Vec<&Slot>, Vec<&Slot>) = facts
        .bus
        .iter()
        .partition(|slot| has_answered(facts, &slot.address));
    let is_ours = |slot: &&Slot| {
        let is_alike = working
            .iter()
            .any(|other| other.device_id == slot.device_id);
        !slot.is_set_aside() && (is_alike || slot.driver == "nvidia")
    };
    silent.into_iter().filter(is_ours).collect()
}

/// NVML gives no address for a lost GPU, but a technician needs one.
pub(super) fn title(gpu: &Gpu, facts: &Facts) -> String {
    let nameless = facts
        .reading
        .gpus
        .iter()
        .filter(|gpu| gpu.pci_address.is_none());
    match (&gpu.pci_address, nameless.count(), &silent(facts)[..]) {
        (None, 1, [slot]) if facts.reading.gpus.len() == facts.bus.len() => {
            format!("GPU {} ({})", gpu.index, slot.address)
        }
        _ => gpu.title(),
    }
}

fn gone(address: &str) -> Finding {
    let finding = fail("lost", "is lost: it answered earlier in this boot", LOST);
    finding.about(format!("GPU {address}")).hard()
}

/// Findings for the GPUs that answered earlier and have left the PCI bus. This needs no NVML.
fn off_the_bus(facts: &Facts, memory: &Memory) -> Vec<Finding> {
    let is_off = |address: &&String| facts.bus.iter().all(|slot| slot.address != **address);
    memory
        .seen
        .iter()
        .filter(is_off)
        .map(|address| gone(address))
        .collect()
}

pub(super) fn without_driver(facts: &Facts, context: Context, memory: &Memory) -> Vec<Finding> {
    let expected = context
        .machine
        .map_or(context.remembered.len(), |m| m.gpus as usize);
    let is_waiting = |slot: &Slot| slot.headless && !slot.is_set_aside();
    // A `machine` key for the whole cluster also applies to CPU nodes, which need no driver.
    let ever_had_one = !(facts.bus.is_empty() && context.remembered.is_empty());
    let first = match ever_had_one && expected > set_aside(facts)
        || facts.bus.iter().any(is_waiting)
    {
        true => fail(
            "no-driver",
            format!(
                "NVIDIA driver is not loaded ({} on the bus)",
                counted(facts.bus.len(), "GPU")
            ),
            Advice::software(
                Remedy::None,
                "Try `modprobe nvidia` and read the kernel log. A new kernel needs the module rebuilt.",
            ),
        ),
        false => no_gpu(),
    };
    [vec![first], off_the_bus(facts, memory)].concat()
}

pub(super) fn judge(facts: &Facts, context: Context, memory: &mut Memory) -> Vec<Finding> {
    if facts.reading.end != End::Complete || is_confined(facts) {
        return off_the_bus(facts, memory);
    }
    let gpus = &facts.reading.gpus;
    let (expected, mut findings) = expectation(gpus, context);
    let mut missing = absentees(facts, memory);
    if let Some((count, source)) = expected
        && missing.is_empty()
        && gpus.len() + set_aside(facts) < count
    {
        missing.push(fail(
            "missing",
            format!("{} of {count} GPUs found ({source})", gpus.len()),
            Advice::hardware(Remedy::Reboot, "Compare `lspci -d 10de:` with a sound node's, and power-cycle this one. If the count \
             is right, correct the `machine` key, or without one run `gpuwarden machines --forget`."),
        ));
    }
    // A site's own constraint may hide a GPU, so while a job has changed the node the fault is soft.
    missing
        .iter_mut()
        .for_each(|finding| finding.hard &= !context.is_altered());
    findings.extend(missing);
    let working = facts
        .bus
        .iter()
        .filter(|slot| has_answered(facts, &slot.address));
    memory.seen.extend(working.map(|slot| slot.address.clone()));
    findings
}

/// The GPUs that are known by their address, and that NVML does not list.
fn absentees(facts: &Facts, memory: &Memory) -> Vec<Finding> {
    let is_set_aside = |address: &str| {
        let mut slots = facts.bus.iter();
        slots.any(|slot| slot.address == address && slot.is_set_aside())
    };
    let mut absent: BTreeSet<&String> = memory.seen.iter().collect();
    absent.retain(|address| !has_answered(facts, address) && !is_set_aside(address));
    absent.extend(silent(facts).iter().map(|slot| &slot.address));
    let nameless = facts
        .reading
        .gpus
        .iter()
        .filter(|gpu| gpu.pci_address.is_none());
    let explained = nameless.count() + facts.excluded;
    if absent.len() <= explained {
        return Vec::new();
    }
    let advice = Advice::hardware(
        Remedy::Reboot,
        "Look for RmInitAdapter in the kernel log, and power-cycle the node.",
    );
    let judge = |address: &String| match memory.seen.contains(address) {
        true => gone(address),
        false => fail(
            "missing",
            "is on the PCI bus, but the driver does not offer it",
            advice,
        )
        .about(format!("GPU {address}")),
    };
    absent.into_iter().map(judge).collect()
}

/// The expected number of GPUs with the source of that number, and findings for unexpected models.
fn expectation(gpus: &[Gpu], context: Context) -> (Option<(usize, String)>, Vec<Finding>) {
    let named = || {
        gpus.iter()
            .filter_map(|gpu| Some((gpu, gpu.model.as_deref()?)))
    };
    let remaining_holders = |machine: &Machine| -> Vec<(&Gpu, &str)> {
        named()
            .filter(|(_, model)| !machine.has_gpu_model(model))
            .collect()
    };
    let is_other_hardware = |odd: &[(&Gpu, &str)]| !odd.is_empty() && odd.len() == named().count();
    let mut findings = Vec::new();
    if let Some(machine) = context.machine {
        let (odd, name) = (remaining_holders(machine), &machine.name);
        if !is_other_hardware(&odd) && gpus.len() <= machine.gpus as usize {
            let advice = Advice::hardware(
                Remedy::Replace,
                "Fit the right GPU, or add this model to the profile's gpu_models.",
            );
            let wrong = |(gpu, model): &(&Gpu, &str)| {
                let message = format!("is an {model}, which {name} does not have");
                fail("wrong-model", message, advice).about(gpu.title())
            };
            let expected = (machine.gpus as usize, format!("profile {name}"));
            return (Some(expected), odd.iter().map(wrong).collect());
        }
        let model = named().next().map_or("GPU", |(_, model)| model);
        let message = format!(
            "the node has {} x {model}, which {name} does not have",
            gpus.len()
        );
        findings.push(error("wrong-machine", message, CORRECT_MACHINE));
    }
    let mut before = Machine {
        gpu_models: context.remembered.to_vec(),
        ..Machine::default()
    };
    // /proc has no name for a GPU that has not been started.
    before
        .gpu_models
        .retain(|model| !["", "Unknown"].contains(&model.as_str()));
    let odd = remaining_holders(&before);
    if is_other_hardware(&odd) {
        return (None, findings);
    }
    findings.extend(odd.iter().map(|(gpu, model)| {
        let message = format!("is an {model}, which this node did not have before");
        warn(
            "changed-model",
            message,
            Advice::hardware(Remedy::None, "See that the right part was fitted."),
        )
        .about(gpu.title())
    }));
    let source = "the node had that many before".to_owned();
    (Some((context.remembered.len(), source)), findings)
}
