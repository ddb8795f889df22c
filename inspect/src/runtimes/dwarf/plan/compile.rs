//! From a type's debug info to its steps: arrays, records, unions and enums.

use super::{Action, Plan, Plans, Sibling, Step, Ty, UNKNOWN};
use crate::debuginfo::{Entry, Language, Member, display};
use crate::process::Width;
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::tracers;
use gimli::constants::*;
use heapstats_notation::libraries::{self, Tier};

/// Standard types whose block is better called by their name than by that of the container inside them.
const WRAPPERS: [&str; 33] = [
    "String",
    "PathBuf",
    "OsString",
    "CString",
    "BinaryHeap",
    "HashMap",
    "HashSet",
    "HashTable",
    "BTreeSet",
    "vector",
    "deque",
    "list",
    "forward_list",
    "map",
    "multimap",
    "set",
    "multiset",
    "unordered_map",
    "unordered_multimap",
    "unordered_set",
    "unordered_multiset",
    "priority_queue",
    "flat_hash_map",
    "flat_hash_set",
    "node_hash_map",
    "node_hash_set",
    "btree_map",
    "btree_multimap",
    "btree_set",
    "btree_multiset",
    "InlinedVector",
    "unordered_flat_map",
    "unordered_flat_set",
];

/// The bits that an address needs.
const POINTER_BITS: u32 = 47;

