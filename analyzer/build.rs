//! Builds the preload library, which the binary carries inside it: `cargo install` installs binaries only.
//!
//! `carried/` links to its sources, so that they are in this package's archive too. The manifests have other names
//! there, because `cargo package` leaves out a folder that has a `Cargo.toml`.

use std::env::var_os;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=carried");
    let is = |name, wanted| var_os(format!("CARGO_CFG_TARGET_{name}")).is_some_and(|value| value == wanted);
    // As in dumper/src/lib.rs: elsewhere that crate is a stub.
    let is_known_processor = is("POINTER_WIDTH", "64") && (is("ARCH", "x86_64") || is("ARCH", "aarch64"));
    if !(is("OS", "linux") && is("ENV", "gnu") && is_known_processor) {
        return Ok(());
    }
    println!("cargo::rustc-cfg=captures");
    let (target, out) = (var_os("TARGET").unwrap(), PathBuf::from(var_os("OUT_DIR").unwrap()));
    // Beside `debug` and `release`, so that they and clippy share one build.
    let shared = out.ancestors().nth(3).filter(|profile| profile.join(".fingerprint").exists()).and_then(Path::parent);
    let folder = shared.unwrap_or(&out).join("embedded");
    copy_workspace(Path::new("carried"), &folder.join("source"))?;
    let mut cargo = Command::new(var_os("CARGO").unwrap());
    cargo
        .args(["build", "--profile", "preload", "--target"])
        .args([&*target, "--target-dir".as_ref(), folder.as_os_str()])
        .args(["--manifest-path".into(), folder.join("source/dumper/preload/Cargo.toml")])
        // Meant for the outer build: clippy, and flags such as a sanitizer's.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_BUILD_BUILD_DIR");
    assert!(cargo.status()?.success(), "cannot build the preload library");
    let library = folder.join(Path::new(&target)).join("preload/libheapstats_preload.so");
    println!("cargo::rustc-env=HEAPSTATS_PRELOAD={}", library.display());
    Ok(())
}

/// Leaves unchanged files alone, so that they are not compiled again. Removes those that are gone.
fn copy_workspace(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    let mut stale: Vec<PathBuf> = fs::read_dir(to)?.flatten().map(|entry| entry.path()).collect();
    for entry in fs::read_dir(from)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        let copy = match name.to_str() {
            Some("lock") => to.join("Cargo.lock"),
            Some("manifest") => to.join("Cargo.toml"),
            _ => to.join(&name),
        };
        stale.retain(|old| *old != copy);
        if path.is_dir() {
            copy_workspace(&path, &copy)?;
            continue;
        }
        let text = fs::read_to_string(&path)?;
        let text = if name == "manifest" { text.lines().map(only_carried_members).collect() } else { text };
        if fs::read_to_string(&copy).ok().is_none_or(|old| old != text) {
            fs::write(copy, text)?;
        }
    }
    stale.iter().try_for_each(|old| if old.is_dir() { fs::remove_dir_all(old) } else { fs::remove_file(old) })
}

fn only_carried_members(line: &str) -> String {
    format!("{}\n", if line.starts_with("members = ") { r#"members = ["dumper/preload"]"# } else { line })
}
