//! The map of resident memory, and the findings outside the live heap, against the kernel's own counts.

use crate::support::*;
use serde_json::Value;

const MIB: u64 = 1 << 20;

/// How a program is dumped.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    ByPid,
    UnderRun,
    FromCore,
}

const LIVE: [Way; 2] = [Way::ByPid, Way::UnderRun];
const ALL: [Way; 3] = [Way::ByPid, Way::UnderRun, Way::FromCore];

impl Way {
    /// Starts `./program`, with the library `preload` if that is not empty.
    fn start<'a>(self, folder: &'a Folder, preload: &str, arguments: &[&str]) -> Running<'a> {
        let mut command = match self {
            Self::UnderRun => folder.command(HEAPSTATS, &["run", "./program"]),
            _ => folder.command(folder.join("program"), &[]),
        };
        // These allocators would otherwise give back by themselves.
        command.args(arguments).env("MALLOC_CONF", "dirty_decay_ms:-1").env("TCMALLOC_RELEASE_RATE", "0");
        let delay = if arguments.contains(&"at once") { "0" } else { "1000000" };
        command.env("MIMALLOC_DECOMMIT_DELAY", delay).env("MIMALLOC_PURGE_DELAY", delay);
        command.envs((!preload.is_empty()).then(|| ("LD_PRELOAD", library(preload))));
        folder.start_command(&mut command)
    }

    fn dump(self, folder: &Folder, program: &mut Running) -> String {
        match self {
            Self::ByPid => program.dump_from_outside(),
            Self::UnderRun => program.dump(),
            Self::FromCore => {
                folder.heapstats(&["dump", "--core", &program.core(), "-o", "of-core"]);
                "of-core".into()
            }
        }
    }

    /// The report on `./program` with these `arguments`. The map of a live program must agree with the kernel.
    fn report(self, folder: &Folder, arguments: &[&str]) -> Value {
        let mut program = self.start(folder, "", arguments);
        let before = kernel_count(program.child.id(), "Rss");
        let report = folder.report(&self.dump(folder, &mut program));
        let total = number(&report["resident_map"]["bytes"]);
        assert_eq!([sum(&report["resident_map"]["parts"], "bytes"), number(&report["resident"]["total"])], [total; 2]);
        assert_eq!(report["resident_map"]["estimated"], self == Self::FromCore);
        if self != Self::FromCore {
            // A dump from inside brings in a little of heapstats' code, before and after it measures.
            let range = before - before / 100..=kernel_count(program.child.id(), "Rss") + before / 100;
            assert!(
                range.contains(&total) && part(&report, "unexplained", "") <= total / 100,
                "{self:?}: {total}, {range:?}"
            );
        }
        report
    }
}

fn with_program(flags: &[&str]) -> Folder {
    let folder = Folder::new();
    folder.build("gcc", "resident.c", flags);
    folder
}

/// The sum of one line of `smaps` over all mappings of process `pid`.
fn kernel_count(pid: u32, key: &str) -> u64 {
    let smaps = std::fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    let sizes = smaps.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.trim().strip_suffix(" kB"));
    sizes.map(|size| size.parse::<u64>().unwrap() << 10).sum()
}

/// The sum of `key` over the parts of the map of that `kind` whose name or detail ends with `name`.
fn part_figure(report: &Value, kind: &str, name: &str, key: &str) -> u64 {
    let has_name = |part: &Value| ["name", "detail"].iter().any(|text| part[text].as_str().unwrap().ends_with(name));
    let parts = report["resident_map"]["parts"].as_array().unwrap().iter();
    parts.filter(|part| part["kind"] == kind && has_name(part)).map(|part| number(&part[key])).sum()
}

fn part(report: &Value, kind: &str, name: &str) -> u64 {
    part_figure(report, kind, name, "bytes")
}

