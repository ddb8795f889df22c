//! The types that refer to blocks: pointers, and the containers of the standard libraries, Abseil, Boost and Protocol
//! Buffers. Each is recognised by its name and fields, and checks what it finds in memory. Others are made of these.

mod absl_btree;
mod btree;
mod fitting;
mod function;
mod grouped;
mod hashbrown;
mod headed;
mod hinted;
mod intrusive;
mod linked;
mod node;
mod pointer;
mod protobuf;
mod red_black;
mod segmented;
mod shared_ptr;
mod slots;
mod small;
mod sum;
mod swiss;
mod values;
mod vector;
mod web;
mod window;

use super::paths::Path;
use super::plan::{Action, Plans, Step, Ty};
use super::walk::{Job, Site, Source, Usual, Walk};
use crate::allocators::BlockId;
use crate::debuginfo::{Die, Entry, Language, display};
use crate::process::Address;
use crate::values::Shape;
pub use fitting::Look;
pub use hinted::{hinted_array, hinted_pointer};
pub use pointer::{follow_lead, follow_untyped, pointer_among};
pub use values::{Extent, Values, scan_as};
pub use vector::Vector;
pub use window::window_among;

/// Knows how one kind of pointer or container refers to blocks.
pub trait Tracer {
    /// Records what the value at `step.offset` in `outer` refers to. Returns false if it makes no sense,
    /// and then its words are guessed at.
    fn follow<'a>(&'a self, walk: &mut Walk<'a>, outer: &[u8], step: &Step, site: Site) -> bool;

    /// What `follow` does for the `step` at such a `site` in the usual case, if a round can do that in its place.
    fn usual(&self, _walk: &mut Walk, _step: &Step, _site: Site) -> Option<Usual> {
        None
    }

    /// Does a job that `follow` has scheduled.
    fn scan(&self, _walk: &mut Walk, _job: &Job) {}

    /// How many of the targets of `value` bear its type out: 0 if there is no telling, and `None` if it is impossible.
    fn fitting(&self, _walk: &mut Walk, _value: &[u8], _look: Look) -> Option<u32> {
        Some(0)
    }

    /// How to read the characters or the bytes that a value leads to, if it is a string or a buffer.
    fn text(&self, _plans: &mut Plans) -> Option<Shape> {
        None
    }

    /// The type that this points at, if it is a pointer to one value.
    fn pointee(&self) -> Option<Ty> {
        None
    }
}

fn boxed(tracer: impl Tracer + 'static) -> Option<Box<dyn Tracer>> {
    Some(Box::new(tracer))
}

/// The action for a pointer, a standard container or a standard sum type, whose qualified name is `name`.
///
/// There is none for a type whose fields say it all, or whose layout is not the one expected.
pub fn recognise<'a>(plans: &mut Plans<'a>, entry: &Entry, name: &str) -> Option<Action<'a>> {
    sum::recognise(plans, entry, name).or_else(|| tracer(plans, entry, name).map(|tracer| plans.keep_tracer(tracer)))
}

fn tracer(plans: &mut Plans, entry: &Entry, name: &str) -> Option<Box<dyn Tracer>> {
    if entry.is_pointer() {
        return pointer::thin(plans, entry);
    }
    if let (name, Some(abi)) = display::without_abi(name.split('<').next()?) {
        return of_libcxx(plans, entry, name.strip_prefix("std::")?, abi);
    }
    let language = plans.info.language(entry.die);
    match (language, name.split('<').next()?.replace("__cxx11::", "").as_str()) {
        (Language::Rust, "alloc::vec::Vec") => vector::rust_vec(plans, entry),
        (Language::Rust, "alloc::collections::vec_deque::VecDeque") => vector::rust_deque(plans, entry),
        (Language::Rust, "hashbrown::raw::RawTable" | "hashbrown::raw::inner::RawTable") => {
            hashbrown::table(plans, entry)
        }
        (Language::Rust, "alloc::collections::btree::map::BTreeMap") => btree::map(plans, entry),
        (Language::Rust, "alloc::collections::linked_list::LinkedList") => linked::rust_list(plans, entry),
        (Language::Rust, "alloc::rc::Rc" | "alloc::sync::Arc") => pointer::reference_counted(plans, entry, true),
        (Language::Rust, "alloc::rc::Weak" | "alloc::sync::Weak") => pointer::reference_counted(plans, entry, false),
        (Language::Rust, "core::task::wake::Waker") => pointer::borrowed(plans, entry, "data"),
        (Language::Rust, _) if entry.is_record() => {
            pointer::fat(plans, entry).or_else(|| pointer::disguised(plans, entry, name))
        }
        (Language::Cpp, "std::_Vector_base") => vector::cpp_vector(plans, entry),
        (Language::Cpp, "std::basic_string") if name.contains("__cxx11::") => vector::cpp_string(plans, entry),
        (Language::Cpp, "std::basic_string_view") => pointer::borrowed(plans, entry, "_M_str"),
        (Language::Cpp, "std::span") => pointer::borrowed(plans, entry, "_M_ptr"),
        (Language::Cpp, "std::_Deque_base") => segmented::deque(plans, entry),
        (Language::Cpp, "std::_List_base" | "std::_Fwd_list_base") => linked::cpp_list(plans, entry),
        (Language::Cpp, "std::_Hashtable") => linked::cpp_hash_table(plans, entry),
        (Language::Cpp, "std::_Rb_tree") => red_black::tree(plans, entry),
        (Language::Cpp, "std::unique_ptr") => pointer::unique(plans, entry),
        (Language::Cpp, "std::__shared_ptr") => shared_ptr::recognise(plans, entry, true),
        (Language::Cpp, "std::__weak_ptr") => shared_ptr::recognise(plans, entry, false),
        (Language::Cpp, "std::_Function_base") => function::recognise(plans, entry),
        (Language::Cpp, base) if entry.is_record() => {
            of_library(plans, entry, base).or_else(|| pointer::tagged(plans, entry, name))
        }
        _ => None,
    }
}

