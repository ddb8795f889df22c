//! Each type, compiled into the list of its pointers: where each is, what it is called, and what it leads to.

use super::types::{Field, Shape, Ty, Type, Types};
use crate::golang::WORD;
use crate::graph::{Aim, GraphBuilder, Interner};
use heapstats_format::{LabelId, Strength};
use rustc_hash::FxHashMap;

/// How deeply structs and arrays may be nested, and how many pointers a plan may have.
const MOST_LEVELS: u32 = 32;
const MOST_SLOTS: usize = 1 << 16;

/// A plan among the [`Plans`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PlanId(u32);

/// What a pointer leads to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holds {
    Untyped,
    Pointer(Ty),
    /// It is outside Go's heap, and the collector's maps leave it out.
    Foreign(Ty),
    /// Its length follows it.
    String,
    /// Its length and its capacity follow it.
    Slice(Ty),
    /// The word before it has the type, or a table of methods that leads to that.
    Interface {
        has_methods: bool,
    },
    /// With the type of the map.
    Map(Ty),
    /// Its record has the type of its elements.
    Chan,
    Func,
    /// A part of the source, which is full of values of this type.
    Storage(Ty),
    /// A node of a `sync.Map`, whose first byte says which of the two it is.
    TrieNode {
        entry: Ty,
        branch: Ty,
    },
    /// It is no pointer, but an array in place.
    Array {
        plan: PlanId,
        length: u64,
    },
}

/// One pointer in a value, or an array that has some.
#[derive(Clone, Copy)]
pub struct Slot {
    pub offset: u64,
    pub holds: Holds,
    pub path: PathId,
    pub label: LabelId,
}

/// The pointers in a value of one type.
#[derive(Default)]
pub struct Plan {
    pub size: u64,
    /// In order of offset.
    pub slots: Vec<Slot>,
    /// One bit for each pointer among the first 64 words.
    pub pointer_map: u64,
    /// Whether the collector follows any of them.
    pub is_scanned: bool,
}

/// The way from the start of a value to one of its parts, such as `[items].conn.buf`.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Path {
    name: String,
    /// The name without the fields that libraries declare.
    folded: String,
    /// What declares the first of the user's fields.
    declarer: String,
    has_fields: bool,
    ends_in_library: bool,
    /// Whether what it leads to has another owner.
    is_borrowed: bool,
}

/// A path among the [`Plans`].
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PathId(u32);

impl Path {
    /// The path to the elements of a container, or to a field that is nobody's. `name` has its brackets or its dot.
    pub fn elements(&self, name: &str) -> Self {
        let folded = if self.ends_in_library { self.folded.clone() } else { self.folded.clone() + name };
        Self { name: self.name.clone() + name, folded, ..self.clone() }
    }

    /// The path to the field `name`, which is in the user's type or function `declarer` if there is one.
    pub fn field(&self, name: &str, declarer: Option<&str>) -> Self {
        let mut path = Self { has_fields: true, ends_in_library: declarer.is_none(), ..self.clone() };
        path.name += &format!(".{name}");
        if let Some(declarer) = declarer {
            path.folded += &format!(".{name}");
            if path.declarer.is_empty() {
                path.declarer = declarer.into();
            }
        }
        path
    }

    /// The label of the edges along this path.
    pub fn label(&self, graph: &mut GraphBuilder) -> LabelId {
        let strength = if self.is_borrowed { Strength::Borrowed } else { Strength::Owning };
        let fold = self.has_fields.then(|| [self.folded.clone(), self.declarer.clone()]);
        graph.label_with(&self.name, strength, Aim::Whole, fold)
    }
}

/// The plans so far. The default [`PlanId`] has no pointers, and the default [`PathId`] is empty.
pub struct Plans {
    list: Vec<Plan>,
    paths: Interner<Path>,
    by_type: FxHashMap<(Ty, PathId), PlanId>,
}

impl std::ops::Index<PlanId> for Plans {
    type Output = Plan;

    #[inline]
    fn index(&self, id: PlanId) -> &Plan {
        &self.list[id.0 as usize]
    }
}

impl Plans {
    pub fn new() -> Self {
        Self { list: vec![Plan::default()], paths: Interner::from_iter([Path::default()]), by_type: <_>::default() }
    }

    /// The id of `path`.
    pub fn path(&mut self, path: Path) -> PathId {
        PathId(self.paths.insert_full(path).0 as u32)
    }

    /// The path `id`, continued to the elements called `name`.
    pub fn elements(&mut self, id: PathId, name: &str) -> PathId {
        self.path(self.paths[id.0 as usize].elements(name))
    }

