use crate::*;

const ANCHOR: &str = "* || check_hw_cpuinfo 1\n";

/// The notes on a line that must add nothing to the config.
#[track_caller]
fn left_out(options: &str, line: &str, why: &str) {
    import(&format!("nhc {options}"), &format!("{ANCHOR}{line}"))
        .is("host.sockets = 1")
        .notes(&["not imported: line 2", why]);
}

/// The import without its `drain.fail_on`, which must list these words and no others.
#[track_caller]
fn failing_on(mut imported: Import, words: &[&str]) -> Import {
    let mut table: toml::Table = imported.config.parse().unwrap();
    let listed = table["drain"].as_table_mut().unwrap().remove("fail_on");
    let expected = Vec::from_iter(words.iter().map(|word| format!("host:{word}")));
    assert_eq!(listed, (!words.is_empty()).then(|| expected.into()));
    imported.config = table.to_string();
    imported
}

#[test]
fn a_minimum_of_one_kilobyte_asks_for_some_swap() {
    import("nhc", "* || check_hw_swap 1 1g").is("[host]\nmin_swap = '1KiB'\nmax_swap = '1GiB'");
}

#[test]
fn a_clusters_file_becomes_general_keys_and_sections_that_do_not_overlap() {
    let gpu = "host.sockets = 2
        host.cores = 112
        host.min_cpus = 224
        host.max_cpus = 224
        host.min_memory = '1950476MiB'
        host.max_memory = '2155790MiB'
        host.daemons.nv-fabricmanager = { program = '*nv-fabricmanager' }
        host.mounts.'/scratch'.read_only = false
        host.infiniband.'mlx5_0:1'.min_rate = '400Gb/s'";
    let imported = import("nhc --nodes gpu[01-08],login[1-2]", &sample("nhc.conf"));
    failing_on(imported, &["high-load"])
        .is(&format!(
            "[host]
            max_load_1m = '2 per core'
            daemons.sshd = {{ program = '*sshd', user = 'root' }}
            mounts.'/'.read_only = false
            mounts.'/home' = {{ type = 'nfs', source = 'filer:/home', read_only = false }}
            space = {{ '/tmp'.min_free = '5%', '/'.min_free_inodes = '2%' }}
            files.'/tmp' = {{ type = 'directory', access = 'w' }}
            files.'/var/tmp' = {{ type = 'directory', access = 'w' }}
            files.'/etc/nologin'.absent = true
            files.'/etc/munge/munge.key' = {{ mode = '0400', uid = 0 }}
            files.'/etc/passwd'.matches = ['/^slurm:/']
            [nodes.'gpu[01-07]']\n{gpu}
            [nodes.gpu08]\n{gpu}
            commands.raid_state = {{ run = ['/usr/local/sbin/raid-state', '--brief'], expect_code = 0, timeout = '10s' }}
            [nodes.'login[1-2]']
            host.ethernet.eno1.may_be_down = true"
        ))
        .notes(&["not imported: line 2", "host.timeout"])
        .notes(&["changed: line 12", "repairs nothing (-S)"])
        .notes(&["changed: line 13", "a user can cause this"])
        .notes(&["built in: line 19", "gpu check"]);
}

#[test]
fn every_kind_of_line_in_nhcs_sample_is_imported_or_has_its_reason() {
    let imported = import("nhc", &sample("nhc-every-kind.conf"));
    let left_out = imported
        .notes
        .lines()
        .filter(|note| note.starts_with("not imported"));
    let reasons = Vec::from_iter(left_out.map(|note| {
        let known = [
            "variables",
            "dry_run",
            "host.timeout",
            "Myrinet",
            "TORQUE or Moab",
        ];
        known
            .into_iter()
            .find(|reason| note.contains(reason))
            .expect(note)
    }));
    assert_eq!(
        reasons[..4],
        ["variables", "dry_run", "host.timeout", "Myrinet"]
    );
    assert_eq!(reasons[4..], ["TORQUE or Moab"; 5]);
    failing_on(
        imported,
        &["low-free-memory", "telnetd", "stray-process", "high-load"],
    )
    .is(&sample("nhc-every-kind.toml"))
    .notes(&["built in", "mcelog", "machine checks"])
    .notes(&["changed", "unauth_users", "repairs nothing (kill)"]);
}

#[test]
fn what_a_user_can_cause_fails_only_where_it_fails_in_nhc() {
    for (check, words) in [
        ("check_ps_unauth_users", &["stray-process"][..]),
        ("check_ps_unauth_users log syslog kill", &[]),
        ("check_ps_unauth_users log ignore die", &[]),
        (
            "check_ps_userproc_lineage log die",
            &["process-outside-job"],
        ),
        ("check_ps_service -s cups", &["cups"]),
        ("check_ps_service -0 -s cups", &[]),
        ("check_ps_service -V -k cups", &[]),
    ] {
        failing_on(import("nhc", &format!("* || {check}")), words);
    }
    let text = "* || check_ps_loadavg 9\nn1 || check_hw_swap_free 1g";
    let fail_on = |node| import("nhc", text).on(node).settings.drain.fail_on.len();
    assert_eq!([fail_on("n1"), fail_on("n2")], [2, 1]);
}

