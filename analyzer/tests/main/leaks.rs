//! From a few dumps of a growing service to the field that leaks.

use crate::outputs::image;
use crate::support::*;
use heapstats_format::{Catalog, Edge, Info, Label, LabelId, Object, ObjectId, Root, Strength, Type, TypeId, Writer};
use serde_json::Value;

/// Three dumps of `fixtures/crates/src/bin/leaks.rs`, 2,000 requests apart.
fn dumps_of(folder: &Folder, leak: &str) -> [String; 3] {
    let mut service = folder.start(&[&folder.build_package("leaks", ""), leak]);
    [(); 3].map(|()| {
        service.proceed();
        service.dump()
    })
}

fn change(rows: &Value) -> i64 {
    sum(rows, "new") as i64 - sum(rows, "old") as i64
}

#[test]
fn each_planted_leak_is_on_the_first_line_of_the_diff() {
    let planted = [
        ("cache", ".responses"),
        ("listeners", ".listeners"),
        ("cycle", "(cycle): 4,000 more leaks::Connection"),
        ("backlog", ".audit_queue"),
        ("tasks", "await_reply"),
    ];
    for (leak, culprit) in planted {
        let folder = Folder::new();
        let [first, second, third] = &dumps_of(&folder, leak);
        let text = folder.heapstats(&["diff", first, second]);
        assert!(text.lines().next().unwrap().contains(culprit), "{leak}: {text}");

        if leak == "cycle" {
            let report = folder.heapstats(&[third]);
            assert!(report.contains("; one is leaks::Connection → .peer → leaks::Connection\n"), "{report}");
        }

        let (diff, back) = (folder.json(&["diff", first, second]), folder.json(&["diff", second, first]));
        let grown = number(&folder.report(second)["bytes"]) as i64 - number(&folder.report(first)["bytes"]) as i64;
        assert_eq!([diff["bytes"].as_i64().unwrap(), -back["bytes"].as_i64().unwrap()], [grown; 2]);
        assert_eq!(["roots", "paths", "types"].map(|list| change(&diff[list])), [grown; 3]);

        let timeline = folder.json(&[third, first, second]);
        assert!(
            timeline["growing"][0]["sentence"].as_str().unwrap().contains(&culprit.replace("4,", "8,")),
            "{leak}: {timeline:#}"
        );
    }
}

#[test]
fn a_healthy_service_raises_no_alarm() {
    let folder = Folder::new();
    let [first, second, third] = &dumps_of(&folder, "none");
    assert!(folder.heapstats(&[first, second, third]).contains("Nothing grows steadily."));
    assert_eq!(
        Vec::from_iter(folder.report(third)["suspects"].as_array().unwrap().iter().map(|row| &row["kind"])),
        ["accumulation"]
    );
    folder.heapstats(&["check", first, third, "--max-growth", "100KiB", "--max-unreachable", "8KiB"]);

    let names: Vec<String> = ('A'..='L').map(|letter| format!("Part{letter}")).collect();
    folder.write("even", image(&Vec::from_iter(names.iter().map(String::as_str)), 3000, 1));
    assert!(folder.heapstats(&["even"]).contains("Nothing stands out."));
}

#[test]
fn small_holders_do_not_seem_to_grow_beside_one_that_does() {
    let (folder, dumps) = (Folder::new(), ["1", "2", "3", "4", "5"]);
    for (step, dump) in (1..).zip(dumps) {
        let mut writer = Writer::new(Vec::new()).unwrap();
        let info = Info { pid: 7, time_ms: 1000 * step, ..Info::default() };
        let (types, labels) = (vec![Type::named("Row")], vec![Label::new("", Strength::Owning)]);
        let mut catalog = Catalog { info, types, labels, ..Catalog::default() };
        for id in 0..5000 {
            let size = if id == 0 { step * 20_000_000 } else { id.into() };
            writer.object(Object { id: u64::from(id) << 32, size, type_id: TypeId(0), fill: None }, []).unwrap();
            let edges = vec![Edge { target: ObjectId(id), label: LabelId(0) }];
            catalog.roots.push(Root { name: format!("table_{id}"), kind: "static".into(), edges, ..Root::default() });
        }
        folder.write(dump, writer.finish(&catalog).unwrap());
    }
    let growing = &folder.json(&dumps)["growing"];
    assert_eq!(
        Vec::from_iter(growing.as_array().unwrap().iter().map(|it| number(&it["bytes"]))),
        [80_000_000],
        "{growing}"
    );
}

