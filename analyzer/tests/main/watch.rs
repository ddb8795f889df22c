//! `heapstats watch` on programs that grow by themselves.

use crate::groups::Group;
use crate::growing::{assert_line, built, start, watch_with_log};
use crate::support::*;
use crate::{go, java, python};
use heapstats_analyzer::{Course, Status, Watch};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// The options for an answer in a few seconds.
const QUICKLY: [&str; 4] = ["--every", "700ms", "--for", "60s"];

/// The path of `growing.py`.
pub fn script() -> String {
    fixture("python/growing.py").display().to_string()
}

fn watch(folder: &Folder, program: &Running, options: &[&str]) -> Value {
    watch_with_log(folder, program, options).0
}

fn watcher(folder: &Folder, program: &Running, options: &[&str]) -> Child {
    let mut command = folder.command(HEAPSTATS, &[&["watch", &program.child.id().to_string()], options].concat());
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Watches `command` in each of its `modes`, all at once, and checks the line that adds.
fn assert_lines(folder: &Folder, command: &[&str], source: &str, modes: &[&str]) {
    let check = |mode: &str| {
        let program = start(folder, &[command, &[mode]].concat());
        assert_line(&watch(folder, &program, &QUICKLY), source, mode, "addition");
    };
    std::thread::scope(|scope| modes.iter().for_each(|mode| _ = scope.spawn(|| check(mode))));
}

#[test]
fn the_line_that_adds_in_c() {
    assert_lines(&built(&["-g"]), &["./program"], "programs/growing.c", &["stack", "queue", "table", "threads"]);
}

#[test]
fn the_line_that_adds_in_cpp() {
    let folder = Folder::new();
    folder.build("g++", "growing.cpp", &["-g"]);
    assert_lines(
        &folder,
        &["./program"],
        "programs/growing.cpp",
        &["vector", "deque", "list", "map", "unordered", "batches"],
    );
}

#[test]
fn the_line_that_adds_in_rust() {
    let folder = Folder::new();
    folder.build("rustc", "growing.rs", &["-g"]);
    assert_lines(&folder, &["./program"], "programs/growing.rs", &["vec", "deque", "hash", "btree"]);
}

#[test]
fn the_line_that_adds_in_go_even_if_it_is_stripped() {
    for flags in [&[][..], &["-ldflags=-s -w"]] {
        let folder = Folder::new();
        go::build(&folder, "growing", flags);
        assert_lines(&folder, &["./growing"], "go/growing/main.go", &["slice", "map", "goroutines"]);
    }
}

#[test]
fn a_goroutine_that_grows_by_itself_is_not_blamed_on_its_start() {
    let folder = Folder::new();
    go::build(&folder, "growing", &[]);
    let first = watch(&folder, &start(&folder, &["./growing", "local"]), &QUICKLY)["growing"][0].take();
    let function =
        first["grows_at"].as_array().unwrap().iter().find_map(|it| it["function"].as_str()?.strip_prefix("main."));
    assert!(matches!(function, Some("collect" | "serve")), "{first:#}");
}

#[test]
fn the_line_that_adds_in_python() {
    let modes = ["list", "deque", "dict", "set", "threads"];
    assert_lines(&Folder::new(), &[&python::python(), &script()], "python/growing.py", &modes);
}

#[test]
fn symbols_alone_give_the_function_and_the_dumps_keep_it() {
    let folder = built(&[]);
    let program = start(&folder, &["./program", "stack"]);
    let first = watch(&folder, &program, &QUICKLY)["growing"][0].take();
    assert_eq!(first["grows_at"][0], serde_json::json!({"function": "push", "file": null, "line": null}), "{first:#}");
    let dumps = Vec::from_iter(folder.names().into_iter().filter(|name| name.starts_with("heap.dump.")));
    assert_eq!(dumps.len(), 5);
    assert_eq!(folder.json(&Vec::from_iter(dumps.iter().map(|it| &**it)))["growing"][0]["grows_at"], first["grows_at"]);
}

#[test]
fn the_library_gives_what_the_command_prints() {
    let folder = built(&["-g"]);
    let program = start(&folder, &["./program", "queue"]);
    let watch = Watch::new(program.child.id() as i32).command(HEAPSTATS).folder(folder.join("dumps"));
    let mut dumps = 0;
    let count = |status: Status| {
        dumps += usize::from(matches!(status, Status::Dumped(_)));
        ControlFlow::Continue(())
    };
    let answer = watch.every(Duration::from_millis(700)).time_limit(Duration::from_secs(60)).run(count).unwrap();
    let grows_at = answer.growing()[0].growth.grows_at.as_ref().unwrap();
    assert!(grows_at.is_addition && grows_at.frames[0].function.as_deref() == Some("enqueue"), "{grows_at:?}");
    assert!(answer.course() == Course::Growing && answer.time_left().is_some() && dumps >= 5);
}

#[test]
fn a_leak_has_the_line_that_made_it_though_another_touches_each_page_first() {
    let folder = built(&["-g"]);
    let program = start(&folder, &["./program", "lost"]);
    let answer = watch(&folder, &program, &["--every", "1s", "--for", "60s"]);
    assert_line(&answer, "programs/growing.c", "lost", "allocation");
    assert!(answer["growing"][0]["sentence"].as_str().unwrap().contains("in unreachable"), "{answer:#}");
}

#[test]
fn a_pool_is_no_container() {
    let folder = built(&["-g"]);
    let answer = watch(&folder, &start(&folder, &["./program", "pool"]), &QUICKLY);
    assert_line(&answer, "programs/growing.c", "pool", "allocation");
    assert!(answer["growing"][0]["path"].as_str().unwrap().starts_with("pool → .slots"), "{:#}", answer["growing"]);
}

#[test]
fn a_cache_a_sawtooth_and_a_still_heap_are_no_leak() {
    let folder = built(&["-g"]);
    let check = |mode: &str, rate: &str, course: &str| {
        let program = start(&folder, &["./program", mode, rate]);
        let answer = watch(&folder, &program, &["--every", "800ms", "--for", "7s"]);
        let found = (answer["course"].as_str(), answer["growing"].as_array().map(Vec::len));
        assert_eq!(found, (Some(course), Some(0)), "{}: {:#}", answer["verdict"], answer["growing"]);
        assert_eq!(answer["levelled"][0]["path"].as_str().is_some_and(|it| it.contains("table")), mode == "cache");
    };
    std::thread::scope(|scope| {
        for (mode, rate, course) in
            [("cache", "1e7", "levelled"), ("sawtooth", "1.3e7", "sawtooth"), ("still", "1e6", "flat")]
        {
            scope.spawn(move || check(mode, rate, course));
        }
    });
}

#[test]
fn it_goes_on_when_workers_are_replaced() {
    let folder = built(&["-g"]);
    let master = start(&folder, &["./program", "workers", "8e6"]);
    let answer = watch(&folder, &master, &["--tree", "--every", "2s", "--for", "60s"]);
    assert_line(&answer, "programs/growing.c", "workers", "addition");
    assert_ne!(answer["pid"], master.child.id());
    assert!(folder.names().iter().filter(|name| name.starts_with("heap.dump.")).count() <= 5);
    let alone = watch(&folder, &master, &["--for", "1s"]);
    assert!(alone["notes"].to_string().contains("--tree watches those too"), "{:#}", alone["notes"]);
}

#[test]
fn it_says_what_it_waits_for_and_ctrl_c_gives_the_answer_so_far() {
    let folder = built(&["-g"]);
    let program = start(&folder, &["./program", "stack", "2e7"]);
    let mut watcher = watcher(&folder, &program, &["--every", "1s"]);
    let mut said = BufReader::new(watcher.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.any(|line| line.contains("waiting for stack to go on growing")));
    send(watcher.id() as i32, libc::SIGINT);
    let output = watcher.wait_with_output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && text.contains(" a minute; the ") && text.contains("held by stack"), "{text}");
    assert!(said.any(|line| line.contains("heapstats view heap.dump.")));
}

