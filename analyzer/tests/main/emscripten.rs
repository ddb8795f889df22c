//! Modules from the stock Emscripten, in Node and in a worker of Chromium.

use crate::support::*;
use serde_json::Value;

/// Builds `fixtures/programs/SOURCE` into `NAME.js` and `NAME.wasm`.
fn build(folder: &Folder, source: &str, name: &str, is_linked: bool, flags: &[&str]) {
    let (source, script) = (fixture("programs").join(source).display().to_string(), format!("{name}.js"));
    let option = is_linked.then(|| folder.heapstats(&["emscripten"]));
    let language: &[&str] = if source.ends_with(".c") { &[] } else { &["-std=c++17"] };
    let arguments =
        [&[&*source, "-g", "-O2", "-o", &script], language, &Vec::from_iter(option.as_deref().map(str::trim)), flags];
    folder.run(if language.is_empty() { "emcc" } else { "em++" }, &arguments.concat());
}

/// Starts the module after the manual's recipe for saving its memory.
fn start(folder: &Folder) -> Running<'_> {
    let [.., recipe] = examples::<2>("emscripten.md", "js");
    // Debian's Emscripten takes a Node that has `fetch` for a browser.
    folder.start_command(
        &mut folder.command("node", &["-e", &format!("{recipe} delete globalThis.fetch; require('./app.js')")]),
    )
}

#[test]
fn programs_that_weigh_themselves() {
    let folder = Folder::new();
    for (source, flag) in [("typed.c", "-gseparate-dwarf"), ("typed.cpp", "-O0"), ("typed.cpp", "-sMALLOC=emmalloc")] {
        build(&folder, source, "app", true, &["-sINITIAL_MEMORY=64MB", flag]);
        let report = start(&folder).check("dump.bin");
        assert!(number(&report["typed_bytes"]) * 100 > number(&report["bytes"]) * 99, "{:#}", report["types"]);
    }
    let sql =
        "SELECT count(*) AS buttons FROM fields WHERE type = 'app::Button' AND field = '.color' AND value LIKE 'xxx%'";
    assert_eq!(folder.json(&["query", "--values", "dump.bin", sql])[0]["buttons"], 300);
    folder.refuses(&["query", "dump.bin", sql], "give --values to the command");
    // Without its module a dump still adds up, and says what is missing.
    folder.run("sh", &["-c", "mv app.wasm moved.wasm; head -c 100000 dump.bin > cut"]);
    let (untyped, typed) = (folder.report("dump.bin"), folder.json(&["dump.bin", "--exe", "moved.wasm"]));
    assert!(untyped["notes"].to_string().contains("--exe") && untyped["bytes"] == typed["bytes"]);
    assert!(named(&typed["roots"], "app::list", "retained") > 0);
    folder.refuses(&["cut"], "truncated");
    folder.refuses(&["dump.bin", "--exe", "app.js"], "not a WebAssembly module");
}

#[test]
fn a_saved_memory_needs_no_rebuild() {
    let folder = Folder::new();
    for source in ["typed.c", "typed.cpp"] {
        folder.run("sh", &["-c", "[ ! -e app.wasm ] || mv app.wasm other.wasm"]);
        build(&folder, source, "app", false, &["-sINITIAL_MEMORY=64MB", "-DUSABLE"]);
        let mut program = start(&folder);
        // The memory does not say which calls are in progress.
        program
            .claims
            .iter_mut()
            .for_each(|claim| *claim = claim.replace("main::local (thread main)", "stack of thread main"));
        folder.heapstats(&["dump", "--wasm-memory", "memory.bin", "--exe", "app.wasm"]);
        assert!(program.check("dump.bin")["notes"].to_string().contains("need not be leaked"));
    }
    folder.refuses(&["dump", "--wasm-memory", "memory.bin", "--exe", "other.wasm"], "not the module that ran");
    folder.refuses(&["dump", "--wasm-memory", "app.js", "--exe", "app.wasm"], "no heap of dlmalloc");
}

#[test]
fn a_tiny_file_that_claims_a_huge_memory_is_refused() {
    let folder = Folder::new();
    // The version, twelve empty fields and lists, 4 GiB of pages, and no runs.
    let numbers = [&[1], &[0; 12][..], &[1 << 20, 0]].concat().into_iter().flat_map(u32::to_le_bytes);
    let whole: Vec<u8> = heapstats_format::WASM_MAGIC.iter().copied().chain(numbers).collect();
    folder.write("corrupt", [&whole[..], b"rest"].concat());
    folder.write("whole", whole);
    folder.refuses_within(1024, &["corrupt"], "truncated or corrupt");
    folder.refuses_within(1024, &["whole"], "no room for its memory of 4");
}

fn assert_names_the_culprit(report: &Value) {
    let sentence = report["suspects"][0]["sentence"].as_str().unwrap();
    assert!(sentence.contains("is held by made → [values].pixels"), "{sentence}");
    assert!(report["notes"][0].as_str().unwrap().starts_with("An allocation of"), "{}", report["notes"]);
}

#[test]
fn hooks_see_each_call_and_a_failed_malloc_dumps_once() {
    let folder = Folder::new();
    let flags =
        ["-sMODULARIZE", "-sALLOW_MEMORY_GROWTH", "-sMAXIMUM_MEMORY=128MB", "-sEXPORTED_FUNCTIONS=_malloc,_free"];
    build(&folder, "thumbnails.cpp", "thumbnails", true, &flags);
    let counted: Value = serde_json::from_str(&folder.node("peers/hooks.mjs", &[])).unwrap();
    let dumps = Vec::from_iter(folder.names().into_iter().filter(|name| name.starts_with("heap.dump.")));
    assert_eq!(dumps, [format!("heap.dump.{}.1", counted["pid"])]);
    let report = folder.report(&dumps[0]);
    assert_eq!([&report["bytes"], &report["objects"]], [&counted["bytes"], &counted["objects"]]);
    assert_names_the_culprit(&report);
}

/// A fixed memory makes the runtime abort. One that grows ends at 2 GiB, which no array in a browser can hold.
#[test]
fn a_worker_that_runs_out_of_memory() {
    let folder = Folder::new();
    for (flag, thumbnail, least) in
        [("-sINITIAL_MEMORY=32MB", "5000", 20 << 20), ("-sALLOW_MEMORY_GROWTH", "4000000", 2000 << 20)]
    {
        build(&folder, "thumbnails.cpp", "thumbnails", true, &[flag]);
        folder.node("peers/worker.mjs", &[thumbnail]);
        let report = folder.report("posted.bin");
        assert_names_the_culprit(&report);
        assert!(named(&report["roots"], "made", "retained") > least && number(&report["unreachable_bytes"]) < 1000);
    }
}
