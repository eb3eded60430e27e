//! The built-in profiles, and how a node is matched to one.

use gpuwarden_policy::machine::{Catalog, Hardware, Limit, Machine, Role};
use gpuwarden_policy::nccl::env::NVLS;

fn machine(name: &str) -> Machine {
    Catalog::built_in().find(name).unwrap().clone()
}

fn in_use(machine: &Machine) -> impl Iterator<Item = &Limit> {
    machine
        .limits
        .iter()
        .filter(|limit| limit.env_conflict(&machine.env).is_none())
}

#[test]
fn each_machine_has_its_limits_and_the_derived_ones_are_marked() {
    let brief = |limit: &Limit| {
        let mark = if limit.derived { "*" } else { "" };
        format!(
            "{} x{} {}{mark}",
            limit.collective, limit.nodes, limit.fail_below
        )
    };
    let line = |machine: &Machine| {
        let mut limits: Vec<String> = in_use(machine).map(brief).collect();
        limits.sort();
        format!("{}: {}", machine.name, limits.join(", "))
    };
    assert_eq!(
        Catalog::built_in()
            .all()
            .iter()
            .map(line)
            .collect::<Vec<_>>(),
        [
            "hgx-a100-8: all_reduce x1 210*",
            "hgx-h100-8: all_reduce x1 430*",
            "hgx-h200-8: all_reduce x1 430*",
            "hgx-b200-8: ",
            "gb200-nvl72: all_reduce x1 610*",
            "gb300-nvl72: ",
            "a3-highgpu-8g: all_gather x2 60, all_reduce x1 330*",
            "a3-megagpu-8g: all_gather x2 150, all_reduce x1 330*",
            "a3-ultragpu-8g: all_gather x2 250, all_reduce x1 330*",
            "a4-highgpu-8g: all_gather x2 250",
            "azure-nd-a100-v4: all_reduce x1 210*",
            "azure-nd-h100-v5: all_reduce x1 430*",
            "azure-nd-h200-v5: all_reduce x1 431",
            "aws-p4d: all_reduce x1 210*, all_reduce x2 70*",
            "aws-p5: all_reduce x1 430*, all_reduce x2 400*",
        ]
    );
}

#[test]
fn every_data_file_is_a_described_profile_with_sources() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/machines")).unwrap();
    let paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    assert_eq!(paths.len(), Catalog::built_in().all().len());
    for path in paths {
        let machine = machine(path.file_stem().unwrap().to_str().unwrap());
        assert!(
            machine.built_in && !machine.description.is_empty(),
            "{path:?}"
        );
        assert!(
            [4, 8].contains(&machine.gpus) && !machine.gpu_models.is_empty(),
            "{path:?}"
        );
        assert!(
            machine.limits.iter().all(|limit| !limit.source.is_empty()),
            "{path:?}"
        );
    }
}

