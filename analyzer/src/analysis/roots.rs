//! What the analysis knows of each root: whose it is, how long it lives, and which other roots are like it.

use super::holders::{HolderKind, Holders};
use super::paths::{Kind, Role};
use crate::graph::Nodes;
use heapstats_format::facts::{RootRole, Thread};
use regex::Regex;
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

/// From so many on, roots whose names differ only in their numbers go by one name.
const MANY_ALIKE: usize = 8;

/// How long a root is likely to hold what it does, the longest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lifetime {
    /// As long as the program runs, like a global variable.
    #[default]
    Program,
    /// As long as a thread that stays: a thread-local, or a local variable of the main thread.
    Lasting,
    /// As long as a task does, or a thread that has a job of its own.
    Job,
    /// Until a worker takes up its next piece of work.
    Passing,
}

/// The [`Kind`] of each root of `nodes`, by its position in the catalog. Roots that are alike have one name.
pub fn kinds(nodes: &Nodes, holders: &Holders) -> Vec<Arc<Kind>> {
    let mut kinds = kinds_apart(nodes);
    rename_alike(&mut kinds, nodes, holders);
    kinds
}

/// The same, with each root under its own name.
pub fn kinds_apart(nodes: &Nodes) -> Vec<Arc<Kind>> {
    let (roots, facts) = (&nodes.catalog.roots, &nodes.facts);
    let mut kinds = Vec::from_iter(roots.iter().map(|root| Kind {
        name: root.name.as_str().into(),
        role: Role::Variable,
        is_users: facts.authorship.is_empty(),
        noun: root.kind.clone(),
        type_name: root.type_name.clone(),
        location: root.location.clone(),
        ..Kind::default()
    }));
    facts.authorship.roots.iter().for_each(|&index| kinds[index as usize].is_users = true);
    for (index, role) in &facts.roles.roots {
        let kind = &mut kinds[*index as usize];
        kind.role = match role {
            RootRole::Region => Role::Region,
            RootRole::Scope => Role::Scope,
            RootRole::Runtime => Role::Runtime,
            RootRole::Tasks => Role::Tasks,
            RootRole::Unexplained => Role::Unexplained,
            _ => Role::Variable,
        };
        kind.is_users &= matches!(kind.role, Role::Variable | Role::Scope | Role::Tasks);
    }
    let mut namesakes = FxHashMap::<&str, usize>::default();
    facts.threads.iter().for_each(|thread| *namesakes.entry(&thread.name).or_default() += 1);
    // The threads of a pool all have one name, or are numbered.
    let has_own_job = |it: &Thread| namesakes[&*it.name] == 1 && !it.name.ends_with(|last: char| last.is_ascii_digit());
    for (index, (kind, root)) in kinds.iter_mut().zip(roots).enumerate() {
        kind.lifetime = match facts.thread_of_root(index) {
            None if kind.role == Role::Tasks => Lifetime::Job,
            None => Lifetime::Program,
            // That is where a library keeps what is its own.
            Some(_) if root.is_thread_local() && !kind.is_users => Lifetime::Program,
            Some(thread) if thread.is_main() || root.is_thread_local() => Lifetime::Lasting,
            Some(thread) if has_own_job(thread) => Lifetime::Job,
            Some(_) => Lifetime::Passing,
        };
    }
    kinds.into_iter().map(Arc::new).collect()
}

/// `name` with a `*` for each word that has a digit in it: `job_*.TABLE` for `job_17.TABLE`.
pub fn without_numbers(name: &str) -> Cow<'_, str> {
    static NUMBERED: LazyLock<Regex> = LazyLock::new(|| Regex::new("[A-Za-z]*[0-9][0-9A-Za-z]*").unwrap());
    NUMBERED.replace_all(name, "*")
}

/// Gives one name to the roots that are alike, and that hold something. One that has most of their bytes keeps its own.
fn rename_alike(kinds: &mut [Arc<Kind>], nodes: &Nodes, holders: &Holders) {
    let mut groups = FxHashMap::<_, Vec<(usize, u64)>>::default();
    for holder in holders.list() {
        let HolderKind::Root { index, .. } = holder.kind else { continue };
        // The number of a region that no thread has is an address, which unrelated variables have too.
        let is_address = kinds[index].role == Role::Region && nodes.facts.thread_of_root(index).is_none();
        if !is_address && kinds[index].role != Role::Tasks && holder.name.contains(|it: char| it.is_ascii_digit()) {
            groups
                .entry((without_numbers(&holder.name), &*nodes.catalog.roots[index].type_name))
                .or_default()
                .push((index, holder.bytes));
        }
    }
    for ((name, _), roots) in groups.into_iter().filter(|(_, roots)| roots.len() >= MANY_ALIKE) {
        let (name, all) = (Arc::<str>::from(name), roots.iter().map(|(_, bytes)| bytes).sum::<u64>());
        roots
            .iter()
            .filter(|(_, bytes)| 2 * bytes <= all)
            .for_each(|&(index, _)| Arc::make_mut(&mut kinds[index]).name = name.clone());
    }
}
