//! The simulated library, and the numbers in gpuwarden itself, against NVIDIA's own nvml.h.

use std::path::Path;

use gpuwarden_tests::sim::abi::{constant_claims, disagreements, has_type};

fn against_the_header(claims: &[String]) -> Option<String> {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    disagreements(&target.join("tools/headers/nvml.h"), claims)
}

#[track_caller]
fn all_hold(claims: &[String], sample: &str) {
    assert!(
        claims.iter().any(|claim| claim.contains(sample)),
        "{claims:#?}"
    );
    if let Some(complaints) = against_the_header(claims) {
        panic!("{complaints}");
    }
}

#[test]
fn the_simulated_library_has_the_headers_signatures_layouts_and_numbers() {
    all_hold(&sim_nvml::claims(), "nvmlDeviceGetRemappedRows");
}

#[test]
fn gpuwardens_own_numbers_are_the_headers() {
    let source = include_str!("../../../checks/src/gpu/nvml.rs");
    all_hold(
        &constant_claims(source, "NVML_"),
        "NVML_ERROR_GPU_IS_LOST == 15",
    );
}

#[test]
fn a_wrong_declaration_is_noticed() {
    for claim in [
        has_type("nvmlDeviceGetCount_v2", "unsigned (unsigned long long *)"),
        has_type("nvmlDeviceGetCount_v2", "unsigned (unsigned *, unsigned)"),
        has_type("((nvmlGpuFabricInfo_v2_t *)0)->state", "unsigned"),
        constant_claims("pub const ERROR_GPU_IS_LOST: u32 = 16;", "NVML_").remove(0),
    ] {
        let complaints = against_the_header(std::slice::from_ref(&claim)).expect(&claim);
        assert!(
            complaints.contains("static assertion failed"),
            "{complaints}"
        );
    }
}
