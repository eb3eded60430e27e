//! `gpuwarden doctor`.

use anyhow::Result;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::text::counted;
use gpuwarden_setup::doctor::judge;
use gpuwarden_setup::examine::{self, Host};

use super::{Global, Report};

pub fn run(global: &Global) -> Result<Verdict> {
    let file = global.config.as_deref();
    let host = Host::new(file);
    let mut findings = judge(&examine::examine(&host, file), &host.config);
    findings.extend(examine::stalled::warnings(&host));
    // The worst findings come last, so that they stay on the screen.
    findings.sort_by_key(|finding| (finding.verdict != Verdict::Pass, finding.verdict));
    let problems = findings
        .iter()
        .filter(|f| f.verdict > Verdict::Pass)
        .count();
    let unseen = findings.iter().filter(|f| f.code == "not-seen").count();
    let mut report = Report::new(global.format);
    findings
        .into_iter()
        .try_for_each(|finding| report.add(finding))?;
    let mut summary = format!("{} on {}", counted(problems, "problem"), host.name);
    if unseen > 0 {
        summary += &format!(", and {} not checked", counted(unseen, "thing"));
    }
    report.remark("node", &host.name, Some(summary))?;
    report.finish()
}
