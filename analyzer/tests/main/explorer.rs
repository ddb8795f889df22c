//! The explorer, served and as one file, in headless Chromium.

use crate::outputs::{HOSTILE_NAMES, image};
use crate::support::*;
use std::io::{BufRead, BufReader, Read, Write};

fn two_dumps() -> Folder {
    let folder = Folder::new();
    folder.write("late", image(&HOSTILE_NAMES, 150, 120_000));
    folder.write("soon", image(&HOSTILE_NAMES, 50, 60_000));
    folder
}

#[test]
fn the_served_page_works_and_admits_only_its_link() {
    let folder = two_dumps();
    let mut server = folder.spawn(&mut folder.command(HEAPSTATS, &["view", "late", "soon"]));
    let link = BufReader::new(server.child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let (address, path) = link.strip_prefix("http://").unwrap().split_once('/').unwrap();
    assert!(address.starts_with("127.0.0.1:") && path.len() > 32);
    let status = |path: &str, host: &str| {
        let (mut stream, mut response) = (std::net::TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(format!("GET /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response[9..12].to_owned()
    };
    let refused = [("", address), (&path[1..], address), (path, "example.com"), (path, "localhost.example.com:80")];
    assert_eq!(refused.map(|(path, host)| status(path, host)), ["403"; 4]);
    assert_eq!(
        ["about/o0/0", "about/h99/0", "about/é/0"].map(|route| &*status(&format!("{path}{route}"), address) != "200"),
        [true; 3]
    );
    folder.node("peers/explorer.mjs", &[&link]);
}

#[test]
fn the_shared_page_works_without_a_network() {
    let folder = two_dumps();
    folder.heapstats(&["view", "late", "soon", "--html", "page.html"]);
    folder.node("peers/explorer.mjs", &[&format!("file://{}", folder.join("page.html").display())]);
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
