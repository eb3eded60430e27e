//! What a node's probes would read at each moment, and what the judges make of it.

use std::time::Duration;

use gpuwarden_bench::nccl_tests::TextParser;
use gpuwarden_checks::bandwidth::Plan;
use gpuwarden_checks::gpu::{End, nvml};
use gpuwarden_checks::host::{Answer, judge_path, mounted_at};
use gpuwarden_checks::{command, gpu, host, kernel_log, network};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::machine::{Hardware, Nic};

use crate::episodes::Kind::*;
use crate::episodes::{Episode, Kind};

pub struct Machine {
    pub episodes: Vec<Episode>,
    random: fastrand::Rng,
    memory: (gpu::Memory, kernel_log::Cursor, network::Memory),
}

/// One moment on one node.
struct Moment<'a> {
    episodes: &'a [Episode],
    config: &'a Config,
    now: u64,
}

impl Machine {
    pub fn new(mut episodes: Vec<Episode>, random: fastrand::Rng) -> Machine {
        episodes.sort_by_key(|episode| episode.start);
        Machine {
            episodes,
            random,
            memory: Default::default(),
        }
    }

    pub fn fault(&self) -> Option<&Episode> {
        self.episodes.iter().find(|episode| episode.end.is_none())
    }

    pub fn survey(&mut self, config: &Config, now: u64) -> Vec<Finding> {
        let episodes = &self.episodes[..self.episodes.partition_point(|e| e.start <= now)];
        let moment = Moment {
            episodes,
            config,
            now,
        };
        let mut findings = moment.gpus(&mut self.memory.0);
        findings.extend(moment.kernel_log(&mut self.memory.1));
        findings.extend(moment.port(&mut self.memory.2));
        findings.extend([moment.mount(), moment.command()]);
        findings
    }

    /// 476 GB/s with a deviation of 1.5%. One run in 1,000 gets half of that, one in 100 crashes.
    pub fn benchmark(&mut self, config: &Config, now: u64) -> Finding {
        let is_slow = self
            .fault()
            .is_some_and(|f| f.kind == Slow && f.start <= now);
        let normal = (0..12).map(|_| self.random.f64()).sum::<f64>() - 6.0;
        let mut busbw = if is_slow { 400.0 } else { 476.0 } * (1.0 + 0.015 * normal);
        if self.random.u32(..1000) == 0 {
            busbw /= 2.0;
        }
        let plan = Plan::new(config, &Hardware::default());
        if self.random.u32(..100) == 0 {
            return plan.judge(&[], Some("died of signal 11"));
        }
        let half = format!("1 {:.2} {busbw:.2} 0", busbw / 1.75);
        let mut parser = TextParser::default();
        let mut runs = Vec::new();
        for line in [
            "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong",
            &format!("17179869184 4294967296 float sum -1 {half} {half}"),
            "# Out of bounds values : 0 OK",
            "# Avg bus bandwidth : 1",
        ] {
            runs.extend(parser.push(line).unwrap());
        }
        runs.extend(parser.finish());
        plan.judge(&runs, None)
    }
}

