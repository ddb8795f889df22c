//! The objects that the interpreter itself keeps, and that no module's variable leads to.
//!
//! Their offsets may differ between patch releases, so each is believed only if it is the kind of object that is expected.

use super::classes::Kind;
use super::interpreter::Interpreter;
use super::layout::flags;
use super::references::Context;
use crate::process::Address;

const EXIT_CALLBACKS: &str = "callbacks of atexit";
/// A dictionary is the table of interned strings if each of its first so many keys is its own value.
const INTERNED_SAMPLE: usize = 64;

/// One reference from a table of the interpreter's.
pub struct Table {
    /// The names of its root, and of the step from that.
    pub name: &'static str,
    pub step: &'static str,
    pub object: Address,
    /// Whether the table only lists what others hold.
    pub is_cache: bool,
}

/// The references from the tables of `interpreter`, which has these `states`.
pub fn all(context: &Context, interpreter: &Interpreter, states: impl Iterator<Item = Address>) -> Vec<Table> {
    let (Context { program, reader, census, .. }, layout, mut found) = (*context, context.reader.layout, Vec::new());
    let is = |kind: Kind, address| census.object_at(address).is_some_and(|it| census.class(it.class).kind == kind);
    let table = |name, step, object| Table { name, step, object, is_cache: false };
    for state in states {
        // The three lists of `os.register_at_fork` follow each other.
        let of_fork =
            [0, 8, 16].map(|offset| ("callbacks of os.register_at_fork", layout.interpreter_fork_hooks + offset));
        let others = [
            (EXIT_CALLBACKS, layout.interpreter_exit_callbacks),
            ("search functions of codecs", layout.interpreter_codecs),
        ];
        let lists = of_fork.into_iter().chain(others).map(|(name, offset)| table(name, "", reader.word(state, offset)));
        found.extend(lists.filter(|list| is(Kind::List, list.object)));
        // Before 3.14, `atexit` has an array of pointers to records: a function, its arguments, and its keywords.
        let count =
            if layout.interpreter_exit_count == 0 { 0 } else { reader.int(state, layout.interpreter_exit_count) };
        let records = reader.words(reader.word(state, layout.interpreter_exit_callbacks), count.max(0) as u64);
        for record in records.filter(|&record| record != 0) {
            let fields = [("[items]", 0), ("[args]", 8), ("[kwargs]", 16)];
            let is_record = reader.is_instance(reader.word(record, 8), flags::TUPLE_SUBCLASS);
            let fields = fields.into_iter().filter(|_| is_record);
            found.extend(fields.map(|(step, offset)| table(EXIT_CALLBACKS, step, reader.word(record, offset))));
        }
    }
    let is_interned = |dictionary: Address| {
        let entries =
            reader.entries(reader.keys(reader.word(dictionary, layout.dict_keys))).filter(|&(key, _)| key != 0);
        entries.take(INTERNED_SAMPLE).filter(|(key, value)| key == value).count() == INTERNED_SAMPLE
    };
    for range in &program.modules[interpreter.home].writable {
        program.memory.for_each_word(range.clone(), |_, word| {
            let is_table = is(Kind::Dict, word) && is_interned(word);
            found.extend(is_table.then(|| Table { is_cache: true, ..table("interned strings", "", word) }));
        });
    }
    found
}
