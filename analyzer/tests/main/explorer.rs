//! The explorer, served and as one file, in headless Chromium and Firefox.

use crate::outputs::{HOSTILE_NAMES, image};
use crate::sketch::Sketch;
use crate::support::*;
use crate::values;
use heapstats_format::Fill;
use heapstats_format::facts::{Measure, MeasureKind};
use std::io::{BufRead, BufReader, Read, Write};

/// Starts `view` with these `arguments`, and returns it with its link.
fn serve<'a>(folder: &'a Folder, arguments: &[&str]) -> (Running<'a>, String) {
    let mut server = folder.spawn(folder.command(HEAPSTATS, &["view"]).args(arguments));
    let link = BufReader::new(server.child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    (server, link)
}

/// Plays some scenarios of `fixtures/peers/explorer/` in that `browser`, each on the page at its link.
fn browse(folder: &Folder, browser: &str, plays: &[[&str; 2]], server: &Running) {
    let mut node = folder.command("node", &[fixture("peers/explorer/main.mjs").to_str().unwrap(), browser]);
    succeed(node.args(plays.concat()).env("SERVER", server.child.id().to_string()));
}

/// Writes the page for these `arguments` of `view` into the file `name`, and returns its link.
fn write_page(folder: &Folder, name: &str, arguments: &[&str]) -> String {
    folder.heapstats(&[&["view", "--html", name], arguments].concat());
    format!("file://{}", folder.join(name).display())
}

/// Plays a `scenario` in Chromium, on the served page and on the file. Returns the server.
fn play<'a>(folder: &'a Folder, scenario: &str, arguments: &[&str]) -> Running<'a> {
    let (file, (server, link)) = (write_page(folder, "page.html", arguments), serve(folder, arguments));
    browse(folder, "chromium", &[[scenario, &link], [scenario, &file]], &server);
    server
}

/// Plays some scenarios in both browsers, each on a page that is served with its arguments of `view`.
fn play_in_both(folder: &Folder, plays: &[(&str, &[&str])]) {
    for browser in ["chromium", "firefox"] {
        let servers = Vec::from_iter(plays.iter().map(|(_, arguments)| serve(folder, arguments)));
        let plays = plays.iter().zip(&servers).map(|((scenario, _), (_, link))| [*scenario, link]);
        browse(folder, browser, &Vec::from_iter(plays), &servers[0].0);
    }
}

