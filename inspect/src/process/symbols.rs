//! A module's symbol tables, and names as the source has them.

use super::files::{Elf, ElfFile};
use bytes::Bytes;
use object::{Object, ObjectSymbol, SymbolKind};
use std::ops::Range;

/// A variable or a function that a module defines.
pub struct Symbol<'a> {
    /// Addresses in the file, or offsets in the module's thread-locals.
    pub range: Range<u64>,
    /// The name, still mangled.
    pub name: &'a str,
}

/// Symbols in order of address.
#[derive(Default)]
struct Tables<'a> {
    addresses: Vec<Symbol<'a>>,
    thread_locals: Vec<Symbol<'a>>,
}

self_cell::self_cell!(
    /// The symbols of a module, with the files that their names are in.
    pub struct Symbols {
        owner: Vec<Bytes>,
        #[covariant]
        dependent: Tables,
    }
);

impl<'a> Tables<'a> {
    fn read(files: &'a [Bytes]) -> Self {
        let mut all = Self::default();
        for elf in files.iter().filter_map(|bytes| Elf::parse(bytes).ok()) {
            for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
                let list = match symbol.kind() {
                    _ if symbol.is_undefined() || symbol.size() == 0 => continue,
                    SymbolKind::Data | SymbolKind::Text => &mut all.addresses,
                    SymbolKind::Tls => &mut all.thread_locals,
                    _ => continue,
                };
                let range = symbol.address()..symbol.address().saturating_add(symbol.size());
                list.extend(symbol.name().ok().map(|name| Symbol { range, name }));
            }
        }
        for list in [&mut all.addresses, &mut all.thread_locals] {
            // Of several names for one thing, the plainest comes last.
            list.sort_unstable_by_key(|symbol| {
                (symbol.range.start, symbol.range.end, std::cmp::Reverse(symbol.name.len()))
            });
        }
        all
    }
}

impl Symbols {
    /// Reads the static and dynamic symbol tables of `files`.
    pub fn read<'a>(files: impl Iterator<Item = &'a ElfFile>) -> Self {
        Self::new(files.map(|file| file.bytes().clone()).collect(), |files| Tables::read(files))
    }

    /// The variable or function that covers an address in the file.
    pub fn at(&self, address: u64) -> Option<&Symbol<'_>> {
        covering(&self.borrow_dependent().addresses, address)
    }

    /// The variable that covers an offset in the module's thread-locals.
    pub fn thread_local_at(&self, offset: u64) -> Option<&Symbol<'_>> {
        covering(&self.borrow_dependent().thread_locals, offset)
    }

    /// The name of the Rust crate that has `main`, if one has. The search is linear.
    pub fn main_crate(&self) -> Option<String> {
        let symbols = self.borrow_dependent().addresses.iter().filter(|symbol| symbol.name.contains("4main"));
        symbols.filter(|symbol| symbol.is_rust()).find_map(|symbol| {
            demangle(symbol.name).strip_suffix("::main").filter(|scope| !scope.contains("::")).map(String::from)
        })
    }

    /// The variable or function whose mangled name is `name`. The search is linear.
    pub fn named(&self, name: &str) -> Option<&Symbol<'_>> {
        self.borrow_dependent().addresses.iter().find(|symbol| symbol.name == name)
    }
}

impl Symbol<'_> {
    /// Whether rustc has made the symbol.
    pub fn is_rust(&self) -> bool {
        rustc_demangle::try_demangle(self.name).is_ok()
    }
}

fn covering<'a>(symbols: &'a [Symbol], address: u64) -> Option<&'a Symbol<'a>> {
    symbols[..symbols.partition_point(|symbol| symbol.range.start <= address)]
        .last()
        .filter(|last| address < last.range.end)
}

/// The name that the source gives a Rust, C++ or C symbol, without a function's parameters.
pub fn demangle(symbol: &str) -> String {
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    // Compilers add `.0` or `.llvm.123` to local symbols and to the pieces of split ones.
    let plain = || symbol.split('.').next().filter(|plain| !plain.is_empty()).unwrap_or(symbol);
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        let name = format!("{rust:#}");
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('.').unwrap_or(&name);
        // What `thread_local!` wraps around the user's name.
        let inside = ["::{{constant}}", "::{K#", "::__getit", "::__init"].iter().find_map(|mark| name.find(mark));
        return name[..inside.unwrap_or(name.len())].into();
    }
    demangle_cpp(plain()).unwrap_or_else(|| plain().into())
}

/// A C++ type from its mangled name, as `typeid` gives it.
pub fn demangle_type(mangled: &str) -> Option<String> {
    let vtable = demangle_cpp(&format!("_ZTV{}", mangled.trim_start_matches('*')))?;
    Some(vtable.strip_prefix("{vtable(")?.strip_suffix(")}")?.into())
}

fn demangle_cpp(symbol: &str) -> Option<String> {
    let parsed = cpp_demangle::Symbol::new(symbol.strip_prefix("_Z").map(|_| symbol)?).ok()?;
    parsed.demangle_with_options(&cpp_demangle::DemangleOptions::new().no_params().no_return_type()).ok()
}

#[test]
fn names_are_the_source_s() {
    assert_eq!(demangle("_ZN6server8SESSIONS17h0123456789abcdefE.0"), "server::SESSIONS");
    assert_eq!(demangle("_ZN5store5cacheE"), "store::cache");
    assert_eq!(["pool.3", "stdout@GLIBC_2.2.5", "i"].map(demangle), ["pool", "stdout", "i"]);
    assert_eq!(demangle_type("N3geo7PolygonE").unwrap(), "geo::Polygon");
}
