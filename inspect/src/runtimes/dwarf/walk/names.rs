//! The name of each block, and how well it fits.

use super::Walk;
use crate::allocators::BlockId;
use crate::debuginfo::{Language, display};
use crate::runtimes::dwarf::plan::{Action, Ty};
use heapstats_format::TypeId;
use heapstats_format::facts::TypeRole;

/// An array of bytes of this size may be what an arena hands out.
const LEAST_BUFFER: u64 = 256;

/// How well a type describes a block, worst first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Fit {
    Bytes = 1,
    Interior,
    /// The block has the size for an array of the type.
    Elements,
    /// A plain pointer that may be stale leads to the block's start.
    PerhapsStart,
    /// A plain pointer leads to the block's start.
    Start,
    Likely,
    Exact,
}

/// How a block's name is made from a type's.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Plain,
    Array,
    /// An array of pointers to the type.
    Pointers,
    /// The type explains only a part.
    Part,
    /// Its type arguments are not known.
    Generic,
}

/// How sure a block's name is: its fit, and then whether it is proved. A block without a name has the lowest rank.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Rank(u8);

impl Rank {
    #[inline]
    fn new(fit: Fit, is_inferred: bool) -> Self {
        Self(fit as u8 * 2 + u8::from(!is_inferred))
    }

    /// Whether the name fits at least so well.
    #[inline]
    pub fn has(self, fit: Fit) -> bool {
        self.0 / 2 >= fit as u8
    }

    /// Whether the name fits just so well.
    #[inline]
    pub fn is(self, fit: Fit) -> bool {
        self.0 / 2 == fit as u8
    }

    #[inline]
    pub fn is_proved(self) -> bool {
        self.0 % 2 == 1
    }

    /// Whether a name of this rank replaces one of the `old`. No inference replaces the type that a pointer has proved.
    #[inline]
    fn beats(self, old: Self) -> bool {
        self > old && (self.is_proved() || !old.is_proved() || !old.has(Fit::PerhapsStart))
    }
}

/// What one of the graph's types was made from.
#[derive(Clone, Copy)]
pub struct Named {
    pub ty: Ty,
    pub form: Form,
    /// Whether a block of the type is mostly room for other objects, as a buffer or a slab is.
    pub is_room: bool,
}

/// The types that have been added to the graph.
#[derive(Default)]
pub struct TypeNames {
    /// The ids that each [`Ty`] has, by form and by whether they are inferred.
    ids: Vec<[[Option<TypeId>; 2]; 5]>,
    /// The way back from an id.
    named: Vec<Option<Named>>,
}

impl TypeNames {
    /// What the type `id` was made from.
    #[inline]
    pub fn named(&self, id: TypeId) -> Option<Named> {
        *self.named.get(id.0 as usize)?
    }

    /// Each type, with what it was made from.
    pub fn all(&self) -> impl Iterator<Item = (TypeId, Named)> {
        (0..).zip(&self.named).filter_map(|(id, named)| Some((TypeId(id), (*named)?)))
    }

    /// Whether `id` is one of the names that have been made from `ty`.
    pub fn is_made_from(&self, id: TypeId, ty: Ty) -> bool {
        self.ids.get(ty.0 as usize).is_some_and(|forms| forms.as_flattened().contains(&Some(id)))
    }
}