/// The bytes of the one of `findings` that has all of `words`.
#[track_caller]
fn bytes_of(findings: &Value, words: &[&str]) -> u64 {
    let has_all = |row: &&Value| words.iter().all(|word| row["sentence"].as_str().unwrap().contains(word));
    number(
        &findings.as_array().unwrap().iter().find(has_all).unwrap_or_else(|| panic!("{words:?}: {findings:#}"))["bytes"],
    )
}

/// The bytes of the finding that comes first, which must have all of `words`.
#[track_caller]
fn bytes_of_first(findings: &Value, words: &[&str]) -> u64 {
    bytes_of(&Value::Array(vec![findings[0].clone()]), words)
}

#[track_caller]
fn assert_near(got: u64, wanted: u64, slack: u64) {
    assert!(got.abs_diff(wanted) <= slack, "{got} is not within {slack} of {wanted}");
}

#[test]
fn each_mapping_has_its_resident_size_and_its_holder() {
    let folder = with_program(&["-g"]);
    for way in ALL {
        let report = way.report(&folder, &["mappings"]);
        let held = [
            ("table", 8),
            ("log_region", 12),
            ("shelves", 20),
            ("as_number", 2),
            ("frames", 7),
            ("ring", 3),
            ("segment", 1),
            ("store", 0),
        ];
        for (root, size) in held {
            // One of them may have been merged with a mapping of the loader's.
            let retained = named(&report["roots"], root, "retained");
            assert!(retained.abs_diff(size * MIB) < 64 << 10, "{way:?}: {root} has {retained}");
        }
        assert_eq!(named(&report["types"], "shared memory memfd:video", "shallow"), 7 * MIB, "{way:?}");
        assert_eq!(
            [part(&report, "shared-memory", ""), part(&report, "data", "lookup")],
            [11 * MIB, 6 * MIB],
            "{way:?}"
        );
        assert_near(part(&report, "heap", ""), 4 * MIB, 64 << 10);
        assert_near(sum(&report["untouched"], "bytes"), 954 * MIB, 64 << 10);
        assert!(!report["suspects"].to_string().contains("scratch"), "{way:?}: {:#}", report["suspects"]);
        if way != Way::FromCore {
            assert_eq!(bytes_of_first(&report["suspects"], &["records.db", "held by store", ".view"]), 40 * MIB);
        }
        assert_eq!(report["notes"].to_string().contains("records.db"), way == Way::FromCore, "{}", report["notes"]);
    }
}

#[test]
fn mappings_are_split_by_symbols_without_debug_info() {
    let report = Way::ByPid.report(&with_program(&[]), &["mappings"]);
    // The fourth shelf may be merged with the mapping that only an untyped block points at, and then they share both.
    assert!([15 * MIB, 20 * MIB].contains(&named(&report["roots"], "shelves", "retained")), "{}", report["roots"]);
    assert_eq!(named(&report["roots"], "as_number", "retained"), 2 * MIB);
    assert_eq!(bytes_of_first(&report["suspects"], &["records.db", "held by store"]), 40 * MIB);
}

#[test]
fn a_mapping_that_nothing_points_at_is_said_to_be_so() {
    let report = Way::ByPid.report(&with_program(&["-g"]), &["forgotten"]);
    assert_near(bytes_of_first(&report["suspects"], &["anonymous mapping", "no pointer"]), 20 * MIB, 64 << 10);
    assert!(number(&report["unreachable_bytes"]) < 8192);
}

#[test]
fn no_library_holds_the_loader_s_mappings() {
    let folder = Folder::new();
    // A library that is bound lazily points at the loader's record of it. With so many, some records start a mapping.
    folder.write("library.c", "int getpid(void); int call(void) { return getpid(); }");
    folder.run("gcc", &["-shared", "-fPIC", "-Wl,-z,lazy", "library.c", "-o", "library"]);
    let libraries = Vec::from_iter((0..40).map(|number| format!("./library{number}.so")));
    libraries.iter().for_each(|copy| folder.write(copy, std::fs::read(folder.join("library")).unwrap()));
    let flags = Vec::from_iter(["-g", "-Wl,--no-as-needed"].into_iter().chain(libraries.iter().map(String::as_str)));
    folder.build("gcc", "typed.c", &flags);
    for way in LIVE {
        let report = way.report(&folder, &[]);
        assert!(!report["types"].to_string().contains("mapping"), "{way:?}: {:#}", report["roots"]);
    }
}

