//! The holder that a finding names follows from the evidence, and the claim is no stronger than that.

use crate::sketch::Sketch;
use crate::support::*;
use heapstats_analyzer::Basis;
use heapstats_format::ObjectId;
use heapstats_format::facts::RootRole;

const MIB: u64 = 1 << 20;

fn first_finding(sketch: &Sketch) -> String {
    sketch.save(&Folder::new(), "heap").findings()[0].to_string()
}

/// The other holders that the evidence of the first finding names.
fn other_holders(sketch: &Sketch) -> Vec<String> {
    let summary = sketch.save(&Folder::new(), "heap");
    let lines = summary.findings()[0].evidence.lines.iter();
    lines.filter_map(|line| line.strip_prefix("    also held by ").map(String::from)).collect()
}

/// A scheduler that a thread-local holds.
fn scheduler(sketch: &mut Sketch) -> ObjectId {
    let context = sketch.root("runtime::CONTEXT", "thread-local");
    sketch.hang(context, "|.handle", "runtime::Scheduler", 64)
}

/// A channel with 8 MiB of jobs in a list of blocks.
fn channel(sketch: &mut Sketch) -> ObjectId {
    let channel = sketch.object("runtime::Chan<app::Job>", 64);
    let mut last = (channel, "|.rx_fields.list.head");
    for _ in 0..4 {
        last = (sketch.hang(last.0, last.1, "runtime::Block<app::Job>", 64), "|.header.next");
        (0..2).for_each(|_| _ = sketch.hang(last.0, "[items].payload", "Vec<u8>", MIB));
    }
    sketch.link(channel, "|.tx.block_tail", last.0);
    channel
}

#[test]
fn a_backlog_has_one_path_whichever_tasks_hold_the_state() {
    for requests in 0..4 {
        let mut sketch = Sketch::new(7, 0);
        let (scheduler, channel, state) = (scheduler(&mut sketch), channel(&mut sketch), sketch.object("app::App", 64));
        sketch.link(state, ".jobs|.chan.inner", channel);
        let receiver = sketch.hang(scheduler, "|.owned", "task app::work", 64);
        sketch.link(receiver, ".backlog|.chan", channel);
        let acceptor = sketch.hang(scheduler, "|.owned", "task app::accept", 64);
        sketch.link(acceptor, ".app", state);
        for _ in 0..requests {
            let request = sketch.hang(scheduler, "|.owned", "task app::handle", 64);
            sketch.link(request, ".app", state);
            let running = sketch.root("runtime::poll::task", "local");
            sketch.link(running, "", request);
        }
        let expected = "8.0 MiB (99%) is shared by app::App → .jobs → .rx_fields.list.head → … → [items].payload and 1 other \
                        holder: 8 × Vec<u8>";
        assert_eq!(first_finding(&sketch), expected, "{requests} requests");
        assert_eq!(other_holders(&sketch), ["task app::work → .backlog"]);
    }
}

#[test]
fn without_a_field_for_its_sender_a_backlog_is_at_its_receiver() {
    let mut sketch = Sketch::new(7, 0);
    let (scheduler, channel) = (scheduler(&mut sketch), channel(&mut sketch));
    for (task, label) in
        [("task app::handle", ".sender|.chan"); 3].into_iter().chain([("task app::work", ".backlog|.chan")])
    {
        let task = sketch.hang(scheduler, "|.owned", task, 64);
        sketch.link(task, label, channel);
    }
    let finding = first_finding(&sketch);
    assert!(
        finding.contains("is shared by task app::work → .backlog → ") && finding.ends_with(": 8 × Vec<u8>"),
        "{finding}"
    );
}

#[test]
fn a_thread_with_a_job_of_its_own_owns_what_it_lends_to_a_pool() {
    for pool in [["Worker", "Worker"], ["pool-1", "pool-2"]] {
        let mut sketch = Sketch::new(7, 0);
        let store = sketch.object("runtime::Store", 8 * MIB);
        let variables =
            [("app::answer::snapshot", pool[0]), ("app::serve::state", "Server"), ("app::lint::copy", pool[1])];
        for (variable, thread) in variables {
            let root = sketch.root(variable, "local");
            sketch.give_thread(thread);
            sketch.link(root, ".store", store);
        }
        let finding = first_finding(&sketch);
        assert!(finding.contains("is shared by app::serve::state → .store and 2 other holders"), "{finding}");
    }
}

