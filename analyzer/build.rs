//! Builds the preload library, which the binary carries inside it: `cargo install` installs binaries only.

use std::env::var_os;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    for source in [
        "../dumper/Cargo.toml",
        "../dumper/src",
        "../dumper/interpose",
        "../dumper/preload",
        "../format/src",
        "../Cargo.lock",
    ] {
        println!("cargo::rerun-if-changed={source}");
    }
    if var_os("CARGO_CFG_TARGET_OS").is_none_or(|system| system != "linux") {
        return;
    }
    let (target, out) = (var_os("TARGET").unwrap(), PathBuf::from(var_os("OUT_DIR").unwrap()));
    // Beside `debug` and `release`, so that they share one build.
    let shared = out.ancestors().nth(4).filter(|folder| folder.join("CACHEDIR.TAG").exists());
    let folder = shared.unwrap_or(&out).join("embedded");
    let status = Command::new(var_os("CARGO").unwrap())
        .args(["build", "--profile", "preload", "--manifest-path", "../dumper/preload/Cargo.toml", "--target"])
        .args([&*target, "--target-dir".as_ref(), folder.as_os_str()])
        // Meant for the outer build: clippy, and flags such as a sanitizer's.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_BUILD_BUILD_DIR")
        .status();
    assert!(status.is_ok_and(|status| status.success()), "cannot build the preload library");
    let library = folder.join(Path::new(&target)).join("preload/libheapstats_preload.so");
    println!("cargo::rustc-env=HEAPSTATS_PRELOAD={}", library.display());
}
