//! Where in its block a pointer sits, such as `[values].inbox`, as a number.

use super::Names;
use heapstats_format::{Label, LabelId, Strength};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Path(u32);

impl Path {
    pub const EMPTY: Self = Self(0);
    pub const ITEMS: Self = Self(1);
    pub const KEYS: Self = Self(2);
    pub const VALUES: Self = Self(3);
}

pub struct Paths {
    /// Each path's text, and its labels by strength and by whether they are internal.
    list: Vec<(String, [[Option<LabelId>; 2]; Strength::ALL.len()])>,
    by_text: FxHashMap<String, Path>,
    joined: FxHashMap<(Path, Path), Path>,
}

impl Paths {
    pub fn new() -> Self {
        let mut paths = Self { list: Vec::new(), by_text: <_>::default(), joined: <_>::default() };
        ["", "[items]", "[keys]", "[values]"].into_iter().for_each(|text| _ = paths.intern(text.into()));
        paths
    }

    pub fn intern(&mut self, text: String) -> Path {
        *self.by_text.entry(text).or_insert_with_key(|text| {
            self.list.push((text.clone(), <_>::default()));
            Path(self.list.len() as u32 - 1)
        })
    }

    #[inline]
    pub fn join(&mut self, outer: Path, inner: Path) -> Path {
        match (outer, inner) {
            (Path::EMPTY, only) | (only, Path::EMPTY) => only,
            _ => self.joined.get(&(outer, inner)).copied().unwrap_or_else(|| self.join_anew(outer, inner)),
        }
    }

    fn join_anew(&mut self, outer: Path, inner: Path) -> Path {
        let (front, back) = (&self.list[outer.0 as usize].0, &self.list[inner.0 as usize].0);
        // A future that awaits one that awaits another is still one wait.
        let back = back.strip_prefix(".await").filter(|_| front.ends_with(".await")).unwrap_or(back);
        let path = self.intern(format!("{front}{back}"));
        *self.joined.entry((outer, inner)).or_insert(path)
    }

    #[inline]
    pub fn label(&mut self, path: Path, strength: Strength, internal: bool, names: &mut Names) -> LabelId {
        let (text, labels) = &mut self.list[path.0 as usize];
        *labels[strength as usize][usize::from(internal)]
            .get_or_insert_with(|| names.intern_label(Label { name: text.clone(), strength, internal }))
    }
}