#[test]
fn the_copies_that_a_move_leaves_behind_do_not_hide_an_owner() {
    let folder = Folder::new();
    for level in ["-Copt-level=0", "-Copt-level=1"] {
        folder.build("rustc", "moved.rs", &["-g", level]);
        let mut program = folder.start(&["./program"]);
        let report = folder.report(&program.dump());
        let first = report["suspects"][0]["sentence"].as_str().unwrap();
        assert!(first.contains("is shared by moved::main::server (thread main) → .store → .rows"), "{level}: {first}");
        let evidence = report["suspects"][0]["evidence"].to_string();
        assert!(evidence.contains("also held by moved::pass_on::snapshot"), "{level}: {evidence}");
    }
}

#[test]
fn a_socket_does_not_own_the_tasks_of_its_scheduler() {
    let mut sketch = Sketch::new(7, 0);
    let scheduler = scheduler(&mut sketch);
    let server = sketch.root("app::SERVER", "static");
    sketch.link(server, ".listener|.registration.handle", scheduler);
    (0..8).for_each(|_| _ = sketch.hang(scheduler, "|.owned", "task app::wait", MIB));
    assert_eq!(first_finding(&sketch), "8.0 MiB (99%) is held by runtime::Scheduler → .owned: 8 × task app::wait");
}

#[test]
fn a_listener_does_not_own_the_sessions_of_its_event_loop() {
    let mut sketch = Sketch::new(7, 0);
    let io = sketch.root("app::main::io", "local");
    let services = sketch.hang(io, "|.services", "runtime::Services", 64);
    let listener = sketch.hang(services, "|.accepting", "app::Listener", 64);
    let strand = sketch.hang(listener, ".acceptor|.strand", "runtime::Strand", 64);
    let queue = sketch.hang(services, "|.queue", "runtime::Queue", 64);
    sketch.link(strand, "|.queue", queue);
    (0..8).for_each(|_| _ = sketch.hang(queue, "|.ready", "app::Session", MIB));
    let finding = first_finding(&sketch);
    assert!(finding.contains("app::main::io") && finding.ends_with("8 × app::Session"), "{finding}");
    assert!(!finding.contains("Listener"), "{finding}");
}

#[test]
fn a_timer_does_not_own_the_tasks_that_it_is_linked_to() {
    for waiting in ["task app::wait", "runtime::Connection"] {
        let mut sketch = Sketch::new(7, 0);
        let scheduler = scheduler(&mut sketch);
        let mut last = sketch.hang(scheduler, "|.owned", "task app::tick", 64);
        for index in 0..8 {
            let task = sketch.hang(scheduler, "|.owned", waiting, MIB);
            sketch.point(last, if index == 0 { ".sleep|.entry.next" } else { "|.entry.next" }, task);
            last = task;
        }
        let finding = first_finding(&sketch);
        assert!(finding.ends_with(&format!("8 × {waiting}")) && !finding.contains("tick"), "{finding}");
    }
}

#[test]
fn a_borrower_is_in_the_evidence_and_changes_no_retained_size() {
    for order in [["app::APP", "app::IN_FLIGHT"], ["app::IN_FLIGHT", "app::APP"]] {
        let mut sketch = Sketch::new(7, 0);
        // It makes no difference that a request lies next to the cache.
        let (requests, cache) = ([(); 2].map(|()| sketch.object("app::Request", 8)), sketch.object("app::Cache", 16));
        sketch.hang(cache, ".pages", "Vec<u8>", 8 * MIB);
        let owner = sketch.object("app::App", 16);
        for name in order {
            let root = sketch.root(name, "static");
            let (label, objects) = if name == "app::APP" { ("", &[owner][..]) } else { ("[items]", &requests[..]) };
            objects.iter().for_each(|&object| sketch.link(root, label, object));
            objects.iter().for_each(|&object| sketch.link(object, ".cache", cache));
        }
        let folder = Folder::new();
        let expected = "is shared by app::APP → app::App → .cache → .pages and 1 other holder: 1 × Vec<u8>";
        assert!(sketch.save(&folder, "heap").findings()[0].to_string().ends_with(expected));
        assert_eq!(other_holders(&sketch), ["app::IN_FLIGHT → [items] → .cache"]);
        let report = folder.report("heap");
        assert_eq!([sum(&report["roots"], "retained"), number(&report["shared_bytes"])], [32, 8 * MIB + 16]);
        assert!(!folder.read("plots/retained.7.svg").contains("shared by"));
        assert!(folder.heapstats(&["export", "--format", "folded", "heap"]).starts_with("shared by app::"));
    }
}

