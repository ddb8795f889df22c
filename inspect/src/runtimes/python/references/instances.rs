//! The references that any object may have: its class, its fields and its attributes. Also those of functions.

use super::walker::Origin;
use super::{Counted, Step, Walker};
use crate::process::Address;
use crate::runtimes::python::census::Object;
use crate::runtimes::python::classes::{Class, Kind, Name, names_of};
use crate::runtimes::python::layout::flags;
use crate::runtimes::python::parts::PartKind;
use heapstats_format::Strength;

/// What stands in a path for the attributes whose names are data.
pub(super) const UNNAMED_ATTRIBUTES: &str = "[attributes]";

impl Walker<'_> {
    /// Adds all that `object` refers to.
    pub(super) fn object(&mut self, object: Object) {
        let (class, reader, layout) = (self.context.census.class(object.class), self.reader, self.reader.layout);
        reader.memory.read_ahead(object.address);
        match class.kind {
            Kind::Str => self.text(object),
            Kind::ByteArray => self.byte_array(object),
            Kind::Tuple => self.tuple(object, class),
            Kind::List => self.list(object),
            Kind::Set => self.set(object),
            Kind::Dict => self.dictionary(object),
            Kind::OrderedDict => self.ordered_dictionary(object),
            Kind::Deque => self.deque(object),
            Kind::NumpyArray => self.numpy_array(object),
            Kind::Class => self.shared_keys(object),
            Kind::Module => self.module_state(object),
            Kind::Function => {
                self.name_closure(object);
                self.function(object.address);
            }
            Kind::Method => self.name_method(object),
            Kind::Greenlet => self.greenlet(object),
            Kind::Generator => self.generator(object, class),
            Kind::Frame => self.frame_object(object),
            Kind::WeakReference => self.refer(self.common.weak, reader.word(object.address, layout.weak_target)),
            // The list that has the entries in order of use counts each, though its links are no objects' fields.
            Kind::CacheEntry => self.refer(self.common.dictionary, object.address),
            Kind::Plain if class.item_size == 8 => self.unknown_items(object, class),
            _ => {}
        }
        if reader.is_in_change(self.context.program, object.address, class.kind) {
            self.found.in_change.push(object.block);
        }
        self.fields(object, class);
        if class.dict_offset != 0 || class.flags & flags::MANAGED_DICT != 0 {
            self.attributes(object, class);
        }
        if class.flags & flags::HEAP_TYPE != 0 {
            self.refer(self.common.class, class.address);
        }
    }

    fn fields(&mut self, object: Object, class: &Class) {
        let room = self.context.program.blocks.range(object.block).end - object.address;
        for field in class.fields.iter().take_while(|field| field.offset < room) {
            match (self.reader.word(object.address, field.offset), &field.name) {
                (0, _) => {}
                (word, None) => self.unknown_word(object.block, word),
                (word, Some(name)) => self.named_field(class, field.offset, name, word),
            }
        }
    }

    /// Adds the reference to `value` from the field `name`, which instances of `class` have at `offset`.
    #[inline]
    pub(super) fn named_field(&mut self, class: &Class, offset: u64, name: &Name, value: Address) {
        let (declarer, vocabulary) = (class.is_users.then_some(class.name.as_str()), self.context.vocabulary);
        let make = || match name.text.as_str() {
            "" => Step::element(""),
            text if name.is_compiled_in || vocabulary.has(text) => Step::field(text, declarer),
            _ => Step::element(UNNAMED_ATTRIBUTES),
        };
        let step = self.step_from(Origin::Field(class.address, offset), make);
        self.refer(step, value);
    }

    /// The items of a class that C code has defined, such as a node of a context's variables.
    fn unknown_items(&mut self, object: Object, class: &Class) {
        let start = object.address + class.basic_size;
        let room = self.context.program.blocks.range(object.block).end.saturating_sub(start) / 8;
        for word in self.reader.words(start, self.reader.length(object.address).min(room)) {
            self.unknown_word(object.block, word);
        }
    }

    /// The variables of a `module` that is written in C.
    fn module_state(&mut self, module: Object) {
        let state = self.reader.word(module.address, self.reader.layout.module_state);
        let Some(block) = self.part(module.block, state, PartKind::ModuleState).map(|part| part.block) else { return };
        let end = self.context.program.blocks.range(block).end;
        self.reader.words(state, end.saturating_sub(state) / 8).for_each(|word| self.unknown_word(module.block, word));
    }

    fn attributes(&mut self, object: Object, class: &Class) {
        let attributes = self.reader.attributes(object.address, class);
        self.refer(self.common.dictionary, attributes.dictionary);
        if attributes.values != 0 {
            let size = self.reader.values_size(class.shared_keys, attributes.values);
            self.sized_part(object.block, attributes.values, size, PartKind::AttributeValues);
            for (name, value) in self.reader.split_items(class.shared_keys, attributes.values) {
                self.attribute(object, name, value);
            }
        }
    }

    /// Adds the reference to `value` from the attribute of `owner` whose name is the `str` at `name`.
    #[inline]
    pub(super) fn attribute(&mut self, owner: Object, name: Address, value: Address) {
        let (context, reader) = (self.context, self.reader);
        let class = context.census.class(owner.class);
        let namespace = if matches!(class.kind, Kind::Class | Kind::Module) { owner.address } else { class.address };
        let make = || match (class.kind, reader.name(name).filter(|name| context.vocabulary.has(name))) {
            // Each variable of an imported module is a root.
            (Kind::Module, name) if context.modules.is_imported(owner.address) => {
                let step = name.map_or(Step::element(UNNAMED_ATTRIBUTES), |name| Step::field(&name, None));
                step.holding(Strength::Borrowed)
            }
            (Kind::Class, Some(name)) => {
                let (module, declarer) = names_of(reader, owner.address);
                Step::field(&name, context.modules.is_users(&module).then_some(&declarer))
            }
            (_, Some(name)) => {
                // The user's code may put an attribute on a library's object, as on an app's `state`.
                let is_users = class.is_users || context.vocabulary.is_users(&name);
                Step::field(&name, is_users.then_some(&class.name))
            }
            _ => Step::element(UNNAMED_ATTRIBUTES),
        };
        let step = self.step_from(Origin::Attribute(namespace, name), make);
        self.refer(step, value);
    }

    /// Adds a reference by name to each variable that `function` has closed over, and to each default.
    ///
    /// The references that count are those of its tuples, which have no names.
    fn function(&mut self, function: Address) {
        let (reader, layout) = (self.reader, self.reader.layout);
        let cells = reader.tuple(reader.word(function, layout.function_closure));
        let defaults = reader.tuple(reader.word(function, layout.function_defaults));
        let keyword_defaults = reader.items(reader.word(function, layout.function_keyword_defaults));
        if cells.len() + defaults.len() + keyword_defaults.len() == 0 {
            return;
        }
        let code = reader.word(function, layout.function_code);
        let known = self.function_of(code, reader.word(function, layout.function_globals));
        let arguments = (reader.int(code, layout.code_argument_count).max(0) as usize).min(known.variables.len());
        // Both come last: the free variables among all, and the arguments with defaults among the arguments.
        let closed_over = known.variables.iter().rev().zip(cells.collect::<Vec<_>>().into_iter().rev());
        let defaulted = known.variables[..arguments].iter().rev().zip(defaults.collect::<Vec<_>>().into_iter().rev());
        let by_keyword = keyword_defaults.into_iter().filter_map(|(name, value)| {
            Some((known.variables.iter().find(|variable| variable.address == name)?, value))
        });
        for (variable, value) in closed_over.chain(defaulted).chain(by_keyword) {
            let make = || known.step_to(variable).counted(Counted::No);
            let step = self.step_from(Origin::Attribute(code, variable.address), make);
            self.refer(step, value);
        }
    }
}
