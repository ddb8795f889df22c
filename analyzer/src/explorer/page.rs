//! The page, with its style, scripts and data inside it.

use super::changes::Changes;
use super::contents::{self, Room, embedded};
use super::moments::Moments;
use super::queries::{Queries, shown};
use super::targets::Targets;
use super::{Explorer, carried};
use crate::report::notes;
use crate::sql::Database;
use crate::summary::Summary;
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
/// The most bytes of JSON for the answers in a self-contained page. The budgets of `contents` and `changes` add up to 3 MB.
const ANSWERS_BYTES: usize = 1_800_000;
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
    let (moments, is_served) = (&explorer.moments, mode == Mode::Served);
    let positions = if is_served { vec![moments.last()] } else { carried_dumps(moments) };
    let can_open = |position: usize| is_served || positions.contains(&position);
    let shows_values = is_served || explorer.options.shares_values;
    let file = |(position, dump): (usize, &Summary)| json!({"name": shown(&moments.name(dump)), "program": shown(&dump.info.program), "pid": dump.info.pid, "opens": can_open(position)});
    let mut data =
        json!({"last": moments.last(), "files": moments.dumps().iter().enumerate().map(file).collect::<Value>()});
    let targets = &if moments.dumps().len() > 1 { Targets::among(moments, can_open) } else { Targets::Own };
    if let Some(service) = &moments.service {
        data["service"] = contents::of_service(moments, service, targets, shows_values);
    }
    if let Some(series) = moments.series() {
        let changes = Changes { moments, series, targets, shows_values };
        data["diff"] = changes.diff();
        data["timeline"] = moments.timeline().map(|_| changes.timeline()).transpose()?.into();
    }
    let mut dumps = json!({});
    for &position in &positions {
        let queries = explorer.queries(position).map_err(io::Error::other)?;
        let room = if is_served { Room::Served } else { Room::Among(positions.len()) };
        let mut contents = dump(moments, &queries, position, room, shows_values);
        if !is_served {
            let budget = ANSWERS_BYTES / positions.len();
            contents["answers"] = carried::answers(&queries, position, [&data, &contents], budget, shows_values).into();
        }
        dumps[position.to_string()] = contents;
    }
    data["dumps"] = dumps;
    if is_served {
        data["schema"] = Database::schema().into();
    }
    let (style, script, data) = (include_str!("web/style.css"), SCRIPTS.concat(), embedded(&data));
    let connect = if is_served { "'self'" } else { "'none'" };
    Ok(format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; worker-src blob:; img-src data:; connect-src {connect}">
<title>heapstats</title><link rel="icon" href="data:,"><style>{style}</style></head>
<body><noscript>The explorer needs JavaScript.</noscript>
<script type="application/json" id="data">{data}</script>
<script>"use strict";{script}</script></body></html>
"#
    ))
}

/// All that the page has about the dump at that `position` of the `moments`, which `queries` are about.
pub fn dump(moments: &Moments, queries: &Queries, position: usize, room: Room, shows_values: bool) -> Value {
    let earlier_notes = moments.of_one_process().filter(|_| position == moments.last()).map(notes::of_earlier_dumps);
    contents::of_dump(queries, earlier_notes.unwrap_or_default(), room, shows_values)
}

/// The positions of the last dump, and of the largest other processes of its service.
fn carried_dumps(moments: &Moments) -> Vec<usize> {
    let mut others = Vec::from_iter(moments.ends[1].start..moments.last());
    others.sort_by_key(|&position| Reverse(moments.dumps()[position].bytes));
    std::iter::once(moments.last()).chain(others).take(CARRIED_PROCESSES).collect()
}