#[test]
fn a_path_leaves_out_the_inside_of_a_library_and_why_unfolds_it() {
    let mut sketch = Sketch::new(7, 0);
    let frame = sketch.root("runtime::block_on::future", "local");
    let inner = sketch.hang(frame, ".thumbnails|.base.inner", "cache::Inner", 64);
    let table = sketch.hang(inner, "|.segments[items].buckets", "[cache::Bucket]", 64);
    for _ in 0..8 {
        let entry = sketch.hang(table, "[items]", "cache::Entry", 64);
        sketch.hang(entry, "|.value", "Vec<u8>", MIB);
    }
    let folder = Folder::new();
    let finding = sketch.save(&folder, "heap").findings()[0].to_string();
    let path = "app::Declarer → .thumbnails → .segments[items].buckets → [items]";
    assert_eq!(finding, format!("8.0 MiB (99%) is held by {path}: 8 × cache::Entry, in .value"));
    assert_eq!(folder.report("heap")["biggest"][3]["path"], "app::Declarer → .thumbnails → …");
    let whole = "runtime::block_on::future → .thumbnails.base.inner → .segments[items].buckets → [items] → .value";
    assert_eq!(folder.json(&["why", "heap", "Vec<u8>"])["paths"][0]["path"], whole);
}

#[test]
fn leaked_cycles_have_one_path_whichever_member_comes_first() {
    let mut sketch = Sketch::new(7, 0);
    for first in 0..9 {
        let mut members = ["app::Window", "Vec<Rc<app::Button>>", "app::Button"].map(|name| (name, ObjectId(0)));
        (first..first + 3).for_each(|index| members[index % 3].1 = sketch.object(members[index % 3].0, 64));
        let [window, list, button] = members.map(|(_, object)| object);
        sketch.link(window, ".buttons|.value", list);
        sketch.link(list, "[items]", button);
        sketch.link(button, ".window", window);
        sketch.hang(window, ".pixels", "Vec<u8>", MIB);
    }
    let expected = "9.0 MiB (100%) is unreachable, the most in leaked cycles: 9 × app::Button; \
                    one is app::Button → .window → app::Window → .buttons → [items] → app::Button";
    assert_eq!(first_finding(&sketch), expected);
}

#[test]
fn a_leak_that_is_mostly_cycles_is_called_so() {
    let mut sketch = Sketch::new(7, 0);
    sketch.object("Vec<u8>", 3 * MIB);
    for name in ["app::Left", "app::Right"] {
        let ring = Vec::from_iter((0..512).map(|_| sketch.object(name, 4096)));
        (0..512).for_each(|index| sketch.link(ring[index], ".next", ring[(index + 1) % 512]));
    }
    let finding = first_finding(&sketch);
    assert!(finding.ends_with("leaked cycles: 512 × app::Left; one is app::Left → .next → app::Left"), "{finding}");
}

#[test]
fn a_cursor_does_not_own_the_list_that_it_points_into() {
    for (links, roots) in [&[".next"][..], &[".next", ".prev"]]
        .into_iter()
        .flat_map(|links| [["app::cursor", "app::head"], ["app::head", "app::cursor"]].map(|roots| (links, roots)))
    {
        let mut sketch = Sketch::new(7, 0);
        let nodes = Vec::from_iter((0..8).map(|_| sketch.object("app::Node", MIB)));
        for pair in nodes.windows(2) {
            links.iter().zip([(0, 1), (1, 0)]).for_each(|(label, (from, to))| sketch.link(pair[from], label, pair[to]));
        }
        for name in roots {
            let root = sketch.root(name, "static");
            sketch.link(root, "", nodes[if name == "app::head" { 0 } else { 2 }]);
        }
        let finding = first_finding(&sketch);
        assert!(
            finding.starts_with("8.0 MiB (100%) is shared by app::head and 1 other holder: 8 × app::Node"),
            "{links:?}: {finding}"
        );
    }
}