impl Moment<'_> {
    fn so_far(&self, kind: Kind) -> impl Iterator<Item = &Episode> {
        self.episodes.iter().filter(move |e| e.kind == kind)
    }

    fn has(&self, kind: Kind) -> bool {
        self.so_far(kind)
            .any(|episode| episode.end.is_none_or(|end| self.now < end))
    }

    fn gpu(&self, index: u32) -> gpu::Gpu {
        let has = |kind| index == 3 && self.has(kind);
        let bit = |is_set: bool, bit: u64| if is_set { bit } else { 0 };
        let lost = gpu::NvmlFailure {
            call: "nvmlDeviceGetTemperature".into(),
            code: nvml::ERROR_GPU_IS_LOST,
            text: "GPU is lost".into(),
        };
        let links = if self.has(Reload) { 0 } else { 18 };
        gpu::Gpu {
            index,
            uuid: Some(format!("GPU-{index}")),
            pci_address: Some(format!("0000:{index}8:00")),
            model: Some("NVIDIA H100 80GB HBM3".into()),
            ecc_correctable_aggregate: Some(self.so_far(CorrectedEcc).count() as u64),
            // Two errors from before a repair.
            ecc_uncorrectable_aggregate: Some(2 + u64::from(has(UncorrectableEcc))),
            clock_reasons: Some(
                bit(has(PowerCap), 4)
                    | bit(has(HotSpell) || has(Overheated), nvml::HW_THERMAL_SLOWDOWN),
            ),
            nvlinks: Some((u32::from(has(NvlinkDown))..links).collect()),
            refusals: Vec::from_iter(has(LostGpu).then_some(lost)),
            ..gpu::Gpu::default()
        }
    }

    fn gpus(&self, memory: &mut gpu::Memory) -> Vec<Finding> {
        let settings = self.config.get::<gpu::Settings>();
        let end = match () {
            () if self.has(DriverMismatch) => End::Refused(gpu::NvmlFailure {
                call: "nvmlInit".into(),
                code: nvml::ERROR_LIB_RM_VERSION_MISMATCH,
                text: "mismatch".into(),
            }),
            () if self.has(NoNvml) => End::Broken("no library".into()),
            () if self.has(DriverStall) || self.has(HungDriver) => End::TimedOut {
                call: gpu::Call::default(),
                stalled: settings.timeout.0,
                cold: false,
            },
            () => End::Complete,
        };
        let slot = |index| gpu::Slot {
            address: format!("0000:{index}8:00"),
            driver: "nvidia".into(),
            ..gpu::Slot::default()
        };
        let read = if end == End::Complete { 8 } else { 0 };
        let at = self.so_far(Reload).last().map_or(0, |reload| reload.start);
        let id = at.to_string();
        let facts = gpu::Facts {
            bus: (0..8).map(slot).collect(),
            reading: gpu::Reading {
                driver: Some("580.95.05".into()),
                gpus: (0..read).map(|index| self.gpu(index)).collect(),
                end,
                ..gpu::Reading::default()
            },
            load: gpu::Load { id, at },
            ..gpu::Facts::default()
        };
        let context = gpu::Context {
            settings,
            machine: self.config.machine(),
            remembered: &[],
            pcie_past: &Default::default(),
            open_faults: &[],
            leases: &[],
            now: self.now,
        };
        gpu::judge(&facts, Vec::new(), context, memory)
    }

    fn kernel_log(&self, cursor: &mut kernel_log::Cursor) -> Vec<Finding> {
        const LOST: &str = "NVRM: Xid (PCI:0000:38:00): 79, GPU has fallen off the bus.";
        const USER: &str =
            "NVRM: Xid (PCI:0000:38:00): 31, pid=7, name=): 79, fallen, Ch 08, MMU Fault";
        let (settings, uptime) = (
            self.config.get::<kernel_log::Settings>(),
            Duration::from_secs(self.now),
        );
        let mut reading = kernel_log::Reading::new(settings, cursor, uptime);
        if self.has(NoKernelLog) {
            return reading.finish(Some("cannot read /dev/kmsg".into()));
        }
        let records = self
            .episodes
            .iter()
            .filter_map(|episode| match episode.kind {
                UserXid => Some((4, episode.start, USER)),
                ForgedXid => Some((12, episode.start, LOST)),
                FatalXid => Some((4, episode.start, LOST)),
                _ => None,
            });
        for (sequence, (priority, at, text)) in records.enumerate() {
            reading.push(format!("{priority},{sequence},{at}000000,-;{text}").as_bytes());
        }
        reading.finish(None)
    }

    fn port(&self, memory: &mut network::Memory) -> Vec<Finding> {
        let is_down = self.has(LinkDrop) || self.has(PortDown);
        let drops = self.so_far(LinkDrop).count() as u64;
        let port = network::Port {
            state: if is_down { "DOWN" } else { "ACTIVE" }.into(),
            rate: Some(if self.has(PortSlow) { 200.0 } else { 400.0 }),
            flaps: Some(drops),
            errors: [("symbol_error".to_owned(), drops * 5000)].into(),
            ..network::Port::default()
        };
        let expected = network::Expected {
            subject: "ib3 (mlx5_ib3)".into(),
            nic: Nic {
                address: "0000:39:00.0".into(),
                rdma: true,
                device: "mlx5_ib3".into(),
            },
            port: 1,
            rate: "400Gb/s".parse().ok(),
            pcie_width: None,
            required: true,
        };
        let (reading, settings) = (
            network::Reading::Port(port.into()),
            self.config.get::<network::Settings>(),
        );
        network::judge(&expected, &reading, settings, memory, self.now)
    }

    fn mount(&self) -> Finding {
        let answer = match self.has(MountStall) || self.has(SharedStall) || self.has(HungMount) {
            true => Answer::Hung,
            false => Answer::Mount(mounted_at("9 1 0:5 / /home rw - nfs4 srv:/ rw", "/home")),
        };
        let settings = self.config.get::<host::Settings>();
        judge_path(settings, &settings.questions()[0], &answer)
    }

    fn command(&self) -> Finding {
        let (name, command) = self
            .config
            .get::<command::Settings>()
            .enabled()
            .next()
            .unwrap();
        let code = match () {
            () if self.has(BrokenCommand) => 127,
            () if self.has(CommandBlip) => 2,
            () => 0,
        };
        command.judge(name, Ok(code), "", "")
    }
}
