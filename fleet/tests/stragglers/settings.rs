//! The `[stragglers]` section.

use gpuwarden_fleet::SECTIONS;
use gpuwarden_fleet::stragglers::Settings;
use gpuwarden_policy::config::{Config, Source};

fn read(keys: &str) -> anyhow::Result<Settings> {
    let source = Source {
        name: "gpuwarden.toml".into(),
        text: format!("[stragglers]\n{keys}"),
    };
    Ok(Config::resolve(&[source], "n1", &SECTIONS)?
        .get::<Settings>()
        .clone())
}

#[test]
fn settings_reach_the_job_as_they_were() {
    let settings = read("sizes = ['1000001B', '4GiB']\nthreshold = '2500us'").unwrap();
    let sent = serde_json::to_string(&settings).unwrap();
    let arrived: Settings = serde_json::from_str(&sent).unwrap();
    assert_eq!(format!("{arrived:?}"), format!("{settings:?}"));
}

#[test]
fn settings_that_can_give_no_verdict_or_would_not_fit_are_refused() {
    for (keys, why) in [
        ("batches = 1\nmicrobatches = 19", "needs 20 exchanges"),
        ("batches = 4000000000", "at most 10000"),
        ("microbatches = 10001", "at most 10000"),
        ("sizes = []", "1 to 8 sizes"),
        ("sizes = ['5GiB']", "at most 4GiB"),
        ("threshold = '0s'", "from 100us"),
        ("threshold = 8", "with its unit"),
        ("keep_events = 51", "at most 50"),
    ] {
        let error = read(keys).unwrap_err().to_string();
        assert!(error.contains(why), "{keys}: {error}");
    }
    assert!(read("").unwrap().require_room_for(4096 * 8).is_ok());
    let long = read("microbatches = 1000").unwrap();
    assert!(long.require_room_for(4096 * 8).is_err());
}
