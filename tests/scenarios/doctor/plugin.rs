//! The plugin and the job hooks.

use gpuwarden_tests::lab::{PLUGIN, SCRIPTS};

use super::*;

fn submits(machine: &Machine) -> bool {
    machine.sh_as("alice", "sbatch --hold --wrap true").code == 0
}

/// Whether Slurm itself runs the plugin, which then speaks up about such a job.
fn is_loaded(machine: &Machine) -> bool {
    let ran = machine.sh_as("alice", "sbatch --hold -C nvperf --wrap true");
    ran.code == 0 && ran.out.contains("asks for --exclusive")
}

#[test]
fn plugstack_is_read_as_slurm_reads_it() {
    let cluster = sound(1, 0);
    let node = cluster.node(1);
    node.write(
        "/etc/slurm/stack.d/50-ours.conf",
        format!("# ours\n{PLUGIN}\n"),
    );
    node.ok(&format!(
        "ln -s {PLUGIN_FILE} \"$(scontrol show config | awk '/^PluginDir/ {{print $3}}')\""
    ));
    let syntax = "fail plugstack-syntax /etc/slurm/plugstack.conf:1";
    for (text, problem) in [
        ("include stack.d/*.conf".to_owned(), None),
        (
            "include /etc/slurm/nothing/*\n\n\trequired  spank_gpuwarden.so # ours\r".to_owned(),
            None,
        ),
        (
            format!("optional /usr/lib/absent.so\n{PLUGIN} whole_node=nvperf bindir=/usr/bin"),
            None,
        ),
        (format!("# {PLUGIN}"), Some("fail plugin-not-loaded")),
        (
            "include stack.d/*.cfg".to_owned(),
            Some("fail plugin-not-loaded"),
        ),
        (format!("{PLUGIN}\r"), Some(syntax)),
        ("include stack.d/*.conf\r".to_owned(), Some(syntax)),
        (format!("\u{feff}{PLUGIN}"), Some(syntax)),
        (format!("Required {PLUGIN_FILE}"), Some(syntax)),
        (PLUGIN_FILE.to_owned(), Some(syntax)),
    ] {
        node.write(PLUGSTACK, format!("{text}\n"));
        doctor(node).finds(problem.as_slice());
        assert_eq!(is_loaded(node), problem.is_none(), "{text:?}");
    }
    node.write(
        PLUGSTACK,
        format!("optional {PLUGIN_FILE} bindir=bin\ninclude stack.d/*\n"),
    );
    doctor(node).finds(&[
        "fail plugin-optional /etc/slurm/plugstack.conf:1",
        "warn plugin-argument /etc/slurm/plugstack.conf:1",
        "warn plugin-twice",
    ]);
    node.write(PLUGSTACK, "include stack.d/*\ninclude stack.d/*\n");
    doctor(node)
        .finds(&["warn plugin-twice"])
        .says("two includes");
    node.write(PLUGSTACK, "include plugstack.conf\n");
    doctor(node)
        .finds(&["error cannot-tell plugin"])
        .says("include itself");

    cluster.controller.write(PLUGSTACK, "");
    doctor(&cluster.controller).finds(&["warn plugin-not-loaded"]);
    node.write(PLUGSTACK, "");
    node.configure(
        "drain.dry_run = false\npreflight.enabled = false\n[constraints]\nnvperf.enabled = false\nperf.enabled = false",
    );
    doctor(node).finds(&[]);
    node.configure(SOUND);
    reconfigure(&cluster, "PlugStackConfig=/etc/slurm/stack.d/50-ours.conf");
    doctor(node).finds(&[]);
}

/// Makes the plugin claim another release: adds to the bytes of `plugin_version`.
fn shift_version(machine: &Machine, by: u32) {
    let field = |command: &str| {
        let hex = machine.ok(&format!("objdump {command}"));
        usize::from_str_radix(&hex, 16).unwrap()
    };
    let address = field(&format!(
        "-T {PLUGIN_FILE} | awk '$NF == \"plugin_version\" {{print $1}}'"
    ));
    let rodata = |column| {
        field(&format!(
            "-h {PLUGIN_FILE} | awk '$2 == \".rodata\" {{print ${column}}}'"
        ))
    };
    let at = address - rodata(4) + rodata(6);
    let mut bytes = std::fs::read(machine.path(PLUGIN_FILE)).unwrap();
    let version = u32::from_ne_bytes(bytes[at..at + 4].try_into().unwrap());
    bytes[at..at + 4].copy_from_slice(&(version + by).to_ne_bytes());
    machine.write(PLUGIN_FILE, bytes);
}

