//! Which code is the user's, and which names are in some source at all.

use super::census::Census;
use super::classes::Kind;
use super::reader::Reader;
use crate::process::Address;
use rustc_hash::FxHashMap;

/// A part of the path of every file that is installed, and not the user's own.
const INSTALLED: [&str; 6] =
    ["/lib/python3", "/lib64/python3", "/site-packages/", "/dist-packages/", "<frozen ", ".so"];

/// Whether the source file at `path` is the user's own.
pub fn is_users_file(path: &str) -> bool {
    let [folders @ .., extension] = INSTALLED;
    // The scripts that pip writes for a package's commands have no extension.
    let is_command = path.rsplit_once("/bin/").is_some_and(|(_, name)| !name.contains(['.', '/']));
    !is_command && !path.ends_with(extension) && !folders.iter().any(|folder| path.contains(folder))
}

/// Whether the user wrote the module whose variables are in `globals`.
pub fn is_users_module(reader: Reader, globals: Address) -> bool {
    match reader.text_item(globals, "__file__") {
        Some(path) => is_users_file(&path),
        None => reader.text_item(globals, "__name__").is_some_and(|name| name == "__main__"),
    }
}

/// Whether Python's source could spell `text` as a name.
pub fn is_identifier(text: &str) -> bool {
    !text.is_empty() && !text.starts_with(char::is_numeric) && text.chars().all(|it| it == '_' || it.is_alphanumeric())
}

/// The names that the program's code mentions. An attribute by any other name was named by data.
#[derive(Default)]
pub struct Vocabulary {
    /// Each name, and whether the user's code mentions it.
    names: FxHashMap<String, bool>,
}

impl Vocabulary {
    /// Reads the names and constants of all code objects.
    pub fn new(reader: Reader, census: &Census) -> Self {
        let (layout, mut by_address, mut files) = (reader.layout, FxHashMap::default(), FxHashMap::default());
        for code in census.objects_of_kind(Kind::Code) {
            // Code that is made at run time, such as a dataclass's, is in a "file" like `<string>`.
            let is_users_path = |path: String| !path.starts_with('<') && is_users_file(&path);
            let file = reader.word(code, layout.code_file);
            let is_users = *files.entry(file).or_insert_with(|| reader.name(file).is_some_and(is_users_path));
            let constants = reader.tuple(reader.word(code, layout.code_constants));
            // The keywords of a call are a tuple among the constants.
            let constants = constants.flat_map(|constant| reader.tuple(constant).chain([constant]));
            for name in reader.tuple(reader.word(code, layout.code_names)).chain(constants) {
                *by_address.entry(name).or_insert(false) |= is_users;
            }
        }
        let mut names = FxHashMap::default();
        for (address, is_users) in by_address {
            if let Some(name) = reader.name(address).filter(|name| is_identifier(name)) {
                *names.entry(name).or_insert(false) |= is_users;
            }
        }
        Self { names }
    }

    /// Whether any code mentions `name`.
    pub fn has(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// Whether the user's code mentions `name`.
    pub fn is_users(&self, name: &str) -> bool {
        self.names.get(name) == Some(&true)
    }
}