#[test]
fn a_list_that_is_held_at_both_ends_is_one_pile() {
    for (has_owner, type_name) in [(true, "app::Node"), (false, "app::Node"), (false, "")] {
        let mut sketch = Sketch::new(7, 0);
        let nodes = Vec::from_iter((0..40).map(|_| sketch.object(type_name, MIB)));
        for pair in nodes.windows(2) {
            sketch.link(pair[0], ".next", pair[1]);
            sketch.link(pair[1], ".previous", pair[0]);
        }
        let [first, last] = ["app::FIRST", "app::LAST"].map(|name| sketch.root(name, "static"));
        sketch.link(first, ".head", nodes[0]);
        sketch.link(if has_owner { first } else { last }, if has_owner { ".tail" } else { ".head" }, nodes[39]);
        let finding = first_finding(&sketch);
        assert!(finding.starts_with("40 MiB (100%)") && finding.contains(": 40 × "), "{finding}");
    }
}

#[test]
fn a_hash_table_keeps_its_chains_from_the_ends_of_a_list() {
    let mut sketch = Sketch::new(7, 0);
    let items = Vec::from_iter((0..256).map(|_| sketch.object("app::Item", MIB)));
    for pair in items.windows(2) {
        sketch.link(pair[0], ".newer", pair[1]);
        sketch.link(pair[1], ".older", pair[0]);
    }
    let [table, oldest] = ["app::table", "app::oldest"].map(|name| sketch.root(name, "static"));
    sketch.link(oldest, "[items]", items[0]);
    // A bucket starts with its newest item.
    let buckets = sketch.hang(table, "", "app::Item*[]", 512);
    items[192..].iter().for_each(|&item| sketch.link(buckets, "[items]", item));
    (64..256).for_each(|index| sketch.link(items[index], ".chain", items[index - 64]));
    let finding = first_finding(&sketch);
    assert!(finding.contains("is shared by app::table") && finding.contains("256 × app::Item"), "{finding}");
}

#[test]
fn a_name_wins_over_the_engine_s_way_to_the_same_object() {
    for labels in [["[values]", "(value)"], ["(value)", "[values]"]] {
        let mut sketch = Sketch::new(7, 0);
        let [window, compiler] =
            [("app::WINDOW", "static"), ("job", "local")].map(|(name, kind)| sketch.root(name, kind));
        let array = sketch.hang(compiler, "", "Array", 64);
        (0..100).for_each(|_| _ = sketch.hang(array, "[items]", "Function", MIB));
        labels.iter().for_each(|label| sketch.link(window, label, array));
        let finding = first_finding(&sketch);
        assert!(finding.contains("is shared by app::WINDOW → [values]"), "{finding}");
    }
}

#[test]
fn a_library_s_field_wins_over_a_slot_of_the_engine() {
    let mut sketch = Sketch::new(7, 0);
    let [window, compiler] = [("app::WINDOW", "static"), ("job", "local")].map(|(name, kind)| sketch.root(name, kind));
    let array = sketch.hang(compiler, "", "Array", 64);
    (0..100).for_each(|_| _ = sketch.hang(array, "[items]", "Function", MIB));
    let global = sketch.hang(window, "~", "Object", 64);
    sketch.link(global, "(value)", array);
    sketch.link(global, "|.keep", array);
    assert!(first_finding(&sketch).contains("app::WINDOW → .keep"), "{}", first_finding(&sketch));
}

#[test]
fn a_field_is_not_split_by_the_sizes_of_its_untyped_blocks() {
    let folder = Folder::new();
    let [old, new] = [1, 3].map(|count| {
        let mut sketch = Sketch::new(count, count);
        let root = sketch.root("app::SERVER", "static");
        let table = sketch.hang(root, ".sessions", "", 64);
        for size in [24, 40] {
            let node = sketch.hang(table, "", "", size);
            (0..count).for_each(|_| _ = sketch.hang(node, "", "", MIB));
        }
        sketch.save(&folder, "heap")
    });
    let (finding, diff) = (&new.findings()[0], heapstats_analyzer::Diff::new(&old, &new));
    assert_eq!((&*finding.path, finding.bytes), ("app::SERVER → .sessions", new.bytes()));
    assert_eq!((&*diff.growth()[0].path, diff.growth()[0].bytes), ("app::SERVER → .sessions", 4 * MIB));
}