/// The containers of other C++ libraries. `name` is qualified, but ends at the first template's arguments.
fn of_library(plans: &mut Plans, entry: &Entry, name: &str) -> Option<Box<dyn Tracer>> {
    // A type inside a template has that template's `name`.
    let (library, own_name) =
        (name.split("::").next()?, name.rsplit("::").next().filter(|&own| own == entry.base_name())?);
    match (library, own_name) {
        ("absl", "raw_hash_set") => swiss::table(plans, entry),
        ("absl", "btree") => absl_btree::tree(plans, entry),
        ("absl", "Storage") if name.contains("inlined_vector") => small::inlined_vector(plans, entry),
        ("boost", _) if name.starts_with("boost::intrusive::") => intrusive::recognise(plans, entry),
        ("boost", "multi_index_container") => web::multi_index(plans, entry),
        ("boost", "table") if name == "boost::unordered::detail::table" => web::unordered(plans, entry),
        ("boost", "table_arrays") => grouped::table(plans, entry),
        ("boost", "vector" | "small_vector") => small::with_fields(plans, entry, ["m_start", "m_size", "m_capacity"]),
        ("llvm", "SmallVector") => small::with_fields(plans, entry, ["BeginX", "Size", "Capacity"]),
        ("google", "ArenaStringPtr") => protobuf::string(plans, entry),
        ("google", "RepeatedField" | "RepeatedPtrField") => protobuf::repeated(plans, entry),
        _ => None,
    }
}

/// The type of the elements of a C++ container.
fn value_type(plans: &Plans, container: &Entry) -> Option<Die> {
    let info = plans.info;
    // Only a typedef that is used is described, so the traits that it is taken from are asked too.
    let traits = info.parameters(container).into_iter().filter_map(|argument| info.resolve(argument));
    [*container].into_iter().chain(traits).find_map(|record| info.nested_type(&record, "value_type"))
}

/// The names of libc++'s fields change from version to version, but its ABI fixes their places.
fn of_libcxx(plans: &mut Plans, entry: &Entry, name: &str, abi: &str) -> Option<Box<dyn Tracer>> {
    match name {
        "vector" => vector::libcxx_vector(plans, entry),
        "basic_string" => vector::libcxx_string(plans, entry, abi),
        "basic_string_view" | "span" => {
            ["__data_", "__data"].iter().find_map(|name| pointer::borrowed(plans, entry, name))
        }
        "deque" => segmented::libcxx_deque(plans, entry),
        "list" => linked::libcxx_list(plans, entry, 2),
        "forward_list" => linked::libcxx_list(plans, entry, 1),
        "unordered_map" | "unordered_multimap" | "unordered_set" | "unordered_multiset" => {
            linked::libcxx_hash_table(plans, entry)
        }
        "map" | "multimap" | "set" | "multiset" => red_black::libcxx_tree(plans, entry),
        "unique_ptr" => pointer::libcxx_unique(plans, entry),
        "shared_ptr" | "weak_ptr" => shared_ptr::of_libcxx(plans, entry, name == "shared_ptr"),
        "__function::__policy_func" => function::of_libcxx(plans, entry),
        _ => None,
    }
}

impl<'a> Walk<'a> {
    /// The block that starts at `address` and was allocated for `size` bytes.
    #[inline]
    fn block_of(&self, address: Address, size: u64) -> Option<BlockId> {
        let blocks = self.program.blocks;
        blocks.starting_at(address).filter(|&block| blocks.fits(block, size))
    }

    /// The block in which a container has `size` bytes at `address`. In a survey that may be a part of a chunk.
    #[inline]
    fn storage_at(&mut self, address: Address, size: u64) -> Option<BlockId> {
        let part = |walk: &mut Self| walk.part_at(walk.program.blocks.find(address)?, address, size, false);
        self.block_of(address, size).or_else(|| self.is_surveying().then(|| part(self))?)
    }

    /// Guesses at a link of the container of `job` that does not lead to one of its nodes.
    fn guess_for(&mut self, job: &Job, link: Address) {
        let site = Site { source: Source::Block(job.block), path: Path::EMPTY, trust: job.trust };
        self.guess(&link.to_le_bytes()[..self.word_size() as usize], site);
    }
}
