//! Where doctor runs, and as whom.

use super::*;
use crate::has;

#[test]
fn a_sound_cluster_is_clean_on_every_host_for_root_and_users_and_stays_as_it_was() {
    let cluster = sound(1, 1);
    let (node, login) = (cluster.node(1), &cluster.controller);
    let files =
        "find /run /etc/{gpuwarden,slurm} /var/{lib/gpuwarden,spool/slurmd} -printf '%p %m %T@\n'";
    let before = (node.ok(files), node.condition());
    for machine in machines(&cluster) {
        doctor(machine).finds(&[]);
        visit(machine, "alice", "").finds(&[]);
    }
    assert_eq!((node.ok(files), node.condition()), before);
    doctor(login)
        .says("ctl is not one of its nodes")
        .did_not_see("driver");
    visit(node, "alice", "").did_not_see("what holds the driver");
    let text = node.ok("gpuwarden doctor");
    has(
        &text,
        &format!(
            "{PLUGIN_FILE} is required, and built for Slurm {}",
            release(node)
        ),
    );
    assert!(text.ends_with("\n0 problems on n1"), "{text}");

    // The defaults that stand in for a closed config are not judged.
    node.ok("chmod 700 /etc/gpuwarden");
    visit(node, "alice", "")
        .finds(&[])
        .did_not_see("gpuwarden's config");
    doctor(node).finds(&[]);
}

#[test]
fn slurm_is_found_where_a_site_keeps_it_or_the_way_to_it_is_named() {
    let cluster = sound(1, 0);
    let node = cluster.node(1);
    // Without a slurm.conf, Slurm's commands look for a DNS record.
    node.ok("rm -f /etc/resolv.conf; echo nameserver 127.0.0.1 > /etc/resolv.conf");

    node.ok("mkdir -p /opt/slurm/bin; mv /usr/bin/{scontrol,sinfo} /opt/slurm/bin");
    visit(node, "root", "PATH=/opt/slurm/bin:$PATH")
        .finds(&["fail no-slurm-commands"])
        .says("paths.programs = [\"/opt/slurm/bin\"]");
    let found = format!("{SOUND}paths.programs = ['/opt/slurm/bin']\n");
    node.configure(&found);
    doctor(node).finds(&[]);

    node.ok("cp -a /etc/slurm /opt/slurm/etc; rm -r /etc/slurm");
    const VARIABLE: &str = "SLURM_CONF=/opt/slurm/etc/slurm.conf";
    visit(node, "root", VARIABLE).finds(&["fail slurm-conf-unset"]);
    doctor(node).finds(&["error no-controller"]);
    node.configure(&format!(
        "{found}paths.slurm_conf = '/opt/slurm/etc/slurm.conf'"
    ));
    visit(node, "root", VARIABLE).finds(&[]);
    doctor(node).finds(&[]);
}

#[test]
fn a_configless_node_is_judged_by_its_cache_and_a_login_node_says_what_it_lacks() {
    let cluster = sound(2, 0);
    let (node, login) = (cluster.node(1), cluster.node(2));
    reconfigure(&cluster, "SlurmctldParameters=enable_configless");
    node.ok(STOP_SLURMD);
    node.ok("rm -r /etc/slurm; slurmd --conf-server 127.0.0.1");
    wait_for("slurmd's first health check", || {
        node.sh("test -e /run/gpuwarden-public/watch.json").code == 0
    });
    doctor(node).finds(&[]).says("is required");
    node.ok("sed -i s/required/optional/ /run/slurm/conf/plugstack.conf");
    doctor(node)
        .finds(&["fail plugin-optional /run/slurm/conf/plugstack.conf:1"])
        .says("Do that on the controller");

    login.ok("rm -r /etc/slurm; hostname login");
    visit(login, "alice", "SLURM_CONF_SERVER=127.0.0.1")
        .finds(&[])
        .says("configless")
        .did_not_see("plugin");
}

#[test]
fn without_a_controller_the_files_are_still_judged() {
    let cluster = sound(1, 0);
    let node = cluster.node(1);
    cluster.stop_controller();
    set_keys(
        node,
        "MessageTimeout=2\nPrologFlags=\nJobAcctGatherType=jobacct_gather/linux\nAccountingStorageTRES=gres/gpu",
    );
    node.ok("echo 'Include %c.conf' >> /etc/slurm/slurm.conf");
    node.write(
        "/etc/slurm/lab.conf",
        "prologflags=Contain # implies Alloc\r\n",
    );
    node.write("/etc/slurm/gres.conf", "AutoDetect=nvml\n");
    // A controller with GPU accounting would need slurmdbd.
    let release = release(node);
    let mut expected = vec!["error no-controller", "warn prolog-flags PrologFlags"];
    expected.extend(
        ("23.02"..="25.05")
            .contains(&&*release)
            .then_some("fail autodetect-nvml"),
    );
    let without_accounting = expected.clone();
    expected.extend((&*release >= "23.02").then_some("warn gpu-accounting"));
    doctor(node).finds(&expected);
    set_keys(node, "JobAcctGatherParams=DisableGPUAcct");
    doctor(node).finds(&without_accounting);
}
