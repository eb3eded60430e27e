//! Profiles that a site adds or overrides in its config.

use gpuwarden_policy::config::{Config, Source};
use gpuwarden_policy::machine::{Catalog, Hardware, Machine};

const LIMIT: &str = "collective = 'all_reduce', size = '8GiB', fail_below = '400GB/s'";

fn catalog(text: &str) -> anyhow::Result<Catalog> {
    let source = Source {
        name: "site.toml".to_owned(),
        text: text.to_owned(),
    };
    Ok(Config::resolve(&[source], "gpu001", &[])?.machines)
}

fn machine(name: &str, keys: &str) -> Machine {
    let catalog = catalog(&format!("[machines.{name}]\n{keys}")).unwrap();
    catalog.find(name).unwrap().clone()
}

fn figures(machine: &Machine) -> Vec<f64> {
    machine
        .limits
        .iter()
        .map(|limit| limit.fail_below.0)
        .collect()
}

fn figures_in_use(machine: &Machine) -> Vec<f64> {
    let in_use = machine
        .limits
        .iter()
        .filter(|limit| limit.env_conflict(&machine.env).is_none());
    in_use.map(|limit| limit.fail_below.0).collect()
}

#[test]
fn a_new_profile_needs_only_its_gpus() {
    let machine = machine("lab", &format!("gpus = 4\nlimits = [{{ {LIMIT} }}]"));
    assert_eq!(
        (machine.gpus, machine.built_in, machine.limits[0].nodes),
        (4, false, 1)
    );
    assert!(machine.has_gpu_model("anything"));
}

#[test]
fn a_limit_replaces_only_the_one_of_its_kind() {
    let machine = machine("aws-p5", &format!("limits = [{{ {LIMIT} }}]"));
    let mut limits: Vec<_> = machine
        .limits
        .iter()
        .map(|l| (l.nodes, l.fail_below.0 as u32))
        .collect();
    limits.sort();
    assert_eq!(limits, [(1, 330), (1, 400), (2, 400)]);
    assert!(!machine.built_in);
}

#[test]
fn a_base_gives_everything_but_its_names_and_its_detection() {
    let (own, base) = (machine("lab", "base = 'aws-p5'"), machine("aws-p5", ""));
    assert_eq!(
        own,
        Machine {
            name: "lab".to_owned(),
            aliases: vec![],
            detect: None,
            ..base
        }
    );
}

#[test]
fn a_profile_given_another_base_keeps_its_names_and_its_detection() {
    let (own, before) = (machine("p5", "base = 'hgx-h200-8'"), machine("aws-p5", ""));
    assert_eq!(
        (own.name, own.aliases, own.detect),
        (before.name, before.aliases, before.detect)
    );
    assert_eq!(own.gpu_models, ["NVIDIA H200"]);
}

#[test]
fn another_gpu_count_or_an_empty_list_drops_the_inherited_limits() {
    assert_eq!(
        figures(&machine("lab", "base = 'hgx-h100-8'\ngpus = 8")),
        [430.0, 330.0]
    );
    assert!(
        machine("lab", "base = 'hgx-h100-8'\ngpus = 4")
            .limits
            .is_empty()
    );
    assert!(machine("hgx-h100-8", "limits = []").limits.is_empty());
}

#[test]
fn other_gpu_models_drop_the_inherited_pcie_width() {
    let width = |keys| machine("lab", &format!("base = 'hgx-h100-8'\n{keys}")).pcie_width;
    assert_eq!(width(""), Some(16));
    assert_eq!(width("gpu_models = ['NVIDIA L40S']"), None);
    assert_eq!(
        width("gpu_models = ['NVIDIA L40S']\npcie_width = 8"),
        Some(8)
    );
}

#[test]
fn a_sites_own_profile_keeps_a_name_that_is_now_built_in() {
    assert!(machine("gb200-nvl72", "gpus = 4").limits.is_empty());
    assert_eq!(
        figures(&machine("gb200-nvl72", "description = 'ours'")),
        [610.0]
    );
    let own = catalog("[machines.lab]\ngpus = 8\naliases = ['HGX-B200-8']").unwrap();
    assert_eq!(own.find("hgx-b200-8").unwrap().name, "lab");
}

#[test]
fn turning_nvls_off_puts_the_limit_for_nvls_out_of_use() {
    assert_eq!(
        figures_in_use(&machine("hgx-h100-8", "env.NCCL_NVLS_ENABLE = 0")),
        [330.0]
    );
}

#[test]
fn an_empty_value_removes_a_variable_and_the_limit_tied_to_it_goes_out_of_use() {
    let machine = machine("a3-megagpu-8g", "env.NCCL_NVLS_ENABLE = ''");
    assert!(!machine.env.contains_key("NCCL_NVLS_ENABLE") && machine.env.contains_key("NCCL_ALGO"));
    assert_eq!(figures_in_use(&machine), [150.0]);
}

#[test]
fn a_sites_profile_is_detected_first_if_it_asks_to_be() {
    let hardware = Hardware {
        gpu_models: vec!["NVIDIA H100 80GB HBM3".to_owned(); 8],
        product_name: "XE9680".to_owned(),
        ..Hardware::default()
    };
    for (detect, expected) in [
        ("", "hgx-h100-8"),
        ("detect = {}", "lab"),
        ("detect.product_name = 'XE9680'", "lab"),
        ("detect.product_name = 'other'", "hgx-h100-8"),
    ] {
        let catalog = catalog(&format!("[machines.lab]\nbase = 'hgx-h100-8'\n{detect}")).unwrap();
        assert_eq!(
            catalog.detect(&hardware).unwrap().name,
            expected,
            "{detect}"
        );
    }
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    let limit = |more: &str| format!("gpus = 8\nlimits = [{{ {LIMIT}, {more} }}]");
    for (keys, line, complaint) in [
        ("description = 'x'".to_owned(), 1, "needs `gpus`"),
        (
            "base = 'hgx-h100'".to_owned(),
            1,
            "did you mean \"hgx-h100-8\"",
        ),
        ("gpu_count = 8".to_owned(), 2, "unknown key `gpu_count`"),
        (
            "gpus = 8\naliases = ['p5']".to_owned(),
            1,
            "already names aws-p5",
        ),
        (
            "gpus = 8\nenv = { 'A B' = '1' }".to_owned(),
            3,
            "not a variable's name",
        ),
        (limit("nodes = 0"), 1, "nodes of 1 or more"),
        (limit("min_size = '16GiB'"), 1, "min_size above size"),
        (
            limit("warn_below = '300GB/s'"),
            1,
            "warn_below under fail_below",
        ),
        (limit("warn_below = 460"), 3, "with its unit"),
        (
            limit("ignore_env = ['NCCL_NVLS']"),
            1,
            "did you mean NCCL_NVLS_ENABLE",
        ),
        (
            format!("gpus = 8\nlimits = [{{ {LIMIT} }}, {{ {LIMIT} }}]"),
            1,
            "would never apply",
        ),
    ] {
        let error = catalog(&format!("[machines.lab]\n{keys}"))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with(&format!("site.toml:{line}:")) && error.contains(complaint),
            "{error}"
        );
    }
}
