//! A node's BMC: OpenIPMI's simulator on the cluster's own loopback, read by the real ipmitool.

use super::{Node, wait_for};

/// A sensor in the numbers of the IPMI specification.
#[derive(Clone, Copy, Debug)]
pub struct BmcSensor {
    /// sdrcomp packs a name that has no small letter into six bits, which ipmitool cannot read.
    pub name: &'static str,
    /// The id and the instance.
    pub entity: (u8, u8),
    pub sensor_type: u8,
    /// 1 for a sensor with thresholds, and 0x6f for one with the states of its type.
    pub reading_type: u8,
    /// The raw figure, or a bit for each state. `None` for a sensor that gives no reading.
    pub reading: Option<u16>,
}

impl BmcSensor {
    /// The unit's code, its multiplier, and the thresholds from upper non-recoverable down to
    /// upper non-critical, then from lower non-recoverable up to lower non-critical.
    fn scale(&self) -> (u8, u8, &'static str) {
        match self.sensor_type {
            1 => (1, 1, "105 95 85 1 3 5"),
            2 => (4, 1, "16 15 14 8 9 10"),
            _ => (18, 100, "255 254 253 3 5 7"),
        }
    }

    fn record(&self, number: usize) -> String {
        let (unit, multiplier, _) = self.scale();
        let (form, analog) = match self.reading_type {
            1 => (
                1,
                format!("analog_data_format unsigned\nbase_unit {unit}\nm {multiplier}\n"),
            ),
            _ => (2, String::new()),
        };
        format!(
            "sdr type {form}\nsensor_owner_id 0x20\nsensor_owner_lun 0\nchannel_number 0\n\
             sensor_number {number}\nentity_id {}\nentity_instance {}\nsensor_type {}\n\
             event_reading_type_code {}\n{analog}id_string \"{}\"\nendsdr\n",
            self.entity.0, self.entity.1, self.sensor_type, self.reading_type, self.name
        )
    }

    fn commands(&self, number: usize) -> String {
        let (at, no_events) = (format!("0x20 0 {number}"), " 000000000000000".repeat(4));
        let mut text = format!(
            "sensor_add {at} {} {}\nsensor_set_event_support {at} enable scanning none{no_events}\n",
            self.sensor_type, self.reading_type
        );
        if self.reading_type == 1 {
            text += &format!(
                "sensor_set_threshold {at} readable 111111 {}\n",
                self.scale().2
            );
        }
        text + &String::from_iter(self.reading.map(|it| self.setting(number, it)))
    }

    fn setting(&self, number: usize, reading: u16) -> String {
        if self.reading_type == 1 {
            return format!("sensor_set_value 0x20 0 {number} {reading} 0\n");
        }
        let bit = |bit: u16| {
            format!(
                "sensor_set_bit 0x20 0 {number} {bit} {} 0\n",
                (reading >> bit) & 1
            )
        };
        format!("sensor_set_value 0x20 0 {number} 0 0\n") + &String::from_iter((0..15).map(bit))
    }
}

pub struct Bmc<'a> {
    node: &'a Node,
    sensors: Vec<BmcSensor>,
    /// The simulator's console is on the next one.
    port: u16,
}

impl Node {
    /// There is no kernel driver to reach it by, so a wrapper sends ipmitool over the loopback.
    /// The wrapper lists its calls in /run/ipmitool.log.
    pub fn add_bmc(&self, sensors: &[BmcSensor]) -> Bmc<'_> {
        let port = 9600 + 2 * self.name[1..].parse::<u16>().unwrap();
        self.write("/dev/ipmi0", "");
        self.write(
            "/usr/sbin/ipmitool",
            format!(
                "#!/bin/bash\necho \"$*\" >> /run/ipmitool.log\n[ \"$1 $2\" = '-I open' ] || exit 64\n\
                 exec /usr/bin/ipmitool -I lan -H 127.0.0.1 -p {port} -A NONE -L USER -N 200 \"${{@:3}}\"\n"
            ),
        );
        self.ok("chmod 755 /usr/sbin/ipmitool");
        let (node, sensors) = (self, sensors.to_vec());
        let bmc = Bmc {
            node,
            sensors,
            port,
        };
        bmc.start();
        bmc
    }
}

impl Bmc<'_> {
    /// Needed again after the node's reboot, which ends the simulator too.
    pub fn start(&self) {
        let (node, port) = (self.node, self.port);
        let each = |text: fn(&BmcSensor, usize) -> String| {
            String::from_iter(self.sensors.iter().zip(1..).map(|(it, at)| text(it, at)))
        };
        node.write("/run/bmc/sensors.sdrs", each(BmcSensor::record));
        node.write(
            "/run/bmc/commands",
            format!(
                "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 1 1 0 0x9f 0 1 persist_sdr\n{}mc_enable 0x20\n",
                each(BmcSensor::commands)
            ),
        );
        node.write(
            "/run/bmc/lan.conf",
            format!(
                "name \"bmc\"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 {port}\npriv_limit user\n\
                 allowed_auths_user none\nguid 0123456789abcdef0123456789abcdef\nendlan\n\
                 user 1 true \"\" \"\" user 60 none\nconsole 127.0.0.1 {}\n",
                port + 1
            ),
        );
        // It writes a prompt to a console that has just hung up, and would die of SIGPIPE.
        node.ok(
            "trap '' PIPE; cd /run/bmc; mkdir -p ipmi_sim/bmc; sdrcomp -o ipmi_sim/bmc/sdr.20.main sensors.sdrs
                 setsid ipmi_sim -n -c lan.conf -f commands -s . > log 2>&1 & echo $! > pid",
        );
        node.wait_for_port(port + 1);
        self.tell("");
    }

    /// Gives the simulator commands, and waits until it has carried them out.
    fn tell(&self, commands: &str) {
        self.node
            .write("/run/bmc/next", format!("{commands}finished\n"));
        // The last line is no command, and the simulator says so.
        self.node.ok(&format!(
            "exec 3<> /dev/tcp/127.0.0.1/{}; cat /run/bmc/next >&3; grep -qai 'unknown command' <&3",
            self.port + 1
        ));
    }

    pub fn set(&mut self, name: &str, reading: u16) {
        let at = self.sensors.iter().position(|it| it.name == name).unwrap();
        self.sensors[at].reading = Some(reading);
        self.tell(&self.sensors[at].setting(at + 1, reading));
    }

    pub fn hang(&self) {
        self.node.ok("kill -STOP $(< /run/bmc/pid)");
    }

    pub fn resume(&self) {
        self.node.ok("kill -CONT $(< /run/bmc/pid)");
    }

    pub fn calls(&self) -> Vec<String> {
        let log = self
            .node
            .ok("touch /run/ipmitool.log; cat /run/ipmitool.log");
        log.lines().map(str::to_owned).collect()
    }

    /// How many of gpuwarden's readers are at work.
    pub fn readers(&self) -> usize {
        let found = self.node.sh("pgrep -f '^gpuwarden --child sensors'");
        found.out.lines().count()
    }

    pub fn wait_for_readers(&self) {
        wait_for("the readers of the sensors to end", || self.readers() == 0);
    }
}