#[test]
fn budgets_are_an_exit_status() {
    let folder = Folder::new();
    folder.write("old", image(&["app::Cache", "app::Index"], 100, 1));
    folder.write("new", image(&["app::Cache", "app::Index"], 300, 2));
    let check = |budget: &str| {
        let output = folder.output(&["check", "new", "old", budget]);
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    for (budget, bytes) in [
        ("--max-total=", 600_000),
        ("--max-root=Cache=", 300_000),
        ("--max-type=app::Cache=", 300_000),
        ("--max-growth=", 400_000),
    ] {
        assert_eq!(check(&format!("{budget}{bytes}")).0, 0);
        let (status, text) = check(&format!("{budget}{}", bytes - 1));
        assert!(status == 1 && text.contains("app::Cache → app::Cache"), "{budget}: {text}");
    }
    folder.refuses(&["check", "new", "--max-root", "Cach=1G"], "try one of: app::Cache");
    folder.refuses(&["check", "new", "--max-type", "Nothing=1G"], "no type is called");
    folder.refuses(&["check", "new", "--max-growth", "1G"], "two dumps");
    folder.refuses(&["check", "new"], "required");
}

#[test]
fn why_merges_the_paths_and_names_every_sharer() {
    let folder = Folder::new();
    folder.build("rustc", "chat_server.rs", &["-g"]);
    let mut server = folder.spawn(&mut folder.command(HEAPSTATS, &["run", "--every", "300ms", "./program"]));
    let dump = std::iter::repeat_with(|| server.await_dump())
        .find(|dump| folder.heapstats(&[dump]).contains("Vec<chat_server::Message>"))
        .unwrap();
    let sessions = folder.json(&["why", &dump, "Session"]);
    assert_eq!((&sessions["paths"][0]["count"], &sessions["shared"]["count"]), (&2000.into(), &0.into()));
    assert_eq!(sessions["retained"], named(&folder.report(&dump)["types"], "chat_server::Session", "retained"));
    let text = folder.heapstats(&["why", &dump, "Picture"]);
    for expected in ["100 objects", "These 2 roots", "[values] → .avatar", "2,000  chat_server::Session  .avatar"] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
    let (id, _) = folder.objects(&dump).into_iter().find(|(_, row)| row.0 == "chat_server::Picture").unwrap();
    assert_eq!(folder.json(&["why", &dump, &format!("{:#x}", id + 8)])["references"][0]["count"], 20);
    folder.refuses(&["why", &dump, "0x1"], "no object has the id");
}

#[test]
fn a_timeline_has_rates_and_charts() {
    let folder = Folder::new();
    for minute in 1..=10 {
        folder.write(&format!("dump.{minute}"), image(&["Queue"], 100 * minute, 60_000 * u64::from(minute)));
    }
    let names = folder.names();
    let report = folder.json(&Vec::from_iter(names.iter().map(String::as_str)));
    assert_eq!((&report["bytes"], &report["growing"][0]["bytes_per_minute"]), (&1_000_000.into(), &100_000.into()));
    folder.run("hp2ps", &["sizes_per_root.7.hp"]);
    let chart = folder.read("timeline.7.svg");
    assert_eq!(
        roxmltree::Document::parse(&chart).unwrap().descendants().filter(|node| node.has_tag_name("polygon")).count(),
        2
    );

    folder.write("other", image(&["Other"], 50, 700_000));
    folder.heapstats(&["diff", "dump.1", "other"]);
    let picture = folder.read("diff.7.svg");
    assert!(picture.contains("grew (50,000 bytes") && picture.contains(" (100,000 bytes") && picture.contains("freed"));
}

#[test]
fn scheduled_dumps_send_no_signal_and_keep_the_newest() {
    let folder = Folder::new();
    let script = "import signal, sys; signal.signal(1, lambda *_: sys.exit(1)); print('ready', flush=True); input()";
    let program = folder.start(&["--every", "100ms", "--keep", "2", "/usr/bin/python3", "-c", script]);
    let numbers =
        || Vec::from_iter(folder.names().iter().filter_map(|name| name.rsplit('.').next()?.parse::<u32>().ok()));
    wait_until("the first dumps to go", || numbers().len() == 2 && numbers().iter().all(|&number| number > 3));
    program.finish();

    let folder = Folder::new();
    let script = "print('ready', flush=True); input(); held = b'x' * (200 << 20); print('ready', flush=True); input()";
    let mut program = folder.start(&["--above", "190MiB", "/usr/bin/python3", "-c", script]);
    std::thread::sleep(std::time::Duration::from_millis(400));
    assert!(folder.names().is_empty());
    program.proceed();
    assert!(number(&folder.report(&program.await_dump())["bytes"]) > 200 << 20);
    program.finish();

    let script = "import ctypes; ctypes.CDLL(None).pthread_exit(None)";
    folder.run("timeout", &["60", HEAPSTATS, "run", "--every", "1h", "/usr/bin/python3", "-c", script]);
}
