//! A node's network adapters and PCIe switches, laid out in /sys as the kernel's ABI documentation has them.

use std::fs;
use std::os::unix::fs::symlink;

use super::Node;

impl Node {
    pub fn set_dmi(&self, vendor: &str, product: &str) {
        self.write("/sys/class/dmi/id/sys_vendor", format!("{vendor}\n"));
        self.write("/sys/class/dmi/id/product_name", format!("{product}\n"));
    }

    /// A device of `class` on the adapter in `slot`. Returns its folder.
    fn add_device(&self, class: &str, name: &str, slot: u8, files: &[(&str, &str)]) -> String {
        let adapter = format!("/sys/bus/pci/devices/0000:{slot:02x}:01.0");
        self.write(&format!("{adapter}/class"), "0x020000\n");
        self.write(&format!("{adapter}/vendor"), "0x15b3\n");
        _ = symlink(
            "../../drivers/mlx5_core",
            self.path(&format!("{adapter}/driver")),
        );
        let folder = format!("{adapter}/{class}/{name}");
        for (file, value) in files {
            self.write(&format!("{folder}/{file}"), format!("{value}\n"));
        }
        symlink("../..", self.path(&format!("{folder}/device"))).unwrap();
        let link = format!("/sys/class/{class}/{name}");
        fs::create_dir_all(self.path(&link).parent().unwrap()).unwrap();
        symlink(folder.replacen("/sys", "../..", 1), self.path(&link)).unwrap();
        link
    }

    /// A 200 Gb/s interface that is up, with errors and lost links from long ago.
    pub fn add_interface(&self, name: &str, slot: u8) -> String {
        let files = [
            ("operstate", "up"),
            ("carrier", "1"),
            ("speed", "200000"),
            ("carrier_down_count", "5"),
            ("statistics/rx_crc_errors", "9000"),
            ("statistics/rx_frame_errors", "0"),
            ("statistics/rx_dropped", "0"),
        ];
        self.add_device("net", name, slot, &files)
    }

    /// A 400 Gb/s port that is up. `link_layer` is `InfiniBand` or `Ethernet`. Returns its folder.
    pub fn add_rdma_device(&self, name: &str, slot: u8, link_layer: &str) -> String {
        let files = [
            ("ports/1/state", "4: ACTIVE"),
            ("ports/1/phys_state", "5: LinkUp"),
            ("ports/1/rate", "400 Gb/sec (4X NDR)"),
            ("ports/1/link_layer", link_layer),
            ("ports/1/counters/link_downed", "7"),
            ("ports/1/counters/symbol_error", "60000"),
            ("ports/1/counters/port_rcv_errors", "0"),
            ("ports/1/counters/port_xmit_wait", "0"),
        ];
        self.add_device("infiniband", name, slot, &files) + "/ports/1"
    }

    /// Fills a RoCE port's table as the kernel does: a v1 and a v2 GID for each address, and zeros
    /// elsewhere. `at` is the index of the IPv4 address's pair, if the interface has one.
    pub fn set_gids(&self, port: &str, interface: &str, at: Option<u32>) {
        self.ok(&format!("rm -rf {port}/gid_attrs"));
        for index in 0..24 {
            let gid = match index {
                0 | 1 => "fe80:0000:0000:0000:ba3f:d2ff:fe00:0001",
                _ if at == Some(index & !1) => "0000:0000:0000:0000:0000:ffff:0a00:0001",
                _ => "0000:0000:0000:0000:0000:0000:0000:0000",
            };
            self.write(&format!("{port}/gids/{index}"), format!("{gid}\n"));
            if gid.contains('f') {
                let kind = ["IB/RoCE v1\n", "RoCE v2\n"][index as usize % 2];
                self.write(&format!("{port}/gid_attrs/types/{index}"), kind);
                self.write(
                    &format!("{port}/gid_attrs/ndevs/{index}"),
                    format!("{interface}\n"),
                );
            }
        }
    }

    /// Puts the device at `address` behind a PCIe switch on the buses from `bus`, with x16 links
    /// and ACS off. Returns the folders of the root port, the upstream port and the downstream port.
    pub fn add_pcie_switch(&self, address: &str, bus: u8) -> [String; 3] {
        let mut folder = "/sys/bus/pci/tree".to_owned();
        let bridges = [(0, "0x8086"), (1, "0x1000"), (2, "0x1000")].map(|(step, vendor)| {
            folder += &format!("/0000:{:02x}:00.0", bus + step);
            self.write(&format!("{folder}/vendor"), format!("{vendor}\n"));
            self.write(&format!("{folder}/device"), "0xc030\n");
            self.set_acs(&folder, 0);
            folder.clone()
        });
        let (link, device) = (
            format!("/sys/bus/pci/devices/{address}"),
            format!("{folder}/{address}"),
        );
        self.ok(&format!("mv {link} {device}; ln -sr {device} {link}"));
        for end in bridges.iter().chain([&device]) {
            self.write(&format!("{end}/current_link_width"), "16\n");
            self.write(&format!("{end}/max_link_width"), "16\n");
        }
        bridges
    }

    /// A configuration space whose second extended capability is ACS, with this control register.
    pub fn set_acs(&self, bridge: &str, control: u16) {
        let mut config = vec![0; 4096];
        config[0x100..0x104].copy_from_slice(&0x1481_0001_u32.to_le_bytes());
        config[0x148..0x14c].copy_from_slice(&0x0001_000d_u32.to_le_bytes());
        config[0x14c..0x14e].copy_from_slice(&0x5f_u16.to_le_bytes());
        config[0x14e..0x150].copy_from_slice(&control.to_le_bytes());
        fs::write(self.path(&format!("{bridge}/config")), config).unwrap();
    }

    pub fn remove_adapter(&self, slot: u8) {
        self.ok(&format!(
            "rm -r /sys/bus/pci/devices/0000:{slot:02x}:01.0; find /sys/class -xtype l -delete"
        ));
    }
}
