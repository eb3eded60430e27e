//! Phrases from CUDA, NCCL and launchers that tell a set-up fault from a hardware one.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use gpuwarden_policy::text::one_line;

use super::NodeFault;
use super::node_fault::NOT_READY;

/// Ordered from least to most significant. A log's clue is the first line of the highest kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// A message that is often unrelated to the failure, such as a file that was not found.
    Incidental,
    /// A peer or the path to it. The host that noticed need not be the broken one.
    Network,
    SetUp,
    /// A set-up fault that kept the program from starting at all.
    Launch,
    /// [`NodeFault::FabricNotReady`].
    Fabric,
    Hardware,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Clue {
    pub cause: Cause,
    pub advice: &'static str,
    /// The line that it was found in.
    pub line: String,
}

use Cause::*;

const MISSING_LIBRARY: &str = "error while loading shared libraries";

const PHRASES: &[(Cause, &[&str], &str)] = &[
    (
        Hardware,
        &["uncorrectable ECC error"],
        "A GPU's memory is failing. Look for Xid 48, 94 or 95 in the kernel log, and reset or replace the GPU.",
    ),
    (
        Hardware,
        &["uncorrectable NVLink error"],
        "An NVLink is failing. Look for Xid 74 or an SXid in the kernel log.",
    ),
    (
        Hardware,
        &["GPU is lost", "fallen off the bus"],
        "A GPU no longer answers. Look for Xid 79 in the kernel log, and reboot.",
    ),
    (
        Launch,
        &["not enough slots available"],
        "mpirun was asked for more processes than its hosts offer. Check -np and the host list.",
    ),
    (
        Launch,
        &[
            "was unable to launch",
            "unable to find the specified executable",
            "error: execve()",
        ],
        "The launcher could not start the program. Check its path on every node.",
    ),
    (
        Launch,
        &["Unable to allocate resources", "Unable to create step"],
        "Slurm did not start the step. Check srun's options.",
    ),
    (
        Launch,
        &[MISSING_LIBRARY],
        "Add the folder of the missing library to LD_LIBRARY_PATH.",
    ),
    (
        Launch,
        &["[-t,--nthreads"],
        "nccl-tests printed its usage, as it does for a flag that it does not know. Check the flags against its version.",
    ),
    (
        Launch,
        &["invalid sizes for", "invalid size specified"],
        "nccl-tests rejected its -b or -e size.",
    ),
    (
        SetUp,
        &[
            "Invalid number of GPUs",
            "invalid device ordinal",
            "no CUDA-capable device",
        ],
        "Fewer GPUs are visible than the run asked for. Check -g and the allocation, then that nvidia-smi shows them all.",
    ),
    (
        SetUp,
        &[
            "driver version is insufficient",
            "unsupported display driver",
            "forward compatibility was attempted",
            "no kernel image is available",
        ],
        "The driver, CUDA and the nccl-tests build do not fit together. Rebuild nccl-tests for this node.",
    ),
    (Fabric, &[NOT_READY], NodeFault::FabricNotReady.advice()),
    (
        SetUp,
        &["out of memory", "busy or unavailable"],
        "Something else is using the GPUs, or the size is too large for them.",
    ),
    (
        SetUp,
        &["Duplicate GPU detected"],
        "Two ranks were given the same GPU. Check the tasks per node and their binding.",
    ),
    (
        SetUp,
        &[
            "no socket interface found",
            "Failed to initialize any NET plugin",
        ],
        "NCCL found no usable network. Check NCCL_SOCKET_IFNAME and NCCL_NET.",
    ),
    (
        SetUp,
        &[
            "Cannot allocate memory",
            "Error while creating shared memory",
        ],
        "Raise the limit on locked memory (ulimit -l) or the size of /dev/shm.",
    ),
    (
        SetUp,
        &["'invalid usage", "'invalid argument"],
        "NCCL rejected the call or its environment. Run again with NCCL_DEBUG=WARN.",
    ),
    (
        SetUp,
        &["is not a power of 2"],
        "hypercube needs a number of ranks that is a power of two.",
    ),
    (
        SetUp,
        &[
            "is available but not working on this system",
            "is available but not supported on this system",
        ],
        "NVLink between nodes needs IMEX. Check nvidia-imex, and that the job has a channel in /dev/nvidia-caps-imex-channels.",
    ),
    (
        Network,
        &["ibv_modify_qp failed"],
        "A NIC could not connect to its peer. On RoCE, check NCCL_IB_GID_INDEX and the routes between the NICs.",
    ),
    (
        Network,
        &[
            "Got completion",
            "completed with error",
            "remote process exited",
            "Connection refused",
            "Connection reset",
        ],
        "A peer died or the path to it failed, and the host that noticed may be healthy. Test each node with a good partner.",
    ),
    (
        Incidental,
        &[
            "command not found",
            "No such file or directory",
            "Permission denied",
        ],
        "Check the paths in the command.",
    ),
];

fn entries() -> impl Iterator<Item = (Cause, &'static str, &'static str)> {
    PHRASES
        .iter()
        .flat_map(|&(cause, phrases, advice)| phrases.iter().map(move |p| (cause, *p, advice)))
}

static SEARCH: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::new(entries().map(|(_, phrase, _)| phrase)).expect("the phrases are few and short")
});

impl Clue {
    pub(super) fn find(line: &str) -> Option<Clue> {
        let found = SEARCH
            .find_iter(line)
            .filter_map(|at| entries().nth(at.pattern().as_usize()));
        let (cause, phrase, advice) = found.max_by_key(|(cause, ..)| *cause)?;
        // A job script's other commands can lack a library too.
        let unrelated = phrase == MISSING_LIBRARY && !line.contains("_perf");
        Some(Clue {
            cause: if unrelated { Incidental } else { cause },
            advice,
            line: one_line(line, 200),
        })
    }
}
