//! The explorer, served and as one file, in headless Chromium.

use crate::outputs::{HOSTILE_NAMES, image};
use crate::sketch::Sketch;
use crate::support::*;
use heapstats_format::Fill;
use std::io::{BufRead, BufReader, Read, Write};

/// Starts `view` with these `arguments`, and returns it with its link.
fn serve<'a>(folder: &'a Folder, arguments: &[&str]) -> (Running<'a>, String) {
    let mut server = folder.spawn(folder.command(HEAPSTATS, &["view"]).args(arguments));
    let link = BufReader::new(server.child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    (server, link)
}

/// Plays a `scenario` of `explorer.mjs` on the served page and on the file. Returns the server.
fn play<'a>(folder: &'a Folder, scenario: &str, arguments: &[&str]) -> Running<'a> {
    folder.heapstats(&[&["view", "--html", "page.html"], arguments].concat());
    let (server, link) = serve(folder, arguments);
    folder.node("peers/explorer.mjs", &[scenario, &link, &format!("file://{}", folder.join("page.html").display())]);
    server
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

#[test]
fn each_process_of_a_service_can_be_explored() {
    let folder = Folder::new();
    std::fs::create_dir(folder.join("dumps")).unwrap();
    for pid in [11, 12, 13] {
        let mut heap = Sketch::new(pid, 0);
        let (code, cache) = (heap.root("app::CODE", "static"), heap.root("app::CACHE", "static"));
        heap.hang(code, "", "Table", 100_000);
        for _ in 0..if pid == 12 { 40 } else { 0 } {
            let buffer = heap.hang(cache, "[items]", "Vec<u8>", 100_000);
            heap.fill(buffer, Fill { length: 1, capacity: 4 });
        }
        heap.save(&folder, &format!("dumps/heap.dump.{pid}.1"));
    }
    play(&folder, "service", &["dumps"]);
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