#[test]
fn lines_about_the_same_thing_all_hold() {
    let imported = import(
        "nhc",
        "* || check_file_test -r -k /a\n* || check_file_test -w -u /a
         * || check_file_contents /a 'x*'\n* || check_file_contents /a '!y*' 'x*'
         * || check_file_stat -n 90 /a\n* || check_file_stat -n 60 /a
         * || check_hw_ib 100\n* || check_hw_ib 400
         * || check_ps_daemon agent root\n* || check_ps_daemon agent munge
         * || check_hw_swap 0 2g\n* || check_hw_swap 0 0\nn1 || check_hw_swap 1g 1g",
    );
    imported
        .is("[host]
            max_swap = '0B'
            files.'/a' = { access = 'rw', mode_includes = '5000', matches = ['x*', '!y*'], max_age = '60s' }
            infiniband.any.min_rate = '400Gb/s'
            daemons.agent = { command = '*agent*', user = 'root' }
            daemons.agent-2 = { command = '*agent*', user = 'munge' }")
        .notes(&["not imported: line 13", "no node could pass both"]);
}

#[test]
fn a_pattern_that_cannot_be_resolved_is_never_widened() {
    for pattern in ["gpu*", "/^gpu/", "!login1", "!{n[1-2]}"] {
        left_out("", &format!("{pattern} || check_hw_eth eth1"), "--nodes");
    }
    for (pattern, why) in [
        ("!login*.example.org", "domain"),
        ("@gpus@", "site's own"),
        ("/gpu\\\\d/", "bash"),
        ("{gpu[1,3]}", "NHC does not take"),
        ("{login,gpu1}", "NHC does not take"),
        ("gpu1,gpu3", "braces"),
    ] {
        left_out(
            "--nodes gpu[1-3],login1",
            &format!("{pattern} || check_hw_eth eth1"),
            why,
        );
    }
}

#[test]
fn patterns_match_what_they_match_in_nhc() {
    for (pattern, hosts) in [
        ("{n[1-12]}", "n[01-02,10-12]"),
        ("{n[2-1],big1}", "big1,n[1-2]"),
        ("n[1-12]", "n[1-2]"),
        ("n?", "n[1-2]"),
        ("/1$/", "big1,n[1,01,11]"),
        ("!n*", "big1"),
        ("big1.example.org", "big1"),
    ] {
        import(
            "nhc --nodes n[1-2],n[01-02],n[10-12],big1",
            &format!("{pattern} || check_hw_cpuinfo 4"),
        )
        .is(&format!("nodes.'{hosts}'.host.sockets = 4"));
    }
}

#[test]
fn the_same_lines_for_each_node_fold_into_one_section() {
    let text: String = (1..=300)
        .map(|n| format!("n{n:03} || check_fs_free / 40MB\n"))
        .collect();
    import("nhc", &text).is("nodes.'n[001-300]'.host.space.'/'.min_free = '40MiB'");
}

#[test]
fn a_nodes_own_line_adds_to_the_general_one_and_never_eases_it() {
    let imported = import(
        "nhc",
        "n1 || check_fs_free /a 1G\nn1 || check_fs_free /b 9G\nn1 || check_fs_mount -f /a\nn1 || check_fs_free /c 1%
         * || check_fs_free /a 2G\n* || check_fs_free /b 2G\n* || check_fs_mount_rw /a\n* || check_fs_free /c 2G",
    );
    imported.notes(&["not imported: line 4", "min_free"]);
    let host = imported
        .on("n1")
        .get::<gpuwarden_checks::host::Settings>()
        .clone();
    let floors = host
        .space
        .values()
        .map(|space| space.min_free.unwrap().to_string());
    assert_eq!(Vec::from_iter(floors), ["2 GiB", "9 GiB", "2 GiB"]);
    assert!(host.mounts.values().all(|mount| !mount.read_only));
}

#[test]
fn a_line_is_left_out_where_ours_would_fail_a_node_that_nhc_passes() {
    for (check, why) in [
        ("check_fs_mount_rw -0 -f /data", "-0"),
        ("check_fs_mount_rw -t autofs -f /net", "on top"),
        ("check_ps_service -0 cups", "-0"),
        (
            "check_ps_service -u '/^(a|b)$/' cups",
            "its user is a pattern",
        ),
        ("check_ps_service -m '!*cups' cups", "cannot be negated"),
        ("check_ps_physmem 20%", "host.strays"),
        ("check_ps_loadavg $((HW_CORES+2))", "bash"),
        ("check_dmi_data_match '!*Version*'", "never fails"),
        ("check_file_test -! -e /a /b", "negated"),
        ("check_file_test -t /a", "-t"),
        ("check_file_contents /a '/^\\\\d/'", "something else"),
        ("check_file_contents /a '@(x|y)'", "something else"),
        ("check_file_contents /a '/(/'", "not a regular expression"),
        ("check_cmd_status -r 300 true", "300"),
        ("check_fs_mount_rw -f /a || true", "bash"),
        ("check_file_test -d /scratch/$HOSTNAME", "bash"),
        ("check_file_test -d /scratch/{a,b}", "bash"),
        ("check_fs_used / 10G", "share"),
        ("check_hw_ib 200 ../x", "device"),
        ("check_fs_free /dev/mapper/system-var 7%", "mount point"),
        ("check_fs_iused /dev/sda1 90%", "mount point"),
        ("check_fs_mount_rw -t tmpfs -f /run/user/0", "logged in"),
        ("check_file_test -e relative", "must start with /"),
        ("check_of_our_own 1", "no equivalent"),
    ] {
        left_out("", &format!("* || {check}"), why);
    }
    left_out("", "check_fs_free / 3%", "no host pattern");
}

#[test]
fn arguments_are_read_as_nhc_reads_them() {
    for (check, keys) in [
        (
            "check_fs_mount_rw /a srv:/a nfs",
            "mounts.'/a' = { source = 'srv:/a', type = 'nfs', read_only = false }",
        ),
        (
            "check_fs_mount -t '/(xfs|ext4)/' -s 'srv*' -f'/my data'",
            "mounts.'/my data' = { type_matches = ['/(xfs|ext4)/'], source_matches = ['srv*'], read_only = true }",
        ),
        (
            "check_fs_mount_ro \\\n -F /a /b",
            "mounts.'/a' = { read_only = true, options = ['ro'] }\nmounts.'/b' = { read_only = true, options = ['ro'] }",
        ),
        ("check_fs_used / 90%", "space.'/'.min_free = '10%'"),
        ("check_fs_free / 2048", "space.'/'.min_free = '2MiB'"),
        (
            "check_fs_free /dev/shm 5%",
            "space.'/dev/shm'.min_free = '5%'",
        ),
        ("check_fs_ifree / 1k", "space.'/'.min_free_inodes = 1000"),
        (
            "check_hw_physmem 32gb 32gb 1gb",
            "min_memory = '31GiB'\nmax_memory = '33GiB'",
        ),
        (
            "check_hw_cpuinfo 144 144 144",
            "min_cpus = 144\nmax_cpus = 144",
        ),
        (
            "check_dmi_data_match -n -h 256 Serial Number: 0",
            "dmi.0x0100 = ['!Serial Number: 0']",
        ),
        (
            "check_ps_service -fm '*agent.py*' -u 7 agent",
            "daemons.agent = { command = '*agent.py*', user = '7' }",
        ),
        (
            "export NHC_AUTH_USERS='root ops'",
            "strays.ignore_users = ['root', 'ops']",
        ),
        (
            "check_file_stat -m 644 -U root /a",
            "files.'/a'.user = 'root'",
        ),
        (
            "check_file_contents /a \"/^x.y$/\" \"/^key=1$/\"",
            "files.'/a'.matches = ['/^x.y$/', '/^key=1$/']",
        ),
    ] {
        import("nhc", &format!("* || {check}")).is(&format!("[host]\n{keys}"));
    }
}

#[test]
fn a_built_in_check_says_what_it_does_not_keep() {
    import(
        "nhc",
        &format!("{ANCHOR}* || check_gpu_ecc 900 20\n* || check_nv_gpu_count 8"),
    )
    .notes(&["built in: line 2", "limits on corrected ones are lost"])
    .notes(&["built in: line 3", "gpu check"]);
}

#[test]
fn json_has_the_config_and_the_notes() {
    let site = Site::new("");
    site.write("theirs", "* || check_hw_ib 400\n* || check_hw_mcelog");
    let answer = site.json("import nhc theirs");
    assert_eq!((answer.exit, answer.first("code")), (0, "changed"));
    assert_eq!(
        answer.list("findings")[1]["subject"],
        "line 2, check_hw_mcelog"
    );
    assert_eq!(answer.document["config"], site.text("import nhc theirs").1);
}

#[test]
fn other_files_are_refused_with_the_cause() {
    refusal("nhc", &sample("site.toml")).says("no nhc.conf");
    refusal("nhc --nodes gpu[1-", ANCHOR).says("--nodes");
    Site::new("")
        .json("import nhc missing")
        .finds(&["error cannot-run"])
        .says("cannot read missing");
}

#[test]
fn a_bare_carriage_return_ends_a_line() {
    import("nhc", "# old\r* || check_hw_cpuinfo 4\r").is("host.sockets = 4");
}

#[test]
fn too_many_lines_for_too_many_nodes_are_refused() {
    let text = "{n[00001-99999]} || check_hw_eth eth0\n".repeat(60);
    refusal("nhc", &text).says("import it in parts");
}