#[test]
fn a_plugin_that_slurm_cannot_load_is_named_with_the_reason() {
    let cluster = sound(1, 0);
    let (node, login) = (cluster.node(1), &cluster.controller);
    let problem = |code: &str| format!("fail {code} {PLUGIN_FILE}");
    shift_version(login, 1);
    doctor(login).finds(&[]);
    assert!(submits(login));

    login.ok("chmod 700 /usr/lib/gpuwarden");
    doctor(login)
        .finds(&[&problem("file-unreadable")])
        .says("chmod o+rX /usr/lib/gpuwarden`");
    visit(login, "alice", "").did_not_see(PLUGIN_FILE);
    assert!(!submits(login));
    login.ok(&format!(
        "chmod 755 /usr/lib/gpuwarden; chown alice {PLUGIN_FILE}; chmod 600 {PLUGSTACK}"
    ));
    doctor(login).finds(&[
        &problem("file-writable"),
        "fail file-unreadable /etc/slurm/plugstack.conf",
    ]);
    login.ok(&format!("chown root {PLUGIN_FILE}; chmod 644 {PLUGSTACK}"));

    shift_version(login, 40 << 16);
    let running = format!("not {}, so sbatch", release(login));
    visit(login, "alice", "")
        .finds(&[&problem("plugin-release")])
        .says(&running);
    assert!(!submits(login));
    login.ok(&format!("truncate -s 4000 {PLUGIN_FILE}"));
    doctor(login).finds(&[&problem("plugin-damaged")]);
    login.ok(&format!("cp /usr/bin/true {PLUGIN_FILE}"));
    doctor(login)
        .finds(&[&problem("plugin-damaged")])
        .says("no plugin_version");
    login.ok(&format!("rm {PLUGIN_FILE}"));
    doctor(login).finds(&[&problem("plugin-missing")]);
    assert!(!submits(login));

    node.ok("rm /usr/bin/gpuwarden-prolog; chmod -x /usr/bin/gpuwarden-epilog; chmod g+w /usr/bin/gpuwarden-healthcheck");
    doctor(node).finds(&[
        "fail program-missing /usr/bin/gpuwarden-prolog",
        "fail program-missing /usr/bin/gpuwarden-epilog",
        "fail file-writable /usr/bin/gpuwarden-healthcheck",
    ]);
}

#[test]
fn old_scripts_are_found_behind_patterns_and_wrappers_and_other_scripts_are_left_alone() {
    let cluster = sound(1, 0);
    let node = cluster.node(1);
    reconfigure(
        &cluster,
        "Prolog=/etc/slurm/prolog.d/*\nEpilog=/etc/slurm/after.sh",
    );
    doctor(node).finds(&[
        "fail program-missing /etc/slurm/prolog.d/*",
        "fail program-missing /etc/slurm/after.sh",
    ]);

    node.write(
        "/var/log/epilog",
        "+ rm -f /var/spool/slurmd/nvperfenabled\n",
    );
    let (before, after) = ("/etc/slurm/prolog.d/10-gpu", "/etc/slurm/epilog.d/10-gpu");
    script(
        node,
        "/etc/slurm/after.sh",
        "for part in /etc/slurm/epilog.d/*; do $part; done >> /var/log/epilog",
    );
    script(
        node,
        before,
        "# modprobe nvidia NVreg_RestrictProfilingToAdminUsers=0\nmodprobe nvidia_peermem",
    );
    script(
        node,
        after,
        "[ -e /var/spool/slurmd/nvperfenabled ] || dcgmi stats -x 1",
    );
    doctor(node).finds(&[]);
    doctor(&cluster.controller)
        .finds(&[])
        .did_not_see("Prolog and Epilog");
    script(
        node,
        before,
        "/usr/sbin/modprobe nvidia NVreg_RestrictProfilingToAdminUsers=0",
    );
    script(node, after, "rm -f /var/spool/slurmd/nvperfenabled");
    doctor(node).finds(&[
        &format!("fail old-script {before}"),
        &format!("fail old-script {after}"),
    ]);

    script(node, before, "true");
    script(
        node,
        after,
        "[ \"$SLURM_JOB_CONSTRAINTS\" != nvperf ] || modprobe -r nvidia",
    );
    doctor(node).finds(&[&format!("fail old-script {after}")]);

    node.write(PLUGSTACK, "");
    node.ok(&format!(
        "rm {after}; ln -sf /usr/bin/gpuwarden-prolog {before}"
    ));
    doctor(node)
        .finds(&["fail hooks-unpaired"])
        .says("Set Epilog=");
    script(node, after, "exec /usr/bin/gpuwarden-epilog");
    doctor(node).finds(&[]).says("without the plugin");
    reconfigure(&cluster, SCRIPTS);
    doctor(node).finds(&[]).says("without the plugin");
}
