//! SQL: the manual's questions against known answers, and the virtual tables against plain ones.

use crate::outputs::{HOSTILE_NAMES, image};
use crate::sketch::Sketch;
use crate::support::*;
use heapstats_analyzer::{Database, Heap, QueryFormat};
use heapstats_format::Fill;
use serde_json::{Value, json};

/// The queries of `docs/queries.md`.
fn questions() -> [String; 11] {
    examples("queries.md", "sql")
}

/// The rows of a query, each as an array.
fn rows(folder: &Folder, dump: &str, sql: &str) -> Value {
    let objects = folder.json(&["query", dump, sql]);
    objects
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row.as_object().unwrap().values().cloned().collect::<Value>())
        .collect()
}

/// Two sessions in a table at 0x1000, and one that only a cache has. All three share their settings.
fn write_sessions(folder: &Folder) {
    let mut heap = Sketch::new(1, 0);
    heap.address = 0x1000;
    let (sessions, cache) = (heap.root("app::SESSIONS", "static"), heap.root("app::CACHE", "static"));
    let table = heap.hang(sessions, "", "Table", 64);
    let all = ["[values]", "[values]"].map(|label| heap.hang(table, label, "app::Session", 48));
    let entry = heap.hang(cache, "[items]", "app::Entry", 32);
    let closed = heap.hang(entry, ".session", "app::Session", 48);
    let settings = heap.object("app::Settings", 10_000);
    for (session, size, length) in [(all[0], 100, 10), (all[1], 200, 4), (closed, 4000, 1)] {
        let inbox = heap.hang(session, ".inbox", "Vec<u8>", size);
        heap.fill(inbox, Fill { length, capacity: 10 });
        heap.link(session, ".settings", settings);
    }
    heap.save(folder, "heap");
}

#[test]
fn the_manuals_questions_about_objects_have_the_known_answers() {
    let folder = Folder::new();
    write_sessions(&folder);
    let (open, closed) = ("app::SESSIONS → Table → [values]", "app::CACHE → [items] → .session");
    let answers = [
        json!([["app::CACHE", 1, 4048], ["app::SESSIONS", 2, 396]]),
        json!([[0x10c0, 4048, closed], [0x1070, 248, open], [0x1040, 148, open]]),
        json!([[0x1000, "Table", "[values]"]]),
        json!([["Table", "[values]", 2], ["app::Entry", ".session", 1]]),
        json!([["Vec<u8>", 2, 300], ["app::Session", 2, 96]]),
        json!([[4444, 14_444]]),
        json!([[0x10c0, closed]]),
        json!([[format!("{closed} → .inbox"), 1, 3600], [format!("{open} → .inbox"), 1, 120]]),
    ];
    for (sql, answer) in questions().iter().zip(answers) {
        assert_eq!(rows(&folder, "heap", sql), answer, "{sql}");
    }
    let nested = "SELECT sum(retained), retained_size(id), freed_size(id), path(0x1040) FROM objects WHERE holder = 'app::SESSIONS'";
    assert_eq!(rows(&folder, "heap", nested), json!([[460 + 396 + 300, 460, 460, open]]));
    let above = "SELECT id, format_bytes(retained) AS size FROM dominators(0x10c0) WHERE type REGEXP '^app::[A-Z]'";
    assert_eq!(folder.heapstats(&["query", "heap", above]), "    id  size\n0x10a0  4.0 KiB\n");
    assert_eq!(folder.heapstats(&["query", "heap", above, "--csv"]), "id,size\n4256,4.0 KiB\n");
}

