//! Sampled allocation stacks, against a program that says which function made how much.

use crate::support::*;
use serde_json::Value;

const MIB: f64 = (1 << 20) as f64;

/// The bytes of the `sites` in `function`.
fn made(sites: &Value, function: &str) -> f64 {
    let own = sites.as_array().unwrap().iter().filter(|site| site["function"] == function);
    own.map(|site| number(&site["bytes"]) as f64).sum()
}

fn sentences(findings: &Value) -> String {
    findings.as_array().unwrap().iter().map(|finding| finding["sentence"].as_str().unwrap().to_owned() + "\n").collect()
}

/// `sites.c:LINE`, for the line that has a comment on `function`.
fn line_of(function: &str) -> String {
    let source = std::fs::read_to_string(fixture("programs/sites.c")).unwrap();
    format!("sites.c:{}", 1 + source.lines().position(|line| line.contains(&format!("line of {function} "))).unwrap())
}

/// Each function's bytes are within six standard deviations of what `program` claims, at that `interval`.
fn assert_shares(program: &Running, report: &Value, interval: f64) {
    let claims = program.claims.iter().filter_map(|line| line.strip_prefix("made ")?.split_once(' '));
    let claims: Vec<(&str, f64)> = claims.map(|(function, bytes)| (function, bytes.parse().unwrap())).collect();
    for &(function, bytes) in &claims {
        let found = made(&report["sites"], function);
        assert!((found - bytes).abs() <= 6.0 * (bytes * interval).sqrt(), "{function}: {found}, not {bytes}");
    }
    assert!(claims.len() == 8 && sum(&report["sites"], "bytes") == number(&report["bytes"]), "{}", report["sites"]);
    assert_eq!(["only_passing", "checked_malloc"].map(|function| made(&report["sites"], function)), [0.0; 2]);
}

#[test]
fn with_symbols_alone_each_function_gets_its_share_by_every_way() {
    let folder = Folder::new();
    folder.build("gcc", "sites.c", &["-fomit-frame-pointer"]);
    let mut program = folder.start(&["--sample", "16KiB", "./program"]);
    folder.heapstats(&["dump", "--core", &program.core(), "-o", "from-core"]);
    let reports = [program.dump(), program.dump_from_outside(), "from-core".into()].map(|dump| folder.report(&dump));
    assert_shares(&program, &reports[0], 16384.0);
    assert!(reports.iter().all(|report| report["sites"] == reports[0]["sites"]));
    let said = sentences(&reports[0]["suspects"]);
    assert!(said.contains("128-byte block, made in fill_queue\n"), "{said}");
    assert!(said.contains("leaked, the most in 3,072 × 4096-byte block, made in lose_buffers\n"), "{said}");
    let root = reports[0]["roots"].as_array().unwrap().iter().find(|root| root["name"] == "cache").unwrap();
    assert_eq!(made(&root["sites"], "refresh_cache"), 8.0 * MIB);

    // Sampling changes no size.
    let mut unsampled = folder.start(&["--sample", "0", "./program"]);
    let without = folder.report(&unsampled.dump());
    assert!(without["sites"] == Value::Array(Vec::new()) && !sentences(&without["suspects"]).contains("made in"));
    assert_eq!([&without["bytes"], &without["objects"]], [&reports[0]["bytes"], &reports[0]["objects"]]);
    folder.refuses(&["export", "--format", "folded", "--stacks", &unsampled.dump()], "no allocation stacks");
}

