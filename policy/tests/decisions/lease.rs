use std::collections::BTreeSet;

use gpuwarden_policy::acl::Acl;
use gpuwarden_policy::config::Source;
use gpuwarden_policy::job::{Job, Listing};
use gpuwarden_policy::kernel_value;
use gpuwarden_policy::lease::nvperf::Nvperf;
use gpuwarden_policy::lease::{Changes, Counters, Lease, Ledger, Request, Share};
use gpuwarden_policy::machine::Catalog;
use gpuwarden_policy::module::Module;
use proptest::prelude::*;

use crate::{config, lookup};

fn job(variables: &[(&str, &str)]) -> Job {
    let usual = [("SLURM_JOB_ID", "7"), ("SLURM_JOB_UID", "1000")];
    Job::from_env(lookup(&[variables, &usual].concat())).unwrap()
}

fn request(steps: &str, gpus: usize) -> Request {
    let config = config(&format!("[constraints.x]\n{steps}"));
    let asked = config
        .settings
        .constraints_of(&job(&[("SLURM_JOB_CONSTRAINTS", "x")]))
        .unwrap();
    let mut request = Request::default();
    request.add_constraint("x", &asked["x"], gpus).unwrap();
    request
}

fn lease(share: Share, changes: Changes) -> Lease {
    Lease {
        job: job(&[("SLURM_JOB_ID", "3")]).run,
        user: "alice".into(),
        since: 0,
        names: vec!["x".into()],
        share,
        changes,
    }
}

#[test]
fn a_job_must_hold_whatever_could_see_its_change() {
    for (steps, gpus, share) in [
        ("sysctl.a.b = 1", 8, Share::Exclusive),
        ("sysctl.a.b = 1", 0, Share::Exclusive),
        ("sysctl.a.b = 1\nwhole_node = false", 8, Share::Any),
        ("module_options.mlx5_core.x = 1", 8, Share::Exclusive),
        ("power_limit = '300 w'", 8, Share::EveryGpu),
        (
            "power_limit = '300W'\nwhole_node = false",
            8,
            Share::EveryGpu,
        ),
        (
            "module_options.nvidia.x = 1\nwhole_node = true",
            8,
            Share::Exclusive,
        ),
        (
            "lock_clocks = '1000MHz'\nmodule_options.nvidia.x = 1",
            0,
            Share::Any,
        ),
    ] {
        assert_eq!(
            request(steps, gpus).share,
            share,
            "{steps} with {gpus} GPUs"
        );
    }
}

#[test]
fn a_whole_node_is_recognised_in_every_slurm_release() {
    let request = request("power_limit = '300W'", 4);
    for (variables, controller, whole) in [
        (&[("SLURM_JOB_GPUS", "0,1,2,3")][..], Some(false), true),
        (&[("SLURM_JOB_GPUS", "0,1,2")], Some(false), false),
        (&[], Some(true), true),
        (&[("SLURM_JOB_OVERSUBSCRIBE", "NO")], None, true),
        (&[("SLURM_JOB_OVERSUBSCRIBE", "USER")], None, false),
        (
            &[
                ("SLURM_JOB_OVERSUBSCRIBE", "NO"),
                ("SLURM_JOB_EXCLUSIVE", "NO"),
            ],
            None,
            false,
        ),
        (
            &[
                ("SLURM_JOB_OVERSUBSCRIBE", "NO"),
                ("SLURM_JOB_EXCLUSIVE", "NODE"),
            ],
            None,
            true,
        ),
    ] {
        let ask = || {
            let is_exclusive = controller.expect("the controller need not be asked");
            Ok(listing(is_exclusive, false))
        };
        assert_eq!(
            request.require_share(&job(variables), 4, ask).is_ok(),
            whole,
            "{variables:?}"
        );
    }
}

fn listing(is_exclusive: bool, shares_gpus: bool) -> Listing {
    Listing {
        name: "1".into(),
        is_exclusive,
        shares_gpus,
    }
}

