//! Debug info as distributions and large builds make it. Each form must give the sizes that the program claims.

use crate::support::*;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

/// Moves the debug info of `program` into `program.debug`, which `other.debug` is a copy of.
const SPLIT: &str = "objcopy --only-keep-debug program program.debug; strip program; cp program.debug other.debug";

/// Runs `./program` with `options` for `run`, and checks its claims, and that nothing was missed.
fn weigh(folder: &Folder, options: &[&str]) -> serde_json::Value {
    let report = folder.weigh(&[options, &["./program"]].concat());
    assert!(!report["notes"].to_string().contains("debug info"), "{}", report["notes"]);
    report
}

fn notes_of_run(folder: &Folder, options: &[&str]) -> String {
    folder.report(&folder.start(&[options, &["./program"]].concat()).dump())["notes"].to_string()
}

#[test]
fn the_common_file_of_dwz_is_found_however_it_is_linked() {
    let folder = Folder::new();
    folder.compile("g++", "typed.cpp", "full", &["-g", "-Wl,--build-id"]);
    let by_id = r#"id=$(readelf -n program | sed -n 's,.*Build ID: \(..\),\1/,p'); mkdir -p $(dirname $ids/$id)"#;
    for layout in [
        // As Debian's packages are, unpacked into a folder.
        format!(
            "ids=debug/usr/lib/debug/.build-id; {by_id}; mkdir -p $ids/../.dwz/triple
             dwz -m $ids/../.dwz/triple/common -M /usr/lib/debug/.dwz/triple/common *.debug; mv program.debug $ids/$id.debug"
        ),
        // As Fedora's are: a link to a file that has a relative link.
        format!(
            "ids=debug/.build-id; {by_id}; mkdir -p debug/usr/bin far; mv *.debug debug/usr/bin
             dwz -m far/common -r debug/usr/bin/*.debug; ln -s ../../usr/bin/program.debug $ids/$id.debug"
        ),
        "dwz --dwarf-5 -m debug/common -M /absent/common *.debug; mv program.debug debug".into(),
    ] {
        folder.run("sh", &["-ec", &format!("rm -rf debug far; mkdir debug; cp full program; {SPLIT}; {layout}")]);
        weigh(&folder, &["--debug-dir", "debug"]);
    }
    folder.run("rm", &["debug/common"]);
    let notes = notes_of_run(&folder, &["--debug-dir", "debug"]);
    assert!(notes.contains("debug/program.debug could not be used") && notes.contains("/absent/common"), "{notes}");
}

#[test]
fn rust_stays_rust_after_dwz() {
    let folder = Folder::new();
    folder.build("rustc", "typed.rs", &["-g", "-Ccodegen-units=4"]);
    folder.run("sh", &["-ec", "cp program other; dwz -m common -r program other"]);
    assert!(folder.run("sh", &["-c", "readelf -wi common | grep -m1 DW_TAG_partial_unit"]).contains("partial"));
    weigh(&folder, &[]);
}

#[test]
fn split_type_units_are_read() {
    for (compiler, version, packer) in
        [("g++", "-gdwarf-5", ""), ("g++", "-gdwarf-4", "dwp"), ("clang++", "-gdwarf-5", "llvm-dwp")]
    {
        let folder = Folder::new();
        folder.compile(
            compiler,
            "typed.cpp",
            "typed.o",
            &["-c", "-std=c++17", version, "-gsplit-dwarf", "-fdebug-types-section"],
        );
        folder.run(compiler, &["typed.o", "-pthread", "-o", "program"]);
        weigh(&folder, &[]);
        if !packer.is_empty() {
            folder.run("sh", &["-ec", &format!("{packer} typed.dwo -o program.dwp; rm typed.dwo")]);
            weigh(&folder, &[]);
        }
    }
}

#[test]
fn simple_template_names_give_the_same_types() {
    let folder = Folder::new();
    for library in ["-stdlib=libstdc++", "-stdlib=libc++"] {
        let [whole, simple] = ["-g", "-gsimple-template-names"].map(|flag| {
            folder.build("clang++", "typed.cpp", &["-g", "-std=c++17", library, flag]);
            let report = folder.report(&folder.start(&["./program"]).dump());
            let row = |row: &serde_json::Value| format!("{} {} {}", row["name"], row["count"], row["retained"]);
            // clang spells an enumerator in a whole name, and otherwise gives only its number.
            let row = |entry| row(entry).replace(", _S_atomic", "");
            ["types", "roots"].map(|table| Vec::from_iter(report[table].as_array().unwrap().iter().map(row)))
        });
        assert!(whole[0].iter().any(|name| name.contains("vector<")));
        assert_eq!(whole, simple, "{library}");
    }
}

#[test]
fn a_file_that_cannot_be_used_is_named() {
    let folder = Folder::new();
    folder.build("gcc", "typed.c", &["-g", "-Wl,--build-id"]);
    folder.run("sh", &["-ec", &format!("{SPLIT}; head -c 3000 other.debug > program.debug")]);
    assert!(notes_of_run(&folder, &[]).contains("program.debug could not be used: it cannot be read"));
    folder.compile("gcc", "typed.c", "program.debug", &["-g", "-O1", "-Wl,--build-id"]);
    assert!(notes_of_run(&folder, &[]).contains("program.debug could not be used: it is of another build"));
}

#[test]
fn a_core_is_read_after_its_files_have_been_replaced() {
    let folder = Folder::new();
    folder.build("gcc", "typed.c", &["-g", "-DUSABLE", "-Wl,--build-id", "-Wl,-rpath,$ORIGIN"]);
    folder.run("sh", &["-ec", &format!("cp {} .; mkdir kept; cp program libc.so.6 kept", library("libc.so.6"))]);
    let program = folder.start_command(&mut folder.command("./program", &[]));
    folder.run("sh", &["-ec", "rm program libc.so.6; cp kept/* ."]);
    let core = program.core();
    assert!(memchr::memmem::find(&std::fs::read(folder.join(&core)).unwrap(), b"libc.so.6 (deleted)").is_some());
    let assert_whole = |options: &[&str]| {
        folder.heapstats(&[&["dump", "--core", &core], options].concat());
        assert!(!program.check("dump.bin")["notes"].to_string().contains("missing"));
    };
    assert_whole(&[]);
    folder.run("rm", &["libc.so.6"]);
    folder.build("gcc", "typed.c", &["-g", "-O1", "-Wl,--build-id"]);
    assert_whole(&["--debug-dir", "kept"]);
    folder.refuses(&["dump", "--core", &core], "wrong executable");
}

/// `heapstats`, with `url` for its only server and a cache in `folder`.
fn with_server(folder: &Folder, url: &str, cache: &str, arguments: &[&str]) -> Command {
    let mut command = folder.command(HEAPSTATS, arguments);
    command.env("DEBUGINFOD_URLS", url).env("DEBUGINFOD_CACHE_PATH", folder.join(cache)).env("NO_PROXY", "127.0.0.1");
    command
}

#[test]
fn debuginfod_serves_dumps_cores_runs_and_reports() {
    let folder = Folder::new();
    folder.build("gcc", "typed.c", &["-g", "-DUSABLE", "-Wl,--build-id"]);
    let publish =
        "mkdir served; dwz -m served/common -M /absent/common *.debug; mv program.debug served; rm other.debug";
    folder.run("sh", &["-ec", &format!("{SPLIT}; {publish}; cp program served")]);
    let unnamed = folder.start(&["--sample", "1", "./program"]).dump();

    folder.compile("gcc", "loopback_only.c", "loopback.so", &["-shared", "-fPIC"]);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let arguments = ["-F", "-d", ":memory:", "-p", &port.to_string(), "served"];
    let mut server = folder.command("debuginfod", &arguments);
    let server = folder.spawn(server.env_remove("DEBUGINFOD_URLS").env("LD_PRELOAD", folder.join("loopback.so")));
    let url = format!("http://127.0.0.1:{port}");
    let found_by_peer = |kind: &str, file: &str| {
        let (mut find, cache) = (folder.command("debuginfod-find", &[kind, file]), Folder::new());
        find.env("DEBUGINFOD_URLS", &url).env("DEBUGINFOD_CACHE_PATH", cache.join("cache"));
        find.output().unwrap().status.success()
    };
    wait_until("debuginfod's scan", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
            && [("debuginfo", "./program"), ("executable", "./program"), ("debuginfo", "served/common")]
                .iter()
                .all(|(kind, file)| found_by_peer(kind, file))
    });

    let report = succeed(&mut with_server(&folder, &url, "for-report", &[&unnamed]));
    assert!(report.contains("(typed.c:"), "{report}");
    let mut passive =
        folder.start_command(&mut with_server(&folder, &url, "for-run", &["run", "--passive", "./program"]));
    let (pid, core) = (passive.child.id().to_string(), passive.core());
    succeed(&mut with_server(&folder, &url, "for-pid", &["dump", &pid, "-o", "by-pid"]));
    folder.run("mv", &["program", "moved"]);
    succeed(&mut with_server(&folder, &url, "for-core", &["dump", "--core", &core, "-o", "from-core"]));

    // The cache is enough from here on, for elfutils' client too.
    drop(server);
    succeed(&mut with_server(&folder, &url, "for-pid", &["dump", &pid, "-o", "cached"]));
    for dump in [&passive.dump(), "by-pid", "from-core", "cached"] {
        assert!(!passive.check(dump)["notes"].to_string().contains("debug info"));
    }
    let mut find = folder.command("debuginfod-find", &["debuginfo", "./moved"]);
    assert!(
        succeed(find.env("DEBUGINFOD_URLS", &url).env("DEBUGINFOD_CACHE_PATH", folder.join("for-pid")))
            .contains("for-pid")
    );
}

/// Starts a server that has `respond` answer the first line of each request, and returns its URL.
fn serve(respond: impl Fn(&str, &mut TcpStream) -> std::io::Result<()> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let answer = |mut stream: TcpStream| {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            respond(&lines.collect::<String>(), &mut stream).map(|()| stream)
        };
        // The connections stay open.
        listener.incoming().flatten().map(answer).collect::<Vec<_>>()
    });
    url
}

/// Starts a server that has only `file`, under the build `id`.
fn serve_file(id: &'static str, file: Vec<u8>) -> String {
    serve(move |request, stream| {
        let (status, body) = if request.contains(id) { ("200 OK", &file[..]) } else { ("404 Not Found", &[][..]) };
        write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len())?;
        stream.write_all(body)
    })
}

/// The build id of the program that [`with_split_program`] builds.
const BUILD_ID: &str = "0123456789abcdef0123456789abcdef01234567";

/// A folder with a stripped `program`, and the debug info that was taken out of it.
fn with_split_program() -> (Folder, Vec<u8>) {
    let folder = Folder::new();
    folder.build("gcc", "typed.c", &["-g", "-DUSABLE", &format!("-Wl,--build-id=0x{BUILD_ID}")]);
    folder.run("sh", &["-ec", &format!("{SPLIT}; rm program.debug")]);
    let debug_info = std::fs::read(folder.join("other.debug")).unwrap();
    (folder, debug_info)
}

/// Dumps `program` with the servers in `urls`, and returns the notes.
fn notes_with_servers(folder: &Folder, program: &Running, urls: &str) -> String {
    let mut dump = with_server(folder, urls, "cache", &["dump", &program.child.id().to_string()]);
    succeed(dump.env("DEBUGINFOD_TIMEOUT", "1"));
    folder.report("dump.bin")["notes"].to_string()
}

#[test]
fn a_wrong_file_hides_no_good_one() {
    let (folder, good) = with_split_program();
    folder.compile("gcc", "typed.c", "other", &["-g", "-O1", "-Wl,--build-id"]);
    let program = folder.start_command(&mut folder.command("./program", &[]));
    let (cached, good_server) =
        (folder.join(format!("cache/{BUILD_ID}/debuginfo")), serve_file(BUILD_ID, good.clone()));
    let other = std::fs::read(folder.join("other")).unwrap();
    for (wrong, cause) in [(other, "another build"), (good[..good.len() / 2].to_vec(), "cut off")] {
        let bad_server = serve_file(BUILD_ID, wrong.clone());
        let notes = notes_with_servers(&folder, &program, &bad_server);
        assert!(notes.contains(cause) && !cached.exists(), "{notes}");
        // Another client, or an earlier release, may have kept it.
        std::fs::write(&cached, wrong).unwrap();
        notes_with_servers(&folder, &program, &format!("{bad_server} {good_server}"));
        program.check("dump.bin");
        assert!(std::fs::read(&cached).unwrap() == good);
        std::fs::remove_file(&cached).unwrap();
    }
}

#[test]
fn a_drip_of_bytes_ends_at_the_timeout() {
    let (folder, _) = with_split_program();
    let program = folder.start_command(&mut folder.command("./program", &[]));
    let (sender, requests) = std::sync::mpsc::channel();
    let url = serve(move |_, stream| {
        sender.send(()).unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n")?;
        (0..50).try_for_each(|_| {
            std::thread::sleep(std::time::Duration::from_millis(100));
            stream.write_all(b"x")
        })
    });
    let notes = notes_with_servers(&folder, &program, &url);
    assert!(notes.contains("stalled"), "{notes}");
    assert_eq!(requests.try_iter().count(), 1, "each module would wait as long");
}

#[test]
fn no_unsigned_file_is_taken_where_signatures_are_enforced() {
    let (folder, good) = with_split_program();
    let (program, url) = (folder.start_command(&mut folder.command("./program", &[])), serve_file(BUILD_ID, good));
    let notes = notes_with_servers(&folder, &program, &format!("ima:enforcing {url}"));
    assert!(notes.contains("ima:enforcing") && !folder.join("cache").exists(), "{notes}");
    notes_with_servers(&folder, &program, &format!("ima:enforcing {url} ima:ignore {url}"));
    program.check("dump.bin");
}

#[test]
fn a_bad_server_costs_only_types() {
    let folder = Folder::new();
    folder.build("gcc", "typed.c", &["-s", "-Wl,--build-id"]);
    let program = folder.start_command(&mut folder.command("./program", &[]));
    for (answer, cause) in [
        ("HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n", "500"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>", "no ELF file"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 600\r\n\r\n\x7fELF", "stalled"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 900000000000\r\n\r\n", "DEBUGINFOD_MAXSIZE"),
    ] {
        let url = serve(move |_, stream| stream.write_all(answer.as_bytes())).replace("//", "//ada:hunter2@");
        let notes = notes_with_servers(&folder, &program, &url);
        assert!(notes.contains("download failed") && notes.contains(cause) && !notes.contains("hunter2"), "{notes}");
        assert_eq!(folder.run("sh", &["-c", "find cache -type f; true"]), "");
    }
}