#[test]
fn the_manuals_questions_about_a_process_agree_with_the_program_and_the_report() {
    let (folder, [.., leaked, callers, resident]) = (Folder::new(), questions());
    folder.build("gcc", "sites.c", &[]);
    let mut program = folder.start(&["--sample", "1", "./program"]);
    let dump = program.dump();
    let claim = program.claims.iter().find_map(|line| line.strip_prefix("made lose_buffers ")).unwrap();
    assert_eq!(rows(&folder, &dump, &leaked)[0], json!(["lose_buffers", claim.parse::<u64>().unwrap()]));
    let is_main = |row: &&Value| row[0] == "main";
    assert_eq!(
        rows(&folder, &dump, &callers).as_array().unwrap().iter().find(is_main).unwrap()[1],
        claim.parse::<u64>().unwrap()
    );

    let report = folder.report(&dump);
    let parts = report["resident_map"]["parts"].as_array().unwrap().iter().filter(|part| part["kind"] != "heap");
    let outside = folder.json(&["query", &dump, &resident]);
    assert_eq!(sum(&outside, "bytes"), parts.map(|part| number(&part["bytes"])).sum::<u64>());
    let totals = "SELECT (SELECT sum(shallow) FROM paths), (SELECT sum(shallow) FROM types), (SELECT sum(retained) FROM roots), \
                  (SELECT count(*) FROM objects JOIN mappings ON id BETWEEN start AND start + size - 1 WHERE id IN \
                  (SELECT id FROM objects LIMIT 100))";
    assert_eq!(
        rows(&folder, &dump, totals),
        json!([[report["bytes"], report["bytes"], sum(&report["roots"], "retained"), 100]])
    );
}

/// A random graph, whose ids are in no order. Returns each node's targets; the last three nodes are the roots.
fn write_random(folder: &Folder) -> Vec<Vec<usize>> {
    let (mut heap, mut random) = (Sketch::new(1, 0), fastrand::Rng::with_seed(7));
    let object = |index: u64| {
        heap.address = index * 7919 % 1009 * 4096;
        heap.object(["A", "B", "C?", "", "7"][index as usize % 5], 8 + index % 40 * 8)
    };
    let objects = Vec::from_iter((0..400).map(object));
    let mut sources = Vec::from_iter(objects.iter().map(|&object| object.into()));
    sources.extend(["x", "y", "z"].map(|name| heap.root(name, "static")));
    let mut targets = vec![Vec::new(); sources.len()];
    for (index, &object) in objects.iter().enumerate() {
        let parent = if index < 3 { 400 + index } else { random.usize(..index) };
        for source in [Some(parent), (index % 4 == 0).then(|| random.usize(..sources.len()))].into_iter().flatten() {
            heap.link(sources[source], [".a", ".b", ""][random.usize(..3)], object);
            targets[source].push(index);
        }
    }
    heap.save(folder, "heap");
    targets
}

#[test]
fn every_index_gives_what_plain_tables_give() {
    const PLAIN: &str = "import json, sqlite3, sys\n\
        print(json.dumps([sqlite3.connect('heap.db').execute(sql).fetchall() for sql in sys.argv[1:]]))";
    let queries = [
        "SELECT * FROM objects",
        "SELECT * FROM refs",
        "SELECT * FROM paths JOIN types ON type = name",
        "SELECT * FROM roots JOIN refs ON root = name",
        "SELECT type, holder, shallow, count(*) FROM objects GROUP BY type, holder, shallow",
        "SELECT field, source_type, count(DISTINCT target) FROM refs GROUP BY field, source_type",
        "SELECT DISTINCT certainty, spare FROM objects",
        "SELECT group_concat(type) FROM (SELECT type FROM objects GROUP BY type ORDER BY type LIMIT 4)",
        "SELECT shallow, holder FROM objects ORDER BY shallow DESC, holder LIMIT 15",
        "SELECT field, target_type FROM refs ORDER BY field, target_type LIMIT 30 OFFSET 150",
        "SELECT a.id, b.id, c.id FROM objects a JOIN refs ON source = a.id JOIN objects b ON b.id = target \
         LEFT JOIN objects c ON c.dominator = b.id WHERE a.type = 'A'",
        "SELECT id, (SELECT count(*) FROM refs WHERE target = id) FROM objects",
        "SELECT id FROM objects WHERE type = 'a' COLLATE NOCASE OR type = 7 OR shallow = '16' OR shallow = 24.0",
        "SELECT id FROM objects WHERE id IN (0, '0', 0.5, NULL, -1, 'x') OR dominator = 0 OR type IN ('B', 'none')",
    ];
    let folder = Folder::new();
    write_random(&folder);
    folder.heapstats(&["export", "--format", "sqlite", "heap", "-o", "heap.db"]);
    let plain = folder.run("/usr/bin/python3", &[&["-c", PLAIN], &queries[..]].concat());
    let sorted = |rows: &Value| {
        let mut rows = Vec::from_iter(rows.as_array().unwrap().iter().map(Value::to_string));
        rows.sort();
        rows
    };
    for (sql, expected) in queries.iter().zip(serde_json::from_str::<Vec<Value>>(&plain).unwrap()) {
        assert_ne!(expected, json!([]), "{sql}");
        assert_eq!(sorted(&rows(&folder, "heap", sql)), sorted(&expected), "{sql}");
    }
}