#[test]
fn growth_outside_the_heap_is_named_drawn_and_held_to_budgets() {
    let folder = with_program(&["-g"]);
    for (how, words) in
        [("pool", "held by shelves"), ("file", "records.db, held by store"), ("touch", "held by scratch")]
    {
        let mut program = Way::UnderRun.start(&folder, "", &["grow", how]);
        let dumps = [(); 3].map(|()| (program.dump(), program.proceed()).0);
        let [first, second, third] = dumps.each_ref().map(String::as_str);
        let diff = folder.json(&["diff", second, third]);
        assert_near(bytes_of_first(&diff["growth"], &[words]), 8 * MIB, 64 << 10);
        assert_eq!(sum(&diff["resident"], "new") - sum(&diff["resident"], "old"), number(&diff["resident_bytes"]));
        assert_near(bytes_of_first(&folder.json(&[first, second, third])["growing"], &[words]), 16 * MIB, 64 << 10);
        for (budget, is_kept) in
            [("-growth=15MiB", false), ("-growth=18MiB", true), ("=24MiB", false), ("=32MiB", true)]
        {
            let output = folder.output(&["check", first, third, &format!("--max-resident{budget}")]);
            let verdict = String::from_utf8(output.stdout).unwrap();
            assert_eq!(output.status.code(), Some((!is_kept).into()), "{verdict}");
            assert_eq!(verdict.contains(words.trim_start_matches("in ")), !is_kept, "{verdict}");
        }
        let [picture, profile, chart] = ["resident.%.svg", "resident.%.hp", "timeline.%.svg"]
            .map(|name| folder.read(&name.replace('%', &program.child.id().to_string())));
        assert!(picture.contains("libc.so") && profile.contains("\nstatic_data ") && chart.contains("Resident bytes"));
    }
    folder.write("heap-only", crate::outputs::image_with_facts(&["Thing"], 1, 1, &<_>::default()));
    folder.refuses(&["check", "heap-only", "--max-resident=1G"], "does not record resident memory");
}

/// Checks the finding about free memory, and that a purge gives back what it says. Returns the share that it does.
fn share_returned(folder: &Folder, way: Way, preload: &str, arguments: &[&str]) -> f64 {
    let mut program = way.start(folder, preload, arguments);
    let report = folder.report(&way.dump(folder, &mut program));
    let (promised, before) = (part(&report, "free-returnable", ""), kernel_count(program.child.id(), "Anonymous"));
    if preload.contains("mimalloc") {
        program = way.start(folder, preload, &[arguments, &["at once"]].concat());
    } else {
        program.proceed();
    }
    let returned = before.saturating_sub(kernel_count(program.child.id(), "Anonymous"));
    let (case, finding) = (format!("{way:?} {preload} {arguments:?}"), &report["suspects"][0]);
    assert!(promised.abs_diff(returned) < 2 * MIB, "{case}: {promised} promised, {returned} returned");
    assert_eq!(finding["kind"], "free-memory", "{case}: {finding}");
    let survivors = 64 * MIB / arguments[1].parse::<u64>().unwrap();
    assert_near(number(&finding["bytes"]), 64 * MIB - survivors, 3 * MIB);
    let share = returned as f64 / number(&finding["bytes"]) as f64;
    if share < 0.5 || preload.is_empty() {
        bytes_of_first(&report["suspects"], &["pinned by", "× survivor", "in survivors → ", "would return"]);
    }
    share
}

