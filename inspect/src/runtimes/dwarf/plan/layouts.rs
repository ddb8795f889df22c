//! From a type's debug info to the [`Layout`] of its values: numbers, enums, strings and references.

use super::compile::is_library;
use super::{Action, Plans, Step, Ty};
use crate::debuginfo::{Die, Entry, Language, Member};
use crate::runtimes::dwarf::paths::Path;
use crate::values::{Bits, Layout, Shape};
use gimli::constants::*;

/// The most types that go into one layout, and how deeply they may be nested. A future has those of all its awaits.
const MOST_TYPES: u32 = 4096;
const DEEPEST: u32 = 16;

impl Plans<'_> {
    /// The layout of a value of `ty`.
    pub fn layout(&mut self, ty: Ty) -> Layout {
        let die = self.die(ty);
        Compiler { plans: self, types_left: MOST_TYPES }.layout(die, DEEPEST)
    }

    /// The layout of a container's element, whose fields are called as its [steps](Self::element) are.
    pub fn element_layout(&mut self, ty: Ty, is_map: bool) -> Layout {
        let parts = self.element_parts(ty, is_map);
        let part = |(member, path): (Member, Path)| {
            let (ty, name) = (self.ty(member.type_die), self.paths.text(path));
            self.layout(ty).within(&name, member.offset)
        };
        parts.into_iter().map(part).collect()
    }
}

struct Compiler<'c, 'a> {
    plans: &'c mut Plans<'a>,
    types_left: u32,
}

impl Compiler<'_, '_> {
    /// The layout of the type at `die`, if that can be read within so many `levels`.
    fn layout(&mut self, die: Die, levels: u32) -> Layout {
        self.types_left = self.types_left.saturating_sub(1);
        let entry = self.plans.info.resolve(die).filter(|_| levels > 0 && self.types_left > 0);
        entry.and_then(|entry| self.of_entry(&entry, levels - 1)).unwrap_or_default()
    }

    #[allow(non_upper_case_globals)]
    fn of_entry(&mut self, entry: &Entry, levels: u32) -> Option<Layout> {
        let (info, plan) = (self.plans.info, self.plans.plan_of(entry.die));
        let is_of_library = entry.is_record() && is_library(&info.qualified_name(entry));
        let is_container = |step: &Step| {
            let is_whole = step.size == plan.size && step.path == Path::EMPTY;
            is_whole || is_of_library && self.plans.die(step.shown_as) == entry.die
        };
        let container = plan.steps.iter().find(|step| matches!(step.action, Action::Trace(_)) && is_container(step));
        Some(match entry.tag {
            _ if container.is_some() => self.traced(container?),
            DW_TAG_base_type | DW_TAG_enumeration_type if plan.size > 8 => Layout::of(Shape::Bytes(plan.size)),
            DW_TAG_base_type | DW_TAG_enumeration_type if plan.size > 0 => {
                self.number(entry, Bits::of_bytes(0, plan.size))
            }
            DW_TAG_array_type => {
                let (element, length) = (self.plans.plan_of(entry.type_die?), info.length_of(entry)?);
                match element.is_byte {
                    true if plan.language == Language::Rust => Layout::of(Shape::Bytes(length)),
                    true => Layout::of(Shape::Characters(length)),
                    false => self.layout(entry.type_die?, levels).repeated(length, element.size),
                }
            }
            // There is no telling which member of a union is in use, but its edges show which pointers are.
            DW_TAG_union_type => Layout::of(Shape::Pointers(plan.size, "0")),
            _ if is_of_library && entry.base_name() == "optional" => self.optional(entry, levels)?,
            _ if entry.is_record() => match info.variants(entry) {
                Some((tag, variants)) => self.enumeration(tag, variants, levels),
                None => self.record(entry, is_of_library, levels),
            },
            _ => return None,
        })
    }

    /// The layout of a pointer or a container, which a tracer follows in `step`.
    fn traced(&mut self, step: &Step) -> Layout {
        let text = if let Action::Trace(tracer) = step.action { tracer.text(self.plans) } else { None };
        Layout::of(text.unwrap_or(Shape::Pointers(step.size, "null"))).within("", step.offset)
    }

    /// The layout of a `number` or an enum that has these `bits`.
    #[allow(non_upper_case_globals)]
    fn number(&self, number: &Entry, bits: Bits) -> Layout {
        Layout::of(match number.encoding {
            _ if number.tag == DW_TAG_enumeration_type => {
                let names = self.plans.info.enumerators(number.die, bits.count).into_iter();
                Shape::Enum(bits, names.map(|(name, value)| (value, name.into())).collect())
            }
            Some(DW_ATE_boolean) => Shape::Boolean(bits),
            Some(DW_ATE_float) if bits.count >= 32 => Shape::Float((bits.count / 8).into()),
            Some(DW_ATE_float | DW_ATE_complex_float) => Shape::Bytes((bits.count / 8).into()),
            encoding => {
                Shape::Integer { bits, is_signed: matches!(encoding, Some(DW_ATE_signed | DW_ATE_signed_char)) }
            }
        })
    }

