//! The rules of `docs/architecture.md` about which module may import which.

use crate::support::fixture;
use petgraph::graphmap::DiGraphMap;
use regex::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The crates whose modules are checked.
const CRATES: [&str; 5] = ["analyzer", "dumper", "format", "inspect", "notation"];

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The first name of each path in the `use` tree or path that `text` starts with: `a` and `c` for `{a::b, c::{d, e}}`.
fn first_names(text: &str) -> Vec<&str> {
    fn name(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
    }
    if !text.starts_with('{') {
        return vec![name(text)];
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for (at, c) in text.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (depth, c) {
            (0, _) => break,
            (1, '{' | ',') => names.push(name(&text[at + 1..])),
            _ => {}
        }
    }
    names
}

/// For each module at the top of the crate in `source`, the names that it takes from the crate's root.
fn imports(source: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let comment = Regex::new(r"(?m)^\s*//.*").unwrap();
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for file in rust_files(source) {
        let relative = file.strip_prefix(source).unwrap().with_extension("");
        let module = relative.iter().next().unwrap().to_str().unwrap();
        // As many `super` as the file is deep lead to the root too.
        let depth = relative.iter().filter(|part| *part != "mod").count();
        let root = Regex::new(&format!(r"(?m)(?:\bcrate::|^(?:pub\S* )?use (?:super::){{{depth}}})")).unwrap();
        let text = std::fs::read_to_string(&file).unwrap();
        let code = comment.replace_all(&text, "");
        let names = root.find_iter(&code).flat_map(|found| first_names(&code[found.end()..]));
        imports.entry(module.into()).or_default().extend(names.map(String::from));
    }
    imports
}

/// The module that each name comes from which the crate's root exports again.
fn reexports(source: &Path) -> BTreeMap<String, String> {
    let root = std::fs::read_to_string(source.join("lib.rs")).unwrap();
    let statement = Regex::new(r"pub(?:\(crate\))? use (\w+)::(?:\w+::)*([^;]+);").unwrap();
    let mut modules = BTreeMap::new();
    for (_, [module, names]) in statement.captures_iter(&root).map(|found| found.extract()) {
        modules.extend(first_names(names).into_iter().map(|name| (name.to_owned(), module.to_owned())));
    }
    modules
}

/// The sets of modules that import each other.
fn cycles(source: &Path) -> Vec<Vec<String>> {
    let (imports, reexports) = (imports(source), reexports(source));
    let mut graph = DiGraphMap::<&str, ()>::new();
    for (module, names) in &imports {
        for name in names {
            graph.add_edge(
                module,
                if imports.contains_key(name) { name } else { reexports.get(name).unwrap_or(name) },
                (),
            );
        }
    }
    let cycles = petgraph::algo::tarjan_scc(&graph).into_iter().filter(|modules| modules.len() > 1);
    cycles.map(|modules| modules.into_iter().map(String::from).collect()).collect()
}

#[test]
fn no_modules_import_each_other() {
    for name in CRATES {
        assert_eq!(cycles(&fixture("..").join(name).join("src")), Vec::<Vec<String>>::new(), "in {name}");
    }
}

/// The modules that `docs/architecture.md` lists in its first table for a crate, row by row.
fn documented_parts(name: &str) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(fixture("../docs/architecture.md")).unwrap();
    let section = text.split_once(&format!("\n## `{name}/`\n")).unwrap().1;
    let rows = section.lines().skip_while(|line| !line.starts_with("| `")).map_while(|line| line.strip_prefix("| `"));
    let module = |part: &str| part.split(['/', '.']).next().unwrap().into();
    rows.map(|row| row.split_once(" | ").unwrap().0.split(", `").map(module).collect()).collect()
}

#[test]
fn a_part_imports_only_those_above_it_in_the_manual() {
    for name in ["analyzer", "dumper", "inspect"] {
        let source = fixture("..").join(name).join("src");
        let (parts, imports, reexports) = (documented_parts(name), imports(&source), reexports(&source));
        assert!(parts.len() > 5, "{parts:?}");
        for (position, part) in (0..).zip(&parts).flat_map(|(position, row)| row.iter().map(move |it| (position, it))) {
            let mut imported = imports[part].iter().map(|name| reexports.get(name).unwrap_or(name));
            assert_eq!(
                imported.find(|module| parts[position + 1..].concat().contains(module)),
                None,
                "in {name}/{part}"
            );
        }
    }
}

#[test]
fn the_engine_does_not_use_libc_and_the_dumper_reads_no_dwarf() {
    for (name, dependency) in [("inspect", "libc"), ("inspect", "heapstats-dumper"), ("dumper", "gimli")] {
        let manifest = std::fs::read_to_string(fixture("..").join(name).join("Cargo.toml")).unwrap();
        assert!(!manifest.lines().any(|line| line.starts_with(dependency)), "{name} depends on {dependency}");
    }
}

#[test]
fn a_cycle_is_found_however_it_is_written() {
    for import in ["use crate::b::B;", "use crate::{c::{D, E}, b};", "use super::super::b::B;", "fn f(_: crate::B) {}"]
    {
        let source = tempfile::tempdir().unwrap();
        std::fs::create_dir(source.path().join("a")).unwrap();
        let write = |name: &str, text: &str| std::fs::write(source.path().join(name), text).unwrap();
        write("lib.rs", "pub use b::{B, C};");
        write("b.rs", "use crate::a::inner::A;");
        write("a/inner.rs", "// use crate::b::B;");
        assert!(cycles(source.path()).is_empty());
        write("a/inner.rs", import);
        assert_eq!(cycles(source.path()).len(), 1, "{import}");
    }
}

#[test]
fn the_command_uses_only_the_interface_of_the_library() {
    let imports = imports(&fixture("../analyzer/src"));
    let private =
        ["graph", "load", "analysis", "summary", "compare", "heap", "report", "explorer", "export", "notes", "sql"];
    assert!(private.iter().all(|&module| imports.contains_key(module)) && imports["cli"].contains("Budgets"));
    for module in ["cli", "launch", "output"] {
        assert_eq!(private.iter().find(|&&name| imports[module].contains(name)), None, "in {module}");
    }
}

#[test]
fn the_analysis_names_no_runtime_and_matches_no_display_text() {
    let runtimes =
        r"\b(Go|GO|Java|JavaScript|JVM|V8|Python|OCaml|WebAssembly|Language|ForeignHeap)\b|(?i:goroutine|wasm)";
    let matching =
        r#"(==|!=|contains\(|starts_with\(|ends_with\(|strip_prefix\(|strip_suffix\(|split(_once)?\() ?"[^"]"#;
    let (runtimes, matching) = (Regex::new(runtimes).unwrap(), Regex::new(matching).unwrap());
    assert!(matching.is_match(r#"name.starts_with("Detached ")"#) && runtimes.is_match("Language::Java"));
    let files =
        ["analysis", "summary", "compare"].map(|part| rust_files(&fixture("../analyzer/src").join(part))).concat();
    assert!(files.len() > 30);
    for file in files.iter().filter(|file| !file.ends_with("tests.rs")) {
        let text = std::fs::read_to_string(file).unwrap();
        // The frames of a stack have only the names of their functions.
        let is_about_symbols = file.parent().unwrap().ends_with("sites");
        let found = runtimes.find(&text).or_else(|| matching.find(&text).filter(|_| !is_about_symbols));
        assert_eq!(found.map(|it| it.as_str()), None, "in {}", file.display());
    }
}
