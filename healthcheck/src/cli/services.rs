//! What this program can do as a child of itself: `gpuwarden --child NAME`.

use gpuwarden_checks::hardware::file_systems;
use gpuwarden_checks::hardware::sensors::{hwmon, reader};
use gpuwarden_fleet::preflight;
use gpuwarden_host::child::Service;
use gpuwarden_host::job::{handover, output};

pub const ALL: &[Service] = &[
    ("nvml", gpuwarden_checks::gpu::probe::serve),
    ("models", gpuwarden_checks::passive::serve_models),
    ("paths", gpuwarden_checks::host::probe::serve),
    ("ports", gpuwarden_checks::network::probe::serve),
    (reader::SERVICE, reader::serve),
    (hwmon::SERVICE, hwmon::serve),
    (file_systems::SERVICE, file_systems::serve),
    ("hardware", gpuwarden_setup::examine::gpus::serve),
    ("library", gpuwarden_bench::serve_library),
    ("worker", gpuwarden_bench::worker::serve),
    ("pipeline", gpuwarden_fleet::pipeline::serve),
    ("benchmark", gpuwarden_checks::active::built_in::serve),
    (
        gpuwarden_host::notify::SERVICE,
        gpuwarden_host::notify::serve,
    ),
    ("minors", gpuwarden_checks::jobs::serve_minors),
    (handover::AT_START, gpuwarden_checks::job_hooks::serve_start),
    (handover::AT_END, gpuwarden_checks::job_hooks::serve_end),
    (output::SERVICE, output::serve),
    (handover::PREFLIGHT, preflight::in_prolog::serve),
    (preflight::in_job::SERVICE, preflight::in_job::serve),
    (preflight::test::SERVICE, preflight::test::serve),
    (
        gpuwarden_fleet::accept::on_node::SERVICE,
        gpuwarden_fleet::accept::on_node::serve,
    ),
    (
        gpuwarden_checks::publish::requests::SERVICE,
        super::requested::serve,
    ),
    ("trial", gpuwarden_fleet::sweeper::trial::serve),
];
