//! The file's records, which are one JSON object each. They are parsed in parallel, and no string's contents are kept.

use crate::graph::Interner;
use crate::input::Input;
use anyhow::{Result, anyhow};
use rayon::prelude::*;
use serde::Deserialize;
use std::borrow::Cow;

/// About how many bytes of the file one task parses.
const PIECE_BYTES: usize = 4 << 20;

/// A name, in whatever encoding the program has it.
#[derive(Clone, Default, Deserialize, PartialEq, Eq, Hash)]
pub struct Name<'a>(#[serde(borrow)] pub Cow<'a, [u8]>);

impl Name<'_> {
    /// The name as text.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

/// An object's address. It is 0 for anything else, such as the `(nil)` of an old Ruby.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "&str")]
struct Address(u64);

impl From<&str> for Address {
    fn from(text: &str) -> Self {
        Self(text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()).unwrap_or(0))
    }
}

/// The keys of a record that are of use.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Record<'a> {
    address: Address,
    r#type: Name<'a>,
    class: Address,
    superclass: Address,
    name: Name<'a>,
    singleton: bool,
    root: Name<'a>,
    imemo_type: Name<'a>,
    r#struct: Name<'a>,
    shared: bool,
    fstring: bool,
    references: Vec<Address>,
    memsize: u64,
    file: Name<'a>,
    line: u64,
}

/// All that decides an object's type, and the labels of its references.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Form<'a> {
    /// How the interpreter lays it out: `OBJECT`, `ARRAY`, `IMEMO`.
    pub layout: Name<'a>,
    /// Which of the interpreter's or an extension's structures it is, if it is one: `iseq`, `VM/thread`.
    pub detail: Name<'a>,
    /// The address of its class. It is 0 for an object that the program cannot see.
    pub class: u64,
    /// Whether it is a view of the elements or the bytes of the object that it refers to.
    pub is_view: bool,
    /// Whether it is a string that the interpreter has interned, as it does with names and literals.
    pub is_interned: bool,
}

impl Form<'_> {
    /// Whether its layout is one of `layouts`.
    pub fn is(&self, layouts: &[&str]) -> bool {
        layouts.iter().any(|layout| *self.layout.0 == *layout.as_bytes())
    }
}

/// Where an object was allocated. The file is empty if that was not traced.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place<'a> {
    pub file: Name<'a>,
    pub line: u32,
}

/// A class, a module, or the stand-in for a module among a class's ancestors.
pub struct Class<'a> {
    pub address: u64,
    /// It is empty for an anonymous one.
    pub name: Name<'a>,
    pub superclass: u64,
    pub is_singleton: bool,
}

/// The records of a file, or of a piece of it. The columns are indexed by node.
#[derive(Default)]
pub struct Records<'a> {
    pub addresses: Vec<u64>,
    pub sizes: Vec<u64>,
    /// Each object's position in `forms`, and in `places`.
    pub form_of: Vec<u32>,
    pub place_of: Vec<u32>,
    /// Where each object's references end.
    pub ends: Vec<usize>,
    pub references: Vec<u64>,
    pub forms: Interner<Form<'a>>,
    pub places: Interner<Place<'a>>,
    pub classes: Vec<Class<'a>>,
    /// The interpreter's groups of roots, each with the addresses in it.
    pub roots: Vec<(Name<'a>, Vec<u64>)>,
}

impl<'a> Records<'a> {
    /// Parses `input`, which is in UTF-8.
    pub fn read(input: &'a Input) -> Result<Self> {
        // No line break is inside a string, and only a record starts at the margin.
        let next = |&start: &usize| {
            let found = memchr::memmem::find(input.get(start + PIECE_BYTES..)?, b"\n{")?;
            Some(start + PIECE_BYTES + found + 1)
        };
        let bounds = Vec::from_iter(std::iter::successors(Some(0), next).chain([input.len()]));
        let parse = |bounds: &[usize]| {
            let (text, mut piece) = (&input[bounds[0]..bounds[1]], Self::default());
            for record in serde_json::Deserializer::from_slice(text).into_iter() {
                piece.push(record.map_err(|error| (bounds[0], error.line()))?);
            }
            input.release(text);
            Ok(piece)
        };
        let mut all = Self::default();
        // A few pieces at a time, so that the columns are not in memory twice.
        for round in Vec::from_iter(bounds.windows(2)).chunks(8 * rayon::current_num_threads()) {
            for piece in round.par_iter().copied().map(parse).collect::<Vec<_>>() {
                all.append(piece.map_err(|(start, line): (usize, usize)| {
                    let line = memchr::memchr_iter(b'\n', &input[..start]).count() + line;
                    anyhow!("{}: line {line} is no whole record", super::DAMAGED)
                })?);
            }
        }
        Ok(all)
    }

    fn push(&mut self, record: Record<'a>) {
        let Record { address: Address(address), r#type: layout, file, line, name, .. } = record;
        let references = record.references.iter().map(|address| address.0);
        let detail = if record.imemo_type.0.is_empty() { record.r#struct } else { record.imemo_type };
        let mut form =
            Form { layout, detail, class: record.class.0, is_view: record.shared, is_interned: record.fstring };
        if form.is(&["ROOT"]) {
            return self.roots.push((record.root, references.collect()));
        } else if address == 0 || form.is(&["NONE", "ZOMBIE", "MOVED"]) {
            return;
        } else if form.is(&["CLASS", "MODULE", "ICLASS"]) {
            self.classes.push(Class { address, name, superclass: record.superclass.0, is_singleton: record.singleton });
        } else if form.is(&["IMEMO"]) {
            // These use the word of the class for other things. It is often a reference, which is then not listed again.
            self.references.push(std::mem::take(&mut form.class));
        }
        self.addresses.push(address);
        self.sizes.push(record.memsize);
        self.form_of.push(self.forms.insert_full(form).0 as u32);
        self.place_of.push(self.places.insert_full(Place { file, line: line.try_into().unwrap_or(0) }).0 as u32);
        self.references.extend(references);
        self.ends.push(self.references.len());
    }

    fn append(&mut self, mut later: Self) {
        let forms = Vec::from_iter(later.forms.into_iter().map(|form| self.forms.insert_full(form).0 as u32));
        let places = Vec::from_iter(later.places.into_iter().map(|place| self.places.insert_full(place).0 as u32));
        self.form_of.extend(later.form_of.iter().map(|&form| forms[form as usize]));
        self.place_of.extend(later.place_of.iter().map(|&place| places[place as usize]));
        self.ends.extend(later.ends.iter().map(|end| self.references.len() + end));
        self.addresses.append(&mut later.addresses);
        self.sizes.append(&mut later.sizes);
        self.references.append(&mut later.references);
        self.classes.append(&mut later.classes);
        self.roots.append(&mut later.roots);
    }
}
