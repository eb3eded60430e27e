//! The Xid codes, classed by the immediate action in NVIDIA's catalog.

use gpuwarden_policy::finding::{Advice, Remedy};

use super::event::Class::{self, Fatal, Fault, Harmless, Notable, Program};

const PROGRAM: Advice = Advice::unknown(
    Remedy::None,
    "The program is the usual cause, and the node needs nothing. Suspect the GPU only if different programs fail on it alone.",
);
const NOTHING: Advice = Advice::unknown(Remedy::None, "The node needs nothing.");
const FOLLOWS: Advice = Advice::unknown(
    Remedy::None,
    "It follows another Xid, which decides, or a killed program. If it comes alone and jobs fail, restart the fabric manager.",
);
const WATCH: Advice = Advice::hardware(
    Remedy::None,
    "The GPU can go on working. If this recurs, run dcgmi diag -r 3 on it.",
);
const REMAP: Advice = Advice::hardware(
    Remedy::ResetGpu,
    "Reset the GPU when it is next idle (nvidia-smi -r), so that the bad memory is set aside.",
);
const TIMEOUT: Advice = Advice::unknown(
    Remedy::ResetGpu,
    "A program that never yields can cause it. If different programs meet it on this GPU, reset the GPU (nvidia-smi -r).",
);
const MEMORY: Advice = Advice::hardware(
    Remedy::ResetGpu,
    "Reset the GPU (nvidia-smi -r), then read nvidia-smi -q -d ECC,ROW_REMAPPER. A failed remap or an exceeded SRAM threshold calls for a new GPU.",
);
const LINK: Advice = Advice::hardware(
    Remedy::ResetGpu,
    "Reset the GPUs and NVSwitches, or reboot, then check nvidia-smi nvlink -s. If it recurs on the same link, call the vendor.",
);
const POWER: Advice = Advice::hardware(
    Remedy::None,
    "Power the node off and check the GPU's power cables.",
);
const VENDOR: Advice = Advice::hardware(
    Remedy::None,
    "Save the output of nvidia-bug-report.sh and ask the vendor.",
);
const UNKNOWN: Advice = Advice::unknown(
    Remedy::None,
    "Look it up in NVIDIA's Xid catalog, and give it a verdict under [kernel_log] codes.",
);
pub const RESET: Advice = Advice::hardware(
    Remedy::ResetGpu,
    "Save the output of nvidia-bug-report.sh, then reset the GPU (nvidia-smi -r) or reboot. If it recurs, call the vendor.",
);
pub const REBOOT: Advice = Advice::hardware(
    Remedy::Reboot,
    "Save the output of nvidia-bug-report.sh, then reboot. If it recurs, call the vendor.",
);
pub const LOST: Advice = Advice::hardware(
    Remedy::Reboot,
    "Power-cycle the node. If it recurs, have the GPU's seating, power and cooling checked.",
);
pub const LINK_NOISE: Advice = Advice::hardware(
    Remedy::None,
    "The link goes on working. If this recurs, check its cable or connector.",
);

