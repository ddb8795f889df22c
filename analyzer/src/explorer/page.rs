//! The page, with its style, scripts and data inside it.

use super::contents::{self, Room, embedded};
use super::{Explorer, carried};
use crate::error::Result;
use crate::report::notes;
use crate::sql::Database;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::io;

const SCRIPTS: [&str; 10] = [
    include_str!("web/basics.js"),
    include_str!("web/answers.js"),
    include_str!("web/search.js"),
    include_str!("web/flame.js"),
    include_str!("web/tables.js"),
    include_str!("web/tree.js"),
    include_str!("web/details.js"),
    include_str!("web/query.js"),
    include_str!("web/tabs.js"),
    include_str!("web/main.js"),
];
/// The most bytes of JSON for the answers in a self-contained page. The budgets of `contents` add up to 2.7 MB.
const ANSWERS_BYTES: usize = 2_000_000;
/// A self-contained page about a service has the objects of only so many processes.
const CARRIED_PROCESSES: usize = 8;

/// Where the page gets its answers about single objects.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// It asks the server that it came from.
    Served,
    /// It carries those about the largest objects.
    SelfContained,
}

/// Returns the page in HTML.
pub fn render(explorer: &Explorer, mode: Mode) -> io::Result<String> {
    let mut data = json!({"last": explorer.last(), "dumps": {}});
    let positions = if mode == Mode::Served { vec![explorer.last()] } else { carried_dumps(explorer) };
    for &position in &positions {
        let room = if mode == Mode::Served { Room::Served } else { Room::Among(positions.len()) };
        data["dumps"][position.to_string()] = dump(explorer, position, room).map_err(io::Error::other)?;
    }
    match &explorer.service {
        Some(service) => data["service"] = contents::of_service(explorer, service),
        None if explorer.last() > 0 => data["timeline"] = contents::timeline(&explorer.timeline)?,
        None => {}
    }
    if mode == Mode::Served {
        data["schema"] = Database::schema().into();
    }
    let (style, script, data) = (include_str!("web/style.css"), SCRIPTS.concat(), embedded(&data));
    let connect = if mode == Mode::Served { "'self'" } else { "'none'" };
    Ok(format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:; connect-src {connect}">
<title>heapstats</title><link rel="icon" href="data:,"><style>{style}</style></head>
<body><noscript>The explorer needs JavaScript.</noscript>
<script type="application/json" id="data">{data}</script>
<script>"use strict";{script}</script></body></html>
"#
    ))
}

/// All that the page has about the dump at that `position` of the timeline.
pub fn dump(explorer: &Explorer, position: usize, room: Room) -> Result<Value> {
    let (queries, timeline) = (explorer.queries(position)?, &explorer.timeline);
    let earlier_notes = if explorer.service.is_none() { notes::of_earlier_dumps(timeline) } else { Vec::new() };
    let mut contents = contents::of_dump(&queries, earlier_notes, room);
    // Two processes may be one program before and after a change.
    let has_diff = if explorer.service.is_some() { timeline.dumps.len() == 2 } else { timeline.dumps.len() > 1 };
    if has_diff && position == explorer.last() {
        contents["diff"] = contents::diff(timeline, &queries);
    }
    if let Room::Among(dumps) = room {
        contents["answers"] = carried::answers(&queries, &contents, ANSWERS_BYTES / dumps).into();
    }
    Ok(contents)
}

/// The positions in the timeline of the last dump, and of the largest other processes of a service.
fn carried_dumps(explorer: &Explorer) -> Vec<usize> {
    let processes = explorer.service.iter().flat_map(|service| service.processes());
    let positions = processes.filter_map(|dump| explorer.dumps().iter().rposition(|other| other.path() == dump.path()));
    let mut others = Vec::from_iter(positions.filter(|&position| position != explorer.last()));
    others.sort_by_key(|&position| Reverse(explorer.dumps()[position].bytes));
    std::iter::once(explorer.last()).chain(others).take(CARRIED_PROCESSES).collect()
}
