//! What a class says of its instances: their name, their size, and which of their words refer to something.

use super::layout::flags;
use super::reader::Reader;
use crate::process::{Address, ModuleId};
use crate::program::Program;
use std::ops::Range;

/// No class has more bases above it, nor more members.
const MOST: usize = 4096;
/// The size of a `PyMemberDef`.
const MEMBER: u64 = 40;
/// The codes of the members that hold an object: `T_OBJECT` and `Py_T_OBJECT_EX`.
const OBJECT_MEMBERS: [i32; 2] = [6, 16];

/// The built-in class whose layout a class has, where that takes more than a look at each word.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Kind {
    Plain,
    Number,
    Str,
    Bytes,
    ByteArray,
    Tuple,
    List,
    Set,
    Dict,
    OrderedDict,
    Deque,
    NumpyArray,
    Class,
    Module,
    Function,
    Method,
    Code,
    Cell,
    Generator,
    Greenlet,
    Frame,
    Traceback,
    Exception,
    WeakReference,
    Cache,
    CacheEntry,
}

impl Kind {
    /// The kind of the class that C code has defined under `name`.
    fn of(name: &str) -> Option<Self> {
        Some(match name {
            "int" | "float" | "complex" => Self::Number,
            "str" => Self::Str,
            "bytes" => Self::Bytes,
            "bytearray" => Self::ByteArray,
            "tuple" => Self::Tuple,
            "list" => Self::List,
            "set" | "frozenset" => Self::Set,
            "dict" | "frozendict" => Self::Dict,
            "collections.OrderedDict" => Self::OrderedDict,
            "collections.deque" => Self::Deque,
            "numpy.ndarray" => Self::NumpyArray,
            "type" => Self::Class,
            "module" => Self::Module,
            "function" => Self::Function,
            "method" => Self::Method,
            "greenlet.greenlet" => Self::Greenlet,
            "code" => Self::Code,
            "cell" => Self::Cell,
            "generator" | "coroutine" | "async_generator" => Self::Generator,
            "frame" => Self::Frame,
            "traceback" => Self::Traceback,
            "BaseException" => Self::Exception,
            "weakref.ReferenceType" | "weakref.ProxyType" | "weakref.CallableProxyType" => Self::WeakReference,
            "weakref" | "weakproxy" | "weakcallableproxy" => Self::WeakReference,
            "functools._lru_cache_wrapper" => Self::Cache,
            "functools._lru_list_elem" => Self::CacheEntry,
            _ => return None,
        })
    }
}

/// A class of the program.
pub struct Class {
    pub address: Address,
    /// Its name with its module's: `app.cache.Session`.
    pub name: String,
    /// The name of its module. It is empty for a class that C code has not named one for.
    pub module: String,
    pub is_users: bool,
    pub kind: Kind,
    pub flags: u64,
    pub basic_size: u64,
    pub item_size: u64,
    pub dict_offset: i64,
    /// The table of keys that its instances share, or 0.
    pub shared_keys: Address,
    /// The nearest of itself and its bases that an extension has defined: its name without its module's, and its size.
    pub native_base: Option<(String, u64)>,
    /// The name of the module of that class, and the library that has its destructor.
    pub native_module: String,
    pub destructor_in: Option<ModuleId>,
    /// The words of an instance that may refer to something, and that its kind does not explain.
    pub fields: Vec<Field>,
    /// The names of the items, if an instance is a named tuple.
    pub item_names: Vec<Name>,
}

/// One word of an instance.
pub struct Field {
    pub offset: u64,
    /// A field has a name only if it is known to hold an object.
    pub name: Option<Name>,
}

/// The name of a field.
#[derive(Clone)]
pub struct Name {
    pub text: String,
    /// Whether C code has given the name. One from `__slots__` or `_fields` may have been made from data.
    pub is_compiled_in: bool,
}

