//! The doctor's verdicts that depend on Slurm's release, of which a test cluster has only one.

use gpuwarden_host::slurm::conf::gres::Gres;
use gpuwarden_host::slurm::conf::{Release, Settings};
use gpuwarden_setup::doctor::{ConfigState, Facts, Gpus, Slurm, Slurmd, Unseen, judge};

use crate::slurm_conf::pairs;

const ACCOUNTING: &str =
    "JobAcctGatherType = jobacct_gather/cgroup\nAccountingStorageTRES = cpu,gres/gpu,gres/gpumem\n";

/// The subjects and fixes of the findings with this code.
fn found(
    code: &str,
    release: &str,
    settings: &str,
    gres: &str,
    has_capability: bool,
) -> Vec<String> {
    let unseen = || Unseen::Elsewhere(String::new());
    let slurm = Slurm {
        release: Release::parse(release),
        settings: Settings::shown(settings),
        silence: None,
        needed_variable: None,
        is_node: true,
        slurmd: Slurmd::WithPlugin,
        nodes: Err(unseen()),
        partitions: Err(unseen()),
        plugstack: Err(unseen()),
        gres: Ok(Gres::of(&pairs(gres), "gpu001")),
        cgroup: Err(unseen()),
        prologs: Vec::new(),
        epilogs: Vec::new(),
        health_checks: Vec::new(),
    };
    let facts = Facts {
        host: "gpu001".into(),
        now: 0,
        config: ConfigState::Loaded,
        slurm: Ok(slurm),
        gpus: Some(Ok(Gpus {
            has_capability,
            is_on_grace: false,
            ..Gpus::default()
        })),
        own_files: Vec::new(),
        lacking: Vec::new(),
        last_check: None,
    };
    let findings = judge(&facts, &crate::config("")).into_iter();
    findings
        .filter(|finding| finding.code == code)
        .map(|finding| finding.advice)
        .collect()
}

#[test]
fn autodetect_is_a_problem_in_the_releases_that_keep_nvml_and_the_fix_suits_the_release() {
    let energy = "AcctGatherEnergyType = acct_gather_energy/gpu";
    for (release, settings, fix) in [
        ("22.05.8", "", None),
        ("23.02.0", "", Some("AutoDetect=off")),
        ("24.05.8", "", Some("AutoDetect=off")),
        ("24.11.5", "", Some("AutoDetect=nvidia")),
        ("25.05.8", "", Some("AutoDetect=nvidia")),
        ("25.11.0", "", None),
        ("26.05.3", energy, Some("AutoDetect=nvidia")),
    ] {
        let found = |gres, has_capability| {
            found("autodetect-nvml", release, settings, gres, has_capability)
        };
        let fixes = found("AutoDetect=nvml", false);
        assert_eq!(fixes.len(), usize::from(fix.is_some()), "{release}");
        assert!(
            fixes.concat().contains(fix.unwrap_or_default()),
            "{release}: {fixes:?}"
        );
        assert!(
            found("AutoDetect=nvidia", false).is_empty()
                && found("AutoDetect=nvml", true).is_empty()
        );
    }
}

#[test]
fn gpu_accounting_is_a_problem_only_where_slurmstepd_would_start_nvml() {
    let found =
        |release, settings: &str, gres| found("gpu-accounting", release, settings, gres, false);
    let with_pss = format!("{ACCOUNTING}JobAcctGatherParams = UsePss");
    assert_eq!(
        found("26.05.3", &with_pss, "AutoDetect=nvml"),
        ["Set JobAcctGatherParams=UsePss,DisableGPUAcct in slurm.conf."]
    );
    for (release, settings, gres) in [
        ("22.05.8", ACCOUNTING.to_owned(), "AutoDetect=nvml"),
        ("24.11.5", ACCOUNTING.to_owned(), "AutoDetect=nvidia"),
        (
            "24.11.5",
            format!("{with_pss},disablegpuacct"),
            "AutoDetect=nvml",
        ),
        (
            "24.11.5",
            ACCOUNTING.replace("gather/cgroup", "gather/none"),
            "AutoDetect=nvml",
        ),
        (
            "24.11.5",
            ACCOUNTING.replace("gres/gpu", "gres/nic"),
            "AutoDetect=nvml",
        ),
    ] {
        assert!(
            found(release, &settings, gres).is_empty(),
            "{release} {settings} {gres}"
        );
    }
}

#[test]
fn the_timeouts_of_newer_releases_are_judged_each_by_itself() {
    let found = |timeouts: &str| {
        let settings = format!("BatchStartTimeout = 300 sec\nHealthCheckProgram = /x\n{timeouts}");
        found("timeout-short", "26.05.3", &settings, "", false)
    };
    assert!(
        found("PrologTimeout = 65534\nEpilogTimeout = 300\nHealthCheckTimeout = 60 sec").is_empty()
    );
    assert_eq!(
        found("PrologTimeout = 600\nEpilogTimeout = 299\nHealthCheckTimeout = 30 sec"),
        [
            "Set EpilogTimeout=300 in slurm.conf.",
            "Set HealthCheckTimeout=60 in slurm.conf."
        ]
    );
}

#[test]
fn settings_that_switch_the_hooks_or_the_health_check_off_are_named() {
    let both = "Prolog[0] = /usr/bin/gpuwarden-prolog\nEpilog[0] = /usr/bin/gpuwarden-epilog";
    for (settings, fix) in [
        ("PrEpPlugins = prep/script".to_owned(), None),
        (
            "PrEpPlugins = prep/site".into(),
            Some("=prep/site,prep/script"),
        ),
        ("PrologFlags = Alloc,RunInJob".into(), Some("Add Prolog=")),
        (format!("PrologFlags = RunInJob\n{both}"), None),
        (
            "PrologFlags = RunInJob\nProlog[0] = /usr/bin/gpuwarden-prolog".into(),
            Some("and Epilog="),
        ),
    ] {
        let fixes = found("hooks-not-run", "24.11.5", &settings, "", false);
        assert_eq!(fixes.len(), usize::from(fix.is_some()), "{settings}");
        assert!(
            fixes.concat().contains(fix.unwrap_or_default()),
            "{fixes:?}"
        );
    }
    for state in ["START_ONLY", "REBOOT_ONLY"] {
        let settings = format!("HealthCheckProgram = /x\nHealthCheckNodeState = {state}");
        assert_eq!(
            found("healthcheck-states", "26.05.3", &settings, "", false),
            ["Set HealthCheckNodeState=ANY,CYCLE and HealthCheckInterval=300 in slurm.conf."]
        );
    }
}
