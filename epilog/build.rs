fn main() {
    // The epilog runs for every job, and loading libgcc_s would add about 5% to an ordinary one's.
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|name| name == "gnu") {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
