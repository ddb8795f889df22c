//! Growth is only what grew, however the holders change. The truth is what each test has planted.

use crate::sketch::Sketch;
use crate::support::*;
use heapstats_analyzer::{Budgets, Diff, Summary, Timeline};

const STORES: usize = 4;
const RECORD_BYTES: u64 = 1000;
/// More than all the small objects together that hold the stores in one dump.
const HOLDER_BYTES: u64 = 400;

/// What a comparison has to go by.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Evidence {
    /// Types, in two runs of a program.
    Names,
    /// Addresses, in one process without debug info.
    Addresses,
    Both,
}

/// A dump in which store `n` has `records[n]` records, and is held in whichever ways `random` likes.
fn dump(random: &mut fastrand::Rng, records: &[u64], evidence: Evidence, number: u64) -> Sketch {
    let mut sketch = Sketch::new(if evidence == Evidence::Names { 100 + number } else { 7 }, 1000 * number);
    let typed = |name: &str| if evidence == Evidence::Addresses { String::new() } else { name.into() };
    for (index, &count) in (0..).zip(records) {
        sketch.address = (index + 1) << 32;
        let store = sketch.object(&typed(&format!("app::Store{index}")), 64 + 8 * index);
        let list = sketch.hang(store, &typed(".records"), &typed("Vec<String>"), 32);
        (0..count).for_each(|_| _ = sketch.hang(list, &typed("[items]"), &typed("String"), RECORD_BYTES));
        for way in random.choose_multiple(0..5, 3).into_iter().take(random.clone().usize(1..=3)) {
            let (root, kind, label, via) = match way {
                0 => ("app::STATE", "static", ".store", None),
                1 => ("app::IN_FLIGHT", "static", ".borrowed", Some("app::Request")),
                2 => ("app::serve::local", "local", "", None),
                3 => ("runtime::poll::task", "local", ".captured", Some("task app::handle")),
                _ => ("runtime::QUEUE", "static", "|.slots.value", Some("runtime::Slot")),
            };
            let root = sketch.root(&format!("{}{index}", typed(root) + ["a", "b", "c", "d", "e"][way]), kind);
            let source = via.map_or(root, |name| sketch.hang(root, "", &typed(name), 24).into());
            sketch.link(source, &typed(label), store);
        }
    }
    sketch
}

#[test]
fn no_finding_claims_more_than_grew() {
    let (folder, mut moved, mut named) = (Folder::new(), 0, 0);
    for seed in 0..450 {
        let mut random = fastrand::Rng::with_seed(seed);
        let evidence = [Evidence::Names, Evidence::Addresses, Evidence::Both][seed as usize % 3];
        // Some heaps are so large that only a sample of their addresses is kept.
        let scale = if seed % 50 < 3 { 30 } else { 1 };
        let before: Vec<u64> = (0..STORES).map(|_| scale * random.u64(200..400)).collect();
        let changes: Vec<i64> = (0..STORES).map(|_| scale as i64 * [0, 0, -50, 70][random.usize(..4)]).collect();
        let after: Vec<u64> = before.iter().zip(&changes).map(|(count, &by)| count.saturating_add_signed(by)).collect();
        let old = dump(&mut random, &before, evidence, 1).save(&folder, "old");
        let new = dump(&mut random, &after, evidence, 2).save(&folder, "new");
        let (diff, case) = (Diff::new(&old, &new), format!("seed {seed}, {evidence:?}, {changes:?}"));

        let sum = |sign: i64| diff.paths().iter().map(|path| (sign * path.bytes()).max(0) as u64).sum::<u64>();
        let planted = |sign: i64| changes.iter().map(|by| (sign * by).max(0) as u64 * RECORD_BYTES).sum::<u64>();
        assert_eq!(sum(1) as i64 - sum(-1) as i64, new.bytes() as i64 - old.bytes() as i64, "{case}");
        // A sample may miss the few small objects at the head of each store.
        let slack = 2 * HOLDER_BYTES;
        assert!(sum(1) <= planted(1) + slack && sum(-1) <= planted(-1) + slack, "{case}: {:#?}", diff.paths());
        let claimed: u64 = diff.growth().iter().map(|growth| growth.bytes).sum();
        assert!(claimed <= planted(1) + slack, "{case}: {:#?}", diff.growth());
        if evidence != Evidence::Addresses {
            let found = diff.growth().iter().filter(|growth| growth.bytes > slack);
            let found: Vec<_> =
                found.map(|growth| (growth.path.ends_with(".records → [items]"), growth.bytes)).collect();
            let grown = changes.iter().filter(|&&by| by > 0).map(|&by| (true, by as u64 * RECORD_BYTES));
            assert_eq!(found, Vec::from_iter(grown), "{case}: {:#?}", diff.growth());
            named += found.len();
        }
        moved += usize::from(diff.roots().iter().any(|root| root.bytes() > (planted(1) + slack) as i64));
    }
    assert!(moved > 300 && named > 200, "the samples are trivial: {moved}, {named}");
}

