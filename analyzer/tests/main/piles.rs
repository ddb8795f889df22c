//! A finding is about the place where one becomes many, and counts what repeats there.

use crate::sketch::{Sketch, Source};
use crate::support::*;
use crate::walks::Graph;
use heapstats_analyzer::{Basis, Diff};
use heapstats_format::facts::{MemoryKind, ResidentPart, RootRole};
use heapstats_format::{Fill, ObjectId};
use serde_json::Value;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

fn sentences(sketch: &Sketch) -> Vec<String> {
    sketch.save(&Folder::new(), "heap").findings().iter().map(ToString::to_string).collect()
}

/// Hangs so many objects below `source`, and returns them.
fn hang_many(
    sketch: &mut Sketch,
    source: impl Into<Source> + Copy,
    count: u64,
    [label, name]: [&str; 2],
    size: u64,
) -> Vec<ObjectId> {
    (0..count).map(|_| sketch.hang(source, label, name, size)).collect()
}

#[test]
fn the_pile_is_the_first_collection_unless_its_members_hold_far_larger_ones() {
    for (outer, inner, expected) in
        [(200, 10, "[items]: 200 × app::Outer, in .rows[items]"), (8, 250, "[items] → .rows[items]: 2,000 × app::Row")]
    {
        let mut sketch = Sketch::new(7, 0);
        let root = sketch.root("app::ALL", "static");
        for member in hang_many(&mut sketch, root, outer, ["[items]", "app::Outer"], 16) {
            hang_many(&mut sketch, member, inner, [".rows[items]", "app::Row"], KIB);
        }
        assert_eq!(sentences(&sketch), [format!("2.0 MiB (99%) is held by app::ALL → {expected}")]);
    }
}

#[test]
fn one_large_member_is_not_blamed_on_the_others() {
    let mut sketch = Sketch::new(7, 0);
    let mut last = sketch.root("app::CLIENTS", "static");
    for index in 0..1000 {
        let client = sketch.hang(last, if index == 0 { "" } else { ".next" }, "app::Client", 16);
        hang_many(&mut sketch, client, if index == 400 { 50 } else { 0 }, [".unsent[items]", "app::Write"], MIB);
        last = client.into();
    }
    assert_eq!(
        sentences(&sketch),
        ["50 MiB (99%) is held by app::CLIENTS → app::Client → … → .unsent[items]: 50 × app::Write"]
    );
}

#[test]
fn what_untyped_words_have_spread_over_several_paths_is_one_pile() {
    // Two workers reach connections through small handles. Timers reach a part of each of `timed` connections.
    let sentences_with = |roles: [Option<RootRole>; 2], timed: u64| {
        let mut sketch = Sketch::new(7, 0);
        for (name, role) in ["first", "second"].into_iter().zip(roles) {
            let root = sketch.root(name, "static");
            role.into_iter().for_each(|role| sketch.give_role(role));
            let [events, timers] = ["Events", "Timers"].map(|name| sketch.hang(root, "?", name, 64));
            for handle in hang_many(&mut sketch, events, 200, ["?", "Event"], 32) {
                let connection = sketch.hang(handle, "?", "Connection", 512);
                sketch.hang(connection, "?", "", 8 * KIB);
            }
            hang_many(&mut sketch, timers, timed, ["?", "Parser"], 4 * KIB);
        }
        sentences(&sketch)
    };
    let regions = || [RootRole::Region, RootRole::Region].map(Some);
    assert_eq!(sentences_with(regions(), 200), ["4.9 MiB (99%) is in 400 × Connection; the holder is not known"]);
    // Objects of which there are not as many are another population.
    assert_eq!(sentences_with(regions(), 100), ["3.3 MiB (81%) is probably held by Events: 400 × Connection"]);
    // Variables that have names keep their own.
    let named = sentences_with([None, None], 200);
    assert!(named.len() == 2 && named.iter().all(|it| it.ends_with(": 200 × Connection")), "{named:#?}");
}

#[test]
fn a_few_references_to_something_small_in_a_pile_are_no_second_index_of_it() {
    let mut sketch = Sketch::new(7, 0);
    let [root, runtime] =
        [("app::SESSIONS", "static"), ("exports", "local")].map(|(name, kind)| sketch.root(name, kind));
    let sessions = hang_many(&mut sketch, root, 100, ["[items]", "app::Session"], 64 * KIB);
    let module = sketch.hang(runtime, "|.module", "Module", 16);
    for &session in &sessions[..2] {
        let function = sketch.hang(session, ".callback", "Function", 64 * KIB);
        sketch.link(function, "|.receiver", sessions[2]);
        sketch.link(module, "|.all", function);
    }
    assert_eq!(sentences(&sketch), ["6.4 MiB (99%) is held by app::SESSIONS → [items]: 100 × app::Session"]);
}