#[test]
fn parts_of_gpus_do_only_for_a_job_that_has_the_node_to_itself() {
    let mut by_capability = Request::default();
    let counters = Counters {
        open: false,
        grantable: true,
    };
    by_capability
        .add_counters(&job(&[]), &Nvperf::default(), counters)
        .unwrap();
    let job = job(&[("SLURM_JOB_GPUS", "0,1,2,3")]);
    for request in [request("power_limit = '300W'", 4), by_capability] {
        let with = |alone, parts| request.require_share(&job, 4, || Ok(listing(alone, parts)));
        assert!(with(false, false).is_ok() && with(true, true).is_ok());
        let refusal = with(false, true).unwrap_err().to_string();
        assert!(refusal.contains("shards or MPS"), "{refusal}");
        let silent = || Err(anyhow::anyhow!("no answer"));
        assert!(request.require_share(&job, 4, silent).is_err());
    }
}

#[test]
fn a_job_is_found_in_squeues_output_under_the_name_that_means_it_alone() {
    let squeue = "7|7|N/A|NO|N/A|gres:gpu:mps:8|N/A|N/A
        9|8|1|OK|N/A|gres/nic:1,gres/shard:2|N/A|N/A
        8|8|2|OK|N/A|N/A|N/A|cpu=2,gres/mps=50";
    let find = |id| Listing::find(squeue, id).map(|it| (it.name, it.is_exclusive, it.shares_gpus));
    assert_eq!(find(7), Some(("7".into(), true, false)));
    assert_eq!(find(9), Some(("8_1".into(), false, true)));
    assert_eq!(find(8), Some(("8_2".into(), false, true)));
    assert_eq!(find(1), None);
}

#[test]
fn counters_are_opened_by_the_gentlest_means() {
    for (open, grantable, reloads, grants) in [
        (false, false, true, false),
        (false, true, false, true),
        (true, true, false, false),
    ] {
        let mut request = Request::default();
        request
            .add_counters(&job(&[]), &Nvperf::default(), Counters { open, grantable })
            .unwrap();
        let changes = request.changes;
        assert_eq!(
            (
                !changes.module_options.is_empty(),
                changes.profilers.contains(&1000)
            ),
            (reloads, grants)
        );
        assert_eq!(
            (changes.stop_units.is_empty(), changes.puppet_marker),
            (grants, true)
        );
    }
}

#[test]
fn a_lease_is_stale_only_on_evidence() {
    let (cpu_job, gpu_job) = (job(&[]), job(&[("SLURM_JOB_GPUS", "0")]));
    let of = |share| lease(share, Changes::default());
    assert!(of(Share::Any).is_stale_for(&cpu_job, Some(&BTreeSet::from([7]))));
    assert!(!of(Share::Exclusive).is_stale_for(&gpu_job, Some(&BTreeSet::from([3, 7]))));
    assert!(
        of(Share::Any).is_stale_for(&job(&[("SLURM_JOB_ID", "3")]), Some(&BTreeSet::from([3])))
    );
    // With no controller, only what Slurm has given the new job tells.
    assert!(of(Share::EveryGpu).is_stale_for(&gpu_job, None));
    assert!(!of(Share::EveryGpu).is_stale_for(&cpu_job, None));
    assert!(!of(Share::Any).is_stale_for(&gpu_job, None));
}

#[test]
fn a_job_is_kept_from_a_running_leases_settings() {
    let admits = |share, gpus| {
        lease(share, Changes::default())
            .admit(&job(&[("SLURM_JOB_GPUS", gpus)]), &Changes::default())
            .is_ok()
    };
    assert!(admits(Share::Any, "0") && admits(Share::EveryGpu, ""));
    assert!(!admits(Share::EveryGpu, "0") && !admits(Share::Exclusive, ""));
}

#[test]
fn a_broken_file_still_shows_which_constraints_it_meant() {
    let source = Source {
        name: String::new(),
        text: "[[[\n[constraints.\"low-power\"]\n# [constraints.old]\nconstraints.b.x = 1 # constraints.c\n".into(),
    };
    assert_eq!(
        ["low-power", "b", "low", "old", "c"].map(|name| source.mentions_constraint(name)),
        [true, true, false, false, false]
    );
}