#[test]
fn the_timeline_the_budget_and_the_picture_see_only_what_grew() {
    for (seed, evidence) in (0..20).zip([Evidence::Addresses, Evidence::Both].into_iter().cycle()) {
        let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(seed));
        let mut take = |number| dump(&mut random, &[3000, 100 * number], evidence, number);
        let dumps: Vec<Summary> = (1..=5).map(|number| take(number).save(&folder, &format!("dump.{number}"))).collect();
        let is_planted = |bytes: u64| bytes.abs_diff(400 * RECORD_BYTES) <= HOLDER_BYTES;

        let trends = Timeline::new(dumps.clone()).unwrap().trends();
        assert!(matches!(&trends[..], [trend] if is_planted(trend.growth.bytes)), "seed {seed}: {trends:#?}");
        // The command keeps less of each dump in a long series.
        let report = folder.json(&["dump.1", "dump.2", "dump.3", "dump.4", "dump.5"]);
        assert!(is_planted(sum(&report["growing"], "bytes")), "seed {seed}: {:#}", report["growing"]);
        let verdict = Budgets::new().max_growth(0).check(&dumps).unwrap().remove(0).to_string();
        assert!(verdict.contains("; +391 KiB "), "seed {seed}: {verdict}");

        folder.heapstats(&["diff", "dump.1", "dump.5"]);
        let picture = folder.read("diff.7.svg");
        let width = picture.split("grew (").nth(1).unwrap().split(' ').next().unwrap().replace(',', "");
        assert!(is_planted(width.parse().unwrap()), "seed {seed}: {width}");
    }
}

#[test]
fn a_long_timeline_has_every_dump_in_little_more_memory() {
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(1));
    let mut names = Vec::from_iter((1..=90).map(|number| {
        let mut sketch = dump(&mut random, &[300, 10 * number], Evidence::Both, number);
        let root = sketch.root("app::KINDS", "static");
        (0..1500).for_each(|kind| _ = sketch.hang(root, &format!(".field{kind}"), &format!("app::Kind{kind}"), 200));
        sketch.save(&folder, &format!("dump.{number}"));
        format!("dump.{number}")
    }));
    let peak = |names: &[String]| {
        let arguments = ["-f", "%M", "-o", "peak", HEAPSTATS, "--json"].into_iter().chain(names.iter().map(|it| &**it));
        let report: serde_json::Value = folder.run("time", &Vec::from_iter(arguments)).parse().unwrap();
        (folder.read("peak").trim().parse::<u64>().unwrap(), report)
    };
    let (short, _) = peak(&names[..30]);
    random.shuffle(&mut names);
    let (long, report) = peak(&names);
    assert!(long < short * 5 / 4, "{short} KiB for 30 dumps, and {long} for 90");
    assert!(sum(&report["growing"], "bytes").abs_diff(890 * RECORD_BYTES) <= HOLDER_BYTES, "{:#}", report["growing"]);
    let profile = folder.read("blocks_per_type.7.hp");
    let counts = |name| Vec::from_iter(profile.lines().filter_map(|line| line.strip_prefix(name)?.parse::<u64>().ok()));
    assert_eq!(
        (counts("String "), counts("Kind1499 ")),
        (Vec::from_iter((1..=90).map(|it| 300 + 10 * it)), vec![1; 90])
    );
}

