//! `gpuwarden report`, as a command and in a real browser.

mod browser;
mod data;
mod extremes;
mod health;
mod inputs;
mod made_up;
mod page;
mod snapshot;
#[path = "../support/mod.rs"]
mod support;

use made_up::{DAY, Fleet, save};
use support::Site;

/// Saved in `fleet`: a sweep with a fault of each kind, a healthy one of the day before, and a
/// straggler test that blames node 10.
fn troubled_site(nodes: usize) -> Site {
    let site = Site::new("");
    let fleet = Fleet {
        later: DAY,
        ..Fleet::troubled(nodes)
    };
    let before = Fleet::healthy(nodes).sweep();
    save(&site.path("fleet/sweep-1.json"), &before);
    save(&site.path("fleet/sweep-2.json"), &fleet.sweep());
    let test = fleet.stragglers(Some(10), if nodes > 64 { 20 } else { 60 });
    save(&site.path("fleet/stragglers-1.json"), &test);
    site
}

const ALL_SAVED: &str = "fleet/sweep-2.json fleet/stragglers-1.json fleet/sweep-1.json";