impl Class {
    /// Reads the class at `address`.
    pub fn read(program: Program, reader: Reader, address: Address) -> Self {
        let layout = reader.layout;
        let word = |offset| reader.word(address, offset);
        let bases: Vec<Address> = with_bases(reader, address).collect();
        let (kind, builtin) = kind_and_base(reader, address);
        // The last base is `object`.
        let of_object = bases.last().map(|&base| reader.word(base, layout.type_destructor));
        let home = of_object.and_then(|destructor| program.modules.id_at(destructor));
        let (module, name) = names_of(reader, address);
        let native = bases.iter().find_map(|&base| {
            let whole = reader.c_name(base, layout.type_name)?;
            let (module, name) = whole.rsplit_once('.')?;
            Some((module.to_string(), name.to_string(), reader.word(base, layout.type_basic_size)))
        });
        let mut class = Self {
            address,
            name,
            module,
            is_users: false,
            kind,
            flags: word(layout.type_flags),
            basic_size: word(layout.type_basic_size),
            item_size: word(layout.type_item_size),
            dict_offset: word(layout.type_dict_offset) as i64,
            shared_keys: if is_heap_type(reader, address) { word(layout.type_shared_keys) } else { 0 },
            native_base: native.clone().map(|(_, name, size)| (name, size)),
            native_module: native.as_ref().map(|it| it.0.clone()).unwrap_or_default(),
            destructor_in: bases
                .iter()
                .filter_map(|&base| program.modules.id_at(reader.word(base, layout.type_destructor)))
                .find(|&it| Some(it) != home),
            fields: Vec::new(),
            item_names: Vec::new(),
        };
        let members: Vec<_> = bases.iter().flat_map(|&base| members_of(program, reader, base)).collect();
        class.fields = class.fields(reader, reader.word(builtin, layout.type_basic_size), &members);
        if kind == Kind::Tuple {
            class.item_names = item_names(reader, &bases, &members);
        }
        class
    }

    /// Whether it is one of the language's own containers, which says nothing of what an instance is for.
    pub fn is_generic(&self) -> bool {
        use Kind::{Cell, Deque, Dict, List, OrderedDict, Set, Tuple};
        matches!(self.kind, Tuple | List | Set | Dict | OrderedDict | Deque | Cell) && !self.is_users
    }

    /// Lists the fields. The built-in class that gives the kind has `builtin_size` bytes.
    fn fields(&self, reader: Reader, builtin_size: u64, members: &[(u64, Name)]) -> Vec<Field> {
        let (layout, header) = (reader.layout, reader.layout.object_size);
        let word_at = |offset: u64| offset..offset + 8;
        let explained: Range<u64> = match self.kind {
            // A subclass of these has no fields, only a dictionary.
            Kind::Number | Kind::Bytes | Kind::Tuple if self.item_size > 0 => return Vec::new(),
            Kind::Number | Kind::Str | Kind::ByteArray | Kind::List | Kind::Set | Kind::Dict => header..builtin_size,
            Kind::OrderedDict | Kind::Deque => header..builtin_size,
            Kind::NumpyArray => word_at(header),
            Kind::Class => word_at(layout.type_shared_keys),
            Kind::Generator if layout.minor > 10 => layout.generator_frame..self.basic_size,
            // It points at its frame, which may be on a thread's stack.
            Kind::Frame if layout.minor > 10 => layout.frame_object_frame..layout.frame_object_frame + 8,
            Kind::Module => word_at(layout.module_state),
            // The links of the order of use.
            Kind::Cache | Kind::CacheEntry => header..header + 16,
            _ => 0..0,
        };
        let mut skipped = vec![reader.word(self.address, layout.type_weak_list_offset), self.dict_offset as u64];
        if self.kind == Kind::WeakReference {
            skipped.extend([layout.weak_target, layout.weak_previous, layout.weak_next]);
        }
        let known = known_fields(reader, self.kind);
        let name_at = |offset| {
            let known = known.iter().find(|&&(at, _)| at == offset);
            known
                .map(|&(_, text)| Name { text: text.into(), is_compiled_in: true })
                .or_else(|| member_at(members, offset))
        };
        let end = if self.kind == Kind::Frame { layout.frame_object_end } else { self.basic_size };
        let offsets = (header..end.saturating_sub(7)).step_by(8);
        let offsets = offsets.filter(|offset| !explained.contains(offset) && !skipped.contains(offset));
        offsets.map(|offset| Field { offset, name: name_at(offset) }).collect()
    }
}

