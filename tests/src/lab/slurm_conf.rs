//! Slurm's config in the private cluster. It has the settings that production sites commonly use.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use super::Setup;
use super::files::{SYSTEM, run};

/// Every partition has every node. A job in gpu or debug preempts those in scavenger.
pub const PARTITIONS: &str = "PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=gpu Nodes=ALL PriorityTier=2 PreemptMode=OFF MaxTime=2-0 AllowAccounts=research,ops Default=YES
PartitionName=debug Nodes=ALL PriorityTier=2 PreemptMode=OFF MaxTime=10
PartitionName=scavenger Nodes=ALL PriorityTier=1 MaxTime=60";

/// Whether the machines run this release of Slurm, such as `24.05`, or a later one.
pub fn slurm_is_at_least(release: &str) -> bool {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        run(Command::new("/usr/sbin/chroot")
            .arg(&*SYSTEM)
            .args(["/usr/sbin/slurmd", "-V"]))
    });
    VERSION.split_whitespace().last().unwrap_or_default() >= release
}

/// The files of /etc/slurm, each with its name. A later one replaces an earlier one.
pub(super) fn files(lab: &Path, nodes: &[String], setup: &Setup) -> Vec<(&'static str, String)> {
    // This keeps slurmd off the host's cgroups. Earlier releases have no such switch, nor need one.
    let cgroup = match slurm_is_at_least("24.05") {
        true => "CgroupPlugin=disabled",
        false => "",
    };
    let mut files = vec![
        ("slurm.conf", slurm_conf(lab, setup)),
        ("plugstack.conf", setup.plugstack.clone()),
        (
            "job_submit.lua",
            setup.job_submit.clone().unwrap_or_default(),
        ),
        ("gres.conf", gres_conf(setup)),
        ("topology.conf", topology_conf(nodes, setup)),
        ("cgroup.conf", cgroup.to_owned()),
    ];
    files.extend(setup.slurm_files.clone());
    files
}

fn gres_conf(setup: &Setup) -> String {
    let nodes = format!("NodeName=n[1-{}]", setup.gpu_nodes);
    let gpus = format!("{nodes} Name=gpu File=/dev/nvidia[0-{}]", setup.gpus - 1);
    match (setup.gpu_nodes, setup.shards) {
        (0, _) => String::new(),
        (_, 0) => gpus,
        (_, shards) => format!("{gpus}\n{nodes} Name=shard Count={}", setup.gpus * shards),
    }
}

fn topology_conf(names: &[String], setup: &Setup) -> String {
    let leaves = names.chunks(setup.nodes_per_switch.unwrap_or(usize::MAX));
    let spine = format!("SwitchName=spine Switches=leaf[1-{}]", leaves.len());
    let leaf = |(number, nodes): (usize, &[String])| {
        format!("SwitchName=leaf{number} Nodes={}\n", nodes.join(","))
    };
    (1..).zip(leaves).map(leaf).collect::<String>() + &spine
}

fn slurm_conf(lab: &Path, setup: &Setup) -> String {
    let lab = lab.display();
    let node = |index: usize| {
        let gres = match (index <= setup.gpu_nodes, setup.shards) {
            (false, _) => String::new(),
            (true, 0) => format!("Gres=gpu:{}", setup.gpus),
            (true, shards) => format!("Gres=gpu:{},shard:{}", setup.gpus, setup.gpus * shards),
        };
        format!(
            "NodeName=n{index} NodeAddr=127.0.0.1 Port={} CPUs=8 RealMemory=1000 {gres} \
             Features=nvperf,nvperf2,perf,preflight,h100,ib,site1,site2\n",
            17000 + index
        )
    };
    let nodes: String = (1..=setup.gpu_nodes + setup.cpu_nodes).map(node).collect();
    let (extra, prolog_flags, credential_seconds) = (
        &setup.slurm_conf,
        setup.prolog_flags,
        setup.credential_seconds,
    );
    let partitions = setup.partitions;
    let gres_types = if setup.shards > 0 { "gpu,shard" } else { "gpu" };
    let accounting = match setup.accounting {
        true => {
            "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=ctl\nAccountingStorageEnforce=associations,limits,qos"
        }
        false => "",
    };
    let job_submit = setup
        .job_submit
        .as_ref()
        .map_or("", |_| "JobSubmitPlugins=lua");
    let topology = setup
        .nodes_per_switch
        .map_or("", |_| "TopologyPlugin=topology/tree");
    format!(
        "ClusterName=lab
SlurmctldHost=ctl(127.0.0.1)
SlurmUser=root
AuthInfo=cred_expire={credential_seconds}
StateSaveLocation={lab}/state
SlurmctldPidFile=/run/slurmctld.pid
SlurmctldLogFile={lab}/ctl/slurm.log
SlurmdPidFile=/run/slurmd.pid
SlurmdLogFile={lab}/%n/slurm.log
SlurmdSpoolDir=/var/spool/slurmd
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
# A step is held to its own CPUs. Its tasks get none each, as the host may have fewer than a node claims.
TaskPluginParam=None
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
ReturnToService=2
GresTypes={gres_types}
{accounting}
{prolog_flags}
{job_submit}
{topology}
BatchStartTimeout=600
{nodes}{partitions}
{extra}"
    )
}
