//! The text of a finding, which must fit into [`MAX_WIDTH`] characters whatever its names are.

use crate::words;
use std::sync::Arc;

/// What stands for any number of steps that a path does not show.
pub const LEFT_OUT: &str = "…";

/// The most characters in a finding.
pub const MAX_WIDTH: usize = 200;
/// How short a name may get before a path loses its middle, and after that.
const NAME_WIDTHS: [usize; 2] = [60, 30];

/// How short a name may get to leave room for an origin.
const NAME_WIDTH_BESIDE_ORIGIN: usize = 40;
/// How short a type's name may get by losing its arguments, before anything that the user has named is lost.
const GENERIC_WIDTH: usize = 40;

/// One element of a path.
#[derive(Clone, Debug)]
pub enum PathItem {
    /// A root or a type, which may do without its modules.
    Name(Arc<str>),
    /// A field, or a container's elements.
    Step(Arc<str>),
    /// A block that has no type. It says little, so it is the first to be left out.
    Untyped(Arc<str>),
    /// Any number of steps.
    LeftOut,
}

/// The words for where some memory was allocated.
#[derive(Clone, Debug)]
pub struct Origin {
    /// `made in ingest::accept (ingest.rs:88)`.
    pub long: String,
    /// `made in ingest::accept`.
    pub short: String,
}

/// How much of an [`Origin`] is shown.
#[derive(Clone, Copy)]
enum OriginForm {
    Long,
    Short,
    Absent,
}

#[derive(Clone, Debug)]
enum Part {
    Origin(Origin),
    Words(String),
    /// A single name is a path of one item.
    Path(Vec<PathItem>),
    /// The words that lead to a path from the objects on to their bytes, and that path.
    Inside(&'static str, Vec<PathItem>),
}

/// Words, names and paths, followed by remarks that may be left out.
#[derive(Clone, Debug, Default)]
pub struct Sentence {
    parts: Vec<Part>,
    /// The number of parts before the first remark.
    essential: Option<usize>,
    /// The number of parts before the first caveat or remark, which is where an origin goes.
    statement: Option<usize>,
}

/// What a sentence does without, in order to fit.
#[derive(Clone, Copy)]
struct Cuts {
    /// Whether names lose their modules, and whether the one that a path of several items starts at does too.
    modules: bool,
    holders_modules: bool,
    /// Whether the untyped blocks on a path are left out.
    untyped: bool,
    remarks: bool,
    inside: bool,
    origin: OriginForm,
    name_width: usize,
    /// The most characters in the name of a type that has arguments.
    generic_width: usize,
    /// The most items of a path that are shown.
    path_items: usize,
}

impl Cuts {
    const NONE: Self = Self {
        modules: false,
        holders_modules: false,
        untyped: false,
        remarks: false,
        inside: false,
        origin: OriginForm::Long,
        name_width: usize::MAX,
        generic_width: usize::MAX,
        path_items: usize::MAX,
    };
}

impl Sentence {
    /// Adds words that are always shown whole.
    pub fn words(mut self, text: impl Into<String>) -> Self {
        self.parts.push(Part::Words(text.into()));
        self
    }

    /// Puts `text` in front of all that is there.
    pub fn after(mut self, text: impl Into<String>) -> Self {
        self.parts.insert(0, Part::Words(text.into()));
        [self.essential, self.statement] = [self.essential, self.statement].map(|parts| Some(parts? + 1));
        self
    }

    /// Adds the name of a root or a type.
    pub fn name(self, name: &str) -> Self {
        self.path(vec![PathItem::Name(name.into())])
    }

    /// Adds the name of a file, in which a dot separates no modules.
    pub fn file(self, name: &str) -> Self {
        self.path(vec![PathItem::Step(name.into())])
    }

    /// Adds a path.
    pub fn path(mut self, items: Vec<PathItem>) -> Self {
        self.parts.push(Part::Path(items));
        self
    }

    /// Adds `words` and the path from the objects on to their bytes. The two are left out if nothing else makes room.
    pub fn inside(mut self, words: &'static str, items: Vec<PathItem>) -> Self {
        self.parts.push(Part::Inside(words, items));
        self
    }