#[test]
fn keys_values_and_their_table_are_one_pile() {
    let mut sketch = Sketch::new(7, 0);
    let root = sketch.root("app::CACHE", "static");
    let table = sketch.hang(root, ".entries", "Map", MIB);
    hang_many(&mut sketch, table, 1024, ["[keys]", "String"], KIB);
    hang_many(&mut sketch, table, 1024, ["[values]", "app::Page"], 2 * KIB);
    assert_eq!(sentences(&sketch), ["4.0 MiB (100%) is held by app::CACHE → .entries → [values]: 1,024 × app::Page"]);
}

#[test]
fn a_container_s_own_bytes_are_not_laid_to_the_few_things_in_it() {
    let mut sketch = Sketch::new(7, 0);
    let root = sketch.root("app::POINTS", "static");
    sketch.declare("Vec<Point>", "");
    let storage = sketch.hang(root, "~", "Vec<Point>", 8 * MIB);
    sketch.fill(storage, Fill { length: 65_536, capacity: 65_536 });
    hang_many(&mut sketch, storage, 5, ["[items].name", "String"], 16);
    assert_eq!(sentences(&sketch), ["8.0 MiB (100%) is held by app::POINTS: 1 × Vec<Point> of 65,536 items"]);
}

#[test]
fn a_list_of_many_types_has_one_path_for_each_whatever_their_order() {
    for seed in 0..20 {
        let (mut sketch, mut random) = (Sketch::new(7, 0), fastrand::Rng::with_seed(seed));
        let mut last = sketch.root("app::QUEUE", "static");
        for index in 0..300 {
            let (name, size) = if index % 3 == 0 {
                ("app::Upload", MIB)
            } else {
                (["app::Ping", "app::Close", "app::Open"][random.usize(..3)], 16)
            };
            last = sketch.hang(last, if index == 0 { ".head" } else { ".next" }, name, size).into();
        }
        assert_eq!(
            sentences(&sketch),
            ["100 MiB (100%) is held by app::QUEUE → .head: 100 × app::Upload"],
            "seed {seed}"
        );
    }
}

#[test]
fn roots_that_are_alike_make_a_pile_and_unrelated_ones_do_not() {
    let folder = Folder::new();
    let [old, new] = [20, 40].map(|count| {
        let mut sketch = Sketch::new(7, count);
        for number in 0..count {
            let root = sketch.root(&format!("app::job_{number:x}0::TABLE"), "static");
            sketch.hang(root, "", "Vec<u8>", MIB);
        }
        sketch.save(&folder, "heap")
    });
    assert_eq!(
        new.findings()[0].to_string(),
        "40 MiB (100%) is held by 40 statics like app::job_*::TABLE: 40 × Vec<u8>"
    );
    assert_eq!(
        Diff::new(&old, &new).growth()[0].to_string(),
        "+20 MiB held by 20 more statics like app::job_*::TABLE: 20 more Vec<u8>"
    );

    let mut sketch = Sketch::new(7, 0);
    let data = sketch.root("data of server", "static");
    sketch.give_role(RootRole::Region);
    (1..=20).for_each(|number| _ = sketch.hang(data, "?", &format!("Table{number}"), MIB));
    assert_eq!(sentences(&sketch), [""; 0]);
}

#[test]
fn a_heap_that_grew_a_little_everywhere_has_grown() {
    let folder = Folder::new();
    for (name, size) in [("old", KIB), ("new", MIB)] {
        let mut sketch = Sketch::new(7, size);
        for (one, other) in ('a'..='j').flat_map(|one| ('a'..='j').map(move |other| (one, other))) {
            let root = sketch.root(&format!("app::{one}{other}"), "static");
            sketch.hang(root, "", "Vec<u8>", size);
        }
        sketch.save(&folder, name);
    }
    let text = folder.heapstats(&["diff", "old", "new"]);
    assert!(text.starts_with("+100 MiB in larger Vec<u8>, the most at app::"), "{text}");
    assert!(
        folder.heapstats(&["diff", "old", "new", "--focus", "none"]).starts_with("What grew does not pass the filter.")
    );
    assert!(folder.heapstats(&["diff", "new", "old"]).starts_with("Nothing grew."));
}

#[test]
fn a_diff_says_when_its_dumps_were_read_differently() {
    let folder = Folder::new();
    for (name, root, type_name) in [("typed", "app::ROWS", "app::Row"), ("untyped", "ROWS", "")] {
        let mut sketch = Sketch::new(7, 0);
        let root = sketch.root(root, "static");
        sketch.hang(root, "", type_name, MIB);
        sketch.save(&folder, name);
    }
    assert!(folder.heapstats(&["diff", "untyped", "typed"]).contains("note: The dumps were read differently"));
    assert!(folder.json(&["diff", "typed", "typed"])["read_differently"].is_null());
}

