//! Has Node write a snapshot through its inspector. If that was closed, it is closed again afterwards.

use super::{Process, inspector_address};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::path::Path;
use std::time::{Duration, Instant};

/// How long Node gets to open its inspector.
const PATIENCE: Duration = Duration::from_secs(10);

/// Has Node close its inspector once nothing is connected to that PORT. It crashes if a client leaves while it closes one.
///
/// An expression may interrupt any code, that of the timers too. So the timer is set in a task of its own.
const CLOSING: &str = r"{
    const fs = require('fs'), inspector = require('inspector'), timers = require('timers');
    const isInUse = (table) => fs.existsSync(table) && /^ *\d+: \w+:PORT \S+ 0[138] /m.test(fs.readFileSync(table, 'latin1'));
    const wait = () => timers.setTimeout(() => {
        try { ['/proc/self/net/tcp', '/proc/self/net/tcp6'].some(isInUse) ? wait() : inspector.close(); } catch {}
    }, 50).unref();
    Promise.resolve().then(wait);
}";

/// Has `process` write its snapshot at the path `written`.
pub fn write_snapshot(process: &Process, written: &Path) -> Result<()> {
    let pid = process.pid;
    ensure!(
        process.shares("net"),
        "Node is in another network namespace; run this under `nsenter --net --target {pid}`"
    );
    let address = inspector_address(&process.node_options())
        .context("Node's inspector has no fixed port; give it --inspect-port")?;
    let port = address.rsplit(':').next().and_then(|port| port.parse().ok()).unwrap_or(0);
    let (was_open, asked) = (listens(process, port), Instant::now());
    if !was_open {
        ensure!(process.handles(libc::SIGUSR1), "this Node cannot open its inspector; start it with --inspect");
        // SAFETY: takes no pointers.
        unsafe { libc::kill(pid, libc::SIGUSR1) };
    }
    // Whoever else has that port must not be spoken to.
    while !listens(process, port) {
        ensure!(
            asked.elapsed() < PATIENCE,
            "Node has not opened its inspector at {address}; give it a free --inspect-port"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
    let closing = if was_open { String::new() } else { CLOSING.replace("PORT", &format!("{port:04X}")) };
    let path = serde_json::to_string(written)?;
    evaluate(&address, &format!("{closing} require('v8').writeHeapSnapshot({path})"))?;
    // A later dump must not find it in the middle of closing.
    let done = Instant::now();
    while !was_open && listens(process, port) && done.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Whether `process` itself listens on the TCP `port`.
fn listens(process: &Process, port: u16) -> bool {
    const LISTENING: &str = "0A";
    let tables = process.read("net/tcp") + &process.read("net/tcp6");
    let socket = |line: &str| match Vec::from_iter(line.split_ascii_whitespace())[..] {
        [_, local, _, LISTENING, _, _, _, _, _, inode, ..] if local.ends_with(&format!(":{port:04X}")) => {
            Some(format!("socket:[{inode}]"))
        }
        _ => None,
    };
    let sockets = Vec::from_iter(tables.lines().filter_map(socket));
    let files = std::fs::read_dir(process.folder.join("fd")).into_iter().flatten().flatten();
    files.filter_map(|file| file.path().read_link().ok()).any(|file| sockets.iter().any(|it| file == Path::new(it)))
}

/// Has the inspector at `address` run `expression`, and waits for that.
fn evaluate(address: &str, expression: &str) -> Result<()> {
    let agent = ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE)).build().new_agent();
    let targets: Value =
        serde_json::from_reader(agent.get(format!("http://{address}/json/list")).call()?.body_mut().as_reader())?;
    let id = targets[0]["id"]
        .as_str()
        .context("Node's inspector lists no program; start it without --inspect-publish-uid")?;
    let (mut socket, _) = tungstenite::connect(format!("ws://{address}/{id}"))?;
    let parameters = json!({"expression": expression, "includeCommandLineAPI": true});
    socket.send(json!({"id": 1, "method": "Runtime.evaluate", "params": parameters}).to_string().into())?;
    let answer: Value = serde_json::from_str(socket.read()?.to_text()?)?;
    // Node would answer a close frame with its own, and can crash if the connection ends meanwhile.
    drop(socket);
    match answer.pointer("/result/exceptionDetails/exception/description").or(answer.get("error")) {
        Some(reason) => bail!("Node has written no snapshot: {reason}"),
        None => Ok(()),
    }
}
