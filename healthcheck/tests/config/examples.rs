//! The manual's examples.

use std::fs;
use std::path::Path;

use gpuwarden_policy::finding::Verdict;
use gpuwarden_setup::config::audit;

use crate::*;

/// The worst of `config check`'s findings, unless it passes as a config or as a profile.
fn fault(example: &str) -> Option<String> {
    let worst = |text: String| {
        let findings = audit::audit(&[Source {
            name: "example".into(),
            text,
        }]);
        findings
            .into_iter()
            .find(|finding| finding.verdict > Verdict::Pass)
    };
    let as_config = worst(example.to_owned())?;
    let as_profile = example.parse::<toml::Table>().ok();
    let as_profile = as_profile.map(|keys| toml::toml! { machines.example = keys }.to_string());
    as_profile
        .is_none_or(|text| worst(text).is_some())
        .then(|| as_config.fact())
}

#[test]
fn every_toml_example_passes_config_check() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let pages = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|page| page.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|end| end == "md"));
    let (mut examples, mut faults) = (0, Vec::new());
    for page in pages.chain([root.join("README.md")]) {
        for rest in fs::read_to_string(&page).unwrap().split("```toml").skip(1) {
            let (example, _) = rest.split_once("```").unwrap();
            examples += 1;
            faults.extend(
                fault(example).map(|fault| format!("{}: {fault}{example}", page.display())),
            );
        }
    }
    assert!(examples >= 10, "only {examples} were found");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_profile_is_an_example_and_a_typo_is_not() {
    assert_eq!(fault("base = 'p5'\n[env]\nFI_PROVIDER = 'efa'"), None);
    assert!(fault("[drain]\ndryrun = true").unwrap().contains("dry_run"));
}