impl Walk<'_> {
    /// Calls `block` after `ty`, unless it has a name that is at least as sure.
    #[inline]
    pub fn name(&mut self, block: BlockId, ty: Ty, form: Form, fit: Fit) {
        let rank = Rank::new(fit, self.agenda.is_inferring);
        if rank.beats(self.rank(block)) {
            let known = self.names.ids.get(ty.0 as usize);
            let known = known.and_then(|forms| forms[form as usize][usize::from(self.agenda.is_inferring)]);
            let type_id = known.unwrap_or_else(|| self.add_type(ty, form));
            let state = &mut self.states[block.index()];
            (state.type_id, state.rank) = (type_id, rank);
            state.marks.set_job(0);
        }
    }

    /// Gives `block` the inferred `type_id` of an array of bytes, unless it has a name.
    #[inline]
    pub fn name_bytes(&mut self, block: BlockId, type_id: TypeId) {
        let (state, rank) = (&mut self.states[block.index()], Rank::new(Fit::Bytes, true));
        if rank.beats(state.rank) {
            (state.type_id, state.rank) = (type_id, rank);
        }
    }

    /// How sure the name of `block` is.
    #[inline]
    pub fn rank(&self, block: BlockId) -> Rank {
        self.states[block.index()].rank
    }

    /// The type that `block` has so far.
    #[inline]
    pub fn type_id(&self, block: BlockId) -> TypeId {
        self.states[block.index()].type_id
    }

    /// Whether an owner has said what the block is.
    pub fn is_exact(&self, block: BlockId) -> bool {
        self.rank(block).has(Fit::Likely)
    }

    /// Whether no type has led to `block`, or only that of a part, as a reference to one of its fields does.
    #[inline]
    pub fn lacks_own_type(&self, block: BlockId) -> bool {
        let is_part = || self.names.named(self.type_id(block)).is_some_and(|named| named.form == Form::Part);
        self.coverage.is_untouched(block) || self.rank(block).is(Fit::Interior) && is_part()
    }

    /// Runs `act` so that all the names that follow from it count as inferred.
    #[inline]
    pub fn inferring<T>(&mut self, act: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.agenda.is_inferring, true);
        let result = act(self);
        self.agenda.is_inferring = before;
        result
    }

    /// Adds the name that `form` makes of `ty` to the graph.
    pub fn add_type(&mut self, ty: Ty, form: Form) -> TypeId {
        let (info, die) = (self.plans.info, self.plans.die(ty));
        let name = info.type_name(die);
        let name = match (form, self.plans.plan(ty).language) {
            (Form::Plain, _) => name,
            (Form::Array, Language::Rust) => format!("[{name}]"),
            (Form::Array, _) => format!("{name}[]"),
            (Form::Pointers, _) => format!("{name}*[]"),
            (Form::Generic, _) => format!("{}<?>", name.split('<').next().unwrap_or_default()),
            (Form::Part, _) => format!("{name} and more"),
        };
        let id = if self.agenda.is_inferring { self.graph.inferred_type_id(&name) } else { self.graph.type_id(&name) };
        if let Some(value) = info.users_type(die) {
            self.graph.mark_users_type(id, value.is_future());
            self.graph.type_facts(id).location = info.source_location(&value);
        }
        if info.resolve(die).is_some_and(|record| display::is_counted(&info.qualified_name(&record))) {
            self.graph.set_type_role(id, TypeRole::Counted);
        }
        let aliases = info.aliases(die).into_iter().filter(|&alias| form == Form::Plain && alias != name);
        if let aliases @ [_, ..] = &Vec::from_iter(aliases.map(String::from))[..] {
            self.graph.type_facts(id).aliases = aliases.into();
        }
        let named = Named { ty, form, is_room: self.is_room(ty) };
        let TypeNames { ids, named: all } = &mut self.names;
        all.resize(all.len().max(id.0 as usize + 1), None);
        all[id.0 as usize] = Some(named);
        ids.resize(ids.len().max(ty.0 as usize + 1), <_>::default());
        *ids[ty.0 as usize][form as usize][usize::from(self.agenda.is_inferring)].insert(id)
    }

    /// Whether a block that is named after `ty` may be mostly room for other objects.
    fn is_room(&mut self, ty: Ty) -> bool {
        let (info, plan) = (self.plans.info, self.plans.plan(ty));
        let first_argument =
            info.resolve(self.plans.die(ty)).and_then(|record| info.parameters(&record).first().copied());
        let is_vector_of_bytes =
            !plan.is_text && first_argument.is_some_and(|element| info.size_of(element) == Some(1));
        let mut arrays = plan.steps.iter().filter(|step| matches!(step.action, Action::Opaque | Action::Repeat { .. }));
        let is_mostly_array = arrays.any(|step| step.size >= LEAST_BUFFER.max(plan.size / 4 * 3));
        plan.size == 1 || plan.tail.is_some() || is_vector_of_bytes || is_mostly_array
    }
}
