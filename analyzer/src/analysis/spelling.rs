//! How a path is written: `SESSIONS → [values] → .inbox`.
//!
//! It starts at the first thing in the user's source, and has `…` for the inside of libraries and for the links of lists.

use super::paths::{Path, PathId, Paths, Role};
use super::roots::Lifetime;
use crate::sentence::{self, LEFT_OUT, PathItem};

/// Where on a chain its text starts.
#[derive(Clone, Copy)]
pub struct Start {
    /// The position on the chain.
    pub index: usize,
    /// Whether the user's value lies inside the root or the object there, and goes by the type that declares the next step.
    pub is_inside: bool,
}

impl Start {
    /// The start at the root or the type at `index`.
    pub fn at(index: usize) -> Self {
        Self { index, is_inside: false }
    }
}

impl Path {
    /// The step, and after it `…` if more steps follow before some of the objects.
    pub fn step_text(&self) -> String {
        match (&*self.step.name, self.is_linked) {
            (name, false) | (name @ LEFT_OUT, _) => name.into(),
            ("", true) => LEFT_OUT.into(),
            (name, true) => format!("{name} → {LEFT_OUT}"),
        }
    }

    fn kind_item(&self) -> PathItem {
        if self.is_untyped() {
            PathItem::Untyped(self.kind.name.clone())
        } else {
            PathItem::Name(self.kind.name.clone())
        }
    }
}

impl Paths {
    /// Where the text of `chain` starts. The types of only its first so many `paths` may be that start.
    pub fn start(&self, chain: &[PathId], paths: usize) -> Start {
        let root = &self[chain[0]].kind;
        // Which task, worker or handler leads to a service's state is a matter of chance, so the state goes by its own name.
        let is_state = |&index: &usize| {
            let (path, above) = (&self[chain[index]], &self[chain[index - 1]].kind);
            let is_borrower = root.lifetime >= Lifetime::Job || !root.is_users;
            let is_lent = above.role == Role::Task || is_borrower && path.own.joins > 0;
            is_lent && path.kind.is_users && path.kind.is_sole && path.kind.role != Role::Task
        };
        let first_of_users = |index: usize| match &self[chain[index]] {
            path if path.step.is_users() => Some(Start { index: index - 1, is_inside: true }),
            path => (path.kind.is_users && index < paths).then_some(Start::at(index)),
        };
        match root.is_unreachable() {
            true => Start::at(0),
            false => ((1..paths).find(is_state).map(Start::at))
                .or_else(|| (0..chain.len()).find_map(first_of_users))
                .unwrap_or(Start::at(0)),
        }
    }

    /// The items of `chain` from its `start` on. A step that `is_kept` is shown even if it is a library's.
    pub fn items(&self, chain: &[PathId], start: Start, is_kept: impl Fn(usize) -> bool) -> Vec<PathItem> {
        let first = &self[chain[start.index]];
        let name = match start.is_inside {
            true => PathItem::Name(self[chain[start.index + 1]].step.declarer.clone()),
            false => first.kind_item(),
        };
        let shows_all = !(start.is_inside || first.kind.is_users || first.kind.is_unreachable());
        let steps = self.step_items(&chain[start.index + 1..], |index| shows_all || is_kept(start.index + 1 + index));
        [name].into_iter().chain(steps).collect()
    }

    /// The items for the steps to each of `chain`. A type stands in for a step that has no name.
    pub fn step_items(&self, chain: &[PathId], is_kept: impl Fn(usize) -> bool) -> Vec<PathItem> {
        let (mut items, mut is_in_library) = (Vec::new(), false);
        for (index, path) in chain.iter().map(|&id| &self[id]).enumerate() {
            let step = &path.step;
            let is_librarys =
                !step.is_users() && (is_in_library || step.short_name.is_empty() && !step.name.is_empty());
            is_in_library = is_librarys && !path.kind.is_users;
            let link = (path.is_linked && index + 1 < chain.len()).then_some(PathItem::LeftOut);
            if step.name.is_empty() && (!is_in_library || is_kept(index)) {
                items.extend([path.kind_item()].into_iter().chain(link));
            } else if !is_librarys {
                // The user's field may be a library's struct, with the collection in a field of its own.
                let has_collection =
                    step.name.strip_prefix(&*step.short_name).is_some_and(|rest| path.is_linked || rest.contains('['));
                let name = if has_collection && is_kept(index) { &step.name } else { &step.short_name };
                items.extend([PathItem::Step(name.clone())].into_iter().chain(link));
            } else if is_kept(index) {
                items.extend([PathItem::Step(step.name.clone())].into_iter().chain(link));
            } else {
                items.extend(
                    [PathItem::LeftOut].into_iter().chain(path.kind.is_users.then(|| path.kind_item())).chain(link),
                );
            }
        }
        items
    }

    /// The items of the path `id`.
    pub fn items_of(&self, id: PathId) -> Vec<PathItem> {
        let chain = self.chain(id);
        self.items(&chain, self.start(&chain, chain.len()), |_| false)
    }

    /// The text of the path `id`.
    pub fn text(&self, id: PathId) -> String {
        sentence::path_text(&self.items_of(id))
    }

    /// The text of the path `id` from its root on, with every step.
    pub fn whole_text(&self, id: PathId) -> String {
        let text = |id| match &self[id] {
            path if !path.step.name.is_empty() => path.step_text(),
            path if path.is_linked => format!("{LEFT_OUT} → {}", path.kind.name),
            path => path.kind.name.to_string(),
        };
        Vec::from_iter(self.chain(id).into_iter().map(text)).join(" → ")
    }
}
