//! Where in its block a pointer sits, such as `[values].inbox`, as a number.

use crate::debuginfo::{DebugInfo, Die};
use crate::graph::{Aim, GraphBuilder, Interner, intern};
use heapstats_format::{LabelId, Strength};
use rustc_hash::FxHashMap;

/// A path of fields and elements, as its number among the [`Paths`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Path(u32);

impl Path {
    pub const EMPTY: Self = Self(0);
    pub const ITEMS: Self = Self(1);
    pub const KEYS: Self = Self(2);
    pub const VALUES: Self = Self(3);
}

/// One part of a path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Segment<'a> {
    /// A container's elements, in brackets.
    Elements(&'static str),
    /// A field, and the type that declares it.
    Field(&'a str, Die),
}

/// The segments of each path, and what has been made of paths so far.
pub struct Paths<'a> {
    segments: Interner<Vec<Segment<'a>>>,
    /// Each path's labels, by strength and by aim.
    labels: Vec<[[Option<LabelId>; 4]; Strength::ALL.len()]>,
    joined: FxHashMap<(Path, Path), Path>,
}

impl<'a> Paths<'a> {
    pub fn new() -> Self {
        let mut paths = Self { segments: <_>::default(), labels: Vec::new(), joined: <_>::default() };
        paths.intern(&[]);
        ["[items]", "[keys]", "[values]"].into_iter().for_each(|text| _ = paths.intern(&[Segment::Elements(text)]));
        paths
    }

    fn intern(&mut self, segments: &[Segment<'a>]) -> Path {
        let path = Path(intern(&mut self.segments, segments));
        self.labels.resize(self.segments.len(), <_>::default());
        path
    }

    /// The path of the field `name`, which the type at `record` declares.
    pub fn field(&mut self, name: &'a str, record: Die) -> Path {
        self.intern(&[Segment::Field(name, record)])
    }

    /// Whether `path` leads into the elements of an array or a container.
    pub fn has_elements(&self, path: Path) -> bool {
        self.segments[path.0 as usize].iter().any(|segment| matches!(segment, Segment::Elements(_)))
    }

    /// The types that declare the fields on `path`.
    pub fn declarers(&self, path: Path) -> impl Iterator<Item = Die> {
        self.segments[path.0 as usize].iter().filter_map(|segment| match *segment {
            Segment::Field(_, record) => Some(record),
            Segment::Elements(_) => None,
        })
    }

    /// The path as a label spells it.
    pub fn text(&self, path: Path) -> String {
        text(&self.segments[path.0 as usize])
    }

    /// The path that goes along `outer`, and then along `inner`.
    #[inline]
    pub fn join(&mut self, outer: Path, inner: Path) -> Path {
        match (outer, inner) {
            (Path::EMPTY, only) | (only, Path::EMPTY) => only,
            _ => self.joined.get(&(outer, inner)).copied().unwrap_or_else(|| self.join_anew(outer, inner)),
        }
    }

    fn join_anew(&mut self, outer: Path, inner: Path) -> Path {
        let (front, back) = (&self.segments[outer.0 as usize], &self.segments[inner.0 as usize]);
        // A future that awaits one that awaits another is still one wait.
        let is_await = |segment: Option<&Segment>| matches!(segment, Some(Segment::Field("await", _)));
        let skipped = usize::from(is_await(front.last()) && is_await(back.first()));
        let path = self.intern(&[front, &back[skipped..]].concat());
        *self.joined.entry((outer, inner)).or_insert(path)
    }

    /// Forgets which labels the paths have, since they may be those of another graph.
    pub fn forget_labels(&mut self) {
        self.labels.fill(<_>::default());
    }

    /// The label in `graph` of an edge at `path`.
    #[inline(always)]
    pub fn label(
        &mut self,
        path: Path,
        strength: Strength,
        aim: Aim,
        info: &DebugInfo,
        graph: &mut GraphBuilder,
    ) -> LabelId {
        let slot = &mut self.labels[path.0 as usize][strength as usize][aim as usize];
        *slot.get_or_insert_with(|| add_label(&self.segments[path.0 as usize], strength, aim, info, graph))
    }
}

#[cold]
fn add_label(
    segments: &[Segment],
    strength: Strength,
    aim: Aim,
    info: &DebugInfo,
    graph: &mut GraphBuilder,
) -> LabelId {
    graph.label_with(&text(segments), strength, aim, fold(segments, info))
}

fn text(segments: &[Segment]) -> String {
    let parts = segments.iter().flat_map(|segment| match *segment {
        Segment::Elements(text) => ["", text],
        Segment::Field(name, _) => [".", name],
    });
    parts.collect()
}

/// The text of `segments` without the libraries' fields, and the type that declares the first of the user's.
fn fold(segments: &[Segment], info: &DebugInfo) -> Option<[String; 2]> {
    let (mut kept, mut declarer, mut has_field) = (Vec::new(), None, false);
    // The elements of a library's own container count only if the user's fields are in them.
    let (mut is_in_library, mut elements) = (false, None);
    for &segment in segments {
        match segment {
            Segment::Elements(_) if is_in_library => elements = Some(segment),
            Segment::Elements(_) => kept.push(segment),
            Segment::Field("await", _) => has_field = true,
            Segment::Field(_, record) => {
                has_field = true;
                is_in_library = !info.entry(record).is_some_and(|record| info.is_users(&record));
                if !is_in_library {
                    kept.extend(elements.take().into_iter().chain([segment]));
                    declarer.get_or_insert(record);
                }
            }
        }
    }
    has_field.then(|| [text(&kept), declarer.map(|die| info.type_name(die)).unwrap_or_default()])
}