    /// The layout of a `std::optional`, which has its value first.
    fn optional(&mut self, record: &Entry, levels: u32) -> Option<Layout> {
        let info = self.plans.info;
        let tag = info.find_member(record, |member| ["_M_engaged", "__engaged_"].contains(&member.name))?;
        let (value, none) = (self.layout(*info.parameters(record).first()?, levels), Shape::Word("nullopt".into()));
        Some(Layout::of(Shape::Choice(Bits::of_bytes(tag.offset, 1), vec![(Some(0), Layout::of(none)), (None, value)])))
    }

    /// The layout of a Rust enum: the name of the variant, and then its fields.
    fn enumeration(&mut self, tag: Option<Member>, variants: Vec<(Option<u64>, Member)>, levels: u32) -> Layout {
        let info = self.plans.info;
        let bits = tag.map(|tag| Bits::of_bytes(tag.offset, info.size_of(tag.type_die).unwrap_or(1)));
        let compile = |(value, variant): (Option<u64>, Member)| {
            let fields = self.layout(variant.type_die, levels).within("", variant.offset);
            // The variants of a future have numbers for names, and their types say more.
            let name = info.resolve(variant.type_die).map_or(variant.name, |entry| entry.name);
            let is_silent = ["Some", "Borrowed", "Owned"].contains(&name) && !fields.is_empty();
            let word = (!is_silent).then(|| Layout::of(Shape::Word(name.into())));
            (value, word.into_iter().chain([fields]).collect())
        };
        let variants = variants.into_iter().map(compile).collect();
        Layout::of(Shape::Choice(bits.unwrap_or(Bits::of_bytes(0, 1)), variants))
    }

    /// The layout of a struct or a class. A library's wrapper, such as a lock, is only what it wraps.
    fn record(&mut self, record: &Entry, is_of_library: bool, levels: u32) -> Layout {
        let (info, plan) = (self.plans.info, self.plans.plan_of(record.die));
        let all = info.members(record);
        let mut members = all.clone();
        let arguments = if is_of_library { info.parameters(record) } else { Vec::new() };
        if members.iter().any(|member| self.mentions(member.type_die, &arguments, 4)) {
            members.retain(|member| self.mentions(member.type_die, &arguments, 4));
        }
        let mut fields = Vec::new();
        for member in members {
            let entry = info.resolve(member.type_die);
            // The plan of the record knows which field has the length that goes with a pointer.
            let step =
                plan.steps.iter().find(|step| step.offset == member.offset && matches!(step.action, Action::Trace(_)));
            let is_open =
                plan.tail.is_some_and(|(offset, ty, _)| offset == member.offset && self.plans.plan(ty).is_byte);
            let layout = match step.filter(|_| entry.is_some_and(|entry| entry.is_pointer())) {
                Some(step) => self.traced(&Step { offset: 0, ..*step }),
                None if is_open && plan.language != Language::Rust => Layout::of(Shape::Characters(u64::MAX)),
                None => self.layout(member.type_die, levels),
            };
            fields.push((member.offset, member.name, layout));
        }
        for field in info.number_fields(record).into_iter().filter(|it| all.iter().all(|other| other.name != it.name)) {
            let bits = Bits { first: field.first_bit % 8, count: field.bits };
            fields
                .extend(info.entry(field.type_die).map(|it| (field.first_bit / 8, field.name, self.number(&it, bits))));
        }
        fields.retain(|(_, _, layout)| !layout.is_empty());
        fields.sort_by_key(|&(offset, ..)| offset);
        let is_wrapper = matches!(fields[..], [(_, name, _)] if is_of_library || name == "__0");
        let placed = |(offset, name, layout): (u64, &str, Layout)| {
            let index = name.strip_prefix("__").filter(|index| index.parse::<u32>().is_ok());
            let name =
                if is_wrapper || name.is_empty() { String::new() } else { format!(".{}", index.unwrap_or(name)) };
            layout.within(&name, offset)
        };
        fields.into_iter().map(placed).collect()
    }

    /// Whether the type at `die` is one of the `arguments`, or has one among its own within so many `levels`.
    fn mentions(&self, die: Die, arguments: &[Die], levels: u32) -> bool {
        let info = self.plans.info;
        let Some(entry) = info.resolve(die).filter(|_| levels > 0 && !arguments.is_empty()) else { return false };
        arguments.iter().any(|&argument| info.resolve(argument).is_some_and(|it| it.die == entry.die))
            || info.parameters(&entry).into_iter().any(|inner| self.mentions(inner, arguments, levels - 1))
    }
}
