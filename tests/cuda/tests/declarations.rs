//! The product's declarations of CUDA, NCCL and cuBLAS against NVIDIA's own headers.

use gpuwarden_bench::workload::{Datatype, Op};
use gpuwarden_tests::sim::abi::{constant_claims, disagreements_with, has_type};

const DECLARATIONS: &str = include_str!("../../../bench/src/ffi/declarations.rs");
const TROUBLE: &str = include_str!("../../../bench/src/workload/trouble.rs");

fn in_c(rust: &str) -> String {
    match rust.trim().split_once(' ') {
        Some(("*mut", target)) => format!("{} *", in_c(target)),
        Some(("*const", target)) => format!("{} const *", in_c(target)),
        _ => match rust.trim() {
            "u8" => "unsigned char",
            "u32" => "unsigned",
            "i32" => "int",
            "u64" => "unsigned long long",
            "usize" => "__SIZE_TYPE__",
            "f32" => "float",
            "c_char" => "char",
            "c_void" => "void",
            name => name,
        }
        .to_owned(),
    }
}

/// For the declarations whose names are that library's.
fn claims(source: &str, is_its: impl Fn(&str) -> bool) -> Vec<String> {
    let claim = |line: &str| {
        let (kind, rest) = line.trim().trim_start_matches("pub ").split_once(' ')?;
        let (name, rest) = rest.trim_end_matches(';').split_once(['(', ':', ' '])?;
        Some(match kind {
            _ if !is_its(name) => return None,
            "const" => constant_claims(line, "").remove(0),
            // A handle is a pointer to a struct that the header keeps to itself.
            "type" if rest == "= *mut c_void" => format!("__builtin_classify_type(({name})0) == 5"),
            "type" => has_type(&format!("({name})0"), &in_c(rest.trim_start_matches("= "))),
            "struct" => format!("sizeof({name}) == NCCL_UNIQUE_ID_BYTES"),
            "fn" => {
                let (args, result) = rest.split_once(") -> ")?;
                let args = args
                    .split(',')
                    .filter_map(|arg| Some(in_c(arg.split_once(':')?.1)));
                let args =
                    Some(args.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty());
                has_type(
                    name,
                    &format!("{} ({})", in_c(result), args.as_deref().unwrap_or("void")),
                )
            }
            _ => return None,
        })
    };
    source.lines().filter_map(claim).collect()
}

fn header_of(name: &str) -> &'static str {
    match name.to_lowercase() {
        name if name.starts_with("cublas") => "cublas_v2.h",
        name if name.starts_with("nccl") || name == "cudastream_t" => "nccl.h",
        _ => "cuda.h",
    }
}

#[test]
fn every_declaration_agrees_with_its_header() {
    let mut count = 0;
    for header in ["cuda.h", "nccl.h", "cublas_v2.h"] {
        let claims = claims(DECLARATIONS, |name| header_of(name) == header);
        assert_eq!(disagreements_with(header, &claims), None);
        count += claims.len();
    }
    let is_declaration = |line: &&str| line.starts_with("pub ") || line.starts_with("    fn ");
    assert_eq!(count, DECLARATIONS.lines().filter(is_declaration).count());
}

#[test]
fn the_numbers_of_types_reductions_and_errors_agree() {
    let claim = |name: &str, number: u32| {
        format!("nccl{}{} == {number}", name[..1].to_uppercase(), &name[1..])
    };
    let types = Datatype::ALL.map(|datatype| claim(datatype.name(), datatype as u32));
    let ops = Op::ALL.map(|op| claim(op.name(), op as u32));
    assert_eq!(
        disagreements_with("nccl.h", &[&types[..], &ops].concat()),
        None
    );
    let errors: Vec<&str> = TROUBLE
        .lines()
        .filter(|line| line.contains("const ERROR_"))
        .collect();
    assert_ne!(errors.len(), 0);
    assert_eq!(
        disagreements_with("cuda.h", &constant_claims(&errors.join("\n"), "CUDA_")),
        None
    );
}

#[test]
fn a_wrong_declaration_is_noticed() {
    for wrong in [
        "fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: u32) -> CUresult;",
        "pub type CUdeviceptr = u32;",
        "pub type CUdevice = *mut c_void;",
        "pub const CU_STREAM_NON_BLOCKING: u32 = 2;",
    ] {
        let complaints = disagreements_with("cuda.h", &claims(wrong, |_| true)).expect(wrong);
        assert!(
            complaints.contains("static assertion failed"),
            "{complaints}"
        );
    }
}