#[test]
fn one_pointer_into_a_web_does_not_take_what_others_each_refer_to() {
    let mut sketch = Sketch::new(7, 0);
    let [innocent, hooks] = ["app::INNOCENT", "runtime::HOOKS"].map(|name| sketch.root(name, "static"));
    let registry = sketch.object("", 4096);
    for index in 0..21 {
        let client = if index == 0 {
            sketch.hang(innocent, "", "app::Client", 16)
        } else {
            sketch.hang(hooks, "[items]", "app::Client", 16)
        };
        let context = sketch.hang(client, "?", "", MIB);
        sketch.link(context, "?", registry);
        sketch.link(registry, "?", context);
    }
    assert_eq!(first_finding(&sketch), "20 MiB (95%) is probably held by runtime::HOOKS → [items]: 20 × app::Client");
}

#[test]
fn a_name_is_left_out_once_the_chain_has_passed_many_shared_objects() {
    for (hops, holder) in [(1, "app::TIMERS → [items] → .step0 → .compiler"), (4, "Compiler")] {
        let mut sketch = Sketch::new(7, 0);
        let [timers, sockets] = ["app::TIMERS", "app::SOCKETS"].map(|name| sketch.root(name, "static"));
        let [mut last, mut other] = [timers, sockets].map(|root| sketch.hang(root, "[items]", "Object", 16));
        for hop in 0..hops {
            last = sketch.hang(last, &format!(".step{hop}"), "Object", 16);
            other = sketch.hang(other, &format!(".aside{hop}"), "Object", 16);
            sketch.link(other, ".shared", last);
        }
        let compiler = sketch.hang(last, ".compiler", "Compiler", 16);
        (0..8).for_each(|_| _ = sketch.hang(compiler, ".cache[values]", "Schema", MIB));
        let finding = first_finding(&sketch);
        assert!(finding.contains(&format!(" by {holder} → .cache[values]")), "{finding}");
    }
}

#[test]
fn a_way_through_typed_objects_beats_one_through_untyped_blocks() {
    for first_types in [["Table", ""], ["", "Table"]] {
        let mut sketch = Sketch::new(7, 0);
        let cache = sketch.object("Cache", 8 * MIB);
        for first_type in first_types {
            let root = sketch.root(if first_type.is_empty() { "stale" } else { "pools" }, "static");
            let first = sketch.hang(root, "?", first_type, 64);
            sketch.link(first, "?", cache);
        }
        assert!(first_finding(&sketch).contains("probably held by pools"), "{}", first_finding(&sketch));
    }
}

#[test]
fn a_state_that_several_handlers_lead_to_goes_by_its_own_name() {
    let mut sketch = Sketch::new(7, 0);
    let (routes, server) = (sketch.root("runtime::ROUTES", "static"), sketch.object("app::Server", 16));
    for name in ["app::Search", "app::Export"] {
        let handler = sketch.hang(routes, "[items]", name, 16);
        sketch.link(handler, ".receiver", server);
    }
    (0..8).for_each(|_| _ = sketch.hang(server, ".jobs[items]", "app::Job", MIB));
    assert_eq!(first_finding(&sketch), "8.0 MiB (99%) is held by app::Server → .jobs[items]: 8 × app::Job");
}

#[test]
fn a_scope_does_not_hide_that_two_of_its_variables_share_a_pile() {
    for (has_second, basis) in [(false, Basis::Retained), (true, Basis::Shared)] {
        let mut sketch = Sketch::new(7, 0);
        let global = sketch.root("app::global", "static");
        sketch.give_role(RootRole::Scope);
        let [signals, lifecycle] = [".signals", ".lifecycle"].map(|name| sketch.hang(global, name, "Object", 16));
        let promise = sketch.hang(signals, ".listener", "Promise", 16);
        has_second.then(|| sketch.link(lifecycle, ".closing", promise));
        (0..8).for_each(|_| _ = sketch.hang(promise, "[items]", "Function", MIB));
        assert_eq!(sketch.save(&Folder::new(), "heap").findings()[0].evidence.basis, Some(basis));
        assert_eq!(other_holders(&sketch).len(), usize::from(has_second));
    }
}

