//! What each parser must do with any input at all. Each returns whether the input was taken.

use std::collections::BTreeSet;
use std::time::Duration;

use gpuwarden_bench::judge::{Against, Standard, judge};
use gpuwarden_checks::bandwidth;
use gpuwarden_checks::kernel_log::{Cursor, Reading, SavedLog, Settings};
use gpuwarden_fleet::scheduling::accounting::Accounting;
use gpuwarden_fleet::scheduling::placement::{Preemption, Rules};
use gpuwarden_fleet::scheduling::{partition, topology};
use gpuwarden_fleet::{SECTIONS, scheduling, sweep};
use gpuwarden_policy::config::{Budget, Config, Source};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::machine::{Catalog, Hardware};
use gpuwarden_policy::node_state::parse_sinfo;
use gpuwarden_policy::units::{Rate, Size, Span};
use gpuwarden_policy::{hostlist as lists, job};
use gpuwarden_setup::config::audit;
use gpuwarden_setup::config::listing::Listing;
use gpuwarden_setup::import::{self, Imported};

fn text(input: &[u8]) -> String {
    String::from_utf8_lossy(input).into_owned()
}

/// Findings end up in terminals, drain reasons and stored files.
fn require_plain(findings: &[Finding]) {
    for finding in findings {
        let all = [&*finding.subject, &finding.message, &finding.advice].concat();
        assert!(!all.contains(char::is_control), "{finding:?}");
        let stored = serde_json::to_string(finding).unwrap();
        serde_json::from_str::<Finding>(&stored).expect(&stored);
    }
}

pub fn config(input: &[u8]) -> bool {
    let sources = [Source {
        name: "site.toml".into(),
        text: text(input),
    }];
    let findings = audit::audit(&sources);
    require_plain(&findings);
    if let Err(error) = Config::resolve(&sources, "gpu04", &SECTIONS) {
        assert_eq!(Verdict::of(&findings), Verdict::Error, "{error}");
        return false;
    }
    let listing = Listing::new(&sources, "gpu04", &Hardware::default()).unwrap();
    serde_json::to_string(&listing.entries).unwrap();
    true
}

fn imports(input: &[u8], import: impl Fn(&str) -> anyhow::Result<Imported>) -> bool {
    let Imported { config, notes } = match import(&text(input)) {
        Ok(imported) => imported,
        Err(error) => {
            assert!(!error.to_string().contains("config check"), "{error}");
            return false;
        }
    };
    require_plain(&notes);
    let config = Config::resolve(
        &[Source {
            name: "new".into(),
            text: config,
        }],
        "gpu08",
        &SECTIONS,
    )
    .unwrap();
    assert!(config.settings.drain.dry_run && config.get::<bandwidth::Settings>().env.is_empty());
    true
}

pub fn chs(input: &[u8]) -> bool {
    imports(input, |text| import::chs::import(text, None))
}

pub fn cloudai(input: &[u8]) -> bool {
    imports(input, import::cloudai::import)
}

pub fn nhc(input: &[u8]) -> bool {
    let nodes = lists::expand("gpu[01-08],login[1-2]").unwrap();
    let nodes = input.len().is_multiple_of(2).then_some(&nodes[..]);
    imports(input, |text| import::nhc::import(text, nodes))
}

pub fn nccl_log(input: &[u8]) -> bool {
    static MACHINES: std::sync::LazyLock<Catalog> = std::sync::LazyLock::new(Catalog::built_in);
    let against = Against::Machine(MACHINES.find("hgx-h100-8").unwrap());
    let standard = Standard {
        against,
        ..Standard::default()
    };
    let mut findings = Vec::new();
    let read = gpuwarden::nccl_log::read(input, |run| {
        serde_json::to_string(&run).unwrap();
        findings.push(judge(&run, &standard));
        Ok(())
    });
    require_plain(&findings);
    read.is_ok() && !findings.is_empty()
}

pub fn saved_kernel_log(input: &[u8]) -> bool {
    let settings = Settings::default();
    let mut log = SavedLog::new(&settings);
    text(input).lines().for_each(|line| log.push(line));
    let findings: Vec<Finding> = log.findings().map(|(finding, _)| finding).collect();
    require_plain(&findings);
    Verdict::of(&findings) == Verdict::Fail
}

