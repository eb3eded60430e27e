//! Whether somebody else is using the GPUs.

use gpuwarden_checks::gpu::usage::{Expected, Process, Usage};
use proptest::prelude::*;

fn process(pid: u32, name: &str, cgroup: &str) -> Process {
    Process {
        pid,
        name: name.into(),
        group: Some(pid),
        cgroups: vec![cgroup.into()],
    }
}

fn expected() -> Expected<'static> {
    Expected {
        units: vec!["nvidia-mps.service"],
        group: Some(7),
    }
}

#[test]
fn only_our_benchmark_and_the_systems_listed_units_may_compute() {
    let usage = |one: Process| Usage::of(Ok(vec![one]), Vec::new, &expected());
    let in_use = |who: &str| Usage::InUse(format!("the GPUs are in use by {who}"));
    assert_eq!(usage(process(7, "gpuwarden", "/")), Usage::Idle);
    assert_eq!(
        usage(process(8, "server", "/system.slice/nvidia-mps.service")),
        Usage::Idle
    );
    let users_own = "/user.slice/user-1.slice/system.slice/nvidia-mps.service";
    assert_eq!(
        usage(process(8, "server", users_own)),
        in_use("server (pid 8)")
    );
    let outside_the_container = Process {
        pid: 9,
        ..Process::default()
    };
    assert_eq!(usage(outside_the_container), in_use("pid 9"));
}

#[test]
fn without_an_answer_from_nvml_only_a_driver_that_nobody_else_holds_is_idle() {
    let usage = |holder| Usage::of(Err("no library".into()), || vec![holder], &expected());
    assert_eq!(usage(process(7, "gpuwarden", "/")), Usage::Idle);
    let Usage::Unknown(why) = usage(process(8, "nvtop", "/")) else {
        panic!("nvtop may be anything");
    };
    assert!(why.contains("no library") && why.contains("nvtop (pid 8)"));
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn who_holds_a_device_file_never_changes_nvmls_answer(
        computing in prop::collection::vec(5..12u32, 0..8),
        holding in prop::collection::vec(5..12u32, 0..8),
    ) {
        let all = |pids: &[u32]| pids.iter().map(|pid| process(*pid, "a\nb", "/")).collect();
        match Usage::of(Ok(all(&computing)), || all(&holding), &expected()) {
            Usage::Idle => prop_assert!(computing.iter().all(|pid| *pid == 7)),
            Usage::InUse(who) => {
                prop_assert!(computing.iter().any(|pid| *pid != 7) && !who.contains('\n'))
            }
            Usage::Unknown(why) => prop_assert!(false, "{why}"),
        }
    }
}