#[test]
fn sampling_every_block_is_exact_and_the_stacks_are_whole() {
    let folder = Folder::new();
    folder.build("gcc", "sites.c", &[]);
    let mut program = folder.start(&["--sample", "1", "./program"]);
    let dump = program.dump();
    assert_shares(&program, &folder.report(&dump), 0.001);
    let folded = folder.heapstats(&["export", "--format", "folded", "--stacks", &dump]);
    for stack in [
        r"(?m)^_start;.*;main;fill_queue;checked_malloc;128-byte block 16777216$",
        r"(?m)^[^;]+;[^;]+;thread_main;in_thread;64-byte block 4194304$",
        r"(?m)^(recurse;){100,}below_alloca;2048-byte block 4194304$",
        r"(?m)handle;in_handler;1024-byte block 4194304$",
    ] {
        assert!(regex::Regex::new(stack).unwrap().is_match(&folded), "{stack}: {folded}");
    }
    let picture = folder.read(&format!("plots/allocated.{}.svg", program.child.id()));
    assert!(
        roxmltree::Document::parse_with_options(
            &picture,
            roxmltree::ParsingOptions { allow_dtd: true, ..<_>::default() }
        )
        .is_ok()
    );
    assert!(picture.contains("lose_buffers (12,582,912 bytes"));

    let total = format!("of {}B total", folder.report(&dump)["bytes"]);
    for (option, has_paths) in [(&[][..], true), (&["--stacks"], false)] {
        folder.heapstats(&[&["export", "--format", "pprof", &dump, "-o", "profile"], option].concat());
        let top = folder.run("go", &["tool", "pprof", "-top", "-cum", "-unit=B", "-symbolize=none", "profile"]);
        let has = |name: &str| top.lines().any(|line| line.contains(" 16777216B ") && line.ends_with(name));
        assert!(top.contains(&total) && has(" fill_queue") && has(" queue") == has_paths, "{top}");
    }
}

#[test]
fn a_stripped_virtual_function_goes_by_its_class_unless_it_has_several() {
    for placement in ["-pie", "-no-pie"] {
        let folder = Folder::new();
        folder.compile("g++", "virtuals.cpp", "full", &[placement]);
        folder.run("strip", &["full", "-o", "program"]);
        let sites = folder.report(&folder.start(&["--sample", "32KiB", "./program"]).dump())["sites"].take();
        for (at, function, symbol) in
            [(0, Some("mail::Mime::{virtual 1}"), "mail::Mime::parse"), (1, None, "mail::Reader::copy")]
        {
            let offset = format!("{:#x}", number(&sites[at]["offset"]));
            assert!(folder.run("addr2line", &["-fC", "-e", "full", &offset]).starts_with(symbol), "{sites:#}");
            assert_eq!(sites[at]["function"].as_str(), function, "{placement}");
        }
    }
}

#[test]
fn a_stripped_program_is_named_later_from_its_image() {
    let folder = Folder::new();
    folder.compile("gcc", "sites.c", "full", &["-g", "-Wl,--build-id"]);
    folder.compile("gcc", "sites.c", "other", &["-g", "-O1", "-Wl,--build-id"]);
    folder.run("strip", &["full", "-o", "program"]);
    let dump = folder.start(&["--sample", "32KiB", "./program"]).dump();
    let report = folder.report(&dump);
    let site = &report["sites"][0];
    assert!(site["function"].is_null() && site["module"] == "program", "{site}");
    assert!(folder.run("readelf", &["-n", "full"]).contains(site["build_id"].as_str().unwrap()));
    let offset = format!("{:#x}", number(&site["offset"]));
    assert!(folder.run("addr2line", &["-f", "-e", "full", &offset]).starts_with("checked_malloc"));
    assert!(sentences(&report["suspects"]).contains(&format!("made in program+{offset}, called from program+0x")));

    folder.run(
        "sh",
        &[
            "-ec",
            "rm program; mkdir right wrong; objcopy --only-keep-debug full right/program.debug; mv other wrong/program",
        ],
    );
    let named = folder.json(&[&dump, "--debug-dir", "right"]);
    assert!(sentences(&named["suspects"]).contains(&format!("made in push ({})", line_of("push"))), "{named}");
    let folded = folder.heapstats(&["export", "--format", "folded", "--stacks", &dump, "--debug-dir", "right"]);
    assert!(folded.contains(";main;fill_queue;push;checked_malloc;"), "{folded}");
    let unnamed = folder.json(&[&dump, "--debug-dir", "wrong"]);
    assert!(unnamed["sites"] == report["sites"] && unnamed["notes"].to_string().contains("another build"), "{unnamed}");
}

