//! libcuda.so.1.

mod constants;
mod context;
mod copies;
mod devices;
mod errors;
mod events;
mod memory;
mod pinned;
mod stream;

pub use context::{Context, enter};
pub use errors::error_text;
pub use stream::{Clock, Stream};

pub fn claims() -> Vec<String> {
    let constants = include_str!("constants.rs");
    [
        gpuwarden_tests::sim::abi::constant_claims(constants, "CUDA_ERROR_"),
        errors::name_claims(),
        errors::function_claims(),
        devices::function_claims(),
        copies::function_claims(),
        events::function_claims(),
    ]
    .concat()
}
