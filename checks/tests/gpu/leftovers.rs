use gpuwarden_checks::gpu::leftovers::{self, Process, Table};

use crate::*;

const ALICE: u32 = 4001;
const STEPS: &str = "/system.slice/slurmstepd.scope";
const LEFTOVER: [&str; 1] = ["fail leftover-process"];

fn process(parent: u32, uid: u32, program: &str, cgroup: &str) -> Process {
    Process {
        parent,
        uid,
        name: program.into(),
        program: program.into(),
        cgroups: vec![cgroup.into()],
        job: None,
    }
}

fn step(uid: u32, cgroup: &str) -> Process {
    Process {
        job: Some("12".into()),
        ..process(1, uid, "slurmstepd-wlm", cgroup)
    }
}

/// The first has pid 100 and computes on two GPUs. The others follow it.
fn suspects(processes: &[Process]) -> Vec<leftovers::Suspect> {
    let table: Table = (100..).zip(processes.iter().cloned()).collect();
    let gpu = |index| Gpu {
        compute_pids: Some(vec![100]),
        ..h100(index)
    };
    leftovers::suspects(&[gpu(2), gpu(3)], &table)
}

fn verdict(processes: &[Process], owners: &[u32]) -> Vec<String> {
    summary(&leftovers::judge(
        &suspects(processes),
        &Ok(owners.iter().copied().collect()),
    ))
}

#[test]
fn a_users_process_outside_any_job_fails_once_slurm_confirms_it() {
    for cgroup in [
        "/",
        "/user.slice/user-4001.slice/session-1.scope",
        "/system.slice/slurmd.service",
    ] {
        let left = [process(1, ALICE, "python", cgroup)];
        assert_eq!(verdict(&left, &[]), LEFTOVER);
        assert_eq!(verdict(&left, &[4002]), LEFTOVER);
        assert!(verdict(&left, &[ALICE]).is_empty());
        let unconfirmed = leftovers::judge(&suspects(&left), &Err("timeout".into()));
        assert_eq!(summary(&unconfirmed), ["error unconfirmed-process"]);
    }
}

#[test]
fn roots_process_warns_and_only_where_there_is_no_job() {
    let left = [process(1, 0, "burn", "/")];
    assert_eq!(verdict(&left, &[]), ["warn root-process"]);
    assert!(verdict(&left, &[ALICE]).is_empty());
}

#[test]
fn what_a_live_job_or_a_service_owns_raises_no_question() {
    let python = |parent, cgroup: &str| process(parent, ALICE, "python", cgroup);
    let in_step = |job: &str, rest: &str| format!("{STEPS}/{job}/step_{rest}");
    let container = process(
        1,
        100_999,
        "python",
        "/user.slice/user-4001.slice/libpod.scope",
    );
    for table in [
        vec![python(101, "/"), step(0, "/")],
        vec![
            python(1, "/slurm/uid_4001/job_12/step_extern"),
            step(0, "/"),
        ],
        vec![
            python(1, &in_step("sEKNKT", "extern/user")),
            step(0, &in_step("sEKNKT", "0/slurm")),
        ],
        vec![
            python(1, "/"),
            step(0, "/"),
            process(101, ALICE, "bash", "/"),
        ],
        vec![container, step(0, "/"), process(101, ALICE, "bash", "/")],
        vec![python(1, "/system.slice/triton.service")],
        vec![
            python(101, "/"),
            process(1, 0, "nvidia-cuda-mps-control", "/"),
        ],
    ] {
        assert_eq!(suspects(&table), [], "{table:?}");
    }
}

#[test]
fn the_cgroup_of_a_job_that_has_ended_is_no_cover() {
    let left = process(1, ALICE, "python", &format!("{STEPS}/job_112/step_0/user"));
    let other = step(0, &format!("{STEPS}/job_12/step_0/slurm"));
    assert_eq!(verdict(&[left, other], &[4002]), LEFTOVER);
}

#[test]
fn nothing_that_a_user_can_name_is_a_cover() {
    let own = "/user.slice/user-4001.slice/user@4001.service";
    let python = |parent, cgroup: &str| process(parent, ALICE, "python", cgroup);
    let sudo = Process {
        program: "sudo".into(),
        ..step(0, "/")
    };
    for table in [
        vec![python(101, "/"), step(ALICE, "/")],
        vec![python(101, "/"), sudo],
        vec![python(101, "/"), process(100, ALICE, "slurmd", "/")],
        vec![python(1, &format!("{own}/job_12/step_0")), step(0, "/")],
        vec![python(1, &format!("{own}/system.slice/triton.service"))],
    ] {
        assert_eq!(verdict(&table, &[]), LEFTOVER, "{table:?}");
    }
}

#[test]
fn a_process_name_reaches_the_reason_as_one_quoted_word() {
    let left = [process(1, ALICE, "a\"\n\x1b[2Jb", "/")];
    assert_eq!(
        leftovers::judge(&suspects(&left), &Ok([].into()))[0].fact(),
        r#"GPU 2 (0000:28:00) is held outside any job by pid 100 of uid 4001: "a\" [2Jb""#
    );
}