/// No record counts twice.
pub fn kernel_records(input: &[u8]) -> bool {
    let (settings, mut cursor) = (Settings::default(), Cursor::default());
    let mut pass = || {
        let mut reading = Reading::new(&settings, &mut cursor, Duration::from_secs(60));
        input
            .split(|byte| *byte == b'\n')
            .for_each(|line| reading.push(line));
        reading.finish(None)
    };
    let (first, second) = (pass(), pass());
    require_plain(&first);
    assert_ne!(Verdict::of(&second), Verdict::Fail, "{second:?}");
    Verdict::of(&first) == Verdict::Fail
}

/// Matching, expanding and folding agree.
pub fn hostlist(input: &[u8]) -> bool {
    let list = text(input);
    let is_valid = lists::contains(&list, "gpu001").is_ok();
    let Ok(names) = lists::expand(&list) else {
        return false;
    };
    assert!(is_valid);
    for name in names.first().into_iter().chain(names.last()) {
        assert!(lists::contains(&list, name).unwrap(), "{name}");
    }
    let again = lists::expand(&lists::fold(&names)).unwrap();
    assert_eq!(BTreeSet::from_iter(again), BTreeSet::from_iter(names));
    true
}

/// A feature that is not named is never requested, however malformed the rest is.
pub fn constraint(input: &[u8]) -> bool {
    use gpuwarden_policy::constraint::{names, requests};
    let expression = text(input);
    let requested = requests(&expression, "nvperf");
    if !names(&expression).any(|name| name == "nvperf") {
        assert!(matches!(requested, Ok(false)));
    }
    requested.is_ok()
}

/// A state that is not understood, or somebody else's drain, is left alone.
pub fn node_states(input: &[u8]) -> bool {
    let nodes = parse_sinfo(&text(input));
    for node in nodes.values() {
        let is_foreign = node.reason().is_some() && node.own_drain().is_none();
        if is_foreign || node.unknown_word().is_some() {
            assert!(
                node.hands_off().is_some() && node.refuses_jobs(true).is_some(),
                "{node:?}"
            );
        }
    }
    !nodes.is_empty()
}

/// What is read can be written, and reads the same again.
pub fn units(input: &[u8]) -> bool {
    let text = text(input);
    let size = text
        .parse::<Size>()
        .map(|size| assert_eq!(size.written().parse::<Size>().unwrap(), size));
    let span = text
        .parse::<Span>()
        .map(|span| assert_eq!(span.to_string().parse::<Span>().unwrap(), span));
    let rate = text
        .parse::<Rate>()
        .map(|rate| assert!(format!("{rate}GB/s").parse::<Rate>().unwrap().0 > 0.0));
    let budget = text.parse::<Budget>().map(|budget| {
        assert!(matches!(budget, Budget::Nodes(_)) || budget.of(1000) <= 1000);
    });
    size.or(span).or(rate).or(budget).is_ok()
}

/// A chosen partition has time for the job, a node with a switch has an island, and a job's name
/// for scancel is made of numbers.
pub fn scheduling(input: &[u8]) -> bool {
    let text = text(input);
    let rules = Rules {
        partitions: partition::parse(&text).unwrap_or_default(),
        preemption: Preemption::ByTier,
        accounting: Accounting::parse([&text, &text], "root", Some("ops"), None),
        has_account_trees: true,
        ..Rules::default()
    };
    let need = sweep::Settings::default().need(2, true);
    let terms = rules.choose("n1", need).ok();
    let limit = terms.as_ref().and_then(|terms| terms.max_minutes);
    assert!(limit.is_none_or(|minutes| minutes >= need.least_minutes));
    let positions = topology::parse(&text).unwrap_or_default();
    assert!(positions.values().all(|at| at.island.is_some()));
    assert!((scheduling::nodes::cpus(&text).values()).all(|cpus| cpus.cores <= cpus.all));
    if let Some(listing) = job::Listing::find(&text, 1) {
        assert!(listing.name.split('_').all(|it| it.parse::<u32>().is_ok()));
    }
    terms.is_some() || !positions.is_empty()
}
