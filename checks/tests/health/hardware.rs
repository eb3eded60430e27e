use gpuwarden_policy::machine::{Catalog, Hardware, Nic};

use crate::network::rdma;

const H100: &str = "NVIDIA H100 80GB HBM3";
const H200: &str = "NVIDIA H200";

fn hardware(vendor: &str, model: &str, gpus: usize, nics: Vec<Nic>) -> Hardware {
    Hardware {
        gpu_models: vec![model.to_owned(); gpus],
        product_name: String::new(),
        vendor: vendor.to_owned(),
        nics,
        ..Hardware::default()
    }
}

fn interfaces(buses: &[u8]) -> Vec<Nic> {
    let nic = |bus: &u8| Nic {
        address: format!("{bus:03}"),
        rdma: false,
        device: format!("enp{bus}s0"),
    };
    buses.iter().map(nic).collect()
}

#[test]
fn machines_with_the_same_gpus_are_told_apart_by_vendor_and_networks() {
    let (catalog, azure) = (Catalog::built_in(), "Microsoft Corporation");
    let mega = [6, 7, 13, 14, 134, 135, 141, 142];
    for (vendor, model, nics, identified, applied) in [
        (
            "Google",
            H100,
            interfaces(&mega),
            "a3-megagpu-8g",
            "hgx-h100-8",
        ),
        (
            "Google",
            H100,
            interfaces(&[6, 12, 134, 140]),
            "a3-highgpu-8g",
            "hgx-h100-8",
        ),
        (
            "Google",
            H100,
            interfaces(&mega[..7]),
            "hgx-h100-8",
            "hgx-h100-8",
        ),
        (
            "Google",
            H200,
            rdma("mlx5_", 0..8),
            "a3-ultragpu-8g",
            "hgx-h200-8",
        ),
        (
            "Dell Inc.",
            H200,
            rdma("mlx5_", 0..8),
            "hgx-h200-8",
            "hgx-h200-8",
        ),
        (
            azure,
            H100,
            rdma("mlx5_ib", 0..8),
            "azure-nd-h100-v5",
            "azure-nd-h100-v5",
        ),
        (azure, H100, vec![], "hgx-h100-8", "hgx-h100-8"),
    ] {
        let hardware = hardware(vendor, model, 8, nics);
        assert_eq!(catalog.identify(&hardware).unwrap().name, identified);
        assert_eq!(catalog.detect(&hardware).unwrap().name, applied);
    }
}

#[test]
fn a_lost_part_is_not_forgotten() {
    let whole = hardware("Google", H200, 8, rdma("mlx5_", 0..8));
    let mut unreachable = whole.clone();
    unreachable.gpu_models[3] = "Unknown".into();
    let mut odd_one = whole.clone();
    odd_one.gpu_models[3] = H100.into();
    for seen in [
        hardware("Google", H200, 7, rdma("mlx5_", 0..8)),
        hardware("Google", H200, 0, rdma("mlx5_", 0..7)),
        unreachable,
        odd_one,
    ] {
        assert_eq!(whole.updated(seen), whole);
    }
}

#[test]
fn more_parts_other_gpus_or_another_machine_are_learnt() {
    let old = hardware("Google", H100, 7, rdma("mlx5_", 0..4));
    for seen in [
        hardware("Google", H100, 8, rdma("mlx5_", 0..8)),
        hardware("Google", H100, 7, rdma("mlx5_", 10..14)),
        hardware("Google", H200, 4, vec![]),
        hardware("Dell Inc.", H100, 2, vec![]),
    ] {
        assert_eq!(old.updated(seen.clone()), seen);
    }
}
