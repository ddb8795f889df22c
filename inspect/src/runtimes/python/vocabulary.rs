//! The names that the program's code has. Any other name was made from data, and must not enter an image.
//!
//! Most are in the code objects. But the code of a module or a class is freed once it has run, so a name that no
//! function mentions is looked up in the file of the module that has it.

use super::authors::is_users_file;
use super::census::Census;
use super::classes::Kind;
use super::modules::Modules;
use super::reader::Reader;
use super::sources;
use crate::process::Address;
use crate::program::Program;
use rustc_hash::{FxHashMap, FxHashSet};

/// How the "files" start of the code that a person wrote and that is in no file. Any other `<…>` is generated code.
const WRITTEN_WITHOUT_FILE: [&str; 5] = ["<frozen ", "<stdin", "<console>", "<python-input", "<ipython-input"];

/// The names that the program's code has.
#[derive(Default)]
pub struct Vocabulary {
    /// Each name, and whether the user's code mentions it.
    names: FxHashMap<String, bool>,
    /// The code objects that were made from text at run time, as a dataclass's `__init__` is from its fields' names.
    generated: FxHashSet<Address>,
}

impl Vocabulary {
    /// Collects the names. The `scripts` are the code objects that the threads started with, such as that of `-c`.
    pub fn new(program: Program, reader: Reader, census: &Census, modules: &Modules, scripts: Vec<Address>) -> Self {
        let mut vocabulary = Self::default();
        vocabulary.add_code(reader, census, &with_nested(reader, census, scripts));
        let mut classes = FxHashMap::<String, Vec<Address>>::default();
        for class in census.objects_of_kind(Kind::Class) {
            let attributes = reader.word(class, reader.layout.type_dict);
            let namespaces = [attributes].into_iter().chain(reader.item(attributes, "__annotations__"));
            classes
                .entry(reader.text_item(attributes, "__module__").unwrap_or_default())
                .or_default()
                .extend(namespaces);
        }
        for (module, globals) in modules.namespaces() {
            let namespaces = [globals].into_iter().chain(classes.remove(module).into_iter().flatten());
            let keys = namespaces.flat_map(|it| reader.items(it)).filter_map(|(key, _)| reader.name(key));
            let mut unknown: Vec<String> = keys.filter(|name| !vocabulary.has(name) && is_identifier(name)).collect();
            if let Some(text) =
                (!unknown.is_empty()).then(|| sources::text(program, &reader.text_item(globals, "__file__")?)).flatten()
            {
                unknown.retain(|name| has_word(&text, name));
                vocabulary.names.extend(unknown.into_iter().map(|name| (name, false)));
            }
        }
        vocabulary
    }

    /// Adds the names and constants of the code objects that are not generated. Those in `scripts` never are.
    fn add_code(&mut self, reader: Reader, census: &Census, scripts: &FxHashSet<Address>) {
        let (layout, mut by_address, mut files) = (reader.layout, FxHashMap::default(), FxHashMap::default());
        for code in census.objects_of_kind(Kind::Code) {
            let file = reader.word(code, layout.code_file);
            let (is_written, is_users) = *files.entry(file).or_insert_with(|| match reader.name(file) {
                Some(path) if !path.starts_with('<') => (true, is_users_file(&path)),
                path => (path.is_some_and(|it| WRITTEN_WITHOUT_FILE.iter().any(|start| it.starts_with(start))), false),
            });
            if !is_written && !scripts.contains(&code) {
                self.generated.insert(code);
                continue;
            }
            let constants = reader.tuple(reader.word(code, layout.code_constants));
            // The keywords of a call are a tuple among the constants.
            let constants = constants.flat_map(|constant| reader.tuple(constant).chain([constant]));
            for name in reader.tuple(reader.word(code, layout.code_names)).chain(constants) {
                *by_address.entry(name).or_insert(false) |= is_users;
            }
        }
        for (address, is_users) in by_address {
            if let Some(name) = reader.name(address).filter(|name| is_identifier(name)) {
                *self.names.entry(name).or_insert(false) |= is_users;
            }
        }
    }

    /// Whether any code has `name`.
    pub fn has(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// Whether the user's code mentions `name`.
    pub fn is_users(&self, name: &str) -> bool {
        self.names.get(name) == Some(&true)
    }

    /// Whether the names in the object `code` may have been made from data.
    pub fn is_generated(&self, code: Address) -> bool {
        self.generated.contains(&code)
    }
}

/// The code objects `pending`, and those of the functions and classes that they define.
fn with_nested(reader: Reader, census: &Census, mut pending: Vec<Address>) -> FxHashSet<Address> {
    let mut found = FxHashSet::default();
    while let Some(code) = pending.pop() {
        let is_code = census.object_at(code).is_some_and(|object| census.class(object.class).kind == Kind::Code);
        if is_code && found.insert(code) {
            pending.extend(reader.tuple(reader.word(code, reader.layout.code_constants)));
        }
    }
    found
}

/// Whether `text` has `name` with no other character of a name beside it.
fn has_word(text: &[u8], name: &str) -> bool {
    let is_in_name = |at: usize| text.get(at).is_some_and(|&it| it == b'_' || it.is_ascii_alphanumeric());
    memchr::memmem::find_iter(text, name).any(|at| !is_in_name(at.wrapping_sub(1)) && !is_in_name(at + name.len()))
}

/// Whether Python's source could spell `text` as a name.
fn is_identifier(text: &str) -> bool {
    !text.is_empty() && !text.starts_with(char::is_numeric) && text.chars().all(|it| it == '_' || it.is_alphanumeric())
}