#[test]
fn code_does_not_outrank_a_pile() {
    let mut sketch = Sketch::new(7, 0);
    let root = sketch.root("app::ROWS", "static");
    hang_many(&mut sketch, root, 10, ["[items]", "app::Row"], MIB);
    for (kind, bytes) in [(MemoryKind::Code, 50 * MIB), (MemoryKind::Heap, 10 * MIB)] {
        let mut part = ResidentPart::new(kind, "server", "");
        (part.resident, part.proportional) = (bytes, bytes);
        sketch.facts.resident.push(part);
    }
    assert!(
        matches!(&sentences(&sketch)[..], [pile, code] if pile.contains("app::ROWS") && code.contains("50 MiB (83%) is code"))
    );
}

#[test]
fn no_budget_counts_the_garbage_of_any_collector() {
    let folder = Folder::new();
    for (name, garbage) in [("old", 0), ("new", 8)] {
        let mut sketch = Sketch::new(7, garbage);
        let root = sketch.root("app::ROWS", "static");
        sketch.hang(root, "", "app::Row", KIB);
        (0..garbage).for_each(|_| _ = sketch.object("app::Reply", MIB));
        sketch.facts.collected.push(ObjectId(0)..ObjectId(1 + garbage as u32));
        sketch.save(&folder, name);
    }
    folder.heapstats(&["check", "old", "new", "--max-total=2KiB", "--max-growth=0", "--max-unreachable=0"]);
    assert!(
        folder
            .heapstats(&["diff", "old", "new"])
            .starts_with("+8.0 MiB unreachable garbage, the most in 8 × app::Reply")
    );
}

#[test]
fn between_dumps_the_holder_is_the_one_whose_references_multiplied() {
    let folder = Folder::new();
    let [old, new] = [100, 200].map(|count| {
        let mut sketch = Sketch::new(7, count);
        let [newest, worker] =
            [("app::NEWEST", "static"), ("app::serve::index", "local")].map(|(name, kind)| sketch.root(name, kind));
        sketch.give_thread("pool-1");
        let items = hang_many(&mut sketch, worker, count, ["[values]", "app::Item"], 64 * KIB);
        items.windows(2).for_each(|pair| sketch.link(pair[1], ".older", pair[0]));
        sketch.link(newest, "", items[items.len() - 1]);
        sketch.save(&folder, "heap")
    });
    assert!(
        new.findings()[0].to_string().contains("is shared by app::NEWEST and 1 other holder"),
        "{}",
        new.findings()[0]
    );
    let diff = Diff::new(&old, &new);
    assert_eq!(
        diff.growth()[0].to_string(),
        "+6.2 MiB shared by app::serve::index → [values] and 1 other holder: 100 more app::Item"
    );
    assert_eq!(
        (diff.growth()[0].evidence.basis, &*diff.growth()[0].evidence.lines[2]),
        (Some(Basis::Shared), "    also held by app::NEWEST")
    );
    assert!(diff.growth()[0].evidence.trace.iter().all(|step| step.bytes == diff.bytes()));
}

#[test]
fn the_links_between_peers_do_not_make_one_table_the_holder_of_another() {
    let folder = Folder::new();
    let [old, new] = [1, 4].map(|length| {
        let mut sketch = Sketch::new(7, length);
        let [one, other] = ["app::ONE", "app::OTHER"].map(|name| {
            let table = sketch.root(name, "static");
            let mut items = hang_many(&mut sketch, table, 20, ["[items]", "app::Item"], 64 * KIB);
            (0..20 * length as usize)
                .for_each(|at| items.push(sketch.hang(items[at], ".chain", "app::Item", 64 * KIB)));
            items
        });
        for (&one, &other) in one.iter().zip(&other) {
            sketch.link(one, ".newer", other);
            sketch.link(other, ".newer", one);
        }
        sketch.save(&folder, "heap")
    });
    let diff = Diff::new(&old, &new);
    assert_eq!(diff.growth().iter().map(|it| it.bytes).sum::<u64>(), diff.bytes() as u64);
    assert!(diff.growth().iter().all(|it| !it.path.contains(".newer")), "{:#?}", diff.growth());
}