#[rustfmt::skip]
const CATALOG: &[(&[u32], Class, &str, Advice)] = &[
    (&[8], Program, "a program's work timed out", PROGRAM),
    (&[11, 25, 32], Program, "invalid command stream", PROGRAM),
    (&[13, 69], Program, "graphics engine exception", PROGRAM),
    (&[31], Program, "illegal memory access", PROGRAM),
    (&[39, 40, 41, 70, 71, 72, 75, 76, 77, 85], Program, "copy engine exception", PROGRAM),
    (&[126, 127, 128, 129, 130, 131, 132, 133, 134, 135], Program, "copy engine exception", PROGRAM),
    (&[43], Program, "a program was stopped after its own fault", PROGRAM),
    (&[60, 68, 83, 84, 88, 89, 96, 97, 98], Program, "video decoder exception", PROGRAM),
    (&[82, 99, 100, 101, 102, 103, 104, 105], Program, "JPEG decoder exception", PROGRAM),
    (&[86, 139], Program, "optical flow engine exception", PROGRAM),
    (&[137], Program, "illegal access over NVLink", PROGRAM),
    (&[141], Program, "CUDA fast path error", PROGRAM),
    (&[45], Harmless, "a program's work was cleared away", FOLLOWS),
    (&[37, 38], Harmless, "passing firmware error", NOTHING),
    (&[44], Harmless, "fault in a context switch", NOTHING),
    (&[66, 67], Harmless, "illegal access by the driver", NOTHING),
    (&[93], Harmless, "InfoROM written too often", NOTHING),
    (&[106, 107], Harmless, "test message", NOTHING),
    (&[121], Harmless, "corrected error on the link to the CPU", NOTHING),
    (&[152, 153], Harmless, "deep learning accelerator error", NOTHING),
    (&[160], Harmless, "memory channel retired", NOTHING),
    (&[162], Harmless, "power smoothing resumed", NOTHING),

    // NVIDIA's catalog leaves the GPU in service for these, but they point to its hardware, so they
    // warn.
    (&[63], Notable, "memory row marked for remapping", REMAP),
    (&[80], Notable, "corrupt data reached the GPU", WATCH),
    (&[92], Notable, "many corrected memory errors", WATCH),
    (&[94], Notable, "memory error, contained to one program", REMAP),
    (&[157, 161], Notable, "a faulty unit could not be retired", WATCH),
    // The catalog says reset, but a user's program can cause it.
    (&[109], Notable, "context switch timed out", TIMEOUT),
    (&[78], Notable, "vGPU did not start", Advice::software(Remedy::None, "Install matching host and guest drivers.")),
    (&[142], Notable, "video encoder exception", VENDOR),
    (&[159], Notable, "error on the link to the CPU", VENDOR),
    (&[163, 164, 165], Notable, "power smoothing is off or worn", VENDOR),
    (&[171], Notable, "uncorrectable error in DRAM", MEMORY),
    (&[172], Notable, "uncorrectable error in SRAM", MEMORY),

    (&[54], Fault, "auxiliary power not connected", POWER),
    (&[74], Fault, "NVLink error", LINK),
    (&[151], Fault, "key rotation failed", Advice::software(Remedy::Reboot, "Restart the virtual machine.")),

    (&[46], Fatal, "GPU stopped responding", RESET),
    (&[48], Fatal, "double-bit ECC error", MEMORY),
    (&[62], Fatal, "microcontroller halted", RESET),
    (&[64], Fatal, "memory row could not be remapped", MEMORY),
    (&[79], Fatal, "GPU has fallen off the bus", LOST),
    (&[95], Fatal, "uncontained memory error", MEMORY),
    (&[110], Fatal, "security fault", RESET),
    (&[119], Fatal, "GSP firmware did not answer", RESET),
    (&[120], Fatal, "GSP firmware error", RESET),
    (&[136], Fatal, "link training failed", LINK),
    (&[140], Fatal, "unrecovered ECC error", MEMORY),
    (&[143], Fatal, "GPU failed to initialise", RESET),
    (&[144, 145, 146, 147, 148, 149, 150], Fatal, "fatal NVLink error", LINK),
    (&[155], Fatal, "NVLink taken down", LINK),
    (&[156], Fatal, "a faulty unit awaits retirement", RESET),
    (&[158], Fatal, "fatal timeout", RESET),
];

/// The codes that only warn, as the GPU goes on working, although the program that met them does not.
pub const ENDS_A_PROGRAM: [&str; 6] = [
    "xid-80", "xid-94", "xid-109", "xid-142", "xid-171", "xid-172",
];

/// The class, meaning and advice of a code.
pub fn look_up(number: u32) -> (Class, &'static str, Advice<'static>) {
    match CATALOG.iter().find(|row| row.0.contains(&number)) {
        Some(&(_, class, meaning, advice)) => (class, meaning, advice),
        None => (Notable, "a code with no known action", UNKNOWN),
    }
}
