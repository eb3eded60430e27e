use gpuwarden_checks::counters::Counters;
use gpuwarden_checks::network::*;
use gpuwarden_policy::machine::{Catalog, Nic};
use proptest::prelude::*;

use crate::brief;

/// RDMA devices in these slots, numbered in order as the driver numbers them.
pub fn rdma(prefix: &str, slots: impl IntoIterator<Item = u8>) -> Vec<Nic> {
    let nic = |(index, slot): (usize, u8)| Nic {
        address: format!("0000:{slot:02x}:00.0"),
        rdma: true,
        device: format!("{prefix}{index}"),
    };
    slots.into_iter().enumerate().map(nic).collect()
}

fn ports(machine: &str, remembered: &[Nic], nics: &[Nic], driverless: usize) -> ExpectedPorts {
    ExpectedPorts::new(
        Catalog::built_in().find(machine).ok(),
        remembered,
        nics,
        || driverless,
    )
}

fn told(ports: &ExpectedPorts) -> Vec<String> {
    let line = |f| format!("{} {}", brief(f), f.subject).trim().to_owned();
    ports.findings.iter().map(line).collect()
}

#[test]
fn a_lost_adapter_is_named_although_the_others_names_have_shifted() {
    for (machine, prefix, lost, last) in [
        (
            "a3-ultragpu-8g",
            "mlx5_",
            "rdma3 (mlx5_3)",
            "rdma7 (mlx5_6)",
        ),
        (
            "azure-nd-h100-v5",
            "mlx5_ib",
            "ib3 (mlx5_ib3)",
            "ib7 (mlx5_ib6)",
        ),
    ] {
        let found = ports(
            machine,
            &rdma(prefix, 0..8),
            &rdma(prefix, [0, 1, 2, 4, 5, 6, 7]),
            0,
        );
        assert_eq!(told(&found), [format!("fail port-missing {lost}")]);
        assert_eq!(found.present.last().unwrap().subject, last);
    }
}

#[test]
fn new_addresses_after_a_boot_lose_no_adapter() {
    let found = ports(
        "azure-nd-h100-v5",
        &rdma("mlx5_ib", 0..8),
        &rdma("mlx5_ib", 20..27),
        0,
    );
    assert_eq!(told(&found), ["fail port-missing ib7 (mlx5_ib7)"]);
}

#[test]
fn networks_that_were_never_seen_fail_only_if_their_adapters_evidently_exist() {
    for (nics, driverless, expected) in [
        (vec![], 0, "skip no-networks"),
        (vec![], 8, "fail no-nic-driver"),
        (rdma("mlx5_", 0..7), 0, "fail port-missing"),
        (rdma("mlx5_", 0..9), 0, "error wrong-networks"),
    ] {
        assert_eq!(
            told(&ports("a3-ultragpu-8g", &nics, &nics, driverless)),
            [expected]
        );
    }
    let renamed = rdma("ibp", 0..8);
    assert_eq!(
        told(&ports("azure-nd-h100-v5", &renamed, &renamed, 0)),
        ["skip no-networks"]
    );
}

#[test]
fn an_adapter_that_no_profile_lists_only_warns() {
    let found = ports("hgx-h100-8", &rdma("mlx5_", 0..2), &rdma("mlx5_", 0..1), 0);
    assert_eq!(told(&found), ["warn port-missing mlx5_1"]);
    assert!(!found.present[0].required);
}

/// The verdicts on a port that is read every five minutes, after each change.
fn verdicts(machine: &str, changes: &[fn(&mut Port)]) -> Vec<String> {
    let nics = rdma("mlx5_ib", 0..8);
    let expected = ports(machine, &nics, &nics, 0).present.remove(0);
    let mut port = Port {
        state: "ACTIVE".into(),
        physical: "LinkUp".into(),
        rate: Some(400.0),
        flaps: Some(90),
        errors: [("symbol_error".to_owned(), 60_000)].into(),
        epoch: "1".into(),
        ..Port::default()
    };
    let mut memory = Memory::default();
    let step = |(index, change): (usize, &fn(&mut Port))| {
        change(&mut port);
        let (reading, now) = (Reading::Port(port.clone().into()), 300 * index as u64);
        let context = Context {
            settings: &Settings::default(),
            gid_index: None,
            pcie_past: &Default::default(),
            open_faults: &[],
            now,
        };
        let findings = judge_all(&[(expected.clone(), reading)], context, &mut memory);
        findings.iter().map(brief).collect::<Vec<_>>().join(", ")
    };
    changes.iter().enumerate().map(step).collect()
}

const LISTED: &str = "azure-nd-h100-v5";
const SAME: fn(&mut Port) = |_| {};
const DOWN: fn(&mut Port) = |port| port.state = "DOWN".into();
const FLAP: fn(&mut Port) = |port| *port.flaps.as_mut().unwrap() += 1;
const ERRORS: fn(&mut Port) = |port| port.errors.values_mut().for_each(|count| *count += 500);

#[test]
fn a_listed_port_must_be_up_and_at_its_rate() {
    assert_eq!(verdicts(LISTED, &[DOWN]), ["fail port-down"]);
    assert_eq!(
        verdicts(LISTED, &[|port| port.state = "INIT".into()]),
        ["fail port-down"]
    );
    assert_eq!(
        verdicts(LISTED, &[|port| port.rate = Some(200.0)]),
        ["fail port-slow"]
    );
    assert_eq!(
        verdicts(
            LISTED,
            &[|port| port.rate = Some(800.0), |port| port.rate = None]
        ),
        ["pass port-up"; 2]
    );
}