#[test]
fn malloc_trim_gives_back_what_the_report_says() {
    let folder = with_program(&["-g"]);
    for way in LIVE {
        assert!(share_returned(&folder, way, "", &["fragments", "64"]) > 0.8);
        assert!(share_returned(&folder, way, "", &["fragments", "32", "on a thread"]) > 0.4);
        assert!(share_returned(&folder, way, "", &["fragments", "4"]) < 0.05);
    }
    let report = Way::FromCore.report(&folder, &["fragments", "64"]);
    assert_near(bytes_of_first(&report["suspects"], &["free in glibc, pinned by 2,048 × survivor"]), 63 * MIB, MIB);
}

#[test]
fn a_purge_of_jemalloc_or_mimalloc_gives_back_what_the_report_says() {
    let folder = with_program(&["-g"]);
    for way in LIVE {
        assert!(share_returned(&folder, way, "libjemalloc.so.2", &["fragments", "64"]) > 0.8);
        assert!(share_returned(&folder, way, "libjemalloc.so.2", &["fragments", "4"]) < 0.05);
        assert!(share_returned(&folder, way, "libmimalloc.so.2", &["fragments", "1024"]) > 0.8);
        assert!(share_returned(&folder, way, "libmimalloc.so.2", &["fragments", "64"]) < 0.05);
    }
}

#[test]
fn the_caches_of_threads_are_not_laid_to_the_blocks_beside_them() {
    let folder = with_program(&["-g"]);
    let anonymous_with = |tunables: &str| {
        let mut command = folder.command(folder.join("program"), &["caches"]);
        let program = folder.start_command(command.env("GLIBC_TUNABLES", tunables));
        kernel_count(program.child.id(), "Anonymous")
    };
    let saved = anonymous_with("") - anonymous_with("glibc.malloc.tcache_count=0");
    for way in LIVE {
        let report = way.report(&folder, &["caches"]);
        assert_near(part(&report, "free-cached", "glibc"), saved, saved / 10);
        bytes_of_first(&report["suspects"], &["in the caches of 201 threads", "glibc.malloc.tcache_count=0"]);
    }
}

#[test]
fn the_free_memory_of_tcmalloc_and_musl_is_explained() {
    let folder = with_program(&["-g"]);
    for way in LIVE {
        assert!(share_returned(&folder, way, "libtcmalloc_minimal.so.4", &["fragments", "256"]) > 0.8);
        assert!(share_returned(&folder, way, "libtcmalloc_minimal.so.4", &["fragments", "4"]) < 0.05);
    }
    folder.build("musl-gcc", "survivors.c", &["-g", "-static"]);
    for way in [Way::ByPid, Way::FromCore] {
        let report = way.report(&folder, &[]);
        let words = ["free in musl, pinned by 32,768 × survivor", "no purge"];
        assert_near(bytes_of_first(&report["suspects"], &words), 48 * MIB, 3 * MIB);
    }
}

#[test]
fn stacks_are_told_apart_by_state_and_start_function() {
    let folder = with_program(&["-g"]);
    for way in LIVE {
        let mut program = way.start(&folder, "", &["threads"]);
        let tasks = format!("/proc/{}/task", program.child.id());
        let is_programs = |task: &std::fs::DirEntry| {
            std::fs::read(task.path().join("comm")).ok().is_none_or(|name| name != b"heapstats-wait\n")
        };
        wait_until("the short threads' end", || {
            std::fs::read_dir(&tasks).unwrap().flatten().filter(is_programs).count() == 203
        });
        let report = folder.report(&way.dump(&folder, &mut program));
        let counts = [("stack", "poll_sensor"), ("stack", "parse_deeply"), ("unjoined-stack", "answer_once")];
        assert_eq!(counts.map(|(kind, name)| part_figure(&report, kind, name, "count")), [200, 2, 500], "{way:?}");
        let findings = &report["suspects"];
        assert_near(bytes_of_first(findings, &["200 threads, started in poll_sensor"]), 200 * (72 << 10), 200 * 4096);
        assert_near(bytes_of(findings, &["2 threads, started in parse_deeply"]), 6 * MIB, 32 << 10);
        assert_near(
            bytes_of(findings, &["500 threads that ended and were never joined"]),
            500 * (16 << 10),
            500 * 4096,
        );
    }
}

