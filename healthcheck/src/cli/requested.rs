//! Running a command on this node for an administrator who asked from elsewhere.

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gpuwarden_checks::bundle;
use gpuwarden_checks::publish::requests::Order;
use gpuwarden_fleet::remote::BEGUN;
use gpuwarden_host::{log, record, trust};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::summary::Action;

use super::{Format, Global, Report, check, note, repair, snooze, undrain};

/// A job's output may have 64 MiB, and base64 adds a third.
const LARGEST_FILE: u64 = 40 << 20;

/// The argument is an [`Order`]. The command's JSON output is the result, whatever its verdict.
pub fn serve(args: &[String]) -> Result<()> {
    ensure!(trust::is_root(), "this needs root");
    let Order {
        request,
        is_in_own_job,
    } = serde_json::from_str(args.first().context("no order")?)?;
    let global = &Global {
        config: None,
        format: Format::Json,
        is_in_own_job,
    };
    if is_in_own_job {
        println!("{BEGUN}");
        log::warning(format!("{} has asked for `{}`", request.by, request.action));
    }
    let run = || match (&request.action, request.snooze(), request.note()) {
        (_, Some(snooze), _) => snooze::here(snooze, true, global),
        (_, _, Some(note)) => note::here(note, global),
        (
            Action::Check {
                checks,
                passive,
                apply,
            },
            ..,
        ) => check::here(checks, *passive, *apply, global),
        (Action::Undrain { force }, ..) => undrain::here(*force, global),
        (Action::Repair { apply }, ..) => repair::here(*apply, global),
        (Action::Bundle { bug_report }, ..) => keep_bundle(*bug_report, global),
        _ => bail!("this node's gpuwarden is too old to know the request"),
    };
    super::exit_with(run(), global.format);
    Ok(())
}

/// The bundle goes into `bundle.dir`. A job also sends it back.
fn keep_bundle(with_bug_report: bool, global: &Global) -> Result<Verdict> {
    let node = global.own_name()?;
    let config = global.config_for(&node)?;
    let record = global
        .checker(&config, &node)
        .target(true)
        .refreshed(record::read().record)
        .0;
    let (path, gaps) = bundle::keep(&config, &node, &record, with_bug_report)?;
    let mut report = Report::new(global.format);
    for gap in gaps {
        report.add(super::bundle::incomplete(&gap))?;
    }
    report.add(Finding::new(
        "bundle",
        Verdict::Pass,
        "written",
        format!("wrote {}", path.display()),
    ))?;
    report.conclude(format!("wrote {node}:{}", path.display()))?;
    if global.is_in_own_job && path.metadata()?.len() <= LARGEST_FILE {
        let file = (
            gpuwarden_host::node::last_name(&path),
            STANDARD.encode(std::fs::read(&path)?),
        );
        report.remark("file", &file, None)?;
    }
    report.finish()
}