#[test]
fn a_diff_names_the_site_that_grew_and_not_one_that_churns() {
    let folder = Folder::new();
    folder.build("gcc", "sites.c", &["-g1"]);
    let mut program = folder.start(&["./program"]);
    let old = program.dump();
    program.proceed();
    let new = program.dump();
    let diff = folder.json(&["diff", &old, &new]);
    assert!(
        sentences(&diff["growth"]).contains(&format!(", made in push ({})", line_of("push"))),
        "{}",
        diff["growth"]
    );
    assert_eq!(made(&diff["growth"][0]["sites"], "push"), 16.0 * MIB);
    assert!(made(&diff["sites"], "push") > 6.0 * MIB && made(&diff["sites"], "refresh_cache") < 8.0 * MIB);
    assert!(folder.heapstats(&[&old, &new]).contains("131,072 more 128-byte block, made in push"));
    assert!(folder.heapstats(&["why", &new, "512-byte block"]).contains(&line_of("refresh_cache")));
}

#[test]
fn the_standard_library_is_never_the_site() {
    let folder = Folder::new();
    for (compiler, source, flag, place) in [
        ("rustc", "sites.rs", "-Cdebuginfo=0", "Archive::file_away; the holder is not known\n"),
        (
            "rustc",
            "sites.rs",
            "-Cdebuginfo=line-tables-only",
            "Archive::file_away (sites.rs:11); the holder is not known\n",
        ),
        ("g++", "sites.cpp", "-O0", "Archive::file_away\n"),
        ("clang++", "sites.cpp", "-g", "Archive::file_away (sites.cpp:9)\n"),
    ] {
        folder.build(compiler, source, &[flag]);
        let said = sentences(&folder.report(&folder.start(&["./program"]).dump())["suspects"]);
        assert!(said.contains(&format!(", made in {place}")), "{compiler} {flag}: {said}");
    }
}

#[test]
fn a_library_gets_no_blame_for_one_that_was_unloaded() {
    let folder = Folder::new();
    folder.build("gcc", "sites.c", &[]);
    let source = "#include <stdlib.h>\n__attribute__((noinline)) void NAME(void) { void *volatile block = malloc(9 << 20); }\n\
                  void work(void) { NAME(); }";
    folder.write("plugin.c", source);
    for name in ["culprit", "witness"] {
        folder.run("gcc", &["-shared", "-fPIC", "-Wl,--build-id", &format!("-DNAME={name}"), "plugin.c", "-o", name]);
    }
    let mut program = folder.start(&["./program", "./culprit", "./witness"]);
    let dump = program.dump();
    let folded = folder.heapstats(&["export", "--format", "folded", "--stacks", &dump]);
    assert!(
        program.claims[0] == "same_address 1" && !folded.contains("witness") && folded.contains("unloaded"),
        "{folded}"
    );
}

#[test]
fn sites_tell_apart_structs_that_look_alike() {
    let folder = Folder::new();
    folder.build("gcc", "twins.c", &["-g"]);
    for (interval, expected) in [("16KiB", [20_000, 0, 20_000, 0]), ("0", [0; 4])] {
        let report = folder.report(&folder.start(&["--sample", interval, "./program"]).dump());
        let count = |name: &str| {
            let rows = report["types"].as_array().unwrap().iter();
            let rows = rows.filter(|row| row["name"].as_str().unwrap().split(' ').next() == Some(name));
            rows.map(|row| number(&row["count"])).sum::<u64>()
        };
        // The mixed ones have two makers, so they stay untyped.
        assert_eq!(["order", "invoice", "ticket", "receipt"].map(count), expected, "{}", report["types"]);
    }
}

#[test]
fn with_symbols_alone_another_crate_is_not_the_site() {
    let folder = Folder::new();
    folder.write("padding.rs", "#[inline(never)] pub fn pad(size: usize) -> Vec<u8> { vec![1; size] }");
    let source = "#[inline(never)] fn keep_row(rows: &mut Vec<Vec<u8>>) { rows.push(padding::pad(4000)) }
        fn main() {
            let mut rows = Vec::new();
            (0..5000).for_each(|_| keep_row(&mut rows));
            println!(\"ready\");
            std::hint::black_box((std::io::stdin().lines().next(), &rows));
        }";
    folder.write("shop.rs", source);
    folder.run("rustc", &["-O", "--crate-type=lib", "padding.rs"]);
    folder.run("rustc", &["-O", "--edition=2021", "--extern=padding=libpadding.rlib", "shop.rs", "-o", "program"]);
    let said = sentences(&folder.report(&folder.start(&["./program"]).dump())["suspects"]);
    assert!(said.contains(", made in shop::keep_row"), "{said}");
}
