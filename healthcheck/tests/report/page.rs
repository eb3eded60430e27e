//! The page in Chromium. The screenshots stay in `target/tmp/report`.

use gpuwarden_policy::finding::{Finding, Verdict};

use crate::browser::Browser;
use crate::made_up::{Fleet, save};
use crate::snapshot::{Snapshot, contrast, luminance};
use crate::support::{Launch, Site};
use crate::{ALL_SAVED, troubled_site};

const DESKTOP: u32 = 1200;
pub const PHONE: u32 = 360;

pub fn open(site: &Site, args: &str, exit: i32) -> Browser {
    let (code, said) = site.text(&format!("report -o page.html {args}"));
    assert_eq!(code, exit, "{said}");
    let mut browser = Browser::start();
    browser.open(&site.path("page.html"));
    browser
}

/// Holds every view to the rules of legibility, and returns the plainest.
pub fn legible(browser: &mut Browser, name: &str) -> Snapshot {
    let mut flaws = Vec::new();
    for (view, width, media, scheme, is_dark) in [
        ("print", 720, "print", "dark", false),
        ("phone", PHONE, "screen", "light", false),
        ("dark", DESKTOP, "screen", "dark", true),
        ("light", DESKTOP, "screen", "light", false),
    ] {
        let page = browser.view(width, media, scheme);
        browser.photograph(&format!("{name}-{view}"), "none");
        assert_eq!(page.background(page.find("main")[0]) < 0.1, is_dark);
        assert!(!page.nodes.iter().any(|node| node.name == "script"));
        flaws.extend(page.flaws(width).iter().map(|it| format!("{view}: {it}")));
    }
    assert!(flaws.is_empty(), "{flaws:#?}");
    browser.view(DESKTOP, "screen", "light")
}

#[test]
fn the_rules_of_legibility_catch_a_bad_page() {
    let site = Site::new("");
    let page = r#"<body style="background:#fff"><p style="color:#aaa">pale</p>
        <p style="font-size:9px">tiny</p><p style="margin-left:400px">far</p>
        <svg><text y="20">one</text><text x="5" y="24">two</text></svg>"#;
    let mut browser = Browser::start();
    browser.open(&site.write("bad.html", page));
    let flaws = browser.view(PHONE, "screen", "light").flaws(PHONE);
    let expected = "faint: pale, small: tiny, off the page: far, overlap: one and two, too wide";
    assert_eq!(flaws.join(", "), expected);
}

#[test]
fn sixteen_nodes_show_each_fault_without_colour() {
    let site = troubled_site(16);
    let mut browser = open(&site, ALL_SAVED, 2);
    let page = legible(&mut browser, "16");
    for vision in ["deuteranopia", "achromatopsia"] {
        browser.photograph(&format!("16-{vision}"), vision);
    }
    assert_eq!(
        page.texts(".headline"),
        ["× fail 1 switch and 3 nodes failed"]
    );
    assert_eq!(
        page.texts("#actions .kind").join(", "),
        "Bad uplink, Below limit, Slow rail, Straggler, Hang, Outlier, Not tested"
    );
    assert_eq!(page.texts(".advice code"), ["gpuwarden sweep --retest"]);
    // Node 12 was busy, and keeps its pass of the day before.
    let tiles = page.texts(".tiles span");
    assert_eq!(tiles[9..11], ["× fail", "? error"]);
    let signs: String = tiles.iter().filter_map(|it| it.chars().next()).collect();
    assert_eq!(signs, "✓✓×✓✓×✓!✓×?✓✓✓✓✓");
    assert_eq!(page.texts(".faulty h3"), ["leaf4 × Bad uplink"]);
    assert_eq!(page.texts(".named-rail"), ["GPU 3 (rdma3)× 11.5"]);
    assert_eq!(page.texts(".moves th")[4..6], ["gpu03", "gpu06"]);
    // gpu04 was slow only beside gpu03.
    assert_eq!(
        page.texts(".curves .legend span")[..4],
        [
            "leaf4 to leaf1 × fail",
            "× fail",
            "gpu03, with gpu01 × fail",
            "× fail"
        ]
    );
    assert_eq!(page.texts(".turns li")[1], "✓ pass to × fail 2 nodes");
    assert!(!page.texts(".curves .legend")[0].contains("gpu04"));
    limits_are_where_the_axes_say(&page);
    origin_is_marked(&page, "gpu10", 3);

    for scheme in ["light", "dark"] {
        let page = browser.view(DESKTOP, "screen", scheme);
        let shade = |n| luminance(page.find(&format!(".legend .h{n}"))[0].style("stroke"));
        let steps = [0, 1, 2, 3].map(|n| contrast(shade(0).unwrap(), shade(n).unwrap()));
        let apart = steps.windows(2).all(|pair| pair[1] > 1.5 * pair[0]);
        assert!(
            apart,
            "the {scheme} shades are too alike in grey: {steps:?}"
        );
    }
    browser.view(DESKTOP, "print", "light");
    assert!((2..=5).contains(&browser.print("16")));
}

