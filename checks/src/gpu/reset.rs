//! Telling that a GPU has been reset, which the driver does not report as such.

use super::nvml::GPU_RECOVERY_ACTION_NONE;
use super::{End, Facts, Memory};

/// The UUIDs of the GPUs that showed a need for a reset when they were last read, and now do not.
///
/// A reload of the driver, as after an nvperf job, clears the volatile ECC count too. So that
/// count shows a reset only within one load. A pending remap goes only with a real reset.
pub fn resets(facts: &Facts, memory: &mut Memory) -> Vec<String> {
    let mut reset = Vec::new();
    for gpu in facts
        .reading
        .gpus
        .iter()
        .filter(|gpu| gpu.refusals.is_empty())
    {
        let Some(uuid) = gpu
            .uuid
            .as_ref()
            .filter(|_| facts.reading.end == End::Complete)
        else {
            continue;
        };
        let is_pending = [gpu.remap_pending, gpu.retirement_pending].contains(&Some(true))
            || gpu
                .recovery_action
                .is_some_and(|action| action != GPU_RECOVERY_ACTION_NONE);
        if is_pending
            || gpu
                .ecc_uncorrectable_volatile
                .is_some_and(|count| count > 0)
        {
            let load = (!is_pending).then(|| facts.load.id.clone());
            memory.needs_reset.insert(uuid.clone(), load);
        } else if let Some(load) = memory.needs_reset.remove(uuid)
            && load.is_none_or(|load| load == facts.load.id)
        {
            reset.push(uuid.clone());
        }
    }
    reset
}