#[test]
fn a3_networks_have_googles_names() {
    for (name, host, data) in [
        ("a3-highgpu-8g", "default", "vpc1 vpc2 vpc3 vpc4"),
        (
            "a3-megagpu-8g",
            "default",
            "vpc1 vpc2 vpc3 vpc4 vpc5 vpc6 vpc7 vpc8",
        ),
        (
            "a3-ultragpu-8g",
            "default gvnic1",
            "rdma0 rdma1 rdma2 rdma3 rdma4 rdma5 rdma6 rdma7",
        ),
    ] {
        let named = |role| {
            let networks = machine(name)
                .networks
                .into_iter()
                .filter(|n| n.role == role);
            networks
                .map(|network| network.name)
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!([named(Role::Host), named(Role::Data)], [host, data]);
    }
}

#[test]
fn a3_environments_name_the_profiles_own_interfaces() {
    for (name, variable, role) in [
        (
            "a3-highgpu-8g",
            "NCCL_GPUDIRECTTCPX_SOCKET_IFNAME",
            Role::Data,
        ),
        ("a3-highgpu-8g", "NCCL_SOCKET_IFNAME", Role::Host),
        ("a3-megagpu-8g", "NCCL_FASTRAK_IFNAME", Role::Data),
        ("a3-megagpu-8g", "NCCL_SOCKET_IFNAME", Role::Host),
        ("a3-ultragpu-8g", "NCCL_SOCKET_IFNAME", Role::Host),
    ] {
        let Machine { networks, env, .. } = machine(name);
        let devices = networks
            .into_iter()
            .filter(|n| n.role == role)
            .map(|n| n.device.unwrap());
        assert_eq!(
            env[variable],
            devices.collect::<Vec<_>>().join(","),
            "{name}"
        );
    }
}

#[test]
fn a_profile_that_rules_nvls_out_carries_no_limit_that_needs_it() {
    const HEALTHY_WITHOUT_NVLS: f64 = 369.0;
    let mut without_nvls = Vec::new();
    for machine in Catalog::built_in().all() {
        let is = |name: &str, value: &str| machine.env.get(name).is_some_and(|set| set == value);
        if is(NVLS, "0")
            || machine
                .env
                .get("NCCL_ALGO")
                .is_some_and(|algo| !algo.contains("NVLS"))
        {
            for limit in &machine.limits {
                assert!(
                    limit.warn_below.unwrap_or(limit.fail_below).0 < HEALTHY_WITHOUT_NVLS,
                    "{limit:?}"
                );
            }
            without_nvls.push(machine.name.clone());
        }
    }
    assert_eq!(
        without_nvls,
        ["a3-highgpu-8g", "a3-megagpu-8g", "a3-ultragpu-8g"]
    );
}

#[test]
fn generic_profiles_set_no_variables() {
    for name in ["hgx-a100-8", "hgx-h100-8", "hgx-h200-8"] {
        assert!(machine(name).env.is_empty(), "{name}");
    }
}

#[test]
fn the_clouds_own_names_are_accepted_in_any_case() {
    for (alias, name) in [
        ("standard_nd96asr_v4", "azure-nd-a100-v4"),
        ("Standard_ND96isr_H100_v5", "azure-nd-h100-v5"),
        ("ND96isr_H200_v5", "azure-nd-h200-v5"),
        ("p4de.24xlarge", "aws-p4d"),
        (" P5 ", "aws-p5"),
    ] {
        assert_eq!(machine(alias).name, name);
    }
}

#[test]
fn a_node_is_detected_only_when_every_gpu_fits() {
    const H100: &str = "NVIDIA H100 80GB HBM3";
    let catalog = Catalog::built_in();
    for (models, product, expected) in [
        (vec![H100; 8], "DGXH100", Some("hgx-h100-8")),
        (vec![H100; 8], "Google Compute Engine", Some("hgx-h100-8")),
        (vec![H100; 8], "p5.48xlarge", Some("aws-p5")),
        (vec!["NVIDIA H200"; 8], "", Some("hgx-h200-8")),
        (vec!["A100-SXM4-40GB"; 8], "", Some("hgx-a100-8")),
        (
            vec!["NVIDIA A100-SXM4-40GB"; 8],
            "p4d.24xlarge",
            Some("aws-p4d"),
        ),
        (vec!["NVIDIA B200"; 8], "", Some("hgx-b200-8")),
        (vec!["NVIDIA GB300"; 4], "", Some("gb300-nvl72")),
        // Its limit is for a rack's trays, and other machines have the same GPUs.
        (vec!["NVIDIA GB200"; 4], "", None),
        (vec![H100; 7], "p5.48xlarge", None),
        ([vec![H100; 7], vec!["NVIDIA H200"]].concat(), "", None),
        (vec!["NVIDIA H100 PCIe"; 8], "", None),
        (vec!["NVIDIA H200 NVL"; 8], "", None),
        (vec![], "", None),
    ] {
        let hardware = Hardware {
            gpu_models: models.into_iter().map(str::to_owned).collect(),
            product_name: product.to_owned(),
            ..Hardware::default()
        };
        let detected = catalog
            .detect(&hardware)
            .map(|machine| machine.name.as_str());
        assert_eq!(detected, expected, "{hardware:?}");
    }
}