    /// Adds where the memory was allocated, if that is known. It comes before any caveat or remark.
    pub fn origin(mut self, origin: Option<Origin>) -> Self {
        if let Some(origin) = origin {
            self.parts.insert(self.statement.unwrap_or(self.parts.len()), Part::Origin(origin));
            self.essential = self.essential.map(|parts| parts + 1);
        }
        self
    }

    /// Adds words that limit the claim. They follow its origin, and are always shown.
    pub fn caveat(mut self, text: &str) -> Self {
        self.statement.get_or_insert(self.parts.len());
        self.words(text)
    }

    /// Marks all that is added from now on as a remark.
    pub fn remark(mut self) -> Self {
        self.statement.get_or_insert(self.parts.len());
        self.essential.get_or_insert(self.parts.len());
        self
    }

    /// The sentence after `lead`. If it is too long it loses, in this order and only as far as it must: the modules of its
    /// types and then of its holder, the untyped blocks on its path, the details of its origin, the inner arguments of its
    /// types, its remarks, the middle of long names, its origin, the middle of its path, and the path inside its objects.
    pub fn text(&self, lead: &str) -> String {
        let plain_types = Cuts { modules: true, ..Cuts::NONE };
        let plain = Cuts { holders_modules: true, ..plain_types };
        let typed = Cuts { untyped: true, ..plain };
        let brief = Cuts { origin: OriginForm::Short, ..typed };
        let outer = Cuts { generic_width: GENERIC_WIDTH, ..brief };
        let terse = Cuts { remarks: true, ..outer };
        let has_origin = self.parts.iter().any(|part| matches!(part, Part::Origin(_)));
        let narrow = if has_origin { Cuts { name_width: NAME_WIDTH_BESIDE_ORIGIN, ..terse } } else { terse };
        let bare = Cuts { origin: OriginForm::Absent, ..terse };
        let longest_path = self
            .parts
            .iter()
            .map(|part| if let Part::Path(items) | Part::Inside(_, items) = part { items.len() } else { 0 })
            .max();
        let lengths = (3..=longest_path.unwrap_or(0).max(3)).rev();
        let shorter = lengths.map(|path_items| Cuts { name_width: NAME_WIDTHS[0], path_items, ..bare });
        let shortest = Cuts { name_width: NAME_WIDTHS[1], path_items: 3, ..bare };
        let narrower = (NAME_WIDTHS[1]..NAME_WIDTHS[0]).rev().map(|name_width| Cuts { name_width, ..shortest });
        let attempts = [Cuts::NONE, plain_types, plain, typed, brief, outer, terse, narrow, bare]
            .into_iter()
            .chain(shorter)
            .chain(narrower.clone())
            .chain(narrower.map(|cuts| Cuts { inside: true, ..cuts }));
        let fitting = attempts.map(|cuts| self.render(lead, cuts)).find(|text| text.chars().count() <= MAX_WIDTH);
        fitting.unwrap_or_else(|| words::shorten(&self.render(lead, shortest), MAX_WIDTH, "…").into())
    }