#[test]
fn new_objects_are_not_blamed_for_what_one_of_their_peers_leads_to() {
    let folder = Folder::new();
    let [old, new] = [1, 3].map(|round| {
        let mut sketch = Sketch::new(7, round);
        let [getters, other] = ["app::GETTERS", "lib::OTHER"].map(|name| sketch.root(name, "static"));
        let first = hang_many(&mut sketch, getters, 20 * round, ["[items]", "app::Getter"], 64)[0];
        // It is shared, so that no getter retains it.
        let loader = sketch.hang(first, ".loader", "app::Loader", 64);
        sketch.link(other, "|.loader", loader);
        hang_many(&mut sketch, loader, 100 * round, [".cache[values]", "app::Order"], 64 * KIB);
        sketch.save(&folder, "heap")
    });
    let growth = Diff::new(&old, &new).growth()[0].to_string();
    assert!(growth.contains(".cache[values]") && growth.ends_with(": 200 more app::Order"), "{growth}");
}

/// Checks that the first of `findings` has these `words` in its sentence, and those `below` in its evidence.
#[track_caller]
fn assert_first(findings: &Value, words: &[&str], below: &[&str]) {
    let (sentence, evidence) = (findings[0]["sentence"].as_str().unwrap(), findings[0]["evidence"].to_string());
    let has_all = words.iter().all(|it| sentence.contains(it)) && below.iter().all(|it| evidence.contains(it));
    assert!(has_all, "{words:?}, {below:?}: {sentence}\n{:#}", findings[0]["evidence"]);
}

/// The findings of a report on the `program`, and those of a diff once it has gone on for a step. All can be walked.
fn findings_and_growth(folder: &Folder, mut program: Running) -> [Value; 2] {
    std::fs::rename(folder.join(program.dump_from_outside()), folder.join("before")).unwrap();
    program.proceed();
    let dump = program.dump_from_outside();
    let all = [folder.report(&dump)["suspects"].take(), folder.json(&["diff", "before", &dump])["growth"].take()];
    all.iter().for_each(|findings| Graph::read(folder, &dump).assert_traces_walk(findings));
    all
}

#[test]
fn pythons_piles_have_the_step_that_is_their_cause() {
    let cases: [(&str, &[&str], &[&str]); 5] = [
        (
            "failures",
            &["held by __main__.FAILED → list → [items]: ", "KeyError, in .__traceback__ → … → .page"],
            &[".tb_frame"],
        ),
        ("one_error", &["held by __main__.TIMEOUT → TimeoutError → .__traceback__: ", "traceback"], &[".page"]),
        (
            "waiters",
            &["held by __main__.GATE → ", "._waiters → [items]: ", "Future, with ", "coroutine "],
            &["_asyncio.Task"],
        ),
        ("plugins", &["modules like plugin_*: ", "bytes"], &[]),
        ("exit_hooks", &["Mailer"], &["Mailer"]),
    ];
    for (case, words, below) in cases {
        let folder = Folder::new();
        let program =
            folder.start_command(folder.command("/usr/bin/python3", &[]).arg(fixture("python/piles.py")).arg(case));
        for findings in findings_and_growth(&folder, program) {
            assert_first(&findings, words, below);
            assert!(!findings[0]["sentence"].to_string().contains("INNOCENT"), "{case}: {findings}");
        }
    }
}

#[test]
fn c_s_piles_are_not_laid_to_a_bystander() {
    let folder = Folder::new();
    let cases: [(&str, &str, &[&str]); 5] = [
        ("ring", "-g", &["by peers → peer → … → .unsent[items]", " packet"]),
        ("tree", "-s", &["probably held by TopRegion"]),
        ("owners", "-g", &["unreachable", " invoice"]),
        ("stream", "-g", &["unreachable"]),
        ("option", "-s", &["the holder is not known"]),
    ];
    for (case, flag, words) in cases {
        folder.build("gcc", "piles.c", &[flag, "-rdynamic"]);
        let program = folder.start_command(&mut folder.command("./program", &[case]));
        findings_and_growth(&folder, program).iter().for_each(|findings| assert_first(findings, words, &[]));
    }
}

#[test]
fn two_emitters_are_not_joined_into_one() {
    let folder = Folder::new();
    let program = "globalThis.outer = new events.EventEmitter(); \
        { const inner = new events.EventEmitter().setMaxListeners(0); \
          outer.on('open', () => { const rows = new Array(2000).fill(0.5); inner.on('close', () => rows) }) } \
        for (let n = 0; n < 1000; n++) outer.emit('open'); v8.writeHeapSnapshot('snapshot')";
    folder.run("node", &["-e", program]);
    folder.heapstats(&["convert", "snapshot", "-o", "image"]);
    let findings = &folder.report("snapshot")["suspects"];
    assert_first(
        findings,
        &[".outer → ._events → .open → EventEmitter → ._events → .close → [items]: 1,000 × Function"],
        &[".rows"],
    );
    Graph::read(&folder, "image").assert_traces_walk(findings);
}
