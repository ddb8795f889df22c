//! Facts for images that lack them: those of earlier releases, and of programs that write only a `Catalog`.
//!
//! This is the one place that reads meaning out of a sentence or a display name.

use heapstats_format::facts::{Arena, Facts, Language, Note, Roles, RootRole, Thread, ThreadId};
use heapstats_format::{Catalog, Info, ObjectId, Root, figure};
use rustc_hash::FxHashMap;

/// How the first release's notes start that say that a part of the heap is missing.
const INCOMPLETE: [&str; 4] = [
    "The dump is incomplete: ",
    "The heap is corrupt, or was caught in a change: ",
    "Some blocks are missing: ",
    "JavaScript had no room for the last ",
];

/// How the names of the roots start that are ranges of memory, and no variables.
const REGIONS: [&str; 7] = [
    "data of ",
    "stack of thread ",
    "pthread data",
    "thread-locals of ",
    "variable at 0x",
    "main goroutine",
    "hidden pointers of ",
];

/// Adds to `facts` what only the `catalog` of an image with so many `objects` says. The text notes move over.
pub fn migrate(catalog: &mut Catalog, objects: usize, facts: &mut Facts) {
    facts.notes.splice(..0, catalog.info.notes.drain(..).map(text_note));
    if facts.arenas.is_empty() {
        facts.arenas = arenas(&catalog.info);
    }
    if facts.threads.is_empty() {
        add_threads(&catalog.roots, facts);
    }
    if facts.collected.is_empty() && catalog.info.is_collected() {
        facts.collected.push(ObjectId(0)..ObjectId(objects as u32));
    }
    if facts.roles == Roles::default() {
        facts.roles = match &*catalog.info.source {
            "v8" => super::v8::roles(catalog),
            "hprof" => super::hprof::roles(catalog),
            _ => native_roles(catalog, facts),
        };
    }
}

/// The roles that the names and the kinds of the roots in `catalog` stand for.
fn native_roles(catalog: &Catalog, facts: &Facts) -> Roles {
    let role = |root: &Root| match &*root.kind {
        "goroutines" => Some(RootRole::Tasks),
        "runtime" | Root::ENGINE => Some(RootRole::Runtime),
        "mapping" | "arena" => Some(RootRole::Unexplained),
        "module" => Some(RootRole::Scope),
        _ => REGIONS.iter().any(|start| root.name.starts_with(start)).then_some(RootRole::Region),
    };
    let mut roles = Roles::default();
    roles.roots = (0..).zip(&catalog.roots).filter_map(|(index, root)| Some((index, role(root)?))).collect();
    let stay_in_place = facts.languages.iter().any(|it| matches!(it, Language::Python | Language::Go));
    roles.moves_objects = !facts.collected.is_empty() && !stay_in_place;
    roles
}

fn text_note(text: String) -> Note {
    let is_incomplete = INCOMPLETE.iter().any(|start| text.starts_with(start));
    Note::Text { is_incomplete, is_warning: text.starts_with(Info::OUTSIDE), text }
}

/// The arenas that the figures `arena_used_N` and `arena_free_N` describe.
fn arenas(info: &Info) -> Vec<Arena> {
    let figures: FxHashMap<&str, u64> = info.figures.iter().map(|(name, value)| (name.as_str(), *value)).collect();
    let arena = |(name, free): &(String, u64)| {
        let number = name.strip_prefix(figure::ARENA_FREE)?;
        let used = figures.get(format!("{}{number}", figure::ARENA_USED).as_str())?;
        Some(Arena::new(number.parse().ok()?, *used, *free))
    };
    info.figures.iter().filter_map(arena).collect()
}

fn add_threads(roots: &[Root], facts: &mut Facts) {
    let mut ids = FxHashMap::default();
    for root in roots {
        let id = thread_name(&root.name).map(|name| {
            *ids.entry(name).or_insert_with(|| {
                facts.threads.push(Thread::new(0, name));
                ThreadId(facts.threads.len() as u32 - 1)
            })
        });
        facts.root_threads.push(id);
    }
}

/// The `main` of `stack of thread main` and of `serve::request (thread main)`.
fn thread_name(root: &str) -> Option<&str> {
    root.strip_prefix("stack of thread ").or_else(|| root.rsplit_once(" (thread ")?.1.strip_suffix(')'))
}
