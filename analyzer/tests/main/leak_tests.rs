//! The tests of `docs/leak-tests.md`, in pytest, `go test` and Node's runner.

use crate::support::*;
use std::process::Command;

const PAGE: &str = "leak-tests.md";

/// Whether `command` has succeeded, and what it has printed.
fn outcome(command: &mut Command) -> (bool, String) {
    let output = command.env("PATH", path_with_heapstats()).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

/// What pytest prints for `file`, when it is started by the words of the `launcher`.
fn pytest(folder: &Folder, launcher: &[&str], file: &str) -> String {
    let pytest =
        [&python_with_libraries(), "-B", "-m", "pytest", "-p", "heapstats.pytest_plugin", "-p", "no:cacheprovider"];
    let mut command =
        folder.command("timeout", &[&["400"], launcher, &pytest, &["-rA", "--show-capture=no", file]].concat());
    outcome(command.env("PYTHONPATH", fixture("../dumper/python"))).1
}

#[test]
fn the_fixture_fails_only_on_leaks_and_needs_no_ptrace() {
    let said = pytest(&Folder::new(), &[], fixture("python/test_scenarios.py").to_str().unwrap());
    let failed = Vec::from_iter(said.lines().filter(|line| line.starts_with("FAILED")));
    assert!(said.contains("4 failed, 6 passed") && failed.iter().all(|line| line.contains("test_leak[")), "{said}");
    let findings =
        ["held by test_scenarios.NUMBERS", "in unreachable", "more bytearray", "held by test_scenarios.TABLES"];
    for (failure, finding) in said.split("_ test_leak[").skip(1).zip(findings) {
        assert!(failure.contains(finding), "{failure}");
    }
}

#[test]
fn a_leak_in_a_real_library_is_named() {
    let (folder, [test]) = (Folder::new(), examples(PAGE, "python"));
    folder.write("test_shop.py", &test);
    let said = pytest(&folder, &[], "test_shop.py");
    assert!(said.contains("1 failed") && said.contains("sqlalchemy.event.registry"), "{said}");
    folder.write("test_shop.py", test.replace("event.listen(", "print("));
    let said = pytest(&folder, &[HEAPSTATS, "run", "--"], "test_shop.py");
    assert!(said.contains("1 passed"), "{said}");
}

#[test]
fn the_recipe_for_go() {
    let (folder, [test]) = (Folder::new(), examples(PAGE, "go"));
    folder.write("shop_test.go", test);
    folder.write("go.mod", "module shop\ngo 1.22");
    for (keeps, is_sound) in [("log", false), ("log[:0]", true)] {
        let serve = format!("func serve(n int) {{ for range n {{ log = append({keeps}, make([]byte, 200)) }} }}");
        folder.write("shop.go", format!("package shop\nvar log [][]byte\n{serve}"));
        let (passed, said) = outcome(&mut folder.command(fixture("../target/go/bin/go"), &["test", "-o", "shop.test"]));
        assert!(passed == is_sound && said.contains("held by shop.log") != is_sound, "{said}");
    }
}

#[test]
fn the_recipe_for_node() {
    let (folder, [test]) = (Folder::new(), examples(PAGE, "js"));
    folder.write("shop.test.js", test);
    for (keeps, is_sound) in [("log.length", false), ("0", true)] {
        let serve = format!("(count) => {{ while (count--) log[{keeps}] = new Visit(); }}");
        let shop = "class Visit { rows = Array(30).fill(0); }; const log = (globalThis.visits = []);";
        folder.write("shop.js", format!("{shop} exports.serve = {serve};"));
        let (passed, said) = outcome(&mut folder.command("node", &["--test"]));
        assert!(passed == is_sound && said.contains("more Visit") != is_sound, "{said}");
    }
}
