//! Dump after dump of `stress.c`, in each way that there is. `scripts/stress` makes the series long.

use crate::runtimes::{link, with_libraries};
use crate::support::*;

const SECRET: &str = "tQ7-correct-horse-Zx9-battery";

fn setting(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Objects are compressed in the file, so their columns are searched too.
fn assert_keeps_the_secret(image: &[u8]) {
    let (mut bytes, mut chunk) = (image.to_vec(), heapstats_format::Chunk::default());
    for encoded in heapstats_format::Image::parse(image).unwrap().chunks {
        encoded.decode(&mut chunk).unwrap();
        let fills = chunk.fills.iter().flat_map(|(_, fill)| [fill.length, fill.capacity]);
        bytes.extend(chunk.ids.iter().chain(&chunk.sizes).copied().chain(fills).flat_map(u64::to_le_bytes));
    }
    for part in SECRET.as_bytes().windows(8) {
        assert_eq!(memchr::memmem::find(&bytes, part), None, "{}", part.escape_ascii());
    }
}

fn built() -> Folder {
    let folder = Folder::new();
    folder.build("gcc", "stress.c", &["-g"]);
    folder
}

fn stress(folder: Folder, command: &[&str], mode: &[&str], mut dump: impl FnMut(&Folder, &mut Running) -> String) {
    let seed = setting("STRESS_SEED", 1).to_string();
    folder.compile("gcc", "plugin.c", "plugin.so", &["-shared", "-fPIC"]);
    let limits = ["--as=4000000000", "--fsize=1000000000", "--core=0", "--"];
    let arguments = [&limits, command, &["./program", &seed], mode].concat();
    let mut program =
        folder.start_command(folder.command("prlimit", &arguments).env("SECRET", SECRET).env("MALLOC_ARENA_MAX", "4"));
    for _ in 0..setting("STRESS_DUMPS", 8) {
        let name = dump(&folder, &mut program);
        program.check(&name);
        assert_keeps_the_secret(&std::fs::read(folder.join(&name)).unwrap());
        std::fs::remove_file(folder.join(name)).unwrap();
    }
    wait_until("a moment without children", || program.children().is_empty());
    program.finish();
}

#[test]
fn tracked() {
    stress(built(), &[HEAPSTATS, "run"], &[], |_, program| program.dump());
}

#[test]
fn passive() {
    stress(built(), &[HEAPSTATS, "run", "--passive"], &[], |_, program| program.dump());
}

#[test]
fn without_ptrace() {
    stress(built(), &[HEAPSTATS, "run"], &["no-ptrace"], |_, program| program.dump());
}

#[test]
fn linked_in() {
    let folder = with_libraries();
    link(&folder, "programs/stress.c", "-DLINKED $shared");
    stress(folder, &[], &[], |_, program| program.dump());
}

#[test]
fn from_outside() {
    stress(built(), &[], &[], |_, program| program.dump_from_outside());
}

/// gdb interrupts the same calls as a signal does.
#[test]
fn from_cores() {
    stress(built(), &[], &["no-ptrace"], |folder, program| {
        folder.heapstats(&["dump", "--core", &program.core(), "-o", "from-core"]);
        "from-core".into()
    });
}
