//! Why a run ended early, and whose fault that is.

use std::collections::BTreeMap;

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

use crate::finding;
use crate::nccl_tests::NodeFault;

/// The results of the CUDA driver that say more than "it failed".
pub mod cuda {
    pub const ERROR_OUT_OF_MEMORY: u32 = 2;
    pub const ERROR_STUB_LIBRARY: u32 = 34;
    pub const ERROR_DEVICE_UNAVAILABLE: u32 = 46;
    pub const ERROR_NO_DEVICE: u32 = 100;
    pub const ERROR_ECC_UNCORRECTABLE: u32 = 214;
    pub const ERROR_NVLINK_UNCORRECTABLE: u32 = 220;
    pub const ERROR_SYSTEM_NOT_READY: u32 = 802;
    pub const ERROR_SYSTEM_DRIVER_MISMATCH: u32 = 803;
    pub const ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: u32 = 804;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// Something must be installed or configured. `code` becomes the finding's code.
    SetUp {
        code: String,
        message: String,
        advice: String,
    },
    Refused {
        call: String,
        code: u32,
        text: String,
    },
    /// A job wants the node.
    GaveWay,
    /// The worker's process died. The text says how.
    Crash(String),
    Hang {
        /// The library call that hangs. `None` if the worker no longer sends heartbeats.
        call: Option<String>,
        after: Span,
    },
}

impl Cause {
    pub fn set_up(code: &str, message: impl Into<String>, advice: &str) -> Cause {
        Cause::SetUp {
            code: code.into(),
            message: message.into(),
            advice: advice.into(),
        }
    }

    fn cuda_code(&self) -> Option<u32> {
        match self {
            Cause::Refused { call, code, .. }
                if !call.starts_with("nccl") && !call.starts_with("cublas") =>
            {
                Some(*code)
            }
            _ => None,
        }
    }

    /// Whether this is an uncorrectable ECC or NVLink error, which no bug in our calls can cause.
    fn is_hardware(&self) -> bool {
        matches!(
            self.cuda_code(),
            Some(cuda::ERROR_ECC_UNCORRECTABLE | cuda::ERROR_NVLINK_UNCORRECTABLE)
        )
    }

    /// The node fault that this library error shows, if any. It would hit any other program too.
    pub fn node_fault(&self) -> Option<NodeFault> {
        match self {
            _ if self.cuda_code() == Some(cuda::ERROR_SYSTEM_NOT_READY) => {
                Some(NodeFault::FabricNotReady)
            }
            Cause::Refused { text, .. } => NodeFault::reported_in(text),
            _ => None,
        }
    }