#[test]
fn the_server_admits_only_its_link() {
    let folder = Folder::new();
    folder.write("heap", image(&HOSTILE_NAMES, 2, 0));
    let (_server, link) = serve(&folder, &["heap"]);
    let (address, path) = link.strip_prefix("http://").unwrap().split_once('/').unwrap();
    assert!(address.starts_with("127.0.0.1:") && path.len() > 32);
    let ask = |method: &str, path: &str, host: &str| {
        let (mut stream, mut response) = (std::net::TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(format!("{method} /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    };
    let refused = [("", address), (&path[1..], address), (path, "example.com"), (path, "localhost.example.com:80")];
    for (path, host) in refused {
        assert!(ask("GET", path, host).starts_with("HTTP/1.1 403"));
        assert!(ask("POST", &format!("{path}sql"), host).starts_with("HTTP/1.1 403"));
    }
    for route in
        ["about/o0/0", "about/h99/0", "about/b99999999999/0", "about/%C3%A9/0", "about/h0/0?dump=1", "about/h0"]
    {
        assert!(ask("GET", &format!("{path}{route}"), address).contains("no such"), "{route}");
    }
    folder.refuses(&["view", "heap", "--html", "missing/page.html"], "(choose another place)");
}

#[test]
fn names_stay_text_on_every_tab() {
    let folder = Folder::new();
    folder.write("late", image(&HOSTILE_NAMES, 150, 120_000));
    folder.write("soon", image(&HOSTILE_NAMES, 50, 60_000));
    play(&folder, "hostile", &["late", "soon"]);
}

/// A heap with more of everything than the page shows at first. The scenario knows the addresses that are set here.
fn crowded_heap() -> Sketch {
    let mut heap = Sketch::new(1, 0);
    let [index, list, kinds, sessions] =
        ["app::INDEX", "app::LIST", "app::KINDS", "app::SESSIONS"].map(|name| heap.root(name, "static"));
    heap.declare("Mutex<Table>", "src/sessions.rs:7");
    (0..150).for_each(|_| _ = heap.hang(index, "[keys]", "String", 2000));
    (0..400).for_each(|number| _ = heap.hang(kinds, "", &format!("Kind{number}"), 900 - number));
    heap.hang(kinds, "", "Guess?", 1280);
    heap.address = 0x90_0000 - 199 * 16;
    let head = heap.hang(list, "", "Link", 16);
    (1..200).fold(head, |link, _| heap.hang(link, ".next", "Link", 16));
    heap.address = 0x100_0000;
    let session = |number: u64| {
        let (text, inbox) = (heap.object("String", 9000 - number), heap.object("Vec<app::Message>", 64));
        heap.address = if number == 649 { 0x50_0000 } else { heap.address };
        let session = heap.object("app::Session", 48);
        heap.link(session, ".inbox", inbox);
        heap.link(inbox, "[items].text", text);
        heap.link(inbox, ".owner", session);
        session
    };
    let all = Vec::from_iter((0..650).map(session));
    heap.address = 0x10_0000;
    let table = heap.hang(sessions, "", "Table", 64);
    for session in all {
        heap.link(table, "[values]", session);
        heap.link(session, ".table", table);
    }
    heap
}

#[test]
fn an_investigation_can_be_finished_by_mouse() {
    let folder = Folder::new();
    crowded_heap().save(&folder, "heap");
    let server = play(&folder, "investigation", &["heap", "--threads", "1"]);
    let is_running = |task: std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("stat")).is_ok_and(|stat| stat.contains(") R "))
    };
    let tasks = || std::fs::read_dir(format!("/proc/{}/task", server.child.id())).unwrap().flatten();
    wait_until("the endless query is cancelled", || !tasks().any(is_running));
}

#[test]
fn the_resident_map_leads_to_what_pins_free_memory_and_who_made_it() {
    let folder = Folder::new();
    folder.build("gcc", "resident.c", &["-g"]);
    let dump = folder.start(&["--sample", "16KiB", "./program", "fragments", "64"]).dump();
    play(&folder, "fragments", &[&dump]);
}

/// A folder in which `dumps` has processes 11, 12 and 13. Only 12 has a cache.
fn with_service() -> Folder {
    let folder = Folder::new();
    std::fs::create_dir(folder.join("dumps")).unwrap();
    for pid in [11, 12, 13] {
        let mut heap = Sketch::new(pid, 0);
        let (code, cache) = (heap.root("app::CODE", "static"), heap.root("app::CACHE", "static"));
        heap.address = 0x5500;
        heap.hang(code, "", "Table", 100_000);
        for _ in 0..if pid == 12 { 40 } else { 0 } {
            let buffer = heap.hang(cache, "[items]", "Vec<u8>", 100_000);
            heap.fill(buffer, Fill { length: 1, capacity: 4 });
        }
        heap.save(&folder, &format!("dumps/heap.dump.{pid}.1"));
    }
    folder
}

#[test]
fn each_process_of_a_service_can_be_explored() {
    play(&with_service(), "service", &["dumps"]);
}

fn with_workers() -> Folder {
    let folder = Folder::new();
    folder.build("gcc", "workers.c", &["-g"]);
    folder
}

/// Starts `workers.c` with workers that have so many MiB of `copies`, and dumps them all into the folder `name`.
fn start_service<'a>(folder: &'a Folder, copies: &[&str], name: &str) -> Running<'a> {
    let master = folder.start_command(&mut folder.command("./program", copies));
    folder.heapstats(&["dump", "--tree", &master.child.id().to_string(), "-o", name]);
    master
}

/// The dumps in the folder `name`, without the link to the last.
fn dumps_in(folder: &Folder, name: &str) -> Vec<String> {
    let paths = std::fs::read_dir(folder.join(name)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| !path.is_symlink()).map(|path| path.display().to_string()).collect()
}

#[test]
fn all_growth_leads_to_its_objects_or_to_its_memory() {
    let folder = with_workers();
    folder.compile("gcc", "resident.c", "resident", &["-g"]);
    let dumps = |arguments: &[&str], count| {
        let mut program = folder.start(arguments);
        Vec::from_iter((0..count).map(|_| (program.dump(), program.proceed()).0))
    };
    let (heap, file) = (dumps(&["--sample", "16KiB", "./program"], 3), dumps(&["./resident", "grow", "file"], 2));
    let (heap, file) = ([&*heap[0], &heap[1], &heap[2]], [&*file[0], &file[1]]);
    play_in_both(&folder, &[("growthInTheHeap", &heap), ("growthOutsideTheHeap", &file)]);
}

#[test]
fn services_moments_and_runs_are_told_apart() {
    let folder = with_workers();
    let mut master = start_service(&folder, &["1", "1", "1"], "before");
    master.proceed();
    folder.heapstats(&["dump", "--tree", &master.child.id().to_string(), "-o", "after"]);
    drop((master, start_service(&folder, &["4"], "pair")));
    let pair = dumps_in(&folder, "pair");
    let start = || folder.start_command(&mut folder.command("./program", &[]));
    start().dump_as("first");
    let mut second = start();
    second.proceed();
    second.dump_as("second");
    let plays: [(_, &[&str]); 4] = [
        ("twoMoments", &["before", "after"]),
        ("twoMoments", &["after", "before"]),
        ("masterAndWorker", &[&pair[0], &pair[1]]),
        ("twoRuns", &["first", "second"]),
    ];
    play_in_both(&folder, &plays);
}

