//! The choice of a partition, and srun's options for it.

use gpuwarden_fleet::scheduling::accounting::Accounting;
use gpuwarden_fleet::scheduling::placement::{JobSize, Rules};
use gpuwarden_fleet::scheduling::{nodes, partition, srun};
use gpuwarden_fleet::sweep;
use gpuwarden_host::slurm::conf::Settings;

const BY_TIER: &str = "PreemptType = preempt/partition_prio\nPreemptMode = REQUEUE";
const BY_QOS: &str = "PreemptType = preempt/qos\nPreemptMode = REQUEUE";

/// Each partition is its name, and the keys in which it differs from a plain one.
fn rules(settings: &str, partitions: &[&str]) -> Rules {
    let line = |keys: &&str| {
        format!("PartitionName={keys} Nodes=n1 State=UP PriorityTier=1 PreemptMode=REQUEUE\n")
    };
    let lines = String::from_iter(partitions.iter().map(line));
    Rules {
        is_root: true,
        ..Rules::new(
            &Settings::shown(settings),
            partition::parse(&lines).unwrap(),
        )
    }
}

/// Nine minutes at least, and 74 at most.
fn need() -> JobSize {
    sweep::Settings::default().need(2, true)
}

fn choice(rules: &Rules) -> String {
    match rules.choose("n1", need()) {
        Ok(terms) if terms.preempts => format!("{} when idle", terms.partition),
        Ok(terms) => terms.partition,
        Err(why) => why.replace("no partition takes the job: ", ""),
    }
}

#[test]
fn the_best_partition_preempts_nobody_and_then_is_not_preempted() {
    let high = "high Default=YES PriorityTier=2";
    for (settings, other, expected) in [
        ("", "low", "high"),
        (BY_TIER, "low", "low"),
        (BY_TIER, "low PreemptMode=OFF", "high"),
        (BY_TIER, "low Nodes=n2", "high"),
        (BY_TIER, "low MaxTime=00:09:00", "low"),
        (BY_TIER, "low MaxTime=00:08:00", "high when idle"),
        (BY_TIER, "low PreemptMode=GANG,SUSPEND", "high when idle"),
        (BY_TIER, "low State=DRAIN", "high when idle"),
        (BY_TIER, "top PriorityTier=3", "high"),
        (BY_QOS, "low", "high when idle"),
    ] {
        assert_eq!(
            choice(&rules(settings, &[high, other])),
            expected,
            "{other}"
        );
    }
    let short = rules(
        "",
        &[
            "short Default=YES MaxTime=01:00:00",
            "long MaxTime=1-00:00:00",
        ],
    );
    assert_eq!(choice(&short), "long");
    let gang = rules("PreemptMode = GANG", &["shared OverSubscribe=FORCE:4"]);
    assert!(choice(&gang).starts_with("shared may suspend the job"));
}

#[test]
fn accounts_and_qos_decide_as_in_slurm() {
    let associations = "|ops|staff||||\n|staff|root||||\nalice|ops||||normal|00:01:00\n\
        root|ops||||low,normal|00:05:00\nroot|ops||own||low|";
    let all_qos = "normal|||cluster|\nlow|||cluster|\nurgent|01:00:00|low|cluster|\n\
        cap|00:07:00||cluster|\nfree|02:00:00||cluster|OverPartQOS,PartitionTimeLimit";
    for (release, keys, qos, expected) in [
        (
            "24.11.5",
            "p",
            None,
            "p allows 5 minutes (MaxWall of the association with ops)",
        ),
        ("24.11.5", "own", None, "own"),
        ("24.11.5", "p", Some("urgent"), "p when idle"),
        (
            "24.11.5",
            "p QoS=cap",
            Some("urgent"),
            "p allows 7 minutes (MaxWall of the QOS cap)",
        ),
        ("24.11.5", "p QoS=cap MaxTime=00:01:00", Some("free"), "p"),
        ("24.11.5", "own AllowAccounts=staff", None, "own"),
        (
            "22.05.8",
            "own AllowAccounts=staff",
            None,
            "own does not allow the account ops",
        ),
        (
            "24.11.5",
            "own DenyAccounts=Staff",
            None,
            "own does not allow the account ops",
        ),
        (
            "24.11.5",
            "own AllowQos=normal",
            None,
            "own does not allow the QOS low",
        ),
        ("24.11.5", "own AllowGroups=wheel", None, "own"),
    ] {
        let rules = Rules {
            accounting: Accounting::parse([associations, all_qos], "root", Some("ops"), qos),
            groups: vec!["root".into()],
            ..rules(&format!("{BY_QOS}\nSLURM_VERSION = {release}"), &[keys])
        };
        assert_eq!(choice(&rules).split(',').next(), Some(expected), "{keys}");
    }
}

#[test]
fn no_job_queues_above_a_partition_that_it_could_preempt_or_beyond_its_time_limit() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        // Each has a tier, a time limit, and may be preemptable and open to root.
        let mut draw = || {
            (
                random.u8(1..4),
                random.u64(5..20),
                random.bool(),
                random.u8(..4) > 0,
            )
        };
        let drawn = [draw(), draw(), draw()];
        let lines = Vec::from_iter(drawn.iter().enumerate().map(|(at, it)| {
            let (tier, minutes, is_preemptable, is_open) = *it;
            let mode = ["OFF", "CANCEL"][usize::from(is_preemptable)];
            let barred = ["YES", "NO"][usize::from(is_open)];
            format!("{at} PriorityTier={tier} MaxTime=00:{minutes}:00 PreemptMode={mode} DisableRootJobs={barred}")
        }));
        let rules = rules(BY_TIER, &Vec::from_iter(lines.iter().map(String::as_str)));
        let open = Vec::from_iter((0..3).filter(|at| drawn[*at].3 && drawn[*at].1 >= 9));
        let harms = |at: usize| drawn.iter().any(|other| other.2 && other.0 < drawn[at].0);
        let Ok(terms) = rules.choose("n1", need()) else {
            assert!(open.is_empty(), "{lines:?}");
            continue;
        };
        let chosen = terms.partition.parse().unwrap();
        assert!(open.contains(&chosen), "{lines:?}");
        assert_eq!(terms.preempts, harms(chosen), "{lines:?}");
        assert_eq!(terms.preempts, open.into_iter().all(harms), "{lines:?}");
    }
}

#[test]
fn a_task_asks_for_every_cpu_that_a_job_can_have_unless_the_site_chooses() {
    let mut node = nodes::parse("n1|224|gpu:8|idle|none").remove(0);
    node.cpus = nodes::cpus("NodeName=n1 CPUEfctv=220 CPUTot=224 ThreadsPerCore=2").remove("n1");
    let terms = rules("", &["p MaxTime=01:00:00"]).choose("n1", need());
    for (args, expected) in [
        ("", "--cpus-per-task=220 --time=60 --time-min=9"),
        (
            "--hint nomultithread -t5",
            "--cpus-per-task=110 --hint nomultithread -t5",
        ),
        ("--cpus-per-gpu=4 --time=5", "--cpus-per-gpu=4 --time=5"),
    ] {
        let args = Vec::from_iter(args.split_whitespace().map(str::to_owned));
        let options = srun::options(&[&node], terms.as_ref().unwrap(), need(), &args).join(" ");
        let end = format!("--gres=gpu:8 {expected} --partition=p");
        assert!(options.ends_with(&end), "{options}");
    }
}