#[test]
fn the_sizes_of_sets_are_those_of_a_plain_search() {
    let folder = Folder::new();
    let targets = write_random(&folder);
    let freed_without = |gone: &[usize]| {
        let (mut freed, mut stack) = (vec![true; 400], targets[400..].concat());
        while let Some(node) = stack.pop() {
            if !gone.contains(&node) && std::mem::take(&mut freed[node]) {
                stack.extend(&targets[node]);
            }
        }
        freed
    };
    let bytes = |is_in: &dyn Fn(usize) -> bool| {
        (0..400).filter(|&node| is_in(node)).map(|node| 8 + node % 40 * 8).sum::<usize>()
    };
    let database = Database::new(Heap::open(folder.join("heap")).unwrap());
    for (name, first) in [("A", 0), ("B", 1), ("C", 2)] {
        let members = Vec::from_iter((first..400).step_by(5));
        let (together, each) =
            (freed_without(&members), Vec::from_iter(members.iter().map(|&one| freed_without(&[one]))));
        let retained = bytes(&|node| each.iter().any(|freed| freed[node]));
        let sql = format!(
            "SELECT retained_size(id) r, freed_size(id) f, sum(retained = shallow + (SELECT total(shallow) FROM dominated(o.id))) n \
             FROM objects o WHERE type = '{name}'"
        );
        let mut csv = Vec::new();
        database.query(&sql, QueryFormat::Csv, &mut csv).unwrap();
        assert_eq!(
            String::from_utf8(csv).unwrap(),
            format!("r,f,n\n{retained},{},80\n", bytes(&|node| together[node]))
        );
    }
}

#[test]
fn a_query_only_reads_and_a_bad_one_is_explained() {
    let folder = Folder::new();
    folder.write("heap", image(&HOSTILE_NAMES, 2, 0));
    for (sql, expected) in [
        ("SELECT * FROM missing", "no such table: missing\nThe tables are:\n  objects: id, type,"),
        ("SELEC 1", "syntax error"),
        (" ", "the query is empty"),
        ("SELECT 1; SELECT 2", "one statement"),
        ("SELECT path(999)", "no object has the id 0x3e7"),
        ("SELECT * FROM dominated", "needs the id of an object"),
        ("SELECT 'a' REGEXP '('", "unclosed group"),
        ("DELETE FROM objects", "may not be modified"),
        ("CREATE TABLE copy AS SELECT 1", "can only read"),
        ("ATTACH 'other.db' AS other", "can only read"),
        ("VACUUM INTO 'other.db'", "can only read"),
        ("PRAGMA temp_store = FILE", "can only read"),
        ("SELECT load_extension('./other')", "not authorized"),
        (
            "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT randomblob(1), zeroblob(1e6) || x FROM n ORDER BY 1",
            "ran out of memory",
        ),
    ] {
        folder.refuses_within(4096, &["query", "heap", sql], expected);
    }
    assert_eq!(folder.names(), ["heap"]);

    let names = "SELECT name FROM types";
    assert!(!folder.heapstats(&["query", "heap", names]).contains(['\x1b', '\u{202e}']));
    assert!(folder.heapstats(&["query", "heap", names, "--csv"]).contains("\n'=cmd|"));
    let exact = rows(&folder, "heap", names);
    assert!(HOSTILE_NAMES.iter().all(|name| exact.as_array().unwrap().contains(&json!([name]))), "{exact}");
}
