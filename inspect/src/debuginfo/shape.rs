//! What types are made of.

use super::{DebugInfo, Die, Entry, Language, display, name_key};
use gimli::constants::*;

/// Real types nest less deeply; damaged ones may nest for ever.
const DEEPEST: usize = 48;
const QUALIFIERS: [DwTag; 5] =
    [DW_TAG_typedef, DW_TAG_const_type, DW_TAG_volatile_type, DW_TAG_restrict_type, DW_TAG_atomic_type];

/// A field or a base class.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// Empty for a base class.
    pub name: &'a str,
    pub offset: u64,
    pub type_die: Die,
}

/// A variant of an enum: the value of the tag that selects it, unless it is the default; and its fields as one member.
type Variant<'a> = (Option<u64>, Member<'a>);

impl<'a> Entry<'a> {
    /// Whether this is a struct, a class or a union.
    pub fn is_record(&self) -> bool {
        [DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type].contains(&self.tag)
    }

    /// Whether this is a pointer or a reference.
    pub fn is_pointer(&self) -> bool {
        [DW_TAG_pointer_type, DW_TAG_reference_type, DW_TAG_rvalue_reference_type].contains(&self.tag)
    }

    /// Whether this is a typedef or a qualifier such as `const`.
    pub fn is_alias(&self) -> bool {
        QUALIFIERS.contains(&self.tag)
    }

    /// The name without template arguments.
    pub fn base_name(&self) -> &'a str {
        self.name.split('<').next().unwrap_or_default()
    }
}