#[test]
fn the_rate_and_the_time_left_are_those_of_the_program() {
    let (folder, group) = (built(&["-g"]), Group::new(256));
    let program = group.start(&folder, &["./program", "table", "4194304"]);
    let answer = watch(&folder, &program, &QUICKLY);
    let (rate, left) = (number(&answer["growing"][0]["bytes_per_minute"]) >> 20, number(&answer["seconds_left"]));
    let expected = (256 - (number(&answer["resident"]["total"]) >> 20)) / 4;
    assert!((216..264).contains(&rate) && left.abs_diff(expected) <= expected / 5, "{rate}, {left} for {expected}");
    assert!(answer["verdict"].as_str().unwrap().contains("the limit of 256 MiB is reached in"), "{answer:#}");
}

#[test]
fn without_perf_the_answer_lacks_only_its_line() {
    let folder = built(&["-g"]);
    let program = start(&folder, &["./program", "stack"]);
    let pid = program.child.id().to_string();
    let text = folder.run("./program", &[&["without-perf", HEAPSTATS, "watch", &pid][..], &QUICKLY].concat());
    assert!(text.contains("held by stack") && !text.contains("grows at"), "{text}");
    assert!(text.contains("perf_event_open is not allowed") && text.contains("--cap-add PERFMON"), "{text}");
}

