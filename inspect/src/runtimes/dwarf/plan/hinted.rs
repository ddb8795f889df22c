//! The steps that the user's hints put in place of those from the debug info.

use super::sibling::Sibling;
use super::{Action, Case, Plans, Step, Ty};
use crate::debuginfo::{Die, Entry, Member, NumberField, low_bits};
use crate::hints::{Hint, Meaning};
use crate::runtimes::dwarf::paths::Path;
use crate::runtimes::dwarf::tracers;
use gimli::constants::DW_TAG_union_type;

/// Why a hint cannot be used.
pub type Unusable = String;

/// What a hint does with one field.
struct Compiled<'a> {
    /// The field's offset, size and path, as a step that guesses.
    field: Step<'a>,
    case: Case<'a>,
}

impl<'a> Plans<'a> {
    /// Finds the structs that `hints` are about. Returns the hints that cannot be used, each with the reason.
    pub fn accept_hints(&mut self, hints: &'a [Hint]) -> Vec<(&'a Hint, Unusable)> {
        let info = self.info;
        let record = |hint: &Hint| info.resolve(info.find_type(&hint.owner)?).filter(Entry::is_record);
        for hint in hints.iter().filter(|hint| !hint.fields.is_empty()) {
            // Each unit has its own entry for a struct, so they are matched by name.
            self.field_hints.extend(record(hint).map(|record| (self.identity(&record), hint)));
        }
        self.variable_hints = hints.iter().filter(|hint| hint.fields.is_empty()).collect();
        let mut check = |hint: &'a Hint| {
            if hint.fields.is_empty() {
                let mut statics = info.index.statics.iter().filter_map(|&(_, die)| info.entry(die));
                let variable = statics.find(|variable| self.is_hinted_variable(hint, variable));
                let type_die = variable.and_then(|variable| variable.type_die);
                let type_die = type_die.ok_or_else(|| format!("there is no static variable \"{}\"", hint.owner))?;
                return self.compile_variable_hint(hint, type_die).map(drop);
            }
            let record = record(hint).ok_or_else(|| format!("there is no struct \"{}\"", hint.owner))?;
            self.compile_hint(hint, &record).map(drop)
        };
        hints.iter().filter_map(|hint| Some((hint, check(hint).err()?))).collect()
    }

    /// What the entries of one struct in different units have in common. An unnamed one is known by its place.
    fn identity(&self, record: &Entry) -> String {
        match record.name {
            "" => self.info.source_location(record).rsplit('/').next().unwrap_or_default().into(),
            _ => self.info.qualified_name(record),
        }
    }

    fn is_hinted_variable(&self, hint: &Hint, variable: &Entry) -> bool {
        hint.owner.ends_with(variable.name)
            && (hint.owner == variable.name || hint.owner == self.info.shown_name(variable))
    }

    /// The steps that a hint gives a static `variable`, if one does.
    pub fn hinted_variable(&mut self, variable: &Entry) -> Option<&'a [Step<'a>]> {
        let hint = *self.variable_hints.iter().find(|hint| self.is_hinted_variable(hint, variable))?;
        self.compile_variable_hint(hint, variable.type_die?).ok()
    }

    fn compile_variable_hint(&mut self, hint: &Hint, type_die: Die) -> Result<&'a [Step<'a>], Unusable> {
        let whole = self.guessing_step(&Member { name: "", offset: 0, type_die }, Path::EMPTY);
        self.hinted_pointers(hint, whole, &[])
    }

    /// Puts the hints for `record` into its `steps`.
    pub(super) fn apply_hints(&mut self, record: &Entry, steps: &mut Vec<Step<'a>>) {
        if self.field_hints.is_empty() {
            return;
        }
        let identity = self.identity(record);
        let hints = self.field_hints.iter().filter(|(owner, _)| *owner == identity).map(|&(_, hint)| hint);
        // Each hint goes around those after it, so the first that holds is taken.
        for hint in Vec::from_iter(hints).into_iter().rev() {
            let Ok(Compiled { field, mut case }) = self.compile_hint(hint, record) else { continue };
            let overlaps = |step: &mut Step| step.offset < field.end() && field.offset < step.end();
            let replaced: Vec<Step> = steps.extract_if(.., overlaps).collect();
            let start = replaced.iter().map(|step| step.offset).fold(field.offset, u64::min);
            let end = replaced.iter().map(Step::end).fold(field.end(), u64::max);
            let around = [(start, field.offset), (field.end(), end)].into_iter().filter(|(from, to)| from < to);
            let mut own = self.prefixed(case.steps, field.offset, field.path);
            own.extend(around.map(|(offset, to)| Step { offset, size: to - offset, path: Path::EMPTY, ..field }));
            let moved = |steps: Vec<Step<'a>>| {
                Vec::from_iter(steps.into_iter().map(|step| Step { offset: step.offset - start, ..step }))
            };
            case.steps = self.arena.steps(moved(own));
            case.conditions.iter_mut().for_each(|(tag, _)| *tag = tag.seen_from(start));
            let action = self.cases(vec![case], moved(replaced));
            steps.push(Step { offset: start, size: end - start, path: Path::EMPTY, action, ..field });
        }
    }

    /// The conditions of the result are seen from the start of `record`, and its steps from that of the field.
    fn compile_hint(&mut self, hint: &Hint, record: &Entry) -> Result<Compiled<'a>, Unusable> {
        let (info, mut path) = (self.info, Path::EMPTY);
        let mut member = Member { name: "", offset: 0, type_die: record.die };
        for name in &hint.fields {
            let inner = info.resolve(member.type_die).and_then(|outer| Some((outer.die, info.field(&outer, &[name])?)));
            let (outer, inner) = inner.ok_or_else(|| format!("\"{}\" has no field \"{name}\"", hint.owner))?;
            let segment = self.paths.field(inner.name, outer);
            path = self.paths.join(path, segment);
            member = Member { offset: member.offset.saturating_add(inner.offset), ..inner };
        }
        let (field, numbers) = (self.guessing_step(&member, path), info.number_fields_with_header(record));
        let whole = Step { offset: 0, path: Path::EMPTY, ..field };
        let steps = match &hint.meaning {
            Meaning::Member(name) => {
                let union = info.resolve(member.type_die).filter(|union| union.tag == DW_TAG_union_type);
                let union = union.ok_or_else(|| format!("\"{}\" is no union", member.name))?;
                let chosen = info.members(&union).into_iter().find(|member| member.name == name);
                self.member_in_use(&union, &chosen.ok_or_else(|| format!("the union has no member \"{name}\""))?, whole)
            }
            _ => self.hinted_pointers(hint, field, &numbers)?,
        };
        let condition = |(name, value): &(String, String)| {
            let tag = number_field(hint, &numbers, name)?;
            let by_name = info.enumerators(tag.type_die, tag.bits).into_iter().find(|(name, _)| name == value);
            let number = value.parse::<i128>().ok().map(|number| low_bits(number as u64, tag.bits));
            let number = number.or(by_name.map(|(_, number)| number));
            Ok((
                Sibling::new(tag, 0),
                number.ok_or_else(|| format!("\"{name}\" has no value \"{value}\"; write its number"))?,
            ))
        };
        let conditions = hint.conditions.iter().map(condition).collect::<Result<_, Unusable>>()?;
        Ok(Compiled { field, case: Case { conditions, steps } })
    }

    fn guessing_step(&mut self, member: &Member, path: Path) -> Step<'a> {
        let size = self.info.size_of(member.type_die).unwrap_or(0);
        Step { offset: member.offset, size, path, shown_as: self.ty(member.type_die), action: Action::Opaque }
    }

    /// The steps of a `field` that a hint calls a pointer. If the field is an array, each word of it is one.
    fn hinted_pointers(
        &mut self,
        hint: &Hint,
        field: Step<'a>,
        numbers: &[NumberField],
    ) -> Result<&'a [Step<'a>], Unusable> {
        let word = self.word_size();
        if field.size < word {
            return Err("it is too small to be a pointer".into());
        }
        let tracer = match &hint.meaning {
            Meaning::Member(_) => return Err("it is no union".into()),
            Meaning::Pointer(name) => tracers::hinted_pointer(self.hinted_type(name)?),
            Meaning::Array { element, of_pointers, length } => {
                let length = length.as_ref().map(|name| number_field(hint, numbers, name)).transpose()?;
                let length = length.map(|length| Sibling::new(length, field.offset));
                tracers::hinted_array(self.hinted_type(element)?, *of_pointers, length)
            }
        };
        let whole = Step { offset: 0, path: Path::EMPTY, ..field };
        let pointer = Step { size: word, action: self.keep_tracer(tracer), ..whole };
        let each = self.arena.steps(vec![Step { path: Path::ITEMS, ..pointer }]);
        let array = Step { action: Action::Repeat { stride: word, steps: each, length: None }, ..whole };
        Ok(self.arena.steps(vec![if field.size == word { pointer } else { array }]))
    }

    fn hinted_type(&mut self, name: &str) -> Result<Ty, Unusable> {
        let die = self.info.find_type(name).filter(|&die| self.info.size_of(die).is_some());
        Ok(self.ty(die.ok_or_else(|| format!("the debug info defines no type \"{name}\""))?))
    }
}

fn number_field<'f, 'a>(
    hint: &Hint,
    numbers: &'f [NumberField<'a>],
    name: &str,
) -> Result<&'f NumberField<'a>, Unusable> {
    let field = numbers.iter().find(|field| field.name == name);
    field.ok_or_else(|| format!("\"{}\" has no number called \"{name}\"", hint.owner))
}