impl<'a> Plans<'a> {
    /// The plan of `ty`, which `entry` describes.
    pub(super) fn compile(&mut self, ty: Ty, entry: &Entry) -> Plan<'a> {
        let (size, language) = (self.info.size_of(entry.die).unwrap_or(0), self.info.language(entry.die));
        let mut plan = Plan { size, language, is_byte: size == 1 && entry.tag == DW_TAG_base_type, ..UNKNOWN };
        let name = if entry.is_record() { self.info.qualified_name(entry) } else { String::new() };
        plan.is_text = is_library(&name) && WRAPPERS[..4].contains(&entry.name);
        let opaque = Step { offset: 0, size, path: Path::EMPTY, shown_as: ty, action: Action::Opaque };
        let whole = |action| vec![Step { action, ..opaque }];
        let mut steps = match tracers::recognise(self, entry, &name) {
            Some(action) => whole(action),
            None if entry.tag == DW_TAG_array_type => self.array(entry, size).map(whole).unwrap_or_default(),
            None if entry.tag == DW_TAG_union_type => self.union(entry, opaque, is_library(&name)),
            None if entry.is_record() => match self.enumeration(entry, &name) {
                Some(action) => action.map(whole).unwrap_or_default(),
                None => self.record(entry, &name, &mut plan),
            },
            None if size == self.word_size() && entry.tag == DW_TAG_base_type && self.may_be_address(entry.name) => {
                whole(Action::Opaque)
            }
            None => Vec::new(),
        };
        if is_library(&name) && WRAPPERS.contains(&entry.base_name()) {
            steps.iter_mut().for_each(|step| step.shown_as = ty);
        }
        steps.retain(|step| step.offset.checked_add(step.size).is_some_and(|end| end <= size) && step.size > 0);
        // A run of numbers is one step.
        steps.dedup_by(|later, earlier| {
            let run = matches!((earlier.action, later.action), (Action::Opaque, Action::Opaque))
                && earlier.path == later.path;
            let adjacent = run && earlier.offset + earlier.size == later.offset;
            earlier.size += if adjacent { later.size } else { 0 };
            adjacent
        });
        Plan { steps: self.arena.steps(steps), ..plan }
    }

    /// The action for an `array` of `size` bytes, unless it can hold no pointer.
    fn array(&mut self, array: &Entry, size: u64) -> Option<Action<'a>> {
        let element = self.plan_of(array.type_die?);
        match element.steps {
            _ if element.is_byte || element.size == 0 => (size >= self.word_size()).then_some(Action::Opaque),
            [] => None,
            [Step { action: Action::Opaque, size, .. }] if *size == element.size => Some(Action::Opaque),
            steps => Some(Action::Repeat {
                stride: element.size,
                steps: self.arena.steps(self.prefixed(steps, 0, Path::ITEMS)),
                length: None,
            }),
        }
    }

    /// The `steps` of a value that lies at `offset` in another, and is called `path` there.
    pub fn prefixed(&mut self, steps: &[Step<'a>], offset: u64, path: Path) -> Vec<Step<'a>> {
        steps
            .iter()
            .map(|step| Step {
                offset: step.offset.saturating_add(offset),
                path: self.paths.join(path, step.path),
                ..*step
            })
            .collect()
    }

    /// The steps of a member, in its place, and under its name unless that is `hidden`.
    pub fn member(&mut self, member: &Member<'a>, hidden: bool) -> Vec<Step<'a>> {
        let steps = self.plan_of(member.type_die).steps;
        let path = if hidden || steps.is_empty() { Path::EMPTY } else { self.field_path(member.name) };
        self.prefixed(steps, member.offset, path)
    }

    /// The path of a field, as the source spells it.
    fn field_path(&mut self, name: &'a str) -> Path {
        let owner = self.compiling.and_then(|record| self.info.entry(record));
        let cpp_owner = owner.filter(|owner| self.info.language(owner.die) == Language::Cpp).map(|owner| owner.name);
        let name = match name.strip_prefix("__") {
            _ if cpp_owner.is_some_and(display::is_coroutine_frame) => display::variable_in_frame(name),
            Some(captured) if cpp_owner.is_some_and(|owner| owner.is_empty() || owner.starts_with("<lambda")) => {
                captured
            }
            Some("awaitee") => "await",
            Some(index) if index.starts_with(|c: char| c.is_ascii_digit()) => index,
            _ => name.trim_start_matches("_ref__"),
        };
        self.compiling.filter(|_| !name.is_empty()).map_or(Path::EMPTY, |record| self.paths.field(name, record))
    }

    /// The steps of a struct or a class. Also fills in what else `plan` says of one.
    fn record(&mut self, record: &Entry, name: &str, plan: &mut Plan) -> Vec<Step<'a>> {
        let (info, ty) = (self.info, self.ty(record.die));
        let members = info.members(record);
        let sized: Vec<&Member> = members.iter().filter(|member| info.size_of(member.type_die) != Some(0)).collect();
        let is_wrapper = plan.language == Language::Rust
            && sized.len() == 1
            && (sized[0].name == "__0" || record.name.contains('<') && !record.name.starts_with('{'));
        let hidden = is_library(name) && record.base_name() != "pair" && !record.name.starts_with('{') || is_wrapper;
        let opaque = |offset, end: u64| Step {
            offset,
            size: end.saturating_sub(offset),
            path: Path::EMPTY,
            shown_as: ty,
            action: Action::Opaque,
        };
        let (mut steps, mut end) = (Vec::new(), 0);
        let is_c_like = plan.language != Language::Rust && !is_library(name);
        let numbers = if is_c_like { info.number_fields_with_header(record) } else { Vec::new() };
        let is_array =
            |member: &&Member| info.resolve(member.type_die).is_some_and(|entry| entry.tag == DW_TAG_array_type);
        let arrays =
            members.iter().filter(is_array).filter(|member| self.plan_of(member.type_die).steps.iter().any(is_repeat));
        // With two arrays there is no telling which one a count is of.
        let has_one_array = arrays.count() == 1;
        plan.polymorphic = plan.language == Language::Cpp && record.is_declaration;
        for (index, member) in members.iter().enumerate() {
            let inner = self.plan_of(member.type_die);
            plan.polymorphic |=
                member.offset == 0 && (member.name.starts_with("_vptr") || member.name.is_empty() && inner.polymorphic);
            let mut own = self.member(member, hidden);
            if let ([step], Some(entry)) = (&mut own[..], info.resolve(member.type_die)) {
                let among = tracers::pointer_among(self, member, &members, &numbers);
                if let Some(tracer) = among.or_else(|| tracers::window_among(self, member, &members)) {
                    step.action = self.keep_tracer(tracer);
                } else if entry.tag == DW_TAG_union_type && is_c_like {
                    self.tag_union(member, &entry, step, &numbers);
                } else if let (Action::Repeat { length, .. }, true) =
                    (&mut step.action, has_one_array && is_array(&member))
                {
                    *length = Sibling::count(&numbers, member.offset);
                }
            }
            if info.size_of(member.type_die).is_none() {
                let until = members.get(index + 1).map_or(plan.size, |next| next.offset);
                own.push(Step {
                    path: if hidden { Path::EMPTY } else { self.field_path(member.name) },
                    ..opaque(member.offset, until)
                });
            }
            steps.extend(own);
            end = end.max(member.offset.saturating_add(inner.size));
        }
        plan.tail = members
            .iter()
            .rev()
            .take_while(|last| last.offset >= members[members.len() - 1].offset)
            .find_map(|last| self.tail(last, plan.language));
        // Virtual bases lie after everything else, where only the most derived class knows.
        if plan.polymorphic {
            let virtual_bases =
                info.children(record.die, &[DW_TAG_inheritance]).iter().any(|base| base.offset.is_none());
            steps.extend(
                (virtual_bases || members.iter().any(|base| base.name.is_empty())).then(|| opaque(end, plan.size)),
            );
        }
        // A pointer may be packed into a bit field, beside a tag.
        let packed = numbers.iter().filter(|field| (POINTER_BITS..64).contains(&field.bits));
        steps.extend(
            packed.map(|field| field.first_bit / 64 * 8).map(|offset| opaque(offset, offset.saturating_add(8))),
        );
        self.apply_hints(record, &mut steps);
        steps.sort_by_key(|step| step.offset);
        let may_be_gone = ["core::mem::manually_drop::ManuallyDrop<", "__gnu_cxx::__aligned_"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        match info.parameters(record).first().filter(|_| may_be_gone) {
            Some(&inner) => {
                let steps = self.plan_of(inner).steps.to_vec();
                self.perhaps(steps, opaque(0, plan.size), false)
            }
            None => steps,
        }
    }

    /// The array that goes on past the end of a struct whose last member this is.
    fn tail(&mut self, last: &Member<'a>, language: Language) -> Option<(u64, Ty, Path)> {
        let (entry, path) = (self.info.resolve(last.type_die)?, self.field_path(last.name));
        if entry.is_record() {
            let (offset, element, inner) = self.plan_of(last.type_die).tail?;
            return Some((last.offset.checked_add(offset)?, element, self.paths.join(path, inner)));
        }
        // Before C99, one element stood for any number.
        let longest = u64::from(language != Language::Rust);
        let is_open =
            entry.tag == DW_TAG_array_type && self.info.length_of(&entry).is_none_or(|length| length <= longest);
        Some((last.offset, self.ty(entry.type_die.filter(|_| is_open)?), path))
    }

    /// The action for a Rust enum. It is `None` if the record is no enum, and `Some(None)` if no variant has a pointer.
    fn enumeration(&mut self, record: &Entry, name: &str) -> Option<Option<Action<'a>>> {
        let (tag, variants) = self.info.variants(record)?;
        // An async block's variants are its awaits. Arguments that it has moved away still appear in each.
        let is_future = record.name.starts_with('{');
        let whole = Step {
            offset: 0,
            size: record.size?,
            path: Path::EMPTY,
            shown_as: self.ty(record.die),
            action: Action::Opaque,
        };
        let width = tag.and_then(|tag| self.info.size_of(tag.type_die)).unwrap_or(0).min(8);
        let compile = |(value, variant): (Option<u64>, Member<'a>)| {
            let fields = self.info.resolve(variant.type_die).map(|entry| self.info.members(&entry)).unwrap_or_default();
            let hidden = is_library(name) && !is_future;
            let steps: Vec<Step> = fields
                .iter()
                .flat_map(|field| self.member(field, hidden || fields.len() == 1 && field.name == "__0"))
                .collect();
            let path =
                if hidden || is_future || steps.is_empty() { Path::EMPTY } else { self.field_path(variant.name) };
            let steps = self.prefixed(&steps, variant.offset, path);
            let value = value.map(|value| value & u64::MAX.checked_shr(64 - 8 * width as u32).unwrap_or(0));
            (value, self.arena.steps(if is_future { self.perhaps(steps, whole, false) } else { steps }))
        };
        let variants: Vec<_> = variants.into_iter().map(compile).collect();
        let has_pointers = variants.iter().any(|(_, steps)| !steps.is_empty());
        Some(has_pointers.then(|| Action::Choose {
            tag: (tag.map_or(0, |tag| tag.offset), width),
            variants: self.arena.variants(variants),
        }))
    }

    /// One step, as large as `whole`, that tries `steps`.
    pub(super) fn perhaps(&self, mut steps: Vec<Step<'a>>, whole: Step<'a>, is_slot: bool) -> Vec<Step<'a>> {
        steps.retain(|step| step.end() <= whole.size);
        match &mut steps[..] {
            [] => {}
            [Step { action: Action::Perhaps { is_slot: inner, .. }, .. }] => *inner |= is_slot,
            _ => steps = vec![Step { action: Action::Perhaps { steps: self.arena.steps(steps), is_slot }, ..whole }],
        }
        steps
    }

    /// Whether programs keep addresses in this kind of number, which is as large as one.
    fn may_be_address(&self, number: &str) -> bool {
        match self.info.width {
            Width::Wide => !["f64", "double"].contains(&number),
            Width::Narrow => number.contains("long") || number.ends_with("size"),
        }
    }
}

fn is_repeat(step: &Step) -> bool {
    matches!(step.action, Action::Repeat { .. })
}

/// Whether nobody wants to read the names of the fields of the type that has this qualified `name`.
pub(super) fn is_library(name: &str) -> bool {
    libraries::of_name(name).is_some_and(|tier| tier <= Tier::Plumbing)
}