/// The fields of a `kind` that Python shows through a getter, and not as a member. An empty name is not shown.
fn known_fields(reader: Reader, kind: Kind) -> Vec<(u64, &'static str)> {
    let (layout, header) = (reader.layout, reader.layout.object_size);
    match kind {
        Kind::Cell => vec![(header, "")],
        Kind::NumpyArray => vec![(header + 32, "base"), (header + 40, "dtype")],
        Kind::Cache => vec![(header + 56, "cache")],
        Kind::CacheEntry => vec![(header + 24, "key"), (header + 32, "result")],
        Kind::Traceback => vec![(layout.traceback_next, "tb_next")],
        Kind::Frame => vec![(layout.frame_object_caller, "f_back")],
        Kind::Code => vec![(layout.code_constants, "co_consts"), (layout.code_names, "co_names")],
        Kind::Function => vec![
            (layout.function_code, "__code__"),
            (layout.function_defaults, "__defaults__"),
            (layout.function_keyword_defaults, "__kwdefaults__"),
        ],
        Kind::Exception => vec![
            (layout.exception_arguments, "args"),
            (layout.exception_traceback, "__traceback__"),
            (layout.exception_context, "__context__"),
            (layout.exception_cause, "__cause__"),
        ],
        _ => Vec::new(),
    }
}

fn is_heap_type(reader: Reader, class: Address) -> bool {
    reader.word(class, reader.layout.type_flags) & flags::HEAP_TYPE != 0
}

/// `class`, and then each class whose layout it extends.
fn with_bases(reader: Reader, class: Address) -> impl Iterator<Item = Address> {
    let bases = std::iter::successors(Some(class), move |&class| Some(reader.word(class, reader.layout.type_base)));
    bases.take_while(|&class| class != 0).take(MOST)
}

/// The kind of `class`, and the built-in class that gives it that kind, or 0.
pub fn kind_and_base(reader: Reader, class: Address) -> (Kind, Address) {
    with_bases(reader, class).find_map(|base| Some((kind_of(reader, base)?, base))).unwrap_or((Kind::Plain, 0))
}

/// The kind of `class`, if it is itself one of the built-in ones. A `class` statement never gives a name with a dot.
fn kind_of(reader: Reader, class: Address) -> Option<Kind> {
    let name = reader.c_name(class, reader.layout.type_name)?;
    Kind::of(&name).filter(|_| !is_heap_type(reader, class) || name.contains('.'))
}

/// The name of the module of `class`, and the name by which `repr` calls the class.
pub fn names_of(reader: Reader, class: Address) -> (String, String) {
    let layout = reader.layout;
    let plain = reader.c_name(class, layout.type_name).unwrap_or_default();
    if !is_heap_type(reader, class) {
        return (plain.rsplit_once('.').map_or("", |(module, _)| module).into(), plain);
    }
    let qualified = reader.name(reader.word(class, layout.type_qualified_name));
    match (reader.text_item(reader.word(class, layout.type_dict), "__module__"), qualified) {
        (Some(module), Some(name)) if module == "builtins" => (module, name),
        (Some(module), Some(name)) => (module.clone(), format!("{module}.{name}")),
        _ => (String::new(), plain),
    }
}

/// The offset and the name of each member of `class` that holds an object. Those of `__slots__` are members.
fn members_of(program: Program, reader: Reader, class: Address) -> Vec<(u64, Name)> {
    let first = reader.word(class, reader.layout.type_members);
    let members = (0..MOST as u64).map(|index| first.wrapping_add(index * MEMBER));
    let members = members.map_while(|member| Some((member, reader.c_name(member, 0)?)));
    let members = members.filter(|&(member, _)| OBJECT_MEMBERS.contains(&reader.int(member, 8)));
    let is_compiled_in = |member| program.modules.at(reader.word(member, 0)).is_some();
    members
        .map(|(member, text)| (reader.word(member, 16), Name { text, is_compiled_in: is_compiled_in(member) }))
        .collect()
}

/// The name of the one of `members` that is at `offset`.
fn member_at(members: &[(u64, Name)], offset: u64) -> Option<Name> {
    members.iter().find(|(at, _)| *at == offset).map(|(_, name)| name.clone())
}

/// The names of a named tuple's items: its `_fields`, or the `members` of one that C code has defined.
fn item_names(reader: Reader, bases: &[Address], members: &[(u64, Name)]) -> Vec<Name> {
    let fields = bases.iter().find_map(|&base| reader.item(reader.word(base, reader.layout.type_dict), "_fields"));
    if let Some(fields) = fields {
        return reader
            .tuple(fields)
            .map_while(|name| Some(Name { text: reader.name(name)?, is_compiled_in: false }))
            .collect();
    }
    (reader.layout.tuple_items..).step_by(8).map_while(|offset| member_at(members, offset)).collect()
}
