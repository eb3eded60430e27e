//! Who keeps the driver loaded.

use gpuwarden_policy::lease::{Origin, remaining_holders};
use gpuwarden_policy::module::{is_on_grace, pinned_by, renamed_driver};
use proptest::prelude::*;

const INIT: &str = "0::/init.scope";

fn service(name: &str) -> Origin {
    Origin::Service(format!("{name}.service"))
}

#[test]
fn a_cgroup_tells_what_started_a_process() {
    let version_1 = "4:memory:/slurm/system\n1:name=systemd:/system.slice/slurmd.service\n0::/";
    for (cgroups, expected) in [
        ("0::/system.slice/dcgm.service", service("dcgm")),
        (
            "0::/site.slice/site-watch.slice/dcgm.service/worker",
            service("dcgm"),
        ),
        (version_1, service("slurmd")),
        (
            "0::/system.slice/slurmstepd.scope/job_7/step_0/user",
            Origin::User,
        ),
        (
            "0::/system.slice/n1_slurmstepd.scope/job_7/dcgm.service",
            Origin::User,
        ),
        (
            "0::/user.slice/user-7.slice/user@7.service/app.slice/dcgm.service",
            Origin::User,
        ),
        (
            "0::/system.slice/docker-4f1c.scope/system.slice/dcgm.service",
            Origin::Unknown,
        ),
        ("0::/docker/4f1c", Origin::Unknown),
        ("", Origin::Unknown),
    ] {
        assert_eq!(Origin::of(cgroups, INIT), expected, "{cgroups}");
    }
    let container = "0::/system.slice/runner.service";
    assert_eq!(Origin::of(container, container), Origin::Unknown);
}

#[test]
fn a_container_is_excused_only_while_a_listed_unit_may_have_started_it() {
    let holders = [service("dcgm"), Origin::Unknown];
    let among = |running: &[&str]| remaining_holders(&holders, |origin| origin, running);
    assert!(among(&["dcgm.service", "exporter.service"]).is_empty());
    assert_eq!(among(&["dcgm.service"]), [&Origin::Unknown]);
    assert_eq!(among(&["exporter.service"]), [&service("dcgm")]);
}

#[test]
fn each_device_file_pins_its_own_module() {
    let paths = [
        "/dev/nvidia7",
        "/dev/nvidia-caps/nvidia-cap1",
        "/dev/nvidia-uvm-tools",
        "/tmp/dev/nvidia0",
    ];
    let expected = [Some("nvidia"), Some("nvidia"), Some("nvidia_uvm"), None];
    assert_eq!(paths.map(pinned_by), expected);
}

#[test]
fn an_install_line_gives_the_drivers_other_name() {
    let debian = "insmod /lib/modules/drm.ko \ninstall modprobe -i nvidia-current $CMDLINE_OPTS \n";
    assert_eq!(renamed_driver(debian), Some("nvidia-current"));
    assert_eq!(renamed_driver("install /bin/false"), None);
    assert_eq!(renamed_driver("insmod /lib/nvidia-580/nvidia.ko"), None);
}

#[test]
fn grace_is_told_from_the_same_gpus_on_other_processors() {
    assert!(
        ["NVIDIA GH200 480GB", "NVIDIA GB200", "NVIDIA GB300"]
            .into_iter()
            .all(is_on_grace)
    );
    assert!(
        !["NVIDIA H200", "NVIDIA B200", "NVIDIA B300 SXM6 AC"]
            .into_iter()
            .any(is_on_grace)
    );
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn no_name_that_a_user_gives_a_cgroup_passes_for_a_listed_unit(
        top in prop::sample::select(&["user.slice/user-7.slice/user@7.service", "system.slice/slurmstepd.scope/job_7"][..]),
        below in prop::collection::vec("system\\.slice|dcgm\\.service|init\\.scope|[a-z:.]{1,8}", 0..4),
    ) {
        let holders = [Origin::of(&format!("0::/{top}/{}", below.join("/")), INIT)];
        prop_assert_eq!(remaining_holders(&holders, |origin| origin, &["dcgm.service"]).len(), 1);
    }
}