#[test]
fn waste_is_summed_also_where_it_does_not_stand_out() {
    let folder = with_workers();
    drop(start_service(&folder, &["4", "8", "12"], "dumps"));
    let duplicates = |dump: &str| {
        let all = folder.json(&[dump, "-o", "plots"])["suspects"].as_array().unwrap().clone();
        all.iter().find(|finding| finding["kind"] == "duplicates").map(|finding| number(&finding["bytes"]))
    };
    assert_eq!(dumps_in(&folder, "dumps").iter().filter_map(|dump| duplicates(dump)).count(), 2);
    assert_eq!(duplicates("dumps"), Some((24 << 10) * 1016));
    play_in_both(&folder, &[("sumOfWaste", &["dumps"])]);
}

/// A heap with each kind of waste, at paths that are long and differ at their ends.
fn wasteful_heap() -> Sketch {
    let mut heap = Sketch::new(1, 0);
    let [pages, buffers, registry, bystander] =
        ["app::PAGES", "app::BUFFERS", "app::REGISTRY", "app::BYSTANDER"].map(|name| heap.root(name, "static"));
    let (mut copies, mut pins) = (Measure::new(MeasureKind::Copy, ""), Measure::new(MeasureKind::Pins, "glibc"));
    for number in 0..6000 {
        let buffer = heap.hang(buffers, "[items]", "Vec<u8>", 10_000);
        heap.fill(buffer, Fill { length: if number % 6 == 0 { 1 } else { 4 }, capacity: 4 });
    }
    let steps = [".the_configuration_of_each_region", ".connections_by_the_name_of_their_peer", ".pending_handshakes"];
    let registry = heap.hang(registry, "", "app::Registry", 64);
    let owner = steps.iter().fold(registry, |owner, step| heap.hang(owner, step, &format!("app::{}", &step[1..]), 64));
    (0..27).for_each(|number| pins.add(heap.hang(owner, &format!(".survivor_{number}"), "Ticket", 32), 4096 + number));
    heap.address = 0x1000_0000;
    let original = heap.hang(pages, "[items]", "Page", 1 << 20);
    heap.link(bystander, "?", original);
    (0..33).for_each(|_| copies.add(heap.hang(pages, "[items]", "Page", 1 << 20), 1 << 20));
    heap.facts.measures = vec![copies, pins];
    heap
}

/// A folder with `tenants`, which is a dump of `tenants.rs` with its values, and `wasteful`.
fn with_tenants() -> Folder {
    let folder = Folder::new();
    folder.build("rustc", "tenants.rs", &["-g"]);
    values::dump(&folder, &mut folder.command("./program", &[]), "tenants");
    wasteful_heap().save(&folder, "wasteful");
    folder
}

#[test]
fn a_list_has_exactly_its_subject() {
    play_in_both(&with_tenants(), &[("ownContainers", &["tenants"]), ("waste", &["wasteful"])]);
}

#[test]
fn the_place_is_kept() {
    let folder = Folder::new();
    crowded_heap().save(&folder, "crowded");
    wasteful_heap().save(&folder, "wasteful");
    play_in_both(&folder, &[("place", &["crowded"]), ("neighbours", &["wasteful"])]);
}

#[test]
fn a_failure_says_what_it_is_and_can_be_tried_again() {
    play_in_both(&with_service(), &[("failures", &["dumps"])]);
}

#[test]
fn the_search_finds_what_is_meant() {
    let (folder, mut heap) = (Folder::new(), Sketch::new(1, 0));
    let names = ["Map", "app::Session", "String", "Vec<u8>", "app::SessionCacheWithAVeryLongNameIndeedOhYes"];
    let root = heap.root("app::SESSIONS", "static");
    (1..).zip(names).for_each(|(rank, name)| _ = heap.hang(root, "", name, 1000 * rank));
    heap.save(&folder, "heap");
    play_in_both(&folder, &[("searching", &["heap"])]);
}

#[test]
fn the_page_can_be_read() {
    play_in_both(&with_tenants(), &[("shares", &["tenants"]), ("legibility", &["wasteful"])]);
}

#[test]
fn a_finding_leads_to_the_one_object_and_its_values() {
    let folder = with_tenants();
    let (with, without) =
        (write_page(&folder, "with.html", &["tenants", "--values"]), write_page(&folder, "bare.html", &["tenants"]));
    let (server, link) = serve(&folder, &["tenants"]);
    browse(&folder, "chromium", &[["values", &link], ["values", &with], ["withoutValues", &without]], &server);
}

#[test]
fn the_shared_page_stays_small() {
    let (folder, names) = (Folder::new(), Vec::from_iter((0..20_000).map(|n| format!("{n}{}", "<大".repeat(100)))));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    folder.write("old", image(&names, 1, 1));
    folder.write("new", image(&names, 3, 2));
    folder.heapstats(&["view", "old", "new", "--html", "page.html"]);
    assert!((1_000_000..5_000_000).contains(&folder.read("page.html").len()));
}