    fn render(&self, lead: &str, cuts: Cuts) -> String {
        let shown = &self.parts[..self.essential.filter(|_| cuts.remarks).unwrap_or(self.parts.len())];
        shown.iter().fold(lead.to_owned(), |text, part| match part {
            Part::Words(words) => text + words,
            Part::Origin(origin) => match cuts.origin {
                OriginForm::Long => text + ", " + &origin.long,
                OriginForm::Short => text + ", " + &origin.short,
                OriginForm::Absent => text,
            },
            Part::Path(items) => text + &render_path(items, cuts),
            Part::Inside(..) if cuts.inside => text,
            Part::Inside(words, items) => text + words + &render_path(items, cuts),
        })
    }
}

/// The whole text of a path: `SESSIONS → [values] → .inbox`.
pub fn path_text(items: &[PathItem]) -> String {
    render_path(items, Cuts::NONE)
}

fn render_path(items: &[PathItem], cuts: Cuts) -> String {
    let render = |(index, item): (usize, &PathItem)| match item {
        PathItem::Name(name) if index == 0 && items.len() > 1 && !cuts.holders_modules => name.to_string(),
        PathItem::Name(name) if cuts.modules && name.contains('<') => {
            words::shorten_type(name, cuts.name_width.min(cuts.generic_width))
        }
        PathItem::Name(name) if cuts.modules => words::shorten_type(name, cuts.name_width),
        PathItem::LeftOut => LEFT_OUT.into(),
        PathItem::Untyped(_) if cuts.untyped => LEFT_OUT.into(),
        PathItem::Name(text) | PathItem::Step(text) | PathItem::Untyped(text) => {
            words::shorten(text, cuts.name_width, "…").into()
        }
    };
    let mut texts: Vec<String> = items.iter().enumerate().map(render).collect();
    texts.dedup_by(|one, other| one == LEFT_OUT && other == LEFT_OUT);
    if texts.len() > cuts.path_items {
        // The holder and its first field say whose the objects are, and the end of a path is nearer to them.
        let field = texts.iter().position(|text| text.starts_with('.')).filter(|&at| at < cuts.path_items);
        let front = (cuts.path_items / 2).max(field.unwrap_or(0) + 1);
        texts.splice(front..texts.len() - (cuts.path_items - front).max(1), [LEFT_OUT.into()]);
        texts.dedup_by(|one, other| one == LEFT_OUT && other == LEFT_OUT);
    }
    texts.join(" → ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sentence(root: &str, steps: usize, type_name: &str) -> String {
        let steps = (1..=steps).map(|number| PathItem::Step(format!(".field.part{number}").into()));
        let path = [PathItem::Name(root.into())].into_iter().chain(steps).collect();
        let sentence = Sentence::default().path(path).words(": 9 × ").name(type_name);
        sentence.remark().words("; shared with ").name("app::OTHER").text("1 MiB in ")
    }

    #[test]
    fn what_matters_least_is_cut_first() {
        let expected = "1 MiB in app::ROOT → .field.part1: 9 × app::Job; shared with app::OTHER";
        assert_eq!(sentence("app::ROOT", 1, "app::Job"), expected);
        let (expected, modules) = ("ROOT → .field.part1: 9 × Job; shared with OTHER", "module::".repeat(30));
        assert_eq!(sentence("app::ROOT", 1, &format!("{modules}Job")), format!("1 MiB in app::{expected}"));
        assert_eq!(sentence(&format!("{modules}ROOT"), 1, "app::Job"), format!("1 MiB in {expected}"));
        assert!(sentence("app::ROOT", 11, "Job").ends_with(".field.part10 → .field.part11: 9 × Job"));
        let long = sentence("app::ROOT", 40, "Job");
        assert!(
            long.starts_with("1 MiB in ROOT → .field.part1 → ") && long.ends_with(" → .field.part40: 9 × Job"),
            "{long}"
        );
    }

    #[test]
    fn a_type_loses_its_arguments_before_a_path_loses_a_field() {
        let text = sentence("ROOT", 9, "Bucket<Arc<u64>, MiniArc<ValueEntry<u64, Arc<Profile>>>>");
        assert!(text.ends_with(": 9 × Bucket<Arc<u64>, MiniArc<ValueEntry<…>>>") && !text.contains("→ …"), "{text}");
    }

    #[test]
    fn untyped_blocks_are_cut_before_any_field() {
        let blocks = || (1..9).map(|words| PathItem::Untyped(format!("{}-byte block", 8 * words).into()));
        let field = |name: &str| [PathItem::Step(name.into())];
        let path = field(".first").into_iter().chain(blocks()).chain(field(".middle")).chain(blocks());
        assert_eq!(Sentence::default().path(path.collect()).text(""), ".first → … → .middle → …");
    }

    #[test]
    fn the_path_inside_the_objects_goes_before_the_sentence_is_cut() {
        let inside = || ["a", "b", "c"].map(|letter| PathItem::Step(letter.repeat(30).into())).to_vec();
        let text = |words: usize| Sentence::default().inside(", in ", inside()).text(&"w".repeat(words));
        assert!(text(90).ends_with("ccc") && text(110) == "w".repeat(110), "{}", text(110));
    }

    #[test]
    fn every_sentence_fits() {
        for (width, steps) in [0, 50, 199, 5000].into_iter().flat_map(|width| [0, 1, 3, 48].map(|steps| (width, steps)))
        {
            let text = sentence(&"Ä".repeat(width), steps, &"語".repeat(width));
            assert!(text.chars().count() <= MAX_WIDTH && text.contains(": 9 × "), "{text}");
            assert_eq!(text.contains(".field.part1"), steps > 0, "{text}");
        }
    }
}
