//! The labels of references. The file gives them no names, so they go by the form of their source.

use super::classes::Classes;
use super::objects::Objects;
use super::records::Form;
use super::roots;
use crate::graph::{BitSet, Column, Edges};
use heapstats_format::{Label, Strength};

/// A kind of reference, at its position in [`labels`].
#[derive(Clone, Copy)]
pub enum Link {
    Unnamed,
    Item,
    Entry,
    /// From a view to the object that has its contents.
    Contents,
    /// To a class that only its objects and subclasses may hold.
    Class,
    /// From one of the interpreter's caches, or to a class or a thread that a root holds anyway.
    Aside,
    /// A word on the machine's stack.
    Stray,
}

/// The label of each [`Link`].
pub fn labels() -> Vec<Label> {
    let owning = |name| Label::new(name, Strength::Owning);
    let [aside, stray] = [Strength::Borrowed, Strength::Stray].map(|strength| Label::new("", strength));
    vec![
        owning(""),
        owning("[items]"),
        owning("[entries]"),
        Label { internal: true, ..owning("") },
        owning(".class"),
        aside,
        stray,
    ]
}

fn link_from(form: &Form) -> Link {
    match &*form.detail.0 {
        b"constcache" | b"callcache" => Link::Aside,
        _ if form.is_view => Link::Contents,
        _ if form.is(&["ARRAY"]) => Link::Item,
        _ if form.is(&["HASH"]) => Link::Entry,
        _ => Link::Unnamed,
    }
}

/// The references of all `objects`.
pub fn all(objects: &Objects, classes: &Classes) -> Edges {
    let mut is_rooted = BitSet::new(objects.nodes().len());
    classes.current.keys().copied().chain(roots::threads(objects)).for_each(|node| _ = is_rooted.insert(node));
    let of_form =
        |form: &Form| (link_from(form), objects.index.find(form.class).filter(|&class| !is_rooted.contains(class)));
    let by_form = Vec::from_iter(objects.records.forms.iter().map(of_form));
    let (mut offsets, mut targets, mut labels) = (vec![0], Vec::new(), Vec::new());
    for node in objects.nodes() {
        let (link, class) = by_form[objects.records.form_of[node as usize] as usize];
        for target in objects.targets(node) {
            targets.push(target);
            labels.push(if is_rooted.contains(target) { Link::Aside } else { link } as u8);
        }
        targets.extend(class);
        labels.extend(class.map(|_| Link::Class as u8));
        offsets.push(targets.len() as u32);
    }
    Edges::new(offsets, targets, Column::U8(labels))
}
