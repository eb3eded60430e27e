//! The checks of files, devices, DMI data and load, as the node's kernel answers them.

use crate::*;

const CONFIG: &str = "checks = ['host']
[host]
max_load_1m = '9000 per core'
min_free_memory = '1MiB'
ethernet.eth1 = { min_rate = '100Gb/s' }
infiniband.any = { min_rate = '400Gb/s' }
infiniband.'mlx5_1:1' = {}
dmi.'BIOS Information' = '*Version: 2.*'
mounts.'/opt/data' = { options = ['nosuid', '!noexec'] }
files.'/opt/data/f' = { access = 'rx', user = 'alice', group = 'profilers', not_empty = true, max_age = '1h', matches = ['key = ?', '!/secret/'] }
files.'/run/link' = { link = true, type = 'char-device', major = 1, minor = 3 }
";

#[test]
fn each_fault_of_a_file_a_device_or_the_firmware_is_found_and_ends_with_its_repair() {
    let cluster = cluster(1, CONFIG);
    let node = cluster.node(1);
    node.add_interface("eth1", 0x10);
    node.add_rdma_device("mlx5_0", 0x11, "InfiniBand");
    node.add_rdma_device("mlx5_1", 0x12, "InfiniBand");
    install_script(node, "dmidecode", "cat /run/dmi");
    let repair = r"
        printf 'Handle 0x0000, DMI type 0, 26 bytes\nBIOS Information\n\tVersion: 2.1\n' > /run/dmi
        mount -o remount,nosuid,exec /opt/data; ln -sf /dev/null /run/link
        printf ' key = 1\r\n' > $F; chown alice:profilers $F; chmod 700 $F
        echo up > $E/operstate; echo 200000 > $E/speed
        echo '4: ACTIVE' | tee $I/mlx5_?/ports/1/state";
    let run = |script: &str| {
        node.ok(&format!(
            "F=/opt/data/f E=/sys/class/net/eth1 I=/sys/class/infiniband\n{script}"
        ))
    };
    node.ok("mkdir /opt/data; mount -t tmpfs tmpfs /opt/data");
    run(repair);
    let file = "fail file-wrong /opt/data/f";
    for (fault, found) in [
        ("chmod 600 $F", file),
        ("chown bob $F", file),
        ("chgrp bob $F", file),
        ("touch -d '2 hours ago' $F", file),
        ("echo 'key = 12' > $F", file),
        ("echo 'a secret' >> $F", file),
        ("truncate -s 17M $F", "error cannot-tell /opt/data/f"),
        ("ln -sf /dev/zero /run/link", "fail file-wrong /run/link"),
        (
            "rm /run/link; cp -a /dev/null /run/link",
            "fail file-wrong /run/link",
        ),
        (
            "mount -o remount,suid /opt/data",
            "fail wrong-mount /opt/data",
        ),
        ("echo down > $E/operstate", "fail device-down eth1"),
        ("echo 25000 > $E/speed", "fail device-slow eth1"),
        (
            "echo '1: DOWN' > $I/mlx5_1/ports/1/state",
            "fail device-down mlx5_1:1",
        ),
        (
            "sed -i s/2.1/1.9/ /run/dmi",
            "fail dmi-wrong DMI BIOS Information",
        ),
    ] {
        assert_eq!(troubles(node, "check"), [""; 0], "before {fault}");
        run(fault);
        assert_eq!(troubles(node, "check"), [found], "{fault}");
        run(&format!("rm /run/link; {repair}"));
    }
    node.remove_adapter(0x10);
    node.ok("echo '99999999.00 0.00 0.00 1/9 9' > /run/load; mount --bind /run/load /proc/loadavg");
    assert_eq!(
        troubles(node, "check"),
        ["fail device-missing eth1", "warn high-load 1-minute load"]
    );
}