    /// One rank's fault makes NCCL fail on the others too, so several causes may be reported. The
    /// one with the highest weight is taken for the root cause.
    pub fn weight(&self) -> u8 {
        match self {
            _ if self.is_hardware() => 5,
            _ if self.node_fault().is_some() => 4,
            Cause::Crash(_) => 3,
            Cause::Refused { call, .. } if call.starts_with("nccl") => 1,
            Cause::Hang { .. } => 0,
            _ => 2,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    /// Such as "timing all_reduce at 8 GiB".
    pub phase: String,
    /// Such as "rank 3, GPU 3 (0000:48:00) of gpu017,". Empty where no rank stands out.
    pub who: String,
    /// The node of that rank.
    pub node: Option<String>,
    pub cause: Cause,
}

const LOOK: Advice = Advice::unknown(
    Remedy::Reboot,
    "Look for Xids in the kernel log, and run `NCCL_DEBUG=INFO gpuwarden bench` by hand.",
);

impl Trouble {
    pub fn general(phase: &str, cause: Cause) -> Trouble {
        Trouble {
            phase: phase.to_owned(),
            who: String::new(),
            node: None,
            cause,
        }
    }

    pub fn finding(&self) -> Finding {
        let Trouble { phase, who, .. } = self;
        let (code, message, advice) = match &self.cause {
            Cause::SetUp {
                code,
                message,
                advice,
            } => {
                let place = self.node.iter().map(|node| format!(" on {node}"));
                (
                    &**code,
                    format!("not measured{}: {message}", place.collect::<String>()),
                    Advice::config(advice),
                )
            }
            Cause::GaveWay => return finding(Verdict::Skip, "busy", "not measured: a job arrived"),
            Cause::Crash(how) => ("crash", format!("{who} {how} while {phase}"), LOOK),
            Cause::Hang { call, after } => {
                let how = call
                    .as_ref()
                    .map_or("stopped".into(), |call| format!("hung in {call}"));
                (
                    "hang",
                    format!("{who} {how} while {phase}, for {after}"),
                    LOOK,
                )
            }
            Cause::Refused { call, code, text } => {
                let (name, advice) = self.explain(call, text);
                (
                    name,
                    format!("{who} failed while {phase}: {call} returned {code} ({text})"),
                    advice,
                )
            }
        };
        if let Some(fault) = self.cause.node_fault() {
            return Finding {
                node: self.node.clone(),
                ..fault.finding(message.trim())
            };
        }
        let hard = self.cause.is_hardware();
        let verdict = if hard { Verdict::Fail } else { Verdict::Error };
        Finding {
            hard,
            // An error whose remedy is a reboot would also stop any other program on the node.
            stops_jobs: !hard && advice.remedy == Remedy::Reboot,
            node: self.node.clone(),
            ..finding(verdict, code, message).diagnose(advice)
        }
    }

    fn explain(&self, call: &str, text: &str) -> (&'static str, Advice<'static>) {
        use cuda::*;
        const OLD_DRIVER: Advice = Advice::config(
            "This library was built for a newer CUDA than the driver's. Install \
            the build for the CUDA version that nvidia-smi shows, or upgrade the driver.",
        );
        match self.cause.cuda_code() {
            _ if self.cause.is_hardware() => (
                "cuda-failure",
                Advice::hardware(
                    Remedy::ResetGpu,
                    "Reset the GPU, and have it looked at if that recurs.",
                ),
            ),
            Some(ERROR_NO_DEVICE) => (
                "no-device",
                Advice::software(
                    Remedy::Reboot,
                    "See that nvidia-smi lists a GPU, that CUDA_VISIBLE_DEVICES allows it, and under srun that the job asks for GPUs.",
                ),
            ),
            Some(ERROR_STUB_LIBRARY) => (
                "no-library",
                Advice::config(
                    "That libcuda is the toolkit's stub. Take its `stubs` folder off the library path.",
                ),
            ),
            Some(ERROR_SYSTEM_DRIVER_MISMATCH | ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE) => (
                "version-mismatch",
                Advice::software(
                    Remedy::Reboot,
                    "libcuda is not of the loaded driver's version. Reboot after an upgrade, and take any `compat` folder off the library path.",
                ),
            ),
            Some(ERROR_OUT_OF_MEMORY | ERROR_DEVICE_UNAVAILABLE) => (
                "cuda-failure",
                Advice::software(
                    Remedy::None,
                    "See in nvidia-smi what else is using the GPU, or ask for a smaller size.",
                ),
            ),
            Some(_) => ("cuda-failure", LOOK),
            None if text.contains("driver version is insufficient") => {
                ("version-mismatch", OLD_DRIVER)
            }
            None if call.starts_with("cublasCreate") => ("cublas-failure", OLD_DRIVER),
            None if call.starts_with("cublas") => ("cublas-failure", LOOK),
            None => ("nccl-failure", LOOK),
        }
    }
}

/// For each rank that has not answered, the call that it was last in. `None` if it sends no heartbeat.
pub struct LastCalls(pub BTreeMap<usize, Option<String>>);

impl LastCalls {
    /// Picks the rank to blame for a hang. One stuck rank blocks all the others in a collective, so
    /// the culprit is the one that is not where the others wait. `name` describes a rank and gives
    /// its node.
    pub fn trouble(
        &self,
        asked: usize,
        phase: &str,
        after: Span,
        name: impl Fn(usize) -> (String, String),
    ) -> Trouble {
        let mut groups = BTreeMap::<&Option<String>, Vec<usize>>::new();
        for (rank, call) in &self.0 {
            groups.entry(call).or_default().push(*rank);
        }
        let is_waiting = |call: &Option<String>| call.as_deref() == Some("cuStreamQuery");
        let odd = groups
            .into_iter()
            .min_by_key(|(call, ranks)| (call.is_some(), is_waiting(call), ranks.len()));
        let (call, ranks) = odd.expect("somebody has not answered");
        let (first, node) = name(ranks[0]);
        let (who, node) = match ranks.len() {
            1 => (first, Some(node)),
            all if all == asked => (format!("all {}", counted(all, "rank")), None),
            some => (format!("{first} and {} more", some - 1), Some(node)),
        };
        let call = call.clone();
        Trouble {
            phase: phase.to_owned(),
            who,
            node,
            cause: Cause::Hang { call, after },
        }
    }
}
