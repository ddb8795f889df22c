//! The ways of seeing a block: as one value, as an array, as a string. Each gives it a name and a plan.

use super::contents::Contents;
use super::plans::{PathId, PlanId, Plans};
use super::types::{Shape, Ty, Type, Types};
use crate::graph::GraphBuilder;
use heapstats_format::TypeId;

/// How a block holds values of some type.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Form {
    #[default]
    One,
    /// One value, whose type no pointer proves.
    Inferred,
    /// The elements of a slice.
    Array,
    /// The bytes of a string.
    Text,
    /// The buffer of a channel.
    Buffer,
    /// The record that a map or a channel points at. The type is that of the map or the channel.
    Record,
    /// One of the blocks between the record of a map and its entries. The type is that of the map.
    Index,
    Closure,
}

impl Form {
    /// Whether the block has a single value.
    #[inline]
    pub fn is_single(self) -> bool {
        matches!(self, Self::One | Self::Inferred | Self::Closure)
    }
}

const FORMS: usize = Form::Closure as usize + 1;

/// A view among the [`Views`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ViewId(u32);

impl ViewId {
    /// That of a block which nothing has reached.
    pub const UNREACHED: Self = Self(0);
    /// That of a block which only pointers without a type have reached.
    pub const UNTYPED: Self = Self(1);
}

/// One way of seeing a block.
#[derive(Clone, Copy)]
pub struct View {
    pub type_id: TypeId,
    pub form: Form,
    /// The plan of each value.
    pub plan: PlanId,
    /// The size of each value.
    pub stride: u64,
    /// Whether all of the block has been seen so, and not only a part of it.
    pub is_whole: bool,
    /// Whether its values are bytes.
    pub is_bytes: bool,
    /// Of two views of one block, the one with the higher rank says more. A pointer to a struct's first field has the
    /// struct's address, so it is the larger or the outer type.
    pub rank: (bool, u64, u32),
}

/// The views so far.
pub struct Views {
    list: Vec<View>,
    /// By type, by whether it is whole, and by form.
    known: Vec<[[ViewId; FORMS]; 2]>,
    /// By view, if the image is to have values.
    contents: Option<Vec<Option<Contents>>>,
}

impl std::ops::Index<ViewId> for Views {
    type Output = View;

    #[inline]
    fn index(&self, id: ViewId) -> &View {
        &self.list[id.0 as usize]
    }
}

impl Views {
    /// Only the views that have no type.
    pub fn new(graph: &mut GraphBuilder, keeps_values: bool) -> Self {
        let (form, plan, rank) = Default::default();
        let view = |type_id| View { type_id, form, plan, stride: 0, is_whole: false, is_bytes: false, rank };
        Self {
            list: vec![view(graph.shape_id("uncollected garbage")), view(GraphBuilder::UNKNOWN_TYPE)],
            known: Vec::new(),
            contents: keeps_values.then(|| vec![None, None]),
        }
    }

    /// How to read the values of a block that has the view `id`, if that is known.
    pub fn contents(&self, id: ViewId) -> Option<&Contents> {
        self.contents.as_ref()?[id.0 as usize].as_ref()
    }

    /// The view of values of `ty` in this `form`, if there is one yet.
    #[inline]
    pub fn get(&self, ty: Ty, form: Form, is_whole: bool) -> Option<ViewId> {
        let id = self.known.get(ty.index())?[usize::from(is_whole)][form as usize];
        (id != ViewId::UNREACHED).then_some(id)
    }

    /// Adds that view.
    #[cold]
    pub fn add(
        &mut self,
        (ty, form, is_whole): (Ty, Form, bool),
        types: &mut Types,
        plans: &mut Plans,
        graph: &mut GraphBuilder,
    ) -> ViewId {
        let this = types.get(ty);
        let path = match form {
            Form::Array if this.of_map().is_none() => plans.elements(PathId::default(), "[items]"),
            Form::Buffer => plans.elements(PathId::default(), "[buffered]"),
            _ => PathId::default(),
        };
        let has_plan = !matches!(form, Form::Record | Form::Index);
        let plan = if has_plan { plans.of(ty, path, types, graph) } else { PlanId::default() };
        let is_bytes = match this.shape {
            Shape::Array(element) => types.get(element).name == "byte",
            _ => this.name == "byte",
        };
        // Only the runtime knows what is inside a record or a closure, so no other view of one says more.
        let size = if has_plan && form != Form::Closure { this.size } else { u64::MAX };
        let size = if form == Form::Inferred { 0 } else { size };
        let rank = (is_whole, size, 2 * types.levels(ty) + u32::from(!this.lacks_arguments()));
        let type_id = type_id(&this, form, is_whole, graph);
        self.list.push(View { type_id, form, plan, stride: this.size, is_whole, is_bytes, rank });
        if let Some(contents) = &mut self.contents {
            contents.push(is_whole.then(|| Contents::new(types, ty, form)).flatten());
        }
        let id = ViewId(self.list.len() as u32 - 1);
        self.known.resize(self.known.len().max(ty.index() + 1), <_>::default());
        self.known[ty.index()][usize::from(is_whole)][form as usize] = id;
        id
    }
}

/// The graph's type for the blocks that have values of `this` type in that `form`.
fn type_id(this: &Type, form: Form, is_whole: bool, graph: &mut GraphBuilder) -> TypeId {
    let name = match (form, this.of_map(), &this.shape) {
        _ if this.name.starts_with("go.shape.") || this.name.is_empty() => return GraphBuilder::UNKNOWN_TYPE,
        (_, Some(map), _) => format!("entries of map{map}"),
        (Form::Text, ..) => "string".into(),
        (Form::Array, ..) => format!("[]{}", this.name),
        (Form::Buffer, ..) => format!("buffer of chan {}", this.name),
        (Form::Index, ..) => format!("index of {}", this.name),
        _ if !is_whole => return graph.shape_id(&format!("object that contains {}", this.name)),
        (Form::One, _, Shape::String | Shape::Slice(_)) => format!("{} header", this.name),
        _ => this.name.clone(),
    };
    // A part of a string is in a string, but a slice may be of an array in a struct.
    let is_proved = is_whole && form != Form::Inferred || form == Form::Text;
    let id = if is_proved { graph.type_id(&name) } else { graph.inferred_type_id(&name) };
    if !this.location.is_empty() {
        graph.type_facts(id).location.clone_from(&this.location);
    }
    let is_itself =
        matches!(form, Form::One | Form::Inferred | Form::Record | Form::Closure) && this.of_map().is_none();
    if is_itself && this.is_users {
        graph.mark_users_type(id, false);
    } else if !is_itself || this.fields().is_empty() {
        graph.mark_generic(id);
    }
    id
}