/// The number of events that `watcher` has open for one kind of hit or another.
fn open_events(watcher: &Child) -> usize {
    let files = std::fs::read_dir(format!("/proc/{}/fd", watcher.id())).into_iter().flatten().flatten();
    files.filter(|file| file.path().read_link().is_ok_and(|it| it.to_string_lossy().contains("perf_event"))).count()
}

#[test]
fn a_watchpoint_that_is_hit_too_often_is_taken_off() {
    let folder = built(&["-g"]);
    let program = start(&folder, &["./program", "hot"]);
    let said = folder.output(&[&["watch", "-v", &program.child.id().to_string()][..], &QUICKLY].concat());
    let (log, text) = (String::from_utf8(said.stderr).unwrap(), String::from_utf8(said.stdout).unwrap());
    // Its length is written four million times a second, and a hit takes some microseconds.
    let hits =
        log.lines().filter_map(|line| line.split_once("was taken off after ")?.1.split(' ').next()?.parse().ok());
    let hits: Vec<u64> = hits.collect();
    assert!(!hits.is_empty() && hits.iter().all(|&count| count < 50_000), "{hits:?}");
    assert!(text.contains("held by table"), "{text}");
    assert!(!text.contains("take_back") && !text.contains("count_request"), "{text}");
}

#[test]
fn of_many_lists_only_one_that_has_new_members_is_watched() {
    let folder = built(&["-g"]);
    let program = start(&folder, &["./program", "lists"]);
    let (answer, log) = watch_with_log(&folder, &program, &QUICKLY);
    assert_line(&answer, "programs/growing.c", "lists", "addition");
    let watched = log.lines().filter_map(|line| line.split_once("the watchpoint at ")?.1.split(' ').next());
    assert!(std::collections::HashSet::<_>::from_iter(watched).len() < 8, "{log}");
}

/// Waits until no thread of `program` is traced or stopped, and no signal waits to be delivered to one.
pub fn await_release(program: &Running) {
    let threads = || std::fs::read_dir(format!("/proc/{}/task", program.child.id())).unwrap().flatten();
    let is_free = |line: &str| match line.split_once(":\t") {
        Some(("TracerPid" | "SigPnd", number)) => number.trim_matches('0').is_empty(),
        Some(("State", state)) => !state.starts_with(['t', 'T']),
        _ => true,
    };
    let status = |thread: std::fs::DirEntry| std::fs::read_to_string(thread.path().join("status")).unwrap_or_default();
    wait_until("the program to be let go", || threads().map(status).all(|text| text.lines().all(is_free)));
}

/// Fails unless `program` is let go, and still runs.
fn assert_left_alone(program: &mut Running) {
    await_release(program);
    assert_eq!(program.child.try_wait().unwrap(), None);
}

#[test]
fn killing_it_at_any_instant_leaves_nothing_in_a_program_that_handles_its_signals() {
    let (folder, mut random) =
        (Folder::new(), fastrand::Rng::with_seed(crate::stress::setting("STRESS_SEED", 1).into()));
    let mut command = folder.command(python::python(), &[&script(), "dict", "2e6"]);
    let mut program = folder.start_command(command.env("HANDLES", "SIGURG SIGWINCH"));
    for round in 0..crate::stress::setting("STRESS_DUMPS", 8).min(300) {
        let mut watcher = watcher(&folder, &program, &["--every", "100ms"]);
        wait_until("the events", || open_events(&watcher) > 0);
        std::thread::sleep(Duration::from_micros(random.u64(..if round % 2 == 0 { 20_000 } else { 700_000 })));
        watcher.kill().unwrap();
        watcher.wait().unwrap();
        assert_left_alone(&mut program);
    }
}

