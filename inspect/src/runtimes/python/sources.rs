//! The files of a program's modules. They have the names that no code object has any more, and the lines of variables.

use crate::process::files::path_from_bytes;
use crate::program::Program;
use bytes::Bytes;
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

/// The source in the file at `path`, or the constants of its library if it is an extension.
pub fn text(program: Program, path: &str) -> Option<Bytes> {
    let (files, place) = (&program.process.files, path_from_bytes(path.as_bytes()));
    let place = match &files.process {
        Some(process) if place.is_relative() => process.join("cwd").join(place),
        _ => files.in_root(&place),
    };
    if path.ends_with(".so") {
        let library = files.open(&place)?;
        return Some(library.bytes().slice_ref(library.elf().section_by_name(".rodata")?.data().ok()?));
    }
    // A source file is not mapped, because an editor may cut it short meanwhile.
    let is_source = path.ends_with(".py") && place.metadata().is_ok_and(|found| found.is_file());
    is_source.then(|| std::fs::read(place).ok().map(Bytes::from))?
}

/// A line that gives a name a value: its number, and how far it is indented.
type Binding = (u32, usize);

/// Finds the lines of variables in the user's source files, each of which it reads once.
pub struct Lines<'a> {
    program: Program<'a>,
    by_file: FxHashMap<String, Bindings>,
}

#[derive(Default)]
struct Bindings {
    by_name: FxHashMap<String, Vec<Binding>>,
    /// The lines that start a function or a class.
    scopes: Vec<Binding>,
}

impl<'a> Lines<'a> {
    pub fn new(program: Program<'a>) -> Self {
        Self { program, by_file: FxHashMap::default() }
    }

    fn of(&mut self, file: &str) -> &Bindings {
        let read = || text(self.program, file).map(|text| Bindings::find(&String::from_utf8_lossy(&text)));
        self.by_file.entry(file.into()).or_insert_with(|| read().unwrap_or_default())
    }

    /// Where the module in `file` binds the global `name`: `app.py:12`, or only the file.
    pub fn of_global(&mut self, file: &str, name: &str) -> String {
        self.of(file).global(name).map_or_else(|| file.into(), |line| format!("{file}:{line}"))
    }

    /// Where the function that starts at `line` of `file` binds `name`. An argument has the function's line.
    pub fn of_local(&mut self, file: &str, line: u32, name: &str) -> String {
        format!("{file}:{}", self.of(file).local(line, name).unwrap_or(line))
    }
}

impl Bindings {
    fn find(source: &str) -> Self {
        let mut found = Self::default();
        for (number, line) in (1..).zip(source.trim_start_matches('\u{feff}').lines()) {
            let statement = line.trim_start();
            let binding = (number, line.len() - statement.len());
            let defined = ["def ", "async def ", "class "].iter().find_map(|keyword| statement.strip_prefix(keyword));
            let rest = defined.unwrap_or(statement);
            let (name, after) =
                rest.split_at(rest.find(|it: char| it != '_' && !it.is_alphanumeric()).unwrap_or(rest.len()));
            // A keyword argument on a line of its own ends in a comma.
            let is_assigned = after.trim_start().starts_with(['=', ':']) && !after.trim_end().ends_with(',');
            found.scopes.extend(defined.map(|_| binding));
            if defined.is_some() || is_assigned && !after.trim_start().starts_with("==") {
                found.by_name.entry(name.into()).or_default().push(binding);
            }
        }
        found
    }

    /// The first line that binds `name` outside any function or class.
    fn global(&self, name: &str) -> Option<u32> {
        self.by_name.get(name)?.iter().find(|binding| binding.1 == 0).map(|binding| binding.0)
    }

    /// The first line that binds `name` in the function that starts at `line`, or at its decorator there.
    fn local(&self, line: u32, name: &str) -> Option<u32> {
        let mut scopes = self.scopes.iter().skip_while(|scope| scope.0 < line);
        let &(start, indent) = scopes.next()?;
        let end = scopes.find(|scope| scope.1 <= indent).map_or(u32::MAX, |scope| scope.0);
        self.by_name.get(name)?.iter().find(|it| (start + 1..end).contains(&it.0) && it.1 > indent).map(|it| it.0)
    }
}

#[test]
fn a_variable_has_the_line_that_first_binds_it_in_its_scope() {
    let source = "def f(rows):\n  cache = 1\n  g(\n    job=2,\n  )\n  job = 3\r\n@wraps\ndef g():\n  rows: list = []\ncache = {}\n";
    let found = Bindings::find(source);
    assert_eq!(["cache", "g", "job"].map(|name| found.global(name)), [Some(10), Some(8), None]);
    assert_eq!([found.local(1, "job"), found.local(1, "rows"), found.local(7, "rows")], [Some(6), None, Some(9)]);
}
