//! Go's types, each read once. A type that has a descriptor is read from that, so that DWARF and interfaces agree on it.

use super::debug_info::{DebugInfo, Die, Member, TypeEntry};
use crate::golang::{
    Descriptor, Executable, Function, Kind, Number, WORD, function_name, package_of, receiver_of, short_name,
};
use crate::graph::Interner;
use crate::process::Address;
use std::rc::Rc;

/// How many types may start at one address, each as the first field of the one before.
const MOST_LEVELS: u32 = 32;

/// A type among the [`Types`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ty(u32);

impl Ty {
    /// The type's position in a table that has an entry for each.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a type is described.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Descriptor(Address),
    Entry(Die),
    /// The type of the closures of the function that starts here.
    Closure(Address),
    PointerTo(Ty),
    ChannelOf(Ty),
    Byte,
}

/// One type.
#[derive(Default)]
pub struct Type {
    /// As `%T` prints it.
    pub name: String,
    pub size: u64,
    pub shape: Shape,
    /// Whether the user's source declares it.
    pub is_users: bool,
    /// The `file:line` of a closure's function. Go records none for other types.
    pub location: String,
}

/// What a type is made of.
#[derive(Default)]
pub enum Shape {
    Number(Number),
    /// A type of which nothing is known.
    #[default]
    Unknown,
    UnsafePointer,
    Pointer(Ty),
    /// A pointer that the collector skips: to a record of the runtime's, or to a C type that cgo knows only by name.
    ForeignPointer(Ty),
    String,
    Slice(Ty),
    Array(Ty),
    Struct(Vec<Field>),
    Interface {
        has_methods: bool,
    },
    /// With the struct in which it has eight entries.
    Map(Ty),
    Chan,
    Func,
}

/// A field of a struct.
#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub offset: u64,
    pub ty: Ty,
}

impl Type {
    /// Its fields, if it is a struct.
    pub fn fields(&self) -> &[Field] {
        if let Shape::Struct(fields) = &self.shape { fields } else { &[] }
    }

    /// Its field called `name`.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields().iter().find(|field| field.name == name)
    }

    /// `[K]V` if it is the struct in which a `map[K]V` has eight entries.
    pub fn of_map(&self) -> Option<&str> {
        self.name.strip_prefix("map.group").or_else(|| self.name.strip_prefix("map.bucket"))
    }

    /// Whether it is known only as generic code sees it, without its type arguments.
    pub fn lacks_arguments(&self) -> bool {
        self.name.contains("[...]") || self.name.contains("go.shape.")
    }
}

/// The types of a program. Each is read when it is first asked for.
pub struct Types<'a> {
    go: &'a Executable<'a>,
    pub info: Option<&'a DebugInfo<'a>>,
    sources: Interner<Source>,
    known: Vec<Option<Rc<Type>>>,
}

impl<'a> Types<'a> {
    pub fn new(go: &'a Executable<'a>, info: Option<&'a DebugInfo<'a>>) -> Self {
        Self { go, info, sources: Interner::default(), known: Vec::new() }
    }

    fn intern(&mut self, source: Source) -> Ty {
        Ty(self.sources.insert_full(source).0 as u32)
    }

    /// The type `byte`.
    pub fn byte(&mut self) -> Ty {
        self.intern(Source::Byte)
    }

    /// The type whose descriptor is at `address`.
    #[inline]
    pub fn of_descriptor(&mut self, address: Address) -> Ty {
        self.intern(Source::Descriptor(address))
    }

    /// The type of the closures of `function`.
    pub fn of_closure(&mut self, function: Function) -> Ty {
        self.intern(Source::Closure(function.entry))
    }

    /// The type of a channel of `element`s, in both directions.
    pub fn channel_of(&mut self, element: Ty) -> Ty {
        self.intern(Source::ChannelOf(element))
    }

    /// The struct that `%T` prints as `name`, if it has a descriptor.
    pub fn named(&mut self, name: &str) -> Option<Ty> {
        Some(self.of_descriptor(self.go.descriptors.named(name)?.address))
    }

    /// The struct whose name is that of the struct `ty`, but with `new` in place of the first `old`.
    pub fn sibling(&mut self, ty: Ty, old: &str, new: &str) -> Option<Ty> {
        let Source::Descriptor(address) = self.sources[ty.index()] else { return None };
        self.named(&self.go.descriptors.at(address)?.name().replacen(old, new, 1))
    }

    /// The type whose entry is at `die`.
    pub fn of_entry(&mut self, die: Die) -> Ty {
        let descriptor = |entry: TypeEntry| {
            let address = self.go.modules[0].types.start.checked_add(entry.descriptor?)?;
            self.go.descriptors.recognise(address).filter(|it| (it.kind(), it.size) == (entry.kind, entry.size))
        };
        let entry = self.info.and_then(|info| info.type_entry(die)).filter(|it| !it.name.starts_with("go.shape.*"));
        let source = entry.and_then(descriptor).map_or(Source::Entry(die), |it| Source::Descriptor(it.address));
        self.intern(source)
    }

