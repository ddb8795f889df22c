//! The variables of a call, which may be on a thread's stack, in a generator, or kept by a traceback.
//!
//! In 3.10 every frame is an object. Later ones are plain records, which get an object only when code asks for one.

use super::instances::UNNAMED_ATTRIBUTES;
use super::walker::Origin;
use super::{Counted, Step, Walker};
use crate::process::Address;
use crate::runtimes::python::authors::is_users_file;
use crate::runtimes::python::census::Object;
use crate::runtimes::python::classes::Class;
use crate::runtimes::python::lists::{OWNED_BY_GENERATOR, OWNED_BY_OBJECT};
use heapstats_format::Strength;
use std::rc::Rc;

/// What stands for the name of a generated function.
const GENERATED: &str = "<generated>";
/// No function has more temporaries.
const MOST_TEMPORARIES: i32 = 1 << 16;

/// What a code object says of its function.
pub struct Function {
    /// Its name with its module's: `app.fetch`.
    pub name: String,
    pub is_users: bool,
    /// The path of its source file, and its first line there. Generated code has no path.
    pub file: String,
    pub line: u32,
    /// In the order of a frame's slots.
    pub variables: Vec<Variable>,
}

/// A local variable of a function.
pub struct Variable {
    /// The `str` that is its name.
    pub address: Address,
    /// A variable of generated code has no name, unless other code has that too.
    pub name: Option<String>,
}

impl Function {
    /// The step to one of its variables.
    pub(super) fn step_to(&self, variable: &Variable) -> Step {
        let declarer = self.is_users.then_some(self.name.as_str());
        variable.name.as_ref().map_or(Step::element(UNNAMED_ATTRIBUTES), |name| Step::field(name, declarer))
    }
}

/// One call.
pub struct Frame {
    pub code: Address,
    pub function: Rc<Function>,
    /// The value of each of the function's variables, and whether it is counted.
    pub variables: Vec<(Address, Counted)>,
    /// What the call is in the middle of working on.
    pub temporaries: Vec<(Address, Counted)>,
    /// The code, the function and the other objects that make up the call itself.
    pub machinery: Vec<Address>,
}