impl<'a> DebugInfo<'a> {
    /// The type behind `die`, past typedefs and qualifiers, and its definition if there is one. `void` has none.
    pub fn resolve(&self, die: Die) -> Option<Entry<'a>> {
        let chain = std::iter::successors(self.entry(die), |entry| self.entry(entry.type_die?));
        let entry = chain.take(DEEPEST).find(|entry| !entry.is_alias())?;
        if !entry.is_record() || !entry.is_declaration {
            return Some(entry);
        }
        let definitions = self.index.named(name_key(&self.qualified_name(&entry)));
        definitions.first().and_then(|definition| self.entry(definition.die)).or(Some(entry))
    }

    /// The bytes in a value of the type at `die`.
    pub fn size_of(&self, die: Die) -> Option<u64> {
        let (mut entry, mut count) = (self.resolve(die)?, 1u64);
        for _ in 0..DEEPEST {
            if entry.tag != DW_TAG_array_type || entry.size.is_some() {
                return entry
                    .size
                    .or(entry.is_pointer().then_some(self.width.bytes()))
                    .or_else(|| self.known_size(&entry))?
                    .checked_mul(count);
            }
            (count, entry) = (count.checked_mul(self.length_of(&entry).unwrap_or(0))?, self.resolve(entry.type_die?)?);
        }
        None
    }

    /// The elements of an array type in all its dimensions. Missing for a flexible one.
    pub fn length_of(&self, array: &Entry) -> Option<u64> {
        self.children(array.die, &[DW_TAG_subrange_type])
            .iter()
            .try_fold(1u64, |count, range| count.checked_mul(range.number?))
    }

    /// The alignment of the type at `die`: the declared one, or else the natural one.
    pub fn alignment_of(&self, die: Die) -> u64 {
        self.alignment_within(die, 8).clamp(1, 1 << 16)
    }

    fn alignment_within(&self, die: Die, depth: usize) -> u64 {
        let Some(entry) = self.resolve(die).filter(|_| depth > 0) else { return 1 };
        entry.alignment.unwrap_or_else(|| match entry.type_die {
            _ if entry.is_record() => self
                .members(&entry)
                .iter()
                .map(|member| self.alignment_within(member.type_die, depth - 1))
                .max()
                .unwrap_or(1),
            Some(element) if entry.tag == DW_TAG_array_type => self.alignment_within(element, depth - 1),
            _ => self.size_of(die).unwrap_or(1).min(16),
        })
    }

    /// The fields and bases that have a fixed place, in order of it.
    pub fn members(&self, record: &Entry) -> Vec<Member<'a>> {
        let children = self.children(record.die, &[DW_TAG_member, DW_TAG_inheritance]).into_iter();
        let placed = children.filter(|child| !child.is_declaration && child.bit_size.is_none());
        let member =
            |child: Entry<'a>| Some(Member { name: child.name, offset: child.offset?, type_die: child.type_die? });
        let mut members: Vec<Member<'a>> = placed.filter_map(member).collect();
        members.sort_by_key(|member| member.offset);
        members
    }

    /// The members of a Rust enum's variants, each with the value that selects it; and the discriminant.
    pub fn variants(&self, record: &Entry) -> Option<(Option<Member<'a>>, Vec<Variant<'a>>)> {
        let part = self.children(record.die, &[DW_TAG_variant_part]).pop()?;
        let tag = part.related.and_then(|tag| self.entry(tag));
        let tag = tag.and_then(|tag| Some(Member { name: "", offset: tag.offset?, type_die: tag.type_die? }));
        let variants = self.children(part.die, &[DW_TAG_variant]).into_iter();
        Some((tag, variants.filter_map(|variant| Some((variant.number, self.members(&variant).pop()?))).collect()))
    }

    /// The first member, nearest the top, that is `wanted`, with its offset from the start of `record`.
    pub fn find_member(&self, record: &Entry, wanted: impl Fn(&Member) -> bool) -> Option<Member<'a>> {
        const MOST_VISITS: usize = 200;
        let mut queue = std::collections::VecDeque::from([(*record, 0u64)]);
        for _ in 0..MOST_VISITS {
            let (record, base) = queue.pop_front()?;
            let variants =
                self.variants(&record).into_iter().flat_map(|(_, variants)| variants).map(|(_, member)| member);
            for member in self.members(&record).into_iter().chain(variants) {
                let member = Member { offset: base.checked_add(member.offset)?, ..member };
                if wanted(&member) {
                    return Some(member);
                }
                queue
                    .extend(self.resolve(member.type_die).filter(Entry::is_record).map(|inner| (inner, member.offset)));
            }
        }
        None
    }

    /// Whether `record` is larger than `header` and starts with it: as a base, as its first field, or with its fields.
    pub fn extends(&self, record: &Entry, header: &Entry) -> bool {
        let (own, common) = (self.members(record), self.members(header));
        let is_header = |first: Entry| (first.name, first.size) == (header.name, header.size) && !first.name.is_empty();
        let is_same = |(own, common): (&Member, &Member)| (own.name, own.offset) == (common.name, common.offset);
        let repeats_fields = (2..own.len()).contains(&common.len()) && own.iter().zip(&common).all(is_same);
        let first = own.first().filter(|first| first.offset == 0).and_then(|first| self.resolve(first.type_die));
        record.size > header.size && (repeats_fields || first.is_some_and(is_header))
    }

    /// The member at the end of a `path` of names, each of which may be nested any depth below the one before.
    pub fn field(&self, record: &Entry, path: &[&str]) -> Option<Member<'a>> {
        path.iter().try_fold(Member { name: "", offset: 0, type_die: record.die }, |outer, &name| {
            let inner = self.find_member(&self.resolve(outer.type_die)?, |member| member.name == name)?;
            Some(Member { offset: outer.offset.checked_add(inner.offset)?, ..inner })
        })
    }

    /// The type arguments of a generic type or function.
    pub fn parameters(&self, entry: &Entry) -> Vec<Die> {
        self.children(entry.die, &[DW_TAG_template_type_parameter])
            .iter()
            .filter_map(|parameter| parameter.type_die)
            .collect()
    }

    /// The typedef called `name` that `record` declares.
    pub fn nested_type(&self, record: &Entry, name: &str) -> Option<Die> {
        self.children(record.die, &[DW_TAG_typedef]).iter().find(|typedef| typedef.name == name)?.type_die
    }

    /// What a pointer type points at.
    pub fn pointee(&self, pointer: Die) -> Option<Die> {
        self.resolve(pointer).filter(Entry::is_pointer)?.type_die
    }

    /// A type as people write it.
    pub fn type_name(&self, die: Die) -> String {
        display::simplify(&self.spell(Some(die), DEEPEST))
    }

    #[allow(non_upper_case_globals)]
    fn spell(&self, die: Option<Die>, depth: usize) -> String {
        let Some(entry) = die.and_then(|die| self.entry(die)).filter(|_| depth > 0) else { return "void".into() };
        let inner = || self.spell(entry.type_die, depth - 1);
        let is_rust = self.language(entry.die) == Language::Rust;
        match entry.tag {
            // A typedef is the only name of an unnamed struct, and the better name of a number.
            DW_TAG_typedef => match self.resolve(entry.die) {
                Some(real)
                    if real.name.is_empty() && real.is_record()
                        || real.tag == DW_TAG_base_type && entry.name.ends_with("_t") =>
                {
                    entry.name.into()
                }
                _ => inner(),
            },
            DW_TAG_array_type if is_rust => format!("[{}; {}]", inner(), self.length_of(&entry).unwrap_or(0)),
            DW_TAG_array_type => {
                format!("{}[{}]", inner(), self.length_of(&entry).map(|length| length.to_string()).unwrap_or_default())
            }
            DW_TAG_subroutine_type => "function".into(),
            _ if entry.is_record() || entry.tag == DW_TAG_enumeration_type => self.qualified_name(&entry),
            _ if !entry.name.is_empty() => entry.name.into(),
            DW_TAG_pointer_type => inner() + "*",
            _ if entry.is_pointer() => inner() + "&",
            _ => inner(),
        }
    }

    /// The size of a type that is only declared. clang leaves `std::string` to the standard library's own debug info,
    /// which is rarely installed.
    fn known_size(&self, entry: &Entry) -> Option<u64> {
        let words = || if display::without_abi(&self.qualified_name(entry)).1.is_some() { 3 } else { 4 };
        let allocator = u64::from(entry.name.contains("polymorphic_allocator"));
        (entry.base_name() == "basic_string").then(|| (words() + allocator) * self.width.bytes())
    }
}