#[test]
fn a_start_function_is_found_where_it_was_inlined() {
    let folder = Folder::new();
    folder.build("rustc", "threads.rs", &["-g"]);
    let report = Way::ByPid.report(&folder, &[]);
    bytes_of_first(&report["suspects"], &["100 threads called indexer, started in the closure at threads.rs:26"]);
    bytes_of(&report["suspects"], &["100 threads, started in threads::serve"]);
}

#[test]
fn the_stacks_of_coroutines_are_recognised_and_have_holders() {
    let folder = with_program(&["-g"]);
    for way in LIVE {
        let report = way.report(&folder, &["fibers"]);
        for holder in ["mapped_fibers", "allocated_fibers"] {
            let finding =
                report["suspects"].as_array().unwrap().iter().find(|it| it["path"].to_string().contains(holder));
            assert!(finding.unwrap()["evidence"].to_string().contains("100 × coroutine stack"), "{holder}: {report}");
            assert_near(
                bytes_of(&report["suspects"], &[holder, "100 × fiber, in .context"]),
                100 * (66 << 10),
                100 * (6 << 10),
            );
        }
    }
}

/// Checks that the waste in `report` is what the program `claims`, and that nothing else wastes much.
fn check_waste(claims: &[String], report: &Value) {
    let mut rows: Vec<&Value> =
        report["waste"].as_array().unwrap().iter().filter(|row| number(&row["bytes"]) > 50_000).collect();
    assert_eq!(rows.len(), claims.len(), "{rows:#?}");
    for claim in claims {
        let (kind, rest) = claim.split_once(' ').unwrap();
        let (path, bytes) = rest.rsplit_once(' ').unwrap();
        let row = rows.iter().position(|row| row["kind"] == kind && row["path"].as_str().unwrap().contains(path));
        let row = rows.remove(row.unwrap_or_else(|| panic!("{claim}: {rows:#?}")));
        assert_eq!(row["bytes"].to_string(), bytes, "{claim}");
    }
}

#[test]
fn waste_is_what_a_fix_would_save_and_its_contents_stay_out_of_the_image() {
    let folder = Folder::new();
    for way in ALL {
        folder.build(
            "g++",
            "waste.cpp",
            &["-std=c++17", "-g", if way == Way::UnderRun { "-DEXACT" } else { "-DUSABLE" }],
        );
        let mut program = way.start(&folder, "", &[SECRET]);
        let dump = way.dump(&folder, &mut program);
        let report = folder.report(&dump);
        check_waste(&program.claims, &report);
        bytes_of(&report["suspects"], &["duplicates in visits → [items].agent: 19,993 of 20,000"]);
        bytes_of(&report["suspects"], &["pinned by small slices in tokens"]);
        bytes_of(&report["suspects"], &["empty containers in mailboxes → [items].unread: 3,000"]);
        assert_holds_none_of(&std::fs::read(folder.join(&dump)).unwrap(), SECRET);
    }
}

#[test]
fn slices_of_rust_pin_their_buffers_only_if_nothing_else_holds_them() {
    let folder = Folder::new();
    let mut program = folder.start(&[&folder.build_package("slices", "")]);
    let report = folder.report(&program.dump());
    check_waste(&program.claims, &report);
}

