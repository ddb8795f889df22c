//! Debian's Redis and Python, busy and unmodified, against their allocators' own statistics.

use crate::support::*;

const DUMPS: usize = 20;

fn assert_close(ours: u64, theirs: u64, percent: u64) {
    assert!(ours.abs_diff(theirs) <= theirs * percent / 100, "we say {ours}, the allocator says {theirs}");
}

#[test]
fn redis_keeps_serving() {
    let folder = Folder::new();
    let arguments = ["run", "redis-server", "--port", "0", "--unixsocket", "socket", "--save", "", "--logfile", "log"];
    let mut server = folder.spawn(&mut folder.command(HEAPSTATS, &arguments));
    wait_until("the socket", || folder.join("socket").exists());
    let ask = |words: &[&str]| folder.run("redis-cli", &[&["-s", "socket"], words].concat());
    ask(&["eval", "for n = 1, 50000 do redis.call('set', 'key:' .. n, string.rep('v', 200)) end", "0"]);
    let load = ["-s", "socket", "-q", "-n", "50000000", "-r", "20000", "-t", "set"];
    let mut client = folder.spawn(folder.command("redis-benchmark", &load).stdout(std::process::Stdio::null()));
    for _ in 0..DUMPS {
        let report = folder.report(&server.dump());
        assert!(number(&report["unreachable_bytes"]) < number(&report["bytes"]) / 100);
    }
    assert!(client.child.try_wait().unwrap().is_none(), "the client lost its server");
    drop(client);
    // Redis frees the clients' buffers in its own time.
    std::thread::sleep(std::time::Duration::from_millis(300));
    let report = folder.report(&server.dump());
    let info = ask(&["info", "memory"]);
    let figure = |key| info.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok()).unwrap();
    assert_close(number(&report["figures"]["allocated"]), figure("allocator_allocated:"), 5);
    assert_close(number(&report["figures"]["allocated"]), figure("used_memory:") + figure("used_memory_lua:"), 3);
    assert_eq!(report["roots"][0]["name"], "server");
    assert_eq!(ask(&["strlen", "key:777"]), "200\n");
}

#[test]
fn redis_is_dumped_by_its_pid() {
    let folder = Folder::new();
    let server = folder.spawn(&mut folder.command(
        "redis-server",
        &["--port", "0", "--unixsocket", "socket", "--save", "", "--enable-debug-command", "yes"],
    ));
    wait_until("the socket", || folder.join("socket").exists());
    let ask = |words: &[&str]| folder.run("redis-cli", &[&["-s", "socket"], words].concat());
    ask(&["debug", "populate", "1000000"]);
    let (report, info) = (folder.report(&server.dump_from_outside()), ask(&["info", "memory"]));
    assert_close(
        number(&report["bytes"]),
        info.lines().find_map(|line| line.strip_prefix("used_memory:")?.parse().ok()).unwrap(),
        2,
    );
    assert!(number(&report["unreachable_bytes"]) < number(&report["bytes"]) / 100);
    assert_eq!(ask(&["get", "key:777"]), "value:777\n");
}

#[test]
fn python_keeps_working() {
    let folder = Folder::new();
    let mut command = folder.command(HEAPSTATS, &["run", "/usr/bin/python3"]);
    let mut python = folder.start_command(command.arg(fixture("programs/busy.py")).env("PYTHONMALLOC", "malloc"));
    for _ in 0..DUMPS {
        let report = folder.report(&python.dump());
        assert!(number(&report["unreachable_bytes"]) < number(&report["bytes"]) / 100);
        assert_close(number(&report["figures"]["allocated"]), python.claims[0].parse().unwrap(), 3);
    }
    python.finish();
}