#[test]
fn an_unlisted_port_is_compared_with_its_own_past() {
    let up: fn(&mut Port) = |port| port.state = "ACTIVE".into();
    let found = verdicts(
        "hgx-h100-8",
        &[DOWN, up, |port| port.rate = Some(100.0), DOWN],
    );
    assert_eq!(
        found,
        ["", "pass port-up", "warn port-slow", "warn port-down"]
    );
}

#[test]
fn flaps_fail_by_their_number_in_an_hour_and_old_ones_do_not_count() {
    let found = verdicts(
        LISTED,
        &[&[SAME, FLAP, FLAP, FLAP][..], &[SAME; 12]].concat(),
    );
    assert_eq!(
        found[..4],
        [
            "pass port-up",
            "warn link-dropped",
            "warn link-dropped",
            "fail link-flapping"
        ]
    );
    assert_eq!(
        found[12..],
        [
            "fail link-flapping",
            "warn link-dropped",
            "warn link-dropped",
            "pass port-up"
        ]
    );
}

#[test]
fn errors_warn_when_they_keep_growing_but_one_burst_or_a_reset_does_not() {
    assert_eq!(
        verdicts(LISTED, &[SAME, ERRORS, ERRORS])[1..],
        ["pass port-up", "warn link-errors"]
    );
    let reload: fn(&mut Port) = |port| (port.epoch, port.flaps) = ("2".into(), Some(99));
    assert_eq!(
        verdicts(LISTED, &[SAME, reload, |port| port.flaps = Some(5)]),
        ["pass port-up"; 3]
    );
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn a_counters_growth_is_what_was_added_within_the_hour(start: u32, steps in prop::collection::vec((1..3600u64, 0..50u64), 1..40)) {
        let (mut counters, mut now, mut value, mut added) = (Counters::default(), 0, u64::from(start), Vec::new());
        prop_assert_eq!(counters.read("c", "", value, now).latest, None);
        for (wait, by) in steps {
            (now, value) = (now + wait, value + by);
            added.push((now, by));
            let in_the_hour = added.iter().filter(|(at, _)| now - at < 3600).map(|(_, by)| by).sum();
            let growth = counters.read("c", "", value, now);
            prop_assert_eq!((growth.latest, growth.last_hour), (Some(by), in_the_hour));
        }
        prop_assert_eq!(counters.read("c", "", value + 1000, now + 3600).last_hour, 0);
    }
}

fn member_down(port: &mut Port) {
    port.bond.as_mut().unwrap().members[1].is_up = false;
}

fn bonded(port: &mut Port) {
    let member = |name: &str| Member {
        name: name.into(),
        is_up: true,
        flaps: 4,
    };
    let members = vec![member("eth0"), member("eth1")];
    port.bond = Some(Bond {
        name: "bond0".into(),
        is_active_backup: false,
        members,
    });
}

#[test]
fn a_bond_fails_only_for_a_member_that_carried_traffic() {
    let last = |machine, changes: &[fn(&mut Port)]| verdicts(machine, changes).pop().unwrap();
    let gone: fn(&mut Port) = |port| _ = port.bond.as_mut().unwrap().members.pop();
    let standby: fn(&mut Port) = |port| port.bond.as_mut().unwrap().is_active_backup = true;
    let flap: fn(&mut Port) = |port| port.bond.as_mut().unwrap().members[0].flaps += 1;
    let never_cabled: fn(&mut Port) = |port| {
        bonded(port);
        member_down(port);
    };
    assert_eq!(last(LISTED, &[bonded, SAME]), "pass port-up");
    assert_eq!(last(LISTED, &[bonded, member_down]), "fail bond-degraded");
    assert_eq!(last(LISTED, &[bonded, gone]), "fail bond-degraded");
    assert_eq!(
        last(LISTED, &[bonded, standby, member_down]),
        "pass port-up, warn bond-degraded"
    );
    assert_eq!(
        last(LISTED, &[never_cabled]),
        "pass port-up, warn bond-degraded"
    );
    assert_eq!(
        last("hgx-h100-8", &[bonded, member_down]),
        "pass port-up, warn bond-degraded"
    );
    assert_eq!(
        last(LISTED, &[bonded, flap]),
        "pass port-up, warn bond-member-dropped"
    );
}

#[test]
fn an_efa_adapter_warns_when_it_falls_silent_but_not_for_old_trouble() {
    let efa: fn(&mut Port) = |port| {
        port.efa = Some(Efa {
            keep_alives: 900,
            unanswered: 3,
        })
    };
    let alive: fn(&mut Port) = |port| port.efa.as_mut().unwrap().keep_alives += 300;
    let deaf: fn(&mut Port) = |port| {
        port.efa = Some(Efa {
            keep_alives: 9000,
            unanswered: 4,
        })
    };
    let (pass, warn) = ("pass port-up", "warn efa-silent");
    assert_eq!(
        verdicts(LISTED, &[efa, alive, SAME, alive, deaf]),
        [pass, pass, warn, pass, warn]
    );
    let never_sends: fn(&mut Port) = |port| port.efa = Some(Efa::default());
    assert_eq!(verdicts(LISTED, &[never_sends, SAME]), [pass; 2]);
}

#[test]
fn a_full_counter_warns_and_lets_its_port_pass() {
    let full: fn(&mut Port) = |port| port.full_counters = vec!["link_downed".into()];
    assert_eq!(
        verdicts(LISTED, &[full]),
        ["pass port-up, warn counter-full"]
    );
}
