//! `make bench`: what the passive checks cost, beside LBNL NHC's if `NHC` names a checkout of it.

use std::path::PathBuf;

use gpuwarden_tests::lab::{Cluster, Node, Setup};
use gpuwarden_tests::timing::{self, medians};

const OURS: &str = "SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck";
const THEIRS: &str = "PATH=/usr/sbin:/usr/bin /usr/sbin/nhc";

/// Twenty checks, of the kinds that NHC's sample config has. `CPUS` is the node's count.
const CHECKS: [&str; 20] = [
    "check_hw_cpuinfo '' '' CPUS",
    "check_hw_physmem 1gb 100tb 5%",
    "check_hw_mem_free 1mb",
    "check_hw_eth lo",
    "check_fs_mount_rw -f /usr",
    "check_fs_mount_rw -f /var",
    "check_fs_mount_rw -t tmpfs -f /run",
    "check_fs_free /run 3%",
    "check_fs_ifree /run 100",
    "check_file_test -r -w -x -d /var/tmp /run",
    "check_file_test -r -s /etc/passwd /etc/group",
    "check_file_test -c -r -w /dev/null /dev/zero",
    "check_file_stat -m 0644 -u 0 -g 0 /etc/passwd",
    "check_file_contents /etc/passwd '/^root:x:0:0:/' 'alice:*'",
    "check_ps_service -u root slurmd",
    "check_ps_service munged",
    "check_ps_service -u root -d tail cron",
    "check_ps_blacklist sshd '!root'",
    "check_ps_unauth_users",
    "check_ps_loadavg 1000",
];

/// Gives both programs the same nhc.conf.
fn configure(node: &Node, nhc: Option<&str>) {
    let cpus = node.ok("grep -c ^processor /proc/cpuinfo");
    let settings = ["export NHC_RM=slurm", "export MARK_OFFLINE=0"];
    let lines = settings.iter().chain(&CHECKS);
    let conf = lines.map(|line| format!("* || {}\n", line.replace("CPUS", &cpus)));
    node.write("/etc/nhc/nhc.conf", conf.collect::<String>());
    let imported = node.ok("gpuwarden import nhc /etc/nhc/nhc.conf 2> /run/notes");
    let left_out = node.ok("grep -v -e ^changed -e export /run/notes || true");
    assert_eq!(left_out, "", "every check must be imported");
    node.configure(&format!("checks = ['host']\n{imported}"));
    // What the kernel log left in the state would be read in every run.
    node.ok("rm -f /run/gpuwarden-public/watch.json");
    // NHC finds the interface in /proc, and the node's /sys is simulated.
    node.write("/sys/class/net/lo/operstate", "unknown\n");
    node.ok("tail -f /dev/null &");
    if let Some(checkout) = nhc {
        node.ok(&format!(
            "install '{checkout}/nhc' /usr/sbin; cp -r '{checkout}/scripts' /etc/nhc"
        ));
    }
}

/// Idle processes, up to this many in all. A quarter of the new ones belong to a user's job.
fn fill(cluster: &Cluster, processes: usize) {
    let missing = || format!("$(({processes} - $(pgrep -c .)))");
    let start = |count: String| format!("for _ in $(seq {count}); do sleep infinity & done");
    // `hold` would start a process ten times a second.
    let own = start(format!("$(({} / 4))", missing()));
    let script = format!("{own}; touch held-$SLURM_JOB_ID; wait");
    cluster.sbatch("", &script).wait_until_held();
    cluster.node(1).ok(&start(missing()));
}

fn beside_nhc(cluster: &Cluster, nhc: Option<&str>) {
    let node = cluster.node(1);
    configure(node, nhc);
    let mut lines = vec!["/usr/bin/true".to_owned(), OURS.to_owned()];
    lines.extend(nhc.map(|_| THEIRS.to_owned()));
    println!(
        "{} imported checks, median of 50  /bin/true  gpuwarden        NHC",
        CHECKS.len()
    );
    for processes in [200, 2000] {
        fill(cluster, processes);
        // A check that fails says why here, and not while it is timed.
        for line in &lines {
            node.ok(&format!("env -i {line}"));
        }
        let times = medians(node, 50, &lines);
        let versus = match times.get(2) {
            Some(nhc) => format!("{nhc:7.1} ms  1/{:.0}", nhc / times[1]),
            None => "not run: give NHC=/path/to/checkout".to_owned(),
        };
        println!(
            "  {processes:5} processes {:22.1} ms {:7.1} ms {versus}",
            times[0], times[1]
        );
    }
}

/// What slurmd runs on a healthy node with no config, once the benchmark has a result.
fn default_run(node: &Node) {
    node.configure("");
    assert_eq!(node.health_check().code, 0);
    let times = medians(node, 50, &[OURS.to_owned()]);
    println!(
        "The default passive run on 8 simulated GPUs, median of 50 {:8.1} ms",
        times[0]
    );
}

fn kernel_log(node: &Node) {
    node.configure("checks = ['kernel-log']");
    println!("The kernel log as a plain file, median of 50    all new   all read before");
    for records in [10_000, 100_000] {
        let record = |n| {
            format!("4,{n},{n},-;NVRM: Xid (PCI:0000:18:00): 31, pid={n}, name=train, MMU Fault\n")
        };
        node.write("/dev/kmsg", (0..records).map(record).collect::<String>());
        let forget = "/usr/bin/rm -f /run/gpuwarden-public/watch.json";
        let times = medians(node, 50, &[format!("{forget} && {OURS}"), OURS.to_owned()]);
        println!(
            "  {records:6} records {:35.1} ms {:10.1} ms",
            times[0], times[1]
        );
    }
}

fn main() {
    if timing::serve() {
        return;
    }
    let checkout = std::env::var_os("NHC")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    assert!(
        checkout
            .as_ref()
            .is_none_or(|path| path.join("nhc").is_file()),
        "NHC= must name a checkout of NHC"
    );
    let cluster = Cluster::start(Setup::default());
    timing::install(&cluster);
    default_run(cluster.node(1));
    kernel_log(cluster.node(1));
    beside_nhc(&cluster, checkout.as_ref().and_then(|path| path.to_str()));
}