#[test]
fn suspending_it_lets_the_program_go_first() {
    let folder = Folder::new();
    let mut program = start(&folder, &[&python::python(), &script(), "dict"]);
    let mut command = folder.command(HEAPSTATS, &["watch", &program.child.id().to_string()]);
    // The kernel discards a Ctrl-Z for a group that has no parent in the session.
    let watcher = folder.spawn(std::os::unix::process::CommandExt::process_group(&mut command, 0));
    wait_until("the events", || open_events(&watcher.child) > 0);
    watcher.signal(libc::SIGTSTP);
    wait_until("the watch to stop", || status_field(watcher.child.id(), "State").starts_with('T'));
    assert_eq!(open_events(&watcher.child), 0);
    assert_left_alone(&mut program);
}

#[test]
fn an_interpreter_with_a_use_for_every_signal_gets_none() {
    let folder = Folder::new();
    let mut command = folder.command(python::python(), &[&script(), "dict"]);
    let mut program = folder.start_command(command.env("HANDLES", "SIGURG SIGWINCH SIGXFSZ SIGPIPE"));
    let answer = watch(&folder, &program, &QUICKLY);
    assert!(answer["growing"][0]["path"].as_str().unwrap().contains("SESSIONS"), "{answer:#}");
    assert!(answer["notes"].to_string().contains("only with one that it ignores"), "{:#}", answer["notes"]);
    assert_left_alone(&mut program);
}

/// A Node that keeps what `making` gives, and whose inspector would be on a port that is free now. Also returns that.
fn node(folder: &Folder, making: &str) -> (Command, u16) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let program = format!(
        "globalThis.kept = []; console.log('ready'); setInterval(() => kept.length < 20000 && kept.push({making}), 2)"
    );
    (folder.command("node", &[&format!("--inspect-port={port}"), "-e", &program]), port)
}

#[test]
fn in_node_it_says_which_memory_grows_and_on_request_what_holds_it() {
    let folder = Folder::on_disk();
    let check = |making: &str, note: &str| {
        let program = folder.start_command(&mut node(&folder, making).0);
        let answer = watch(&folder, &program, &["--every", "1s", "--for", "60s"]);
        assert!(answer["notes"].to_string().contains(note), "{:#} {:#}", answer["notes"], answer["growing"]);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check("Buffer.alloc(16000, 1)", "what grows is native memory"));
        scope.spawn(|| check("new Array(2000).fill(0.5)", "what grows is the runtime's own heap"));
    });

    let (mut command, port) = node(&folder, "new Array(500).fill(0.5)");
    let mut program = folder.start_command(&mut command);
    let answer = watch(&folder, &program, &["--runtime-dumps", "--every", "200ms", "--for", "6s", "-o", "own"]);
    assert!(answer["growing"][0]["path"].as_str().is_some_and(|it| it.contains(".kept")), "{answer:#}");
    assert!(std::net::TcpStream::connect(("127.0.0.1", port)).is_err(), "the inspector is still open");
    assert_left_alone(&mut program);
    // The snapshots have the program's data.
    let mut left = std::fs::read_dir(folder.join("own")).unwrap().map(|it| std::fs::read(it.unwrap().path()).unwrap());
    assert!(left.all(|file| heapstats_format::Image::parse(&file).is_ok()));
}

#[test]
fn a_jvm_writes_its_own_dumps_on_request() {
    let folder = java::compiled("Growing.java");
    let program = folder.start_command(&mut folder.command("java", &["-Xmx512m", "Growing"]));
    let answer = watch(&folder, &program, &["--runtime-dumps", "--every", "1s", "--for", "6s"]);
    assert!(answer["growing"][0]["path"].as_str().is_some_and(|it| it.contains("Growing.LOG")), "{answer:#}");
    assert!(folder.names().iter().all(|name| !name.ends_with(".hprof")));
}

#[test]
fn what_cannot_be_watched_is_refused() {
    let folder = built(&[]);
    let program = start(&folder, &["./program", "still"]);
    let pid = program.child.id().to_string();
    folder.refuses(&["watch", "2147483647"], "there is no such process");
    folder.refuses(&["watch", &pid, "--runtime-dumps"], "it is no JVM and no Node");
    folder.refuses(&["watch", &pid, "--above", "120%"], "such as 90%");
    folder.refuses(&["watch", &pid, "-o", "program/dumps"], "choose another folder");
    folder.refuses(&["watch", &pid, "--hints", "missing"], "what --hints takes");
    assert_eq!(folder.names(), ["program"]);
}
