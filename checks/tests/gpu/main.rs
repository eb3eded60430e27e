//! The GPU check: for each fault a node that has it, and a sound one that looks as if it had.

mod device;
mod driver;
mod fabric_health;
mod leftovers;
mod links;
mod pcie;
mod presence;
mod properties;
mod setup;
mod usage;

use gpuwarden_checks::gpu::*;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::lease::Lease;
use gpuwarden_policy::machine::{Hardware, Machine};

const H100: &str = "NVIDIA H100 80GB HBM3";
const PASS: [&str; 1] = ["pass healthy"];

#[derive(Clone)]
struct Node {
    facts: Facts,
    settings: Settings,
    machine: Option<Machine>,
    remembered: Vec<String>,
    inventory: Hardware,
    open_faults: Vec<Finding>,
    leases: Vec<Lease>,
    memory: Memory,
    now: u64,
}

fn h100(index: u32) -> Gpu {
    Gpu {
        index,
        uuid: Some(format!("GPU-{index}")),
        pci_address: Some(format!("0000:{index}8:00")),
        model: Some(H100.into()),
        ecc_uncorrectable_volatile: Some(0),
        ecc_uncorrectable_aggregate: Some(0),
        mig: Some(false),
        remap_pending: Some(false),
        remap_failed: Some(false),
        sram_threshold_exceeded: Some(false),
        recovery_action: Some(0),
        clock_reasons: Some(1),
        pcie_replays: Some(0),
        nvlinks: up(18),
        nvlink_retries: Some(0),
        nvlink_crc_errors: Some(0),
        fabric: Some(Fabric {
            state: 3,
            ..Fabric::default()
        }),
        pcie: Some(Pcie {
            generation: 5,
            max_generation: 5,
            width: 16,
            max_width: 16,
        }),
        ecc: Some(EccMode {
            now: true,
            pending: true,
            by_default: true,
        }),
        power_limit_watts: Some(700.0),
        default_power_limit_watts: Some(700.0),
        compute_pids: Some(Vec::new()),
        ..Gpu::default()
    }
}

fn repeatable() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn up(links: u32) -> Option<Vec<u32>> {
    Some((0..links).collect())
}

fn refusal(code: u32) -> NvmlFailure {
    NvmlFailure {
        call: "nvmlCall".into(),
        code,
        text: "no".into(),
    }
}

impl Node {
    /// Eight sound H100s, a day after the driver was loaded.
    fn new() -> Node {
        let gpus: Vec<Gpu> = (0..8).map(h100).collect();
        let slot = |gpu: &Gpu| Slot {
            address: gpu.pci_address.clone().unwrap(),
            device_id: "0x2330".into(),
            headless: true,
            driver: "nvidia".into(),
        };
        let facts = Facts {
            bus: gpus.iter().map(slot).collect(),
            reading: Reading {
                driver: Some("580.95.05".into()),
                gpus,
                ..Reading::default()
            },
            load: Load {
                id: "first".into(),
                at: 0,
            },
            ..Facts::default()
        };
        Node {
            facts,
            settings: Settings::default(),
            machine: None,
            remembered: Vec::new(),
            inventory: Hardware::default(),
            open_faults: Vec::new(),
            leases: Vec::new(),
            memory: Memory::default(),
            now: 86_400,
        }
    }

    fn with(change: impl FnOnce(&mut Gpu)) -> Node {
        let mut node = Node::new();
        change(node.gpu(3));
        node
    }

    fn gpu(&mut self, index: usize) -> &mut Gpu {
        &mut self.facts.reading.gpus[index]
    }

    fn every_gpu(&mut self, change: impl FnMut(&mut Gpu)) {
        self.facts.reading.gpus.iter_mut().for_each(change);
    }

    fn configure(&mut self, text: &str) -> &mut Node {
        self.settings = toml::from_str(text).unwrap();
        self
    }

    fn reload(&mut self) {
        self.facts.load = Load {
            id: format!("at {}", self.now),
            at: self.now,
        };
    }

    fn lease_stopping(&mut self, unit: &str) {
        self.lease(serde_json::json!({"stop_units": [unit]}));
    }

    fn lease(&mut self, changes: serde_json::Value) {
        let lease = serde_json::json!({
            "job": {"id": 7, "restarts": 0}, "user": "alice", "since": 0, "names": ["site"],
            "share": "exclusive", "changes": changes,
        });
        self.leases.push(serde_json::from_value(lease).unwrap());
    }

    /// One health check, five minutes after the last. The memory goes through its stored form.
    fn findings(&mut self) -> Vec<Finding> {
        self.now += 300;
        let context = Context {
            settings: &self.settings,
            machine: self.machine.as_ref(),
            remembered: &self.remembered,
            open_faults: &self.open_faults,
            pcie_past: &self.inventory.pcie_widths,
            leases: &self.leases,
            now: self.now,
        };
        let findings = judge(&self.facts, Vec::new(), context, &mut self.memory);
        self.inventory.note_widths(self.memory.pcie_widths.clone());
        self.memory = serde_json::from_str(&serde_json::to_string(&self.memory).unwrap()).unwrap();
        findings
    }

    fn check(&mut self) -> Vec<String> {
        summary(&self.findings())
    }

    fn fact(&mut self) -> String {
        self.findings()[0].fact()
    }
}

fn summary(findings: &[Finding]) -> Vec<String> {
    let line = |finding: &Finding| {
        assert_eq!(
            finding.advice.is_empty(),
            finding.verdict < Verdict::Warn,
            "{finding:?}"
        );
        let hard = if finding.hard { " hard" } else { "" };
        let event = if finding.event { " event" } else { "" };
        format!("{} {}{hard}{event}", finding.verdict, finding.code)
    };
    findings.iter().map(line).collect()
}

fn warning(code: &str) -> [String; 2] {
    [format!("warn {code}"), PASS[0].into()]
}
