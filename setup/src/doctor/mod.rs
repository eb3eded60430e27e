//! `gpuwarden doctor`: whether Slurm and this host are set up for gpuwarden, and how to fix them.
//!
//! `fail` is a part of gpuwarden that cannot work, and `warn` one that works with a risk.

mod facts;
mod features;
mod files;
mod gpus;
mod health;
mod hooks;
mod own;
mod plugin;
mod prolog;
mod reload;
mod repair;
pub mod script;
mod sweeps;

pub use facts::*;
use gpuwarden_host::slurm::conf::Settings;
use gpuwarden_policy::config::Config;
use gpuwarden_policy::constraint::PREFLIGHT;
use gpuwarden_policy::finding::{Finding, Verdict};
pub use reload::is_isolated;

pub const CHECK: &str = "doctor";

/// The seconds that Slurm should allow a prolog or an epilog, which may reload the driver.
pub const RELOAD_SECONDS: u64 = 300;

/// `config` is the host's, or the defaults if [`Facts::config`] says that it was not loaded.
pub fn judge(facts: &Facts, config: &Config) -> Vec<Finding> {
    let mut findings = own::slurm(facts);
    if let Ok(slurm) = &facts.slurm {
        let case = Case {
            facts,
            config,
            slurm,
            settings: &slurm.settings,
        };
        let parts = [
            hooks::judge,
            prolog::judge,
            health::judge,
            features::judge,
            reload::judge,
            repair::judge,
            sweeps::judge,
        ];
        findings.extend(parts.iter().flat_map(|part| part(&case)));
    }
    findings.extend(gpus::judge(facts, config));
    findings.extend(own::judge(facts, config));
    findings
}

/// What the judges of Slurm's set-up consult.
struct Case<'a> {
    facts: &'a Facts,
    config: &'a Config,
    slurm: &'a Slurm,
    settings: &'a Settings,
}

impl Case<'_> {
    fn offers(&self, constraint: &str) -> bool {
        self.config
            .settings
            .offered_constraints()
            .contains_key(constraint)
    }

    /// Whether jobs can ask for a pre-flight.
    fn uses_preflight(&self) -> bool {
        let mut nodes = self.slurm.nodes.iter().flat_map(|nodes| nodes.values());
        self.config.settings.offers_preflight() && nodes.any(|node| node.has_feature(PREFLIGHT))
    }

    /// Whether any constraint is enabled. A site may use only the health check.
    fn offers_any(&self) -> bool {
        !self.config.settings.offered_constraints().is_empty()
    }
}

fn pass(code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new(CHECK, Verdict::Pass, code, message)
}

fn skip(code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new(CHECK, Verdict::Skip, code, message)
}

fn warn(code: &str, message: impl AsRef<str>, fix: impl AsRef<str>) -> Finding {
    Finding::new(CHECK, Verdict::Warn, code, message).advise(fix)
}

fn fail(code: &str, message: impl AsRef<str>, fix: impl AsRef<str>) -> Finding {
    Finding::new(CHECK, Verdict::Fail, code, message).advise(fix)
}

/// The problems, or else the finding that says that there is none.
fn or_else(problems: impl IntoIterator<Item = Finding>, good: Finding) -> Vec<Finding> {
    let mut findings = Vec::from_iter(problems);
    if findings.is_empty() {
        findings.push(good);
    }
    findings
}

impl Unseen {
    fn finding(&self, subject: &str) -> Finding {
        let (verdict, code, why, advice) = match self {
            Unseen::Denied(why) => (Verdict::Skip, "not-seen", why, "Run doctor as root."),
            Unseen::Elsewhere(why) => {
                let advice = "Run doctor on a GPU node too.";
                (Verdict::Skip, "not-seen", why, advice)
            }
            Unseen::Failed(why) => {
                let advice = "Fix that, and run doctor again.";
                (Verdict::Error, "cannot-tell", why, advice)
            }
        };
        let finding = Finding::new(CHECK, verdict, code, format!("not checked: {why}"));
        finding.about(subject).advise(advice)
    }
}