#[test]
fn a_pointer_to_the_whole_beats_one_to_a_member() {
    for labels in [[".peer", "&.watch"], ["&.watch", ".peer"]] {
        let mut sketch = Sketch::new(7, 0);
        let peer = sketch.object("app::Peer", 8 * MIB);
        for (name, label) in ["app::ONE", "app::OTHER"].into_iter().zip(labels) {
            let root = sketch.root(name, "static");
            sketch.link(root, label, peer);
        }
        assert!(first_finding(&sketch).contains(" → .peer and 1 other holder"), "{}", first_finding(&sketch));
    }
}

#[test]
fn a_second_index_must_let_go_too_but_the_other_end_of_a_list_need_not() {
    for has_index in [true, false] {
        let mut sketch = Sketch::new(7, 0);
        let root = sketch.root("app::STORE", "static");
        let [by_id, other] = [".by_id", ".other"].map(|field| sketch.hang(root, field, "Map", 16));
        let rows = Vec::from_iter((0..20).map(|_| sketch.hang(by_id, "[values]", "app::Row", MIB)));
        rows.windows(2).for_each(|pair| sketch.link(pair[1], ".previous", pair[0]));
        rows.iter().skip(if has_index { 0 } else { 19 }).for_each(|&row| sketch.link(other, "[values]", row));
        assert_eq!(
            first_finding(&sketch).contains("is held by app::STORE → .by_id"),
            !has_index,
            "{}",
            first_finding(&sketch)
        );
        assert_eq!(other_holders(&sketch).len(), usize::from(has_index));
    }
}

#[test]
fn untyped_words_name_only_a_variable_that_is_near() {
    for (hops, role, expected) in [
        (1, None, "is probably held by cache: 100 × 65000-byte block"),
        (6, None, "is in 100 × 65000-byte block; the holder is not known"),
        (1, Some(RootRole::Region), "is in 100 × 65000-byte block; the holder is not known"),
    ] {
        let mut sketch = Sketch::new(7, 0);
        let mut last = sketch.root("cache", "static");
        role.into_iter().for_each(|role| sketch.give_role(role));
        (1..=hops).for_each(|hop| last = sketch.hang(last, "?", "", 8 * hop).into());
        (0..100).for_each(|_| _ = sketch.hang(last, "?", "", 65_000));
        let summary = sketch.save(&Folder::new(), "heap");
        let finding = &summary.findings()[0];
        assert!(finding.to_string().ends_with(expected), "{finding}");
        assert_eq!(finding.evidence.basis, expected.contains("probably").then_some(Basis::Guessed));
    }
}

#[test]
fn a_variable_that_is_one_of_several_untyped_words_to_a_block_names_only_what_that_block_holds() {
    for (hops, has_others, is_named) in [(0, true, true), (1, false, true), (1, true, false)] {
        let mut sketch = Sketch::new(7, 0);
        let [lexer, settings] = ["lexer", "settings"].map(|name| sketch.root(name, "static"));
        let (hub, other) = (sketch.hang(lexer, "?", "", 840), sketch.hang(settings, "?", "", 824));
        has_others.then(|| sketch.link(other, "?", hub));
        let table = (0..hops).fold(hub, |last, _| sketch.hang(last, "?", "", 8000));
        (0..100).for_each(|_| _ = sketch.hang(table, "?", "", 65_000));
        let finding = first_finding(&sketch);
        assert!(finding.contains(if is_named { "probably held by lexer" } else { "not known" }), "{finding}");
    }
}

#[test]
fn every_one_of_very_many_shared_objects_gets_a_home() {
    const COUNT: u64 = 600_000;
    let mut sketch = Sketch::new(7, 0);
    let [by_id, by_name] = ["BY_ID", "BY_NAME"].map(|name| sketch.root(name, "static"));
    for _ in 0..COUNT {
        let symbol = sketch.hang(by_id, "[values]", "Symbol", 16);
        sketch.link(by_name, "[values]", symbol);
    }
    assert_eq!(
        first_finding(&sketch),
        "9.2 MiB (100%) is shared by BY_ID → [values] and 1 other holder: 600,000 × Symbol"
    );
}