impl Walker<'_> {
    /// The function that has `code`, and the variables of whose module are in `globals`.
    pub fn function_of(&mut self, code: Address, globals: Address) -> Rc<Function> {
        let (reader, layout) = (self.reader, self.reader.layout);
        let vocabulary = self.context.vocabulary;
        let read = || {
            // A function's name has those of the functions and classes that it is in.
            let has_parts = |name: &str| name.split('.').all(|part| part == "<locals>" || vocabulary.has(part));
            let name_at = |address| reader.name(address).filter(|it| !vocabulary.is_generated(code) || has_parts(it));
            let lists = [layout.code_variables, layout.code_cell_variables, layout.code_free_variables];
            let names =
                lists.into_iter().filter(|&list| list != 0).flat_map(|list| reader.tuple(reader.word(code, list)));
            let variable = |address| Variable { address, name: name_at(address) };
            let name = name_at(reader.word(code, layout.code_name)).unwrap_or(GENERATED.into());
            let file = reader.name(reader.word(code, layout.code_file));
            Rc::new(Function {
                name: reader.text_item(globals, "__name__").map_or(name.clone(), |module| format!("{module}.{name}")),
                is_users: file.as_deref().is_some_and(is_users_file),
                file: file.filter(|path| !path.starts_with('<') && !vocabulary.is_generated(code)).unwrap_or_default(),
                line: reader.int(code, layout.code_line).max(0) as u32,
                variables: names.map(variable).collect(),
            })
        };
        self.functions.entry(code).or_insert_with(read).clone()
    }

    /// The object in a `slot` of a frame, and whether that counts. From 3.14 on the low bits are a tag.
    fn slot(&self, slot: u64, counted: Counted) -> (Address, Counted) {
        match slot & 3 {
            0 => (slot, counted),
            1 if self.reader.layout.minor >= 14 => (slot - 1, Counted::No),
            _ => (0, Counted::No),
        }
    }

    /// Reads the frame at `address`. One that `is_running` has temporaries that come and go.
    pub fn frame(&mut self, address: Address, is_running: bool) -> Frame {
        let (reader, layout) = (self.reader, self.reader.layout);
        let pointer = |offset| reader.word(address, offset) & !3;
        let code = pointer(layout.frame_code);
        let function = self.function_of(code, pointer(layout.frame_globals));
        let (first, count) = (address.wrapping_add(layout.frame_variables), function.variables.len() as u64);
        let room = reader.int(code, layout.code_stack_size).clamp(0, MOST_TEMPORARIES) as u64;
        // Up to 3.13 a frame that is executing keeps its top in a register, and has -1 here.
        let top = match layout.minor {
            10 => u64::try_from(reader.int(address, layout.frame_top)).ok().map(|depth| count + depth),
            11..=13 => u64::try_from(reader.int(address, layout.frame_top)).ok(),
            _ => reader.word(address, layout.frame_top).checked_sub(first).map(|bytes| bytes / 8),
        };
        let (top, counted) = match top.filter(|&top| top <= count + room) {
            Some(top) => (top, if is_running { Counted::Likely } else { Counted::Yes }),
            None => (count + room, Counted::Possibly),
        };
        let slots = |start, count, counted| reader.words(start, count).map(|it| self.slot(it, counted)).collect();
        let machinery = match layout.minor {
            10 => Vec::new(),
            _ => {
                [layout.frame_code, layout.frame_function, layout.frame_object, layout.frame_locals].map(pointer).into()
            }
        };
        Frame {
            code,
            function,
            variables: slots(first, count, Counted::Yes),
            temporaries: slots(first.wrapping_add(8 * count), top.saturating_sub(count), counted),
            machinery,
        }
    }

    /// The generator that has the frame at `address`, if one has.
    pub fn generator_of(&self, address: Address) -> Option<Address> {
        let (layout, census) = (self.reader.layout, self.context.census);
        if layout.minor == 10 {
            return Some(census.object(self.context.owners.of(census.object_at(address)?.block)?)?.address);
        }
        let is_owned = self.reader.byte(address, layout.frame_owner) == OWNED_BY_GENERATOR;
        is_owned.then(|| address.wrapping_sub(layout.generator_frame))
    }

    /// Adds the references of `frame`, which an object has in it.
    pub(super) fn frame_in_object(&mut self, frame: Frame) {
        for (index, (variable, (value, counted))) in (0..).zip(frame.function.variables.iter().zip(frame.variables)) {
            let make = || frame.function.step_to(variable).counted(counted);
            let step = self.step_from(Origin::Field(frame.code, 2 * index + u64::from(counted == Counted::Yes)), make);
            self.refer(step, value);
        }
        for (value, counted) in frame.temporaries {
            let strength = if counted == Counted::Possibly { Strength::Borrowed } else { Strength::Owning };
            let make = || Step::element("").counted(counted).holding(strength);
            let step = self.step_from(Origin::Field(0, counted as u64), make);
            self.refer(step, value);
        }
        frame.machinery.into_iter().for_each(|object| self.refer(self.common.likely, object));
    }

    /// Names a generator or a coroutine after its function, and adds what its frame holds.
    pub(super) fn generator(&mut self, object: Object, class: &Class) {
        let (reader, layout) = (self.reader, self.reader.layout);
        let state = u64::from(reader.byte(object.address, layout.generator_state));
        let frame = match layout.minor {
            10 => reader.word(object.address, layout.generator_frame),
            _ if state == layout.state_cleared => 0,
            _ => object.address + layout.generator_frame,
        };
        if frame == 0 {
            return;
        }
        let read = self.frame(frame, state == layout.state_running);
        self.name_after(object, &class.name, read.code, &read.function, true);
        match layout.minor {
            10 => self.refer(self.common.dictionary, frame),
            _ => self.frame_in_object(read),
        }
    }

    /// Names a frame `object` after its function, and adds what it holds. That is its call's variables, once that has returned.
    pub(super) fn frame_object(&mut self, object: Object) {
        let (reader, layout) = (self.reader, self.reader.layout);
        let address = self.frame_of(object);
        if layout.minor == 10 || reader.byte(address, layout.frame_owner) == OWNED_BY_OBJECT {
            let frame = self.frame(address, false);
            self.name_after(object, "frame of", frame.code, &frame.function, false);
            self.frame_in_object(frame);
        }
    }

    /// The address of the frame that a frame `object` stands for.
    pub(super) fn frame_of(&self, object: Object) -> Address {
        let layout = self.reader.layout;
        if layout.minor == 10 { object.address } else { self.reader.word(object.address, layout.frame_object_frame) }
    }
}
