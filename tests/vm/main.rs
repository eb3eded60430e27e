//! The packages on a real kernel, systemd, udev, cgroups and Slurm. Only the GPUs are stand-ins.

mod guest;
mod health;
mod jobs;
mod node;
mod nvperf;
mod repair;

#[track_caller]
fn has(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