fn limits_are_where_the_axes_say(page: &Snapshot) {
    let figures = |selector| -> Vec<f64> {
        let labels = page.texts(selector);
        labels.iter().map(|it| it.parse().unwrap()).collect()
    };
    let read = |figures: &[f64], places: &[f64], at: f64| {
        figures[0] + (at - places[0]) / (places[1] - places[0]) * (figures[1] - figures[0])
    };
    let heights = |selector| -> Vec<f64> {
        let nodes = page.find(selector);
        nodes.iter().map(|node| node.middle().1).collect()
    };
    let lefts = |selector| -> Vec<f64> {
        let nodes = page.find(selector);
        nodes.iter().map(|node| node.middle().0).collect()
    };
    let up = |at| read(&figures(".curves .tick-y"), &heights(".curves .grid"), at);
    let ticks = ".distribution .tick-x";
    let across = |at| read(&figures(ticks), &lefts(ticks), at);
    for (drawn, expected) in [
        (up(heights(".curves .fail-line")[0]), 250.0),
        (up(heights(".curves .warn-line")[0]), 300.0),
        (up(*heights(".curves .s1 svg path").get(12).unwrap()), 84.0),
        (across(lefts(".distribution .fail-line")[0]), 250.0),
        (across(lefts(".distribution .warn-line")[0]), 300.0),
    ] {
        assert!((drawn - expected).abs() < 2.0, "{drawn} for {expected}");
    }
    let shortest = page.find(".bar").into_iter().map(|bar| bar.bounds[3]);
    assert!(shortest.fold(f64::MAX, f64::min) > 10.0);
}

fn origin_is_marked(page: &Snapshot, node: &str, times: usize) {
    assert_eq!(page.texts(".source .rank"), [node]);
    let named = page.texts(".origins b");
    assert!(named[0].starts_with(&format!("{node} GPU 5 (rdma5), {times} delay")));
    let marks = page.find(".cells .origin");
    assert_eq!(marks.len(), times);
    let [left, top, width, height] = page.find(".source .cells svg")[0].bounds;
    let (x, y) = marks[0].middle();
    assert!(top < y && y < top + height);
    let column = (x - left) / width * 20.0 * times as f64;
    assert_eq!(column.floor(), 4.0);
}