    /// The plan of `ty`, for values that `path` leads to.
    pub fn of(&mut self, ty: Ty, path: PathId, types: &mut Types, graph: &mut GraphBuilder) -> PlanId {
        Compiler { plans: self, types, graph }.plan(ty, path, MOST_LEVELS)
    }

    /// The pointer at `offset` in a value of `plan`, or in an array of them.
    #[inline]
    pub fn slot_at(&self, mut plan: PlanId, mut offset: u64) -> Option<&Slot> {
        loop {
            let Plan { size, slots, .. } = &self[plan];
            offset = if offset < *size { offset } else { offset.checked_rem(*size)? };
            let slot = slots.get(slots.partition_point(|slot| slot.offset <= offset).wrapping_sub(1))?;
            offset -= slot.offset;
            match slot.holds {
                Holds::Array { plan: inner, length } if offset / self[inner].size < length => plan = inner,
                _ => return (offset == 0).then_some(slot),
            }
        }
    }

    /// One bit for each pointer among the first 64 words of `count` values of `plan`.
    #[inline]
    pub fn pointer_map(&self, plan: PlanId, count: u64) -> u64 {
        let Plan { size, pointer_map, .. } = self[plan];
        if pointer_map == 0 {
            return 0;
        }
        let starts = (0..count.min(64)).map(|index| index * (size / WORD)).take_while(|&word| word < 64);
        starts.fold(0, |map, word| map | pointer_map << word)
    }
}

struct Compiler<'c, 'a> {
    plans: &'c mut Plans,
    types: &'c mut Types<'a>,
    graph: &'c mut GraphBuilder,
}

impl Compiler<'_, '_> {
    fn plan(&mut self, ty: Ty, path: PathId, levels: u32) -> PlanId {
        if let Some(&known) = self.plans.by_type.get(&(ty, path)) {
            return known;
        }
        let (size, mut slots) = (self.types.get(ty).size, Vec::new());
        self.add(ty, 0, &self.plans.paths[path.0 as usize].clone(), levels, &mut slots);
        slots.retain(|slot| slot.offset < size && slot.offset.is_multiple_of(WORD));
        slots.sort_by_key(|slot| slot.offset);
        let bits = |slot: &Slot| match slot.holds {
            Holds::Array { plan, length } => self.plans.pointer_map(plan, length) << (slot.offset / WORD),
            Holds::Foreign(_) => 0,
            _ => 1 << (slot.offset / WORD),
        };
        let pointer_map = slots.iter().filter(|slot| slot.offset < 64 * WORD).map(bits).fold(0, |all, it| all | it);
        let is_scanned = slots.iter().any(|slot| match slot.holds {
            Holds::Array { plan, .. } => self.plans[plan].is_scanned,
            holds => !matches!(holds, Holds::Foreign(_)),
        });
        self.plans.list.push(Plan { size, slots, pointer_map, is_scanned });
        *self.plans.by_type.entry((ty, path)).or_insert(PlanId(self.plans.list.len() as u32 - 1))
    }

    /// Adds the `slots` of a value of `ty` at `offset`.
    fn add(&mut self, ty: Ty, offset: u64, path: &Path, levels: u32, slots: &mut Vec<Slot>) {
        let this = self.types.get(ty);
        if levels == 0 || slots.len() > MOST_SLOTS || this.size < WORD {
            return;
        }
        let holds = match this.shape {
            Shape::Number(_) | Shape::Unknown => return,
            Shape::Struct(_) if this.of_map().is_some() => {
                return self.add_entries(ty, offset, path, levels - 1, slots);
            }
            Shape::Struct(_) => return self.add_struct(&this, offset, path, levels - 1, slots),
            Shape::Array(element) => {
                return self.add_array((&this, element), offset, path.elements("[items]"), levels, slots);
            }
            Shape::Interface { has_methods } => {
                return self.push(Holds::Interface { has_methods }, offset + WORD, path, slots);
            }
            Shape::UnsafePointer => Holds::Untyped,
            Shape::Pointer(target) => self.pointer_to(target),
            // The runtime's own would only lead into its records.
            Shape::ForeignPointer(target) if !self.types.get(target).name.starts_with("C.") => return,
            Shape::ForeignPointer(target) => Holds::Foreign(target),
            Shape::String => Holds::String,
            Shape::Slice(element) => Holds::Slice(element),
            Shape::Map(_) => Holds::Map(ty),
            Shape::Chan => Holds::Chan,
            Shape::Func => Holds::Func,
        };
        self.push(holds, offset, path, slots);
    }

