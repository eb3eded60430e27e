//! Re-exports the reader of nccl-tests logs from `gpuwarden_bench`.

pub use gpuwarden_bench::nccl_tests::reader::{open, read, trouble};
