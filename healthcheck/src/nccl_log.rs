//! From the bytes of an nccl-tests log to its runs, in bounded memory.

pub use gpuwarden_bench::nccl_tests::reader::{open, read, trouble};
