//! No command destroys an input or a dump, and what is made from a private dump is private.

use crate::outputs::image;
use crate::support::*;
use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, symlink};

/// Each way to name an output file, with `IN` for the input and `OUT` for the output.
const WRITERS: [&str; 7] = [
    "view --html OUT IN",
    "export --format folded IN -o OUT",
    "export --format heapsnapshot IN -o OUT",
    "convert IN -o OUT",
    "dump --core IN -o OUT",
    "dump --wasm-memory IN -o OUT",
    "convert other --symbols IN -o OUT",
];

fn words<'a>(command: &'a str, input: &'a str, output: &'a str) -> Vec<&'a str> {
    let word = |word| match word {
        "IN" => input,
        "OUT" => output,
        other => other,
    };
    command.split(' ').map(word).collect()
}

fn contents(folder: &Folder) -> BTreeMap<String, Vec<u8>> {
    folder.names().into_iter().map(|name| (name.clone(), std::fs::read(folder.join(name)).unwrap())).collect()
}

fn mode(folder: &Folder, name: &str) -> u32 {
    folder.join(name).metadata().unwrap().permissions().mode() & 0o777
}

fn set_mode(folder: &Folder, name: &str, mode: u32) {
    std::fs::set_permissions(folder.join(name), PermissionsExt::from_mode(mode)).unwrap();
}

fn two_dumps() -> Folder {
    let folder = Folder::new();
    folder.write("heap", image(&["Thing"], 5, 1));
    folder.write("other", image(&["Thing"], 9, 2));
    folder
}

#[test]
fn no_output_replaces_an_input_under_any_name() {
    let folder = two_dumps();
    symlink("heap", folder.join("soft")).unwrap();
    std::fs::hard_link(folder.join("heap"), folder.join("hard")).unwrap();
    std::fs::hard_link(folder.join("heap"), folder.join("retained.7.svg")).unwrap();
    let before = contents(&folder);
    for command in WRITERS {
        for (input, output) in [("heap", "heap"), ("heap", "./soft"), ("soft", "heap"), ("hard", "heap")] {
            folder.refuses(&words(command, input, output), "which is an input");
        }
    }
    folder.refuses(&["retained.7.svg"], "which is an input");
    for redirected in ["convert - -o heap < heap", "export --format folded heap >> heap"] {
        let output = folder.command("sh", &["-c", &format!("\"$0\" {redirected}"), HEAPSTATS]).output().unwrap();
        assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("input"));
    }
    assert!(contents(&folder) == before);
}

#[test]
fn a_dump_is_replaced_only_by_one_of_its_kind() {
    let folder = two_dumps();
    let snapshot = std::fs::read_to_string(fixture("fuzz/small.heapsnapshot")).unwrap();
    folder.write("v8", &snapshot);
    folder.write("wide", Vec::from_iter(format!("\u{feff}{snapshot}").encode_utf16().flat_map(u16::to_le_bytes)));
    folder.write("java", "JAVA PROFILE 1.0.2\0");
    folder.write("core", b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x04\0");
    folder.write("wasm", heapstats_format::WASM_MAGIC);
    folder.write("packed", zstd::encode_all(&*image(&["Thing"], 5, 1), 1).unwrap());
    folder.run("cp", &["/bin/true", "program"]);
    symlink("other", folder.join("dump.bin")).unwrap();
    symlink("other", folder.join("diff.7.svg")).unwrap();
    let before = contents(&folder);
    for victim in ["other", "dump.bin", "packed", "v8", "wide", "java", "core", "wasm", "program"] {
        WRITERS[..2].iter().for_each(|command| folder.refuses(&words(command, "heap", victim), "will not overwrite"));
    }
    folder.refuses(&["convert", "heap", "-o", "java"], "a Java heap dump");
    folder.refuses(&["export", "--format", "heapsnapshot", "heap", "-o", "other"], "a heapstats dump");
    folder.refuses(&["diff", "heap", "heap"], "a heapstats dump");
    assert!(contents(&folder) == before);

    // Running a command again replaces its own output.
    for (index, command) in WRITERS[..4].iter().enumerate() {
        let output = format!("output{index}");
        let [first, second] = ["heap", "other"].map(|input| {
            folder.heapstats(&words(command, input, &output));
            std::fs::read(folder.join(&output)).unwrap()
        });
        assert!(first != second, "{command}");
    }
}

#[test]
fn what_is_made_from_a_private_dump_is_private() {
    for (input_mode, output_mode) in [(0o600, 0o600), (0o640, 0o600), (0o644, 0o644)] {
        let folder = two_dumps();
        set_mode(&folder, "heap", input_mode);
        set_mode(&folder, "other", 0o644);
        let script = "umask 022; \"$0\" heap other; \"$0\" diff other heap; \"$0\" view heap --html page; \
                      \"$0\" export --format dot heap -o dot; \"$0\" convert heap -o image; \"$0\" convert - -o piped < heap";
        folder.run("sh", &["-ec", script, HEAPSTATS]);
        let outputs = Vec::from_iter(folder.names().into_iter().filter(|name| name != "heap" && name != "other"));
        assert_eq!(outputs.len(), 10, "{outputs:?}");
        outputs.iter().for_each(|name| assert_eq!(mode(&folder, name), output_mode, "{name}"));
    }
}

#[test]
fn a_link_to_standard_output_is_written_through() {
    let folder = two_dumps();
    symlink("/proc/self/fd/1", folder.join("stdout")).unwrap();
    folder.run("sh", &["-c", "\"$0\" export --format folded heap -o stdout > result", HEAPSTATS]);
    assert_eq!(folder.read("result"), "Thing;Thing;Thing 5000\n");
    assert!(folder.join("stdout").is_symlink());
}