#[test]
fn an_untyped_array_that_is_replaced_by_a_larger_one_grows_by_the_difference() {
    let folder = Folder::new();
    let [old, new] = [1, 2].map(|number| {
        let mut sketch = Sketch::new(number, number);
        let root = sketch.root("table", "static");
        let array = sketch.hang(root, "", "", number << 20);
        (0..1000).for_each(|_| _ = sketch.hang(array, "", "", RECORD_BYTES));
        sketch.save(&folder, "dump")
    });
    assert_eq!(Vec::from_iter(Diff::new(&old, &new).growth().iter().map(|growth| growth.bytes)), [1 << 20]);
}

#[test]
fn a_loss_elsewhere_hides_no_growth() {
    let folder = Folder::new();
    let [old, new] = [(1, [500, 100]), (2, [100, 500])].map(|(number, counts)| {
        let mut sketch = Sketch::new(7, number);
        let root = sketch.root("app::serve::state", "local");
        let state = sketch.hang(root, "", "app::State", 64);
        for (field, count) in [".cache", ".log"].into_iter().zip(counts) {
            sketch.address = (field.len() as u64) << 32;
            let list = sketch.hang(state, field, "Vec<String>", 32);
            (0..count).for_each(|_| _ = sketch.hang(list, "[items]", "String", RECORD_BYTES));
        }
        sketch.save(&folder, "dump")
    });
    let growth = Vec::from_iter(Diff::new(&old, &new).growth().iter().map(ToString::to_string));
    assert_eq!(growth, ["+391 KiB held by app::serve::state → app::State → .log → [items]: 400 more String"]);
}

#[test]
fn a_busy_service_grows_only_in_its_queue() {
    const BATCH_BYTES: u64 = 500 * 8000;
    let folder = Folder::new();
    let mut shop = folder.start(&[&folder.build_package("busy_shop", "")]);
    let dumps = [(); 5].map(|()| {
        shop.proceed();
        Summary::open(folder.join(shop.dump())).unwrap()
    });
    drop(shop);
    let check = |sentence: String, bytes: u64, batches: u64| {
        assert!(sentence.contains(" busy_shop::Shop → .orders → ") && sentence.contains("._receipt"), "{sentence}");
        assert!(bytes.abs_diff(batches * BATCH_BYTES) < BATCH_BYTES / 20, "{sentence}");
    };
    for pair in dumps.windows(2) {
        let diff = Diff::new(&pair[0], &pair[1]);
        assert_eq!(diff.growth().len(), 1, "{:#?}", diff.growth());
        check(diff.growth()[0].to_string(), diff.growth()[0].bytes, 1);
    }
    check(dumps[4].findings()[0].to_string(), dumps[4].findings()[0].bytes, 6);
    let trends = Timeline::new(dumps.into()).unwrap().trends();
    check(trends[0].to_string(), trends[0].growth.bytes, 4);
}

#[test]
fn one_session_that_grows_is_not_taken_for_more_sessions() {
    let folder = Folder::new();
    let growth = |dumps: [&[u64]; 2]| {
        let [old, new] = [0, 1].map(|number| {
            let mut sketch = Sketch::new(7, 1000 * number);
            let root = sketch.root("app::SESSIONS", "static");
            for (index, &messages) in (1..).zip(dumps[number as usize]) {
                sketch.address = index << 32;
                let session = sketch.hang(root, "[items]", "app::Session", 64);
                (0..messages).for_each(|_| _ = sketch.hang(session, ".history[items]", "String", RECORD_BYTES));
            }
            sketch.save(&folder, "dump")
        });
        Diff::new(&old, &new).growth()[0].to_string()
    };
    let (one_grows, more_come) = (growth([&[400, 1], &[800, 1, 1, 1]]), growth([&[200; 2], &[200; 4]]));
    assert!(one_grows.ends_with(".history[items]: 402 more String"), "{one_grows}");
    assert!(more_come.contains(": 2 more app::Session"), "{more_come}");
}