#[test]
fn a_service_counts_each_page_once() {
    let folder = with_program(&["-g"]);
    let mut master = Way::ByPid.start(&folder, "", &["service"]);
    let pid = master.child.id().to_string();
    let pid_of = |status: &String| status.lines().find_map(|line| line.strip_prefix("Pid:\t")?.parse().ok()).unwrap();
    let pids: Vec<u32> = master.children().iter().map(pid_of).chain([master.child.id()]).collect();
    let proportional = || pids.iter().map(|&pid| kernel_count(pid, "Pss")).sum::<u64>();
    let before = proportional();
    let advice = String::from_utf8(folder.output(&["dump", &pid, "-o", "alone"]).stderr).unwrap();
    assert!(advice.contains("3 descendants") && advice.contains(&format!("--tree {pid}")), "{advice}");

    folder.heapstats(&["dump", "--tree", &pid, "-o", "old"]);
    // Reading the processes has not made them copy the pages that they share.
    assert_near(proportional(), before, before / 100);
    let report = folder.report("old");
    assert_near(number(&report["resident_map"]["bytes"]), before, before / 100);
    assert_eq!(sum(&report["processes"], "proportional"), number(&report["resident_map"]["bytes"]));
    assert!(sum(&report["processes"], "resident") > 2 * before && report["processes"].as_array().unwrap().len() == 4);
    assert_near(bytes_of_first(&report["suspects"], &["in 3 processes", "held by sessions"]), 45 * MIB, MIB);
    assert_near(bytes_of(&report["suspects"], &["in 4 processes", "held by catalog"]), 30 * MIB, MIB);
    assert_near(bytes_of(&report["suspects"], &["in 4 processes", "held by ring"]), 24 * MIB, MIB);
    let text = folder.heapstats(&["old", "-o", "plots"]);
    assert!(pids.iter().all(|pid| text.contains(&format!(" {pid}  program\n"))), "{text}");

    master.proceed();
    folder.heapstats(&["dump", "--tree", &pid, "-o", "new"]);
    let diff = folder.json(&["diff", "old", "new"]);
    assert_near(bytes_of_first(&diff["growth"], &["held by sessions"]), 45 * MIB, MIB);
    assert_near(number(&diff["resident_bytes"]), proportional() - before, MIB);
    assert_eq!(folder.output(&["check", "old", "new", "--max-resident-growth=40MiB"]).status.code(), Some(1));
    folder.refuses(&["plots"], "no heap.dump");
}

#[test]
fn a_service_s_findings_have_the_resident_bytes_of_all_its_processes() {
    let folder = with_program(&["-g"]);
    // In one worker all else is small beside one block. Each also has blocks that it never touches.
    let mut master = Way::ByPid.start(&folder, "", &["service", "uneven"]);
    let pid = master.child.id().to_string();
    folder.heapstats(&["dump", "--tree", &pid, "-o", "old"]);
    let findings = &folder.report("old")["suspects"];
    assert_near(bytes_of_first(findings, &["in process", "held by half_used"]), 200 * MIB, MIB);
    assert_near(bytes_of(findings, &["in 4 processes", "held by catalog"]), 30 * MIB, MIB);
    assert_near(bytes_of(findings, &["in 4 processes", "held by ring"]), 24 * MIB, MIB);
    master.proceed();
    folder.heapstats(&["dump", "--tree", &pid, "-o", "new"]);
    assert_near(bytes_of_first(&folder.json(&["diff", "old", "new"])["growth"], &["held by sessions"]), 45 * MIB, MIB);
}

#[test]
fn a_share_of_the_cgroup_s_limit_takes_a_dump() {
    let folder = with_program(&["-g"]);
    // In a mount namespace of its own, the program sees a made-up tree of control groups.
    let in_container = |limit: &str| {
        let script = format!(
            "mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory && for group in /sys/fs/cgroup /sys/fs/cgroup/memory; \
             do (cd $group; echo $$ > cgroup.procs; echo 0 | tee memory.current memory.usage_in_bytes > memory.stat; \
             echo {limit} | tee memory.max > memory.limit_in_bytes); done && exec \"$0\" run --above 50% ./program grow pool"
        );
        folder.command("unshare", &["--map-root-user", "--mount", "sh", "-c", &script, HEAPSTATS])
    };
    let mut program = folder.start_command(&mut in_container(&(48 * MIB).to_string()));
    (0..2).for_each(|_| program.proceed());
    let report = folder.report(&program.await_dump());
    assert!(number(&report["resident"]["total"]) > 23 * MIB, "{}", report["resident"]);
    let refused = in_container("max").output().unwrap();
    assert!(refused.status.code() == Some(2) && String::from_utf8_lossy(&refused.stderr).contains("no control group"));
}
