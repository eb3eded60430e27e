//! The config that `gpuwarden init` drafts.

use gpuwarden_checks::host;
use gpuwarden_checks::host::Mounted;
use gpuwarden_checks::network::Port;
use gpuwarden_policy::machine::{Hardware, Nic};
use gpuwarden_policy::units::Size;
use gpuwarden_policy::values::AbsolutePath;
use gpuwarden_setup::doctor::Gpus;
use gpuwarden_setup::init::{Facts, candidates, draft};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

const H100: &str = "NVIDIA H100 80GB HBM3";

fn node(count: usize, model: &str, rates: &[f64]) -> Facts {
    let nic = |index| Nic {
        address: format!("{index:02}"),
        rdma: true,
        device: format!("mlx5_{index}"),
    };
    let port = |(index, rate): (usize, &f64)| {
        let state = if *rate > 0.0 { "ACTIVE" } else { "DOWN" }.into();
        (
            nic(index).device,
            Port {
                state,
                rate: Some(*rate),
                ..Port::default()
            },
        )
    };
    let hardware = Hardware {
        gpu_models: vec![model.to_owned(); count],
        nics: (0..rates.len()).map(nic).collect(),
        ..Hardware::default()
    };
    Facts {
        host: "gpu001".into(),
        gpus: Some(Gpus {
            hardware,
            ..Gpus::default()
        }),
        ports: rates.iter().enumerate().map(port).collect(),
        ..Facts::default()
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 48, ..crate::repeatable() })]

    #[test]
    fn whatever_the_node_the_draft_loads_and_describes_it(
        count in select(&[1, 3, 4, 8][..]),
        model in prop_oneof![Just(H100.to_owned()), "[A-Z\"'\\\\\n\u{7f}é#]{1,8}"],
        rates in vec(select(&[0.0, 2.5, 400.0][..]), 0..10),
        path in "/[a-z\"'\\\\\n .]{1,8}",
        memory in (1u64 << 30)..(8 << 40),
    ) {
        let mut facts = node(count, &model, &rates);
        facts.memory = Some(Size(memory));
        facts.paths.programs = vec![AbsolutePath(path.clone().into())];
        let mounted = Mounted { kind: "nfs4".into(), read_only: true, ..Mounted::default() };
        facts.mounts.insert(path.clone(), mounted);
        let text = draft(&facts).text;
        let config = crate::config(&text);
        let (settings, machine) = (&config.settings, config.machine().unwrap());
        prop_assert!(settings.drain.dry_run && settings.paths == facts.paths);
        prop_assert!(machine.gpus as usize == count && machine.has_gpu_model(&model));
        prop_assert_eq!(machine.limits.is_empty(), (count, &*model) != (8, H100));
        let best = rates.iter().copied().fold(0.0, f64::max);
        prop_assert_eq!(machine.networks.len(), rates.iter().filter(|rate| **rate == best && best > 0.0).count());
        prop_assert!((memory / 32 * 31..memory).contains(&config.get::<host::Settings>().min_memory.unwrap().0));
        prop_assert!(config.get::<host::Settings>().mounts[&AbsolutePath(path.into())].read_only);
        let other = crate::resolve(&[&text], "cpu001").unwrap();
        prop_assert!(other.settings.machine.is_none() && other.get::<host::Settings>().min_memory.is_none());
    }
}

#[test]
fn only_the_host_checks_that_the_node_passes_are_proposed() {
    let mut facts = node(8, H100, &[]);
    let proposed = |facts: &Facts| {
        crate::config(&draft(facts).text)
            .get::<host::Settings>()
            .clone()
    };
    assert!(proposed(&facts).questions().is_empty() && proposed(&facts).daemons.is_empty());

    facts.topology = Some(host::Topology {
        sockets: 2,
        cores: 112,
        cpus: 224,
    });
    facts.passing = ["/", "/tmp", "rpc.gssd"].map(String::from).into();
    // A diskless node's root is in fstab too, and must not be listed twice.
    let root = Mounted {
        kind: "nfs4".into(),
        ..Mounted::default()
    };
    facts.mounts.insert("/".into(), root);
    let own = proposed(&facts);
    assert_eq!((own.sockets, own.cores), (Some(2), Some(112)));
    assert_eq!(Vec::from_iter(own.daemons.keys()), ["rpc.gssd"]);
    assert_eq!((own.mounts.len(), own.files.len()), (1, 1));
    assert!(own.space.is_empty() && !own.strays.is_wanted() && own.max_load_5m.is_none());
    assert!(candidates().daemons.contains_key("rpc.gssd"));
}

#[test]
fn a_lost_gpu_or_rail_raises_a_doubt_and_a_smaller_machine_does_not() {
    let doubts = |count, rates: &[f64]| {
        let codes = draft(&node(count, H100, rates))
            .doubts
            .into_iter()
            .map(|doubt| doubt.code);
        Vec::from_iter(codes.filter(|code| code != "no-benchmark"))
    };
    assert_eq!(doubts(7, &[]), ["odd-gpus"]);
    assert_eq!(doubts(8, &[400.0, 400.0, 400.0, 200.0]), ["odd-networks"]);
    assert!(doubts(4, &[400.0, 400.0, 100.0, 0.0]).is_empty());
}

#[test]
fn a_profile_that_needs_the_clouds_software_is_suggested_and_not_named() {
    let mut facts = node(8, "NVIDIA B200", &[400.0; 8]);
    facts.gpus.as_mut().unwrap().hardware.vendor = "Google".into();
    let text = draft(&facts).text;
    assert!(text.contains("# machine = \"a4-highgpu-8g\""), "{text}");
    assert!(crate::config(&text).machine().is_none());
}
