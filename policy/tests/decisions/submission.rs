use gpuwarden_policy::submission::{Amendment, Client, amend};
use proptest::prelude::*;

use crate::lookup;

fn submit(line: &str, env: &[(&str, &str)]) -> Amendment {
    let words: Vec<String> = line.split_whitespace().map(str::to_owned).collect();
    amend(
        Client::named(&words[0]).unwrap(),
        &["nvperf".to_owned()],
        &words[1..],
        lookup(env),
    )
}

#[test]
fn the_constraint_is_found_however_getopt_allows_it() {
    for line in [
        "sbatch --constraint=nvperf job.sh",
        "sbatch --constraint nvperf job.sh",
        "sbatch --constr=a100,nvperf job.sh",
        "sbatch -N 2 --time 10 --hold -Cnvperf job.sh",
        "sbatch -WC nvperf job.sh",
        "sbatch -C a100 -C nvperf job.sh",
        "sbatch --prefer=nvperf job.sh",
        "sbatch --other-plugins-flag -C nvperf job.sh",
        "srun --pty --wait 5 -K -C nvperf bash",
        "salloc -J -s -C nvperf",
    ] {
        assert!(submit(line, &[]).whole_node, "{line}");
    }
}

#[test]
fn nothing_else_is_made_exclusive() {
    for line in [
        "sbatch job.sh -C nvperf",
        "sbatch -C nvperf -C a100 job.sh",
        "sbatch -J -Cnvperf job.sh",
        "sbatch -C nvperf --exclusive=user job.sh",
        "sbatch -sC nvperf job.sh",
        "sbatch -C nvperf --gres nic:1,shard:2 job.sh",
        "srun --pty bash -C nvperf",
        "srun --jobid=5 -C nvperf ncu",
        "srun -- -C nvperf",
    ] {
        assert_eq!(submit(line, &[]), Amendment::default(), "{line}");
    }
}

#[test]
fn the_environment_counts_unless_the_command_line_overrides_it() {
    let env = [("SBATCH_CONSTRAINT", "nvperf")];
    assert!(submit("sbatch job.sh", &env).whole_node);
    assert!(!submit("sbatch -C a100 job.sh", &env).whole_node);
    assert!(!submit("salloc", &env).whole_node);
}

#[test]
fn a_step_inside_a_job_is_left_alone_but_a_new_job_is_not() {
    let env = [("SLURM_JOB_ID", "5")];
    assert!(!submit("srun -C nvperf ncu", &env).whole_node);
    assert!(submit("sbatch -C nvperf job.sh", &env).whole_node);
}

#[test]
fn quiet_silences_the_note_and_a_later_component_gets_advice() {
    let quiet = submit("sbatch -Q -C nvperf job.sh", &[]);
    assert!(quiet.whole_node && quiet.notes.is_empty());
    let later = submit("sbatch -n1 : -C nvperf job.sh", &[]);
    assert!(!later.whole_node && later.notes[0].contains("later component"));
}

#[test]
fn a_step_that_would_see_no_gpu_gets_advice() {
    let advised = |line, env| {
        submit(line, env)
            .notes
            .iter()
            .any(|note| note.contains("--gpus-per-node"))
    };
    assert!(advised("srun -C nvperf ncu", &[]) && advised("salloc -C nvperf", &[]));
    for line in [
        "sbatch -C nvperf x",
        "srun -G1 -C nvperf ncu",
        "srun --gres gpu:1 -C nvperf ncu",
        "salloc --gpus-per-node=8 -C nvperf",
    ] {
        assert!(!advised(line, &[]), "{line}");
    }
    assert!(!advised("srun -C nvperf ncu", &[("SLURM_GPUS", "1")]));
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn a_scripts_own_arguments_change_nothing(own in "( (-C|nvperf|--exclusive|-s|--|-é|[a-z-]{1,4})){0,8}") {
        for start in ["sbatch -C nvperf job.sh", "sbatch -N1 job.sh"] {
            prop_assert_eq!(submit(&format!("{start}{own}"), &[]), submit(start, &[]));
        }
    }

    #[test]
    fn a_line_that_never_says_nvperf_is_never_amended(options in "( -{0,2}[A-Za-mé:=]{0,5}){0,8}") {
        prop_assert_eq!(submit(&format!("srun{options}"), &[]), Amendment::default());
    }
}