#[test]
fn a_glance_at_the_config_misses_no_built_in_sidecar() {
    let catalog = Catalog::built_in();
    let with_sidecars: Vec<_> = catalog
        .all()
        .iter()
        .filter(|machine| !machine.sidecars.is_empty())
        .collect();
    assert!(
        with_sidecars
            .iter()
            .all(|machine| !machine.applies_when_detected())
    );
    let names = with_sidecars
        .iter()
        .flat_map(|machine| machine.aliases.iter().chain([&machine.name]));
    assert_eq!(names.collect::<Vec<_>>(), Catalog::BUILT_IN_WITH_SIDECARS);
}

#[test]
fn values_compare_as_the_kernel_shows_them() {
    assert_eq!(kernel_value::current("always [madvise] never\n"), "madvise");
    assert_eq!(kernel_value::current("4096\t87380\n"), "4096 87380");
    let wanted = Module::driver("A: 0x10\nB: 1\nC: \"x y\"\nD: 2\nGone: 1");
    let wrong = wanted.corrections(&Module::driver("A: 16\nB: Y\nC: \"x y\"\nD: 3"));
    assert_eq!(
        wrong.into_iter().collect::<Vec<_>>(),
        [("NVreg_D".into(), "2".into())]
    );
}

fn files() -> impl Strategy<Value = Changes> {
    prop::collection::btree_map("/[a-d]".prop_map(Into::into), "[01]", 0..3).prop_map(|files| {
        Changes {
            files,
            ..Changes::default()
        }
    })
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn changes_agree_exactly_when_their_order_does_not_matter(a in files(), b in files()) {
        let [a, b] = [a, b].map(|changes| lease(Share::Any, changes));
        prop_assert_eq!(a.changes.require_agreement(&b.changes).is_ok(), Changes::of([&a, &b]) == Changes::of([&b, &a]));
    }

    #[test]
    fn the_ledger_keeps_the_originals_of_just_the_remaining_leases(all in prop::collection::vec((files(), any::<bool>()), 0..4)) {
        let leases: Vec<Lease> = all.iter().map(|(changes, _)| lease(Share::Any, changes.clone())).collect();
        let remaining: Vec<Lease> = leases.iter().zip(&all).filter(|(_, (_, stays))| *stays).map(|(l, _)| l.clone()).collect();
        let settings = config("").settings;
        let mut ledger = Ledger {
            node: "n1".into(),
            leases,
            still_down: Vec::new(),
            original: Default::default(),
            timeout: settings.nvperf.timeout,
            busy_timeout: settings.nvperf.busy_timeout,
            paths: settings.paths,
        };
        ledger.original.files = Changes::of(&ledger.leases).files.into_keys().map(|path| (path, "first".into())).collect();
        ledger.keep(remaining.clone(), Vec::new());
        prop_assert!(ledger.original.files.keys().eq(Changes::of(&remaining).files.keys()));
        prop_assert!(ledger.original.files.values().all(|value| value == "first"));
        prop_assert_eq!(&serde_json::from_str::<Ledger>(&serde_json::to_string(&ledger).unwrap()).unwrap(), &ledger);
    }

    #[test]
    fn readers_can_be_added_to_an_access_list_in_any_order(mode in 0..0o1000u32, a: BTreeSet<u16>, b: BTreeSet<u16>) {
        let [a, b] = [a, b].map(|users| users.into_iter().map(u32::from).collect::<BTreeSet<_>>());
        let base = Acl::of_mode(mode);
        let both = base.with_readers(&a).with_readers(&b);
        prop_assert_eq!(&both, &base.with_readers(&(&a | &b)));
        prop_assert_eq!(Acl::decode(&both.encode()), Some(both));
        prop_assert_eq!(base.with_readers(&BTreeSet::new()), base);
    }
}