#[test]
fn four_thousand_nodes_stay_legible_and_small() {
    let site = troubled_site(4096);
    let mut browser = open(&site, ALL_SAVED, 2);
    let page = legible(&mut browser, "4096");
    browser.photograph("4096-protanopia", "protanopia");
    assert!(site.path("page.html").metadata().unwrap().len() < 500_000);
    assert!(page.find("main")[0].bounds[3] < 5000.0);
    assert_eq!(page.texts(".switch h3")[0], "leaf4 × Bad uplink");
    assert_eq!(page.nodes.iter().filter(|it| it.name == "i").count(), 4096);
    assert!(page.texts(".tiles .fail").iter().all(|sign| sign == "×"));
    limits_are_where_the_axes_say(&page);
    origin_is_marked(&page, "gpu0010", 1);
    // Paper has nothing to unfold.
    let paper = browser.view(720, "print", "light");
    let last = paper.find(".tiles i")[4095].bounds[1];
    assert!(last < paper.find("#bandwidth")[0].bounds[1]);
    assert!((5..=20).contains(&browser.print("4096")));
}

#[test]
fn a_healthy_fleet_has_nothing_to_do() {
    let (site, fleet) = (Site::new(""), Fleet::healthy(16));
    save(&site.path("fleet/sweep-1.json"), &fleet.sweep());
    let test = fleet.stragglers(None, 0);
    save(&site.path("fleet/stragglers-1.json"), &test);
    let page = legible(&mut open(&site, "--results fleet", 0), "healthy");
    assert_eq!(page.texts(".headline"), ["✓ pass No fault found"]);
    assert!(page.find("#actions").is_empty() && page.find(".origin").is_empty());
    assert_eq!(
        page.texts(".heatmap p")[0],
        "No exchange took 8 ms or more."
    );
}

#[test]
fn logs_are_drawn_together_and_compared() {
    let site = Site::new("");
    for (name, top) in [("before.log", 480.0), ("after.log", 240.0)] {
        let row = |power: i32| (1 << power, top / (1.0 + 2f64.powi(23 - power)));
        let launch = Launch::default().with(|it| it.rows = (10..=33).map(row).collect());
        site.write(name, launch.text());
    }
    site.write("gather.log", Launch::at(360.0).of("all_gather").text());
    site.write(
        "cut.log",
        Launch::default()
            .with(|it| it.rows.truncate(2))
            .dying_after(2),
    );
    let args = "--machine hgx-h100-8 before.log after.log cut.log gather.log missing.log";
    let page = legible(&mut open(&site, args, 2), "logs");
    assert_eq!(page.texts(".headline"), ["× fail 1 run failed"]);
    let lines = page.texts(".legend li");
    assert_eq!(lines[..2], ["before.log ✓ pass", "after.log × fail"]);
    let figures = page.texts("#runs .number");
    assert_eq!(
        figures[..6],
        ["GB/s at 8 GiB", "479.5", "100%", "239.7", "50%", "not run"]
    );
    assert!(page.texts("#actions")[0].contains("missing.log cannot read it"));
}

#[test]
fn among_many_logs_with_no_limit_the_slowest_are_named() {
    let (site, mut args) = (Site::new(""), String::new());
    std::fs::create_dir(site.path("logs")).unwrap();
    for busbw in [470, 471, 212, 473, 474, 475, 476] {
        let name = format!("logs/{busbw}.log");
        site.write(&name, Launch::at(busbw.into()).text());
        args += &format!(" {name}");
    }
    let page = legible(&mut open(&site, &args, 0), "many-logs");
    assert_eq!(page.texts(".headline"), ["– skip Nothing was judged"]);
    assert_eq!(
        page.texts(".legend li").join(", "),
        "212.log – skip, 470.log – skip, 471.log – skip, Median and range of 4 other runs"
    );
}

#[test]
fn a_fault_of_the_whole_fleet_is_the_headline() {
    let (site, mut sweep) = (Site::new(""), Fleet::healthy(16).sweep());
    let finding = Finding::new(
        "sweep",
        Verdict::Error,
        "most-pairs-fail",
        "fails in 7 pairs",
    );
    sweep.findings.push(finding.about("aws-p5"));
    save(&site.path("sweep.json"), &sweep);
    let (exit, said) = site.text("report -o page.html sweep.json");
    assert_eq!(
        (exit, said),
        (3, "error  Most pairs fail: aws-p5  [page.html]\n".into())
    );
}
