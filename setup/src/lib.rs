//! Setting gpuwarden up: `init`, `doctor`, `import`, and checking and showing the config.

pub mod config;
pub mod doctor;
pub mod examine;
pub mod import;
pub mod init;
