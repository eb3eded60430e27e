//! Recordings of real machines, which are not in the repository. `make test` runs this where they exist.

use gpuwarden_checks::bundle::gpus;

#[test]
#[ignore = "it needs ../shared/corpus"]
fn every_recorded_gpu_has_its_serial_and_module_and_on_gb200_its_tray_and_slot() {
    for name in ["a100", "b200", "gb200", "gb300", "h100", "l40s", "t4"] {
        let path = format!(
            "{}/../../shared/corpus/gpus/{name}.xml",
            env!("CARGO_MANIFEST_DIR")
        );
        let found = gpus::parse(&std::fs::read_to_string(path).unwrap()).unwrap();
        assert!(!found.is_empty(), "{name}");
        for gpu in found {
            assert!(
                [
                    &gpu.serial,
                    &gpu.module,
                    &gpu.uuid,
                    &gpu.vbios,
                    &gpu.part_number
                ]
                .iter()
                .all(|it| it.is_some()),
                "{gpu:?}"
            );
            assert_eq!(
                [gpu.tray.is_some(), gpu.slot.is_some()],
                [name.starts_with("gb"); 2],
                "{name}"
            );
        }
    }
}
