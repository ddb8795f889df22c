//! Where in its block a pointer sits, such as `[values].inbox`, as a number.

use crate::graph::{GraphBuilder, Interner, intern};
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

/// The text of each path, and what has been made of paths so far.
pub struct Paths {
    texts: Interner<String>,
    /// Each path's labels, by strength and by whether they are internal.
    labels: Vec<[[Option<LabelId>; 2]; Strength::ALL.len()]>,
    joined: FxHashMap<(Path, Path), Path>,
}

impl Paths {
    pub fn new() -> Self {
        let mut paths = Self { texts: <_>::default(), labels: Vec::new(), joined: <_>::default() };
        ["", "[items]", "[keys]", "[values]"].into_iter().for_each(|text| _ = paths.intern(text));
        paths
    }

    /// The path that reads `text`.
    pub fn intern(&mut self, text: &str) -> Path {
        let path = Path(intern(&mut self.texts, text));
        self.labels.resize(self.texts.len(), <_>::default());
        path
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
        let (front, back) = (&self.texts[outer.0 as usize], &self.texts[inner.0 as usize]);
        // A future that awaits one that awaits another is still one wait.
        let back = back.strip_prefix(".await").filter(|_| front.ends_with(".await")).unwrap_or(back);
        let path = self.intern(&format!("{front}{back}"));
        *self.joined.entry((outer, inner)).or_insert(path)
    }

    /// The label in `graph` of an edge at `path`.
    #[inline]
    pub fn label(&mut self, path: Path, strength: Strength, internal: bool, graph: &mut GraphBuilder) -> LabelId {
        *self.labels[path.0 as usize][strength as usize][usize::from(internal)]
            .get_or_insert_with(|| graph.label_with(&self.texts[path.0 as usize], strength, internal))
    }
}
