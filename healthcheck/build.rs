fn main() {
    // A health check starts this program at least twice, and each start would load libgcc_s.
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|name| name == "gnu") {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