    /// What `ty` is.
    pub fn get(&mut self, ty: Ty) -> Rc<Type> {
        if let Some(Some(known)) = self.known.get(ty.index()) {
            return known.clone();
        }
        let read = match self.sources[ty.index()] {
            Source::Descriptor(address) => self.go.descriptors.at(address).map(|it| self.read_descriptor(it)),
            Source::Entry(die) => self.info.and_then(|info| self.read_entry(info.type_entry(die)?)),
            Source::Closure(entry) => self.go.function_at(entry).map(|function| self.read_closure(function)),
            Source::PointerTo(target) => Some(Type { size: WORD, shape: Shape::Pointer(target), ..Type::default() }),
            Source::ChannelOf(element) => {
                let name = format!("chan {}", self.get(element).name);
                Some(Type { name, size: WORD, shape: Shape::Chan, ..Type::default() })
            }
            Source::Byte => {
                Some(Type { name: "byte".into(), size: 1, shape: Shape::Number(Number::Unsigned), ..Type::default() })
            }
        };
        self.known.resize(self.sources.len(), None);
        self.known[ty.index()].insert(Rc::new(read.unwrap_or_default())).clone()
    }

    /// How many types start where a value of `ty` does, each inside the one before.
    pub fn levels(&mut self, mut ty: Ty) -> u32 {
        for level in 0..MOST_LEVELS {
            let outer = self.get(ty);
            ty = match &outer.shape {
                Shape::Array(element) => *element,
                _ => match outer.fields().iter().rfind(|field| field.offset == 0) {
                    Some(first) => first.ty,
                    None => return level,
                },
            };
        }
        MOST_LEVELS
    }

    fn read_descriptor(&mut self, descriptor: Descriptor) -> Type {
        let mut element = || self.of_descriptor(descriptor.element());
        let shape = match descriptor.kind() {
            Kind::Invalid => Shape::Unknown,
            Kind::Number(number) => Shape::Number(number),
            Kind::UnsafePointer => Shape::UnsafePointer,
            Kind::Pointer if !descriptor.has_pointers() => Shape::ForeignPointer(element()),
            Kind::Pointer => Shape::Pointer(element()),
            Kind::String => Shape::String,
            Kind::Slice => Shape::Slice(element()),
            Kind::Array => Shape::Array(element()),
            Kind::Chan => Shape::Chan,
            Kind::Func => Shape::Func,
            Kind::Interface => Shape::Interface { has_methods: descriptor.length() > 0 },
            Kind::Map => Shape::Map(self.of_descriptor(descriptor.group())),
            Kind::Struct => {
                let fields = descriptor.fields();
                let fields = fields.map(|it| Field {
                    name: it.name.into(),
                    offset: it.offset,
                    ty: self.of_descriptor(it.descriptor),
                });
                Shape::Struct(fields.collect())
            }
        };
        let name = match descriptor.name() {
            "" => "type made by reflect".into(),
            "uint8" => "byte".into(),
            name => short_name(name),
        };
        let is_users = self.go.build.is_users_package(descriptor.package()) || name.starts_with("main.");
        Type { name, size: descriptor.size, shape, is_users, ..Type::default() }
    }

    fn read_entry(&mut self, entry: TypeEntry) -> Option<Type> {
        let element = entry.element.map(|die| self.of_entry(die));
        let shape = match entry.kind {
            // Generic code takes any pointer for a `*uint8`.
            Kind::Pointer if entry.name.starts_with("go.shape.") => Shape::UnsafePointer,
            Kind::Invalid => Shape::Unknown,
            Kind::Number(number) => Shape::Number(number),
            Kind::UnsafePointer | Kind::Map => Shape::UnsafePointer,
            Kind::Pointer => Shape::Pointer(element?),
            Kind::String => Shape::String,
            Kind::Slice => Shape::Slice(element?),
            Kind::Array => Shape::Array(element?),
            Kind::Chan => Shape::Chan,
            Kind::Func => Shape::Func,
            Kind::Interface => Shape::Interface { has_methods: entry.has_methods },
            Kind::Struct => Shape::Struct(self.fields(entry.members)),
        };
        let is_users = self.go.build.is_users_symbol(entry.name);
        (entry.size < 1 << 48).then(|| Type {
            name: short_name(entry.name),
            size: entry.size,
            shape,
            is_users,
            ..Type::default()
        })
    }

    fn fields(&mut self, members: Vec<Member>) -> Vec<Field> {
        // A variable that lives on the heap is described as a pointer, with `&` before its name.
        let field = |Member { name, offset, type_die }| Field {
            name: name.trim_start_matches('&').into(),
            offset,
            ty: self.of_entry(type_die),
        };
        members.into_iter().map(field).collect()
    }

    /// The type of the receiver, if that is a pointer and `symbol` is the function behind a method value.
    fn receiver(&mut self, symbol: &str) -> Option<Ty> {
        let descriptor = self.go.descriptors.named(&receiver_of(symbol.strip_suffix("-fm")?)?)?;
        let target = (descriptor.package() == package_of(symbol)).then(|| self.of_descriptor(descriptor.address))?;
        Some(self.intern(Source::PointerTo(target)))
    }

    /// A closure is the address of its function, and then what that has captured.
    fn read_closure(&mut self, function: Function) -> Type {
        let fields = match self.receiver(function.symbol()) {
            Some(ty) => vec![Field { name: "receiver".into(), offset: WORD, ty }],
            None => self.fields(self.info.map(|info| info.captures(function.entry)).unwrap_or_default()),
        };
        let size = fields.iter().map(|field| field.offset.saturating_add(self.get(field.ty).size)).fold(WORD, u64::max);
        let name = function_name(function.symbol());
        Type {
            name: name.strip_suffix("-fm").map_or(format!("closure {name}"), |method| format!("method value {method}")),
            size,
            shape: Shape::Struct(fields),
            is_users: self.go.build.is_users_symbol(function.symbol()),
            location: function.location(function.entry).filter(|it| !it.starts_with('<')).unwrap_or_default(),
        }
    }
}
