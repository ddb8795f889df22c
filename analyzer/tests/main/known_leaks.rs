//! Each well-known leak, made with the real library: the finding names the user's side, and its evidence the remedy.

use crate::support::*;
use serde_json::Value;

/// Checks that the first finding of `report` has all the `words`, and that its last line has the `remedy`.
#[track_caller]
fn assert_known(report: &Value, words: &[&str], remedy: &str) {
    let finding = assert_first(report, words);
    let last = finding["evidence"].as_array().unwrap().last().unwrap().as_str().unwrap();
    assert!(last.contains(remedy), "{remedy}: {finding:#}");
}

#[test]
fn in_python() {
    let leaks: [(&str, &[&str], &str); 6] = [
        ("exceptions", &["KEPT", "500 × concurrent.futures._base.Future", ".body"], "A kept exception"),
        ("cached_method", &[".total", "500 × __main__.Report"], "`lru_cache` on a method"),
        ("tasks", &["REPLY", "500 × coroutine __main__.await_reply"], "A task that waits for ever"),
        ("figures", &[".figs", "15 × "], "pyplot.close"),
        ("sessions", &["KEPT", "500 × sqlalchemy.orm.session.Session"], "`remove()`"),
        ("arena", &["KEPT", "block of google._upb._message"], "arena only grows"),
    ];
    for (mistake, words, remedy) in leaks {
        let folder = Folder::new();
        assert_known(&folder.report(&folder.leak_in_python(mistake).dump_from_outside()), words, remedy);
    }
}

#[test]
fn in_go() {
    let folder = Folder::new();
    crate::go::build(&folder, "leaks", &[]);
    let report = |mistake| folder.report(&crate::go::start(&folder, "leaks", &[mistake]).dump_as(mistake));
    assert_known(&report("bodies"), &["400 goroutines for main.client"], "Close `Body`");
    assert_known(&report("contexts"), &["main.service", "50,000 × context.timerCtx"], "Defer the `cancel`");
}

#[test]
fn in_node() {
    let leaks: [(&str, &[&str], &str); 3] = [
        ("race", &[".shutdown"], "`Promise.race`"),
        ("listeners", &[".bus", "1,000 × Function onChange (leaks.mjs:12)"], "`removeEventListener`"),
        ("intervals", &["1,000 × Timeout", "1,000 × Function (leaks.mjs:17)"], "`clearInterval`"),
    ];
    for (mistake, words, remedy) in leaks {
        let folder = Folder::new();
        folder.node("programs/leaks.mjs", &[mistake]);
        assert_known(&folder.report(&format!("{mistake}.heapsnapshot")), words, remedy);
    }
}

#[test]
fn in_java() {
    let leaks: [(&str, &[&str], &str); 3] = [
        ("locals", &[".threadLocals", "500 × Leaks$Page"], "`remove()` in a `finally`"),
        ("loaders", &["Leaks.PLUGINS", "100 × Leaks$Plugin"], "keeps its class loader"),
        ("finalizers", &["× Leaks$Slow"], "drop `finalize()`"),
    ];
    let folder = crate::java::compiled("Leaks.java");
    for (mistake, words, remedy) in leaks {
        assert_known(&crate::java::dump_of(&folder, &["Leaks", mistake], mistake, &[]).0, words, remedy);
    }
}

#[test]
fn jetty_s_sessions_are_reached_from_its_server_and_not_from_a_scheduler() {
    let (folder, jars) = (Folder::new(), std::fs::read_to_string(fixture("programs/Shop.classpath")).unwrap());
    folder.run("javac", &["-cp", jars.trim(), "-d", ".", fixture("programs/Shop.java").to_str().unwrap()]);
    let (report, _) = crate::java::dump_of(&folder, &["-cp", &format!(".:{}", jars.trim()), "Shop"], "heap", &[]);
    assert_known(&report, &["._sessions", "500 × Shop$Basket"], "maximum inactive interval");
    let sentence = findings(&report)[0];
    assert!(!sentence.contains("thread") && !sentence.contains("Schedule"), "{sentence}");
}

#[test]
fn in_rust_and_cpp() {
    let folder = Folder::new();
    folder.build("g++", "leaks.cpp", &["-g"]);
    let report = folder.report(&folder.start(&["./program", "cycles"]).dump());
    assert_known(&report, &["leaked cycles", "Peer → .other → Peer"], "`weak_ptr`");

    let leaks = [
        ("cycle", "Connection", "`Weak`"),
        ("channel", "AuditRecord", "Give it a bound"),
        ("spans", "spans", "`Span`"),
    ];
    for (mistake, word, remedy) in leaks {
        let mut service = folder.start(&[&folder.build_package("leaks", ""), mistake]);
        let before = service.dump();
        service.proceed();
        let diff = folder.json(&["diff", &before, &service.dump()]);
        assert_known(&serde_json::json!({ "suspects": diff["growth"] }), &[word], remedy);
    }
}

#[test]
fn other_piles_get_no_remedy() {
    let folder = Folder::new();
    let report = folder.report(&folder.leak_in_python("closures").dump_from_outside());
    let (finding, steps) = (&report["suspects"][0], report["suspects"][0]["trace"].as_array().unwrap().len());
    assert_eq!(finding["evidence"].as_array().unwrap().len(), steps, "{finding:#}");
}
