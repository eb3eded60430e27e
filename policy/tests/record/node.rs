//! One node's record, with the states of a cluster's nodes as a table for it to act on.

use anyhow::{Result, ensure};
use gpuwarden_policy::config::DrainSettings;
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::node_state::{Cluster, NodeState};
use gpuwarden_policy::record::{
    Context, Decision, Effects, Input, PassiveRun, Record, RepairCall, Scope, Snooze, View, apply,
};

#[derive(Default)]
pub struct Table {
    pub nodes: Cluster,
    pub calls: usize,
    /// How many more calls it answers.
    pub answers: Option<usize>,
    /// Nodes that drain themselves at the same moment as n1 does.
    pub rivals: usize,
}

impl Table {
    pub fn set(&mut self, node: &str, state: &str, reason: &str) {
        self.nodes
            .insert(node.to_owned(), NodeState::new(state, reason));
    }

    pub fn reason(&self) -> Option<String> {
        self.nodes["n1"].reason().map(str::to_owned)
    }

    fn call(&mut self) -> Result<()> {
        self.calls += 1;
        ensure!(self.answers != Some(0), "timed out");
        self.answers = self.answers.map(|left| left - 1);
        Ok(())
    }
}

impl Effects for Table {
    fn store(&mut self, _: &Record) {}

    fn ask(&mut self, scope: Scope) -> View {
        let mut nodes = self.nodes.clone();
        nodes.retain(|name, _| scope == Scope::Cluster || name == "n1");
        self.call().map_or_else(
            |error| View::NoAnswer(error.to_string()),
            |()| View::Seen(scope, nodes),
        )
    }

    fn drain(&mut self, reason: &str) -> Result<()> {
        self.call()?;
        for rival in 0..std::mem::take(&mut self.rivals) {
            self.set(&format!("rival{rival}"), "idle+drain", "gpuwarden: theirs");
        }
        let state = self.nodes["n1"].state.replace("+drain", "") + "+drain";
        self.set("n1", &state, reason);
        Ok(())
    }

    fn undrain(&mut self) -> Result<()> {
        self.call().map(|()| self.set("n1", "idle", "none"))
    }

    fn repair(&mut self, call: &RepairCall) -> Result<()> {
        self.call()?;
        let (state, reason) = (
            self.nodes["n1"].state.clone(),
            self.reason().unwrap_or_default(),
        );
        let base = state.replace("+drain", "").replace("+fail", "");
        match call {
            RepairCall::Mark(reason) => self.set("n1", &(base + "+drain"), reason),
            RepairCall::Hold(reason) => self.set("n1", &(base + "+fail"), reason),
            RepairCall::Reboot => self.set(
                "n1",
                &(state + "+reboot_issued"),
                &(reason + " : reboot issued"),
            ),
            RepairCall::Resume => self.set("n1", "idle", "none"),
        }
        Ok(())
    }

    fn back_off(&mut self, _: u32) -> bool {
        true
    }

    fn report(&mut self, _: &Decision) {}
}

pub struct Node {
    pub record: Record,
    pub slurm: Table,
    pub settings: DrainSettings,
    pub now: u64,
    pub boot: u32,
    pub is_restored: bool,
}

/// A node that has had three good health checks. `keys` belong to `[drain]`.
pub fn node(keys: &str) -> Node {
    let config = crate::resolve(&format!("[drain]\ndry_run = false\n{keys}")).unwrap();
    let mut node = Node {
        record: Record::default(),
        slurm: Table::default(),
        settings: config.settings.drain,
        now: 1_800_000_000 - 900,
        boot: 0,
        is_restored: true,
    };
    node.resume();
    for _ in 0..3 {
        node.run(&[]);
    }
    node.slurm.calls = 0;
    node
}

impl Node {
    /// The record goes through its stored form first, as it does between two programs.
    pub fn tell(&mut self, input: Input) -> Decision {
        let passive = std::mem::take(&mut self.record.passive);
        self.record = serde_json::from_str(&serde_json::to_string(&self.record).unwrap()).unwrap();
        self.record.passive = passive;
        let context = Context {
            node: "n1",
            boot_id: &self.boot.to_string(),
            now: self.now,
            settings: &self.settings,
            is_restored: self.is_restored,
            may_act: true,
        };
        apply(&mut self.record, input, &context, &mut self.slurm)
    }

    /// One health check, five minutes after the last.
    pub fn run(&mut self, findings: &[Finding]) -> Decision {
        self.run_with(findings, |_| {})
    }

    pub fn run_with(
        &mut self,
        findings: &[Finding],
        change: impl FnOnce(&mut PassiveRun),
    ) -> Decision {
        self.now += 300;
        let mut run = PassiveRun {
            findings: findings.to_vec(),
            gpus: [("0000:18:00", "GPU-a"), ("0000:28:00", "GPU-b")]
                .map(|(at, uuid)| (at.into(), uuid.into()))
                .into(),
            active_checks: vec!["bandwidth".into()],
            ..PassiveRun::default()
        };
        // Every check that is turned on has a finding in every run.
        let is_silent =
            |usual: &Finding| findings.iter().all(|finding| finding.check != usual.check);
        run.findings.extend(Some(quiet()).filter(is_silent));
        run.findings
            .extend(Some(unsure()).filter(|it| is_silent(it) && !findings.is_empty()));
        change(&mut run);
        self.tell(Input::Passive(run))
    }

    /// Whether the node is drained after each run.
    pub fn runs(&mut self, findings: &[fn() -> Finding]) -> Vec<bool> {
        let one = |finding: &fn() -> Finding| {
            self.run(&[finding()]);
            self.slurm.reason().is_some()
        };
        findings.iter().map(one).collect()
    }

    pub fn measure(&mut self, verdict: Verdict, code: &str) -> Decision {
        let mut finding =
            Finding::new("bandwidth", verdict, code, "as planted").about("all_reduce");
        finding.stops_jobs = code == "hang";
        self.tell(Input::Active {
            finding,
            settings: "usual".into(),
            is_dry_run: false,
        })
    }

    pub fn resume(&mut self) {
        self.slurm.set("n1", "idle", "none");
    }

    pub fn snooze(&mut self, what: &str, seconds: u64) {
        let (what, until) = (what.parse().unwrap(), self.now + seconds);
        self.tell(Input::Snooze(Snooze {
            what,
            until,
            note: String::new(),
        }));
    }
}

fn mount(verdict: Verdict, code: &str) -> Finding {
    let finding = Finding::new("host", verdict, code, "is not mounted").about("/scratch");
    finding.diagnose(Advice::software(Remedy::None, "Mount it."))
}

pub fn bad() -> Finding {
    mount(Verdict::Fail, "not-mounted")
}

pub fn good() -> Finding {
    mount(Verdict::Pass, "mounted")
}

pub fn unsure() -> Finding {
    mount(Verdict::Error, "cannot-tell")
}

pub fn xid() -> Finding {
    let finding = Finding::new("kernel-log", Verdict::Fail, "xid-48", "Xid 48").about("0000:18:00");
    finding
        .diagnose(Advice::hardware(Remedy::ResetGpu, "Reset it."))
        .hard()
        .event()
}

pub fn quiet() -> Finding {
    Finding::new("kernel-log", Verdict::Pass, "quiet", "nothing new")
}
