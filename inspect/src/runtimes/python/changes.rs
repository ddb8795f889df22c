//! The containers that a thread is in the middle of rebuilding.
//!
//! A `dict` or a `set` that is being resized leads to a new table, and a `list` that is being sorted to none. Only the
//! C code that does it knows where the elements are, so they would count towards that thread's stack.

use super::census::Census;
use super::classes::{Kind, kind_and_base};
use super::interpreter::Interpreter;
use super::reader::Reader;
use super::references::{Counted, Reference, References};
use crate::process::Address;
use crate::program::Program;
use heapstats_format::facts::Note;
use rustc_hash::FxHashSet;

/// An insertion or a removal changes a table and its count one after the other.
const IN_FLIGHT: u64 = 1;

impl Reader<'_> {
    /// Whether the `container`, which is of that `kind`, does not lead to the elements that it has.
    #[inline]
    pub fn is_in_change(&self, program: Program, container: Address, kind: Kind) -> bool {
        let (layout, word) = (self.layout, |offset| self.word(container, offset));
        match kind {
            Kind::Dict | Kind::OrderedDict if word(layout.dict_values) == 0 => {
                word(layout.dict_length).saturating_sub(IN_FLIGHT)
                    > self.word(word(layout.dict_keys), layout.keys_count)
            }
            Kind::Set => {
                let keys =
                    self.words(word(layout.set_table), word(layout.set_mask).saturating_add(1).saturating_mul(2));
                word(layout.set_length).saturating_sub(IN_FLIGHT)
                    > keys.step_by(2).filter(|&key| key != 0).count() as u64
            }
            // A sort sets the capacity to -1, and `realloc` frees the old items before the list learns of the new.
            Kind::List => {
                word(layout.list_capacity) == u64::MAX
                    || self.length(container) > IN_FLIGHT && program.blocks.find(word(layout.list_items)).is_none()
            }
            _ => false,
        }
    }
}

/// A note on each container in change that a thread's stack or registers point at.
///
/// This needs no look at the heap's other objects, so a dump can ask it before it decides to take another snapshot.
pub fn on_stacks(program: Program) -> Vec<Note> {
    let Ok(interpreter) = Interpreter::find(program) else { return Vec::new() };
    let (reader, mut seen, mut notes) = (interpreter.reader(program.memory), FxHashSet::default(), Vec::new());
    let mut look_at = |address: Address| {
        if program.blocks.find(address).is_some()
            && seen.insert(address)
            && reader.reference_count(address).is_some_and(|count| count > 0)
            && reader.is_class(reader.class_of(address))
        {
            let (kind, _) = kind_and_base(reader, reader.class_of(address));
            notes.extend(reader.is_in_change(program, address, kind).then(|| note(kind, address)));
        }
    };
    for stack in program.stacks {
        stack.registers.general.iter().flatten().copied().for_each(&mut look_at);
        program.memory.for_each_word(stack.live.clone(), |_, word| look_at(word));
    }
    notes
}

/// A note on each container in change that a variable or an object holds. `from_roots` are the threads' references.
///
/// The list that `sorted` is making has no holder yet, and does belong to the stack.
pub fn held(census: &Census, references: &References, from_roots: impl Iterator<Item = Reference>) -> Vec<Note> {
    let mut unheld = FxHashSet::from_iter(references.in_change.iter().copied());
    let all = references.all().iter().copied().chain(from_roots).take(if unheld.is_empty() { 0 } else { usize::MAX });
    let held = all.filter(|it| references.steps[it.step.index()].counted == Counted::Yes && unheld.remove(&it.target));
    let objects = held.filter_map(|reference| census.object(reference.target));
    objects.map(|object| note(census.class(object.class).kind, object.address)).collect()
}

fn note(kind: Kind, address: Address) -> Note {
    let container = match kind {
        Kind::List => "list",
        Kind::Set => "set",
        _ => "dict",
    };
    Note::ContainerInChange { container: container.into(), address }
}
