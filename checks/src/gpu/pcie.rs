//! The width of each GPU's PCIe link, and of the bridges above it.

use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::machine::Machine;
use gpuwarden_policy::pcie::{Basis, CODE, Link, Path, narrowest};

use super::{CHECK, Context, Gpu, Memory};

pub(super) fn judge(gpus: &[Gpu], context: Context, memory: &mut Memory) -> Vec<Finding> {
    let path = |gpu: &Gpu| Path {
        own: own_link(gpu, context, memory),
        bridges: gpu.bridges.clone(),
    };
    let paths: Vec<Path> = gpus.iter().map(path).collect();
    memory.pcie_widths = paths.iter().flat_map(Path::widths).collect();
    let all = Vec::from_iter(&paths);
    let by_key = context.settings.pcie_width;
    let one = |(gpu, path): (&Gpu, &Path)| {
        let fits = |machine: &&Machine| gpu.model.iter().all(|model| machine.has_gpu_model(model));
        let configured = by_key.or(context.machine.filter(fits).and_then(|it| it.pcie_width));
        let narrow = narrowest(path, configured, &all, context.pcie_past)?;
        let is_sure = match narrow.basis {
            // GPUs that are all as narrow, and always have been, were more likely built that way.
            Basis::Config => {
                by_key.is_some() || narrowest(path, None, &all, context.pcie_past).is_some()
            }
            Basis::Past => narrow.is_bridge || gpu.is_on_baseboard(),
            Basis::Siblings => false,
        };
        let verdict = if is_sure {
            Verdict::Fail
        } else {
            Verdict::Warn
        };
        Some(narrow.finding(CHECK, verdict, &gpu.title()))
    };
    gpus.iter().zip(&paths).filter_map(one).collect()
}

/// An idle card may switch lanes off, and then lowers its generation too. Its width is then that
/// of the last reading at the full generation. With no such reading, only a card that has failed
/// is judged, as it is: a drained node is idle, and must not pass for that reason.
fn own_link(gpu: &Gpu, context: Context, memory: &mut Memory) -> Option<Link> {
    let (pcie, uuid) = (gpu.pcie?, gpu.uuid.as_ref()?);
    if gpu.is_on_baseboard() || pcie.generation >= pcie.max_generation {
        memory.awake_widths.insert(uuid.clone(), pcie.width);
    }
    let is_its = |fault: &Finding| fault.code == CODE && fault.subject == gpu.title();
    let as_it_is = context
        .open_faults
        .iter()
        .any(is_its)
        .then_some(&pcie.width);
    let link = Link {
        address: gpu.pci_address.clone()?,
        model: gpu.model.clone()?,
        width: pcie.width.max(*memory.awake_widths.get(uuid).or(as_it_is)?),
        capable: pcie.max_width,
    };
    link.is_valid().then_some(link)
}