    fn push(&mut self, holds: Holds, offset: u64, path: &Path, slots: &mut Vec<Slot>) {
        let is_part = matches!(holds, Holds::Storage(ty) if self.types.get(ty).of_map().is_some());
        let label =
            if is_part { self.graph.label_with("", Strength::Owning, Aim::Part, None) } else { path.label(self.graph) };
        slots.push(Slot { offset, holds, label, path: self.plans.path(path.clone()) });
    }

    fn add_array(
        &mut self,
        (array, element): (&Type, Ty),
        offset: u64,
        path: Path,
        levels: u32,
        slots: &mut Vec<Slot>,
    ) {
        let id = self.plans.path(path.clone());
        let plan = self.plan(element, id, levels.saturating_sub(1));
        if !self.plans[plan].slots.is_empty() {
            self.push(Holds::Array { plan, length: array.size / self.plans[plan].size }, offset, &path, slots);
        }
    }

    fn pointer_to(&mut self, target: Ty) -> Holds {
        let pointee = self.types.get(target);
        if pointee.name.starts_with("sync.node[") {
            let kinds = ["sync.entry[", "sync.indirect["].map(|kind| self.types.sibling(target, "sync.node[", kind));
            if let [Some(entry), Some(branch)] = kinds {
                return Holds::TrieNode { entry, branch };
            }
        }
        match (pointee.size, &*pointee.name) {
            (0, _) => Holds::Untyped,
            (_, "runtime.hchan") => Holds::Chan,
            _ => Holds::Pointer(target),
        }
    }

    fn add_struct(&mut self, this: &Type, offset: u64, path: &Path, levels: u32, slots: &mut Vec<Slot>) {
        for field in this.fields().iter().filter(|field| field.offset < this.size) {
            // The fields of a struct without a name belong to whoever has declared the variable or the field that it is.
            let mut inner = match this.name.starts_with("struct {") {
                true => path.elements(&format!(".{}", field.name)),
                false => path.field(&field.name, this.is_users.then_some(&this.name)),
            };
            // Timers have a root of their own.
            inner.is_borrowed |= this.name == "runtime.p" && field.name == "timers";
            match self.hidden_pointer(this, field) {
                // The field of such a wrapper would only lengthen the path.
                Some(holds) if this.name.starts_with("atomic.") => self.push(holds, offset + field.offset, path, slots),
                Some(holds) => self.push(holds, offset + field.offset, &inner, slots),
                None => self.add(field.ty, offset + field.offset, &inner, levels, slots),
            }
        }
    }

    /// What the `unsafe.Pointer` in a `field` of the standard library's struct `this` really is.
    fn hidden_pointer(&mut self, this: &Type, field: &Field) -> Option<Holds> {
        match (this.name.split('[').next()?, &*field.name) {
            // Its first field is an empty array of the pointers that it holds.
            ("atomic.Pointer", "v") => {
                let Shape::Array(pointer) = self.types.get(this.fields().first()?.ty).shape else { return None };
                let Shape::Pointer(target) = self.types.get(pointer).shape else { return None };
                Some(self.pointer_to(target))
            }
            ("sync.Pool", "local" | "victim") => self.types.named("sync.poolLocal").map(Holds::Storage),
            ("sync.eface", "val") => Some(Holds::Interface { has_methods: false }),
            _ => None,
        }
    }

    /// Adds the slots of a map's group of the type `ty`. Up to Go 1.23 that has an array of keys and one of values, and then of pairs.
    fn add_entries(&mut self, ty: Ty, offset: u64, path: &Path, levels: u32, slots: &mut Vec<Slot>) {
        let group = self.types.get(ty);
        let name_of = |field: &Field| if field.name.starts_with("key") { "[keys]" } else { "[values]" };
        for field in group.fields().iter().filter(|field| field.offset < group.size) {
            let (array, start) = (self.types.get(field.ty), offset + field.offset);
            match (&*field.name, &array.shape) {
                ("keys" | "elems", &Shape::Array(element)) => {
                    self.add_array((&array, element), start, path.elements(name_of(field)), levels, slots);
                }
                ("slots", &Shape::Array(pair)) => {
                    let pair = self.types.get(pair);
                    for first in (0..array.size).step_by(pair.size.max(1) as usize).take(8) {
                        for part in pair.fields().iter().filter(|part| part.offset < pair.size) {
                            self.add(
                                part.ty,
                                start + first + part.offset,
                                &path.elements(name_of(part)),
                                levels,
                                slots,
                            );
                        }
                    }
                }
                ("overflow", Shape::UnsafePointer) => self.push(Holds::Storage(ty), start, path, slots),
                _ => {}
            }
        }
    }
}
