//! What a finding rests on: the chain from a root to its objects, and how firm the claim about their holder is.

use crate::name_key::NameKey;
use crate::sentence::LEFT_OUT;
use crate::words;

/// The most lines of evidence that one finding has, beside the one on a well-known leak; and the most that are remarks.
const MAX_LINES: usize = 15;
pub const MAX_REMARKS: usize = 7;
/// The most lines that follow the marked step.
const MAX_LINES_BELOW: usize = 6;
/// The most characters in a step and in a type's name.
const NAME_WIDTH: usize = 60;

/// How firm a finding's claim about the holder of some memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Basis {
    /// Dropping the holder would free the memory.
    Retained,
    /// Others hold it too, and all of them must let go. The evidence names them.
    Shared,
    /// Only words that look like pointers lead from the holder to it.
    Guessed,
}

impl Basis {
    /// The word that JSON has for it: `retained`, `shared` or `guessed`.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Retained => "retained",
            Self::Shared => "shared",
            Self::Guessed => "guessed",
        }
    }
}

/// One step of the chain from a root to the objects of a finding, and on to their bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceStep {
    /// The root's name, or else the field or the elements. That may be empty, and `…` in it stands for more steps.
    pub step: String,
    /// The type of the objects that the step leads to, or of the root's variable. It may be empty.
    pub type_name: String,
    /// The number of those objects. In what has grown, this and the bytes are changes.
    pub count: i64,
    /// Their bytes, with all below them.
    pub bytes: i64,
    /// Where the root or the type is declared, if that is known.
    pub location: Option<String>,
}

/// What a [`Finding`](crate::Finding) or a [`Growth`](crate::Growth) rests on. For memory outside the heap it is empty.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Evidence {
    /// How firm the claim about the holder is. There is none if no holder is named.
    pub basis: Option<Basis>,
    /// The chain, from its root on.
    pub trace: Vec<TraceStep>,
    /// The chain, the other holders and the calls that made the objects, as the lines that are printed below the sentence. There are at most 16.
    pub lines: Vec<String>,
    /// What each of those lines is about.
    pub(crate) leads: Vec<Lead>,
}

/// What one line of evidence is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lead {
    /// The same as its finding.
    Subject,
    /// The objects at a path.
    Path(NameKey),
    /// The object that has this id. Only such a line has values in it.
    Object(u64),
}

/// A line of evidence below the chain.
#[derive(Clone)]
pub struct Remark {
    pub text: String,
    pub lead: Lead,
}

impl<T: Into<String>> From<T> for Remark {
    fn from(text: T) -> Self {
        Self { text: text.into(), lead: Lead::Subject }
    }
}

impl Evidence {
    /// Lays out `trace`, whose steps have these `keys` and in which the pile is at `marked`, and then a few `remarks`.
    pub(crate) fn new(
        basis: Option<Basis>,
        (trace, keys): (Vec<TraceStep>, Vec<NameKey>),
        marked: usize,
        is_change: bool,
        remarks: &[Remark],
    ) -> Self {
        let cells = |(index, step): (usize, &TraceStep)| {
            let name = words::shorten_type(&step.type_name, NAME_WIDTH);
            let (count, bytes) = match is_change {
                true => (words::signed_count(step.count), words::signed_bytes(step.bytes)),
                false => (words::count(step.count as u64), words::bytes(step.bytes as u64)),
            };
            let is_counted = step.count != 0 && (index > 0 || index == marked && step.count > 1) && !name.is_empty();
            [
                format!("{} {}", if index == marked { "▶" } else { " " }, words::shorten(&step.step, NAME_WIDTH, "…")),
                if is_counted { format!("{count} ×") } else { String::new() },
                name,
                bytes,
                words::cell(words::without_folder(step.location.as_deref().unwrap_or_default())),
            ]
        };
        let mut rows = Vec::from_iter(trace.iter().enumerate().map(cells));
        let mut leads = Vec::from_iter(keys.into_iter().map(Lead::Path));
        let mut leave_out = |range: std::ops::Range<usize>| {
            let gap = [format!("  {LEFT_OUT}"), String::new(), String::new(), String::new(), String::new()];
            if range.len() > 1 {
                leads.drain(range.start + 1..range.end);
                rows.splice(range, [gap]);
            }
            rows.len()
        };
        let room = MAX_LINES - remarks.len();
        let below = MAX_LINES_BELOW.min(room - 4).max(room.saturating_sub(marked + 1));
        let length = leave_out(marked + 1 + below / 2..trace.len().saturating_sub(below - below / 2 - 1));
        leave_out(2..(length + 3).saturating_sub(room));

        let [step, count, name, bytes, _] =
            [0, 1, 2, 3, 4].map(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
        let lines = rows.iter().map(|[a, b, c, d, e]| format!("  {a:step$}  {b:>count$} {c:name$}  {d:>bytes$}  {e}"));
        let lines = lines.chain(remarks.iter().map(|remark| format!("    {}", remark.text)));
        leads.extend(remarks.iter().map(|remark| remark.lead));
        Self { basis, lines: lines.map(|line| words::printable(line.trim_end()).into()).collect(), trace, leads }
    }

    /// This evidence, and then the `line` on a well-known leak if there is one.
    pub(crate) fn ending_in(mut self, line: Option<String>) -> Self {
        self.lines.extend(line.map(|line| format!("    {line}")));
        self.leads.resize(self.lines.len(), Lead::Subject);
        self
    }
}

#[test]
fn any_chain_fits_and_keeps_its_root_its_pile_and_its_end() {
    for (length, remarks) in (1..40).flat_map(|length| (0..=MAX_REMARKS).map(move |remarks| (length, remarks))) {
        for marked in 0..length {
            let step =
                |at| TraceStep { step: format!(".f{at};"), type_name: "T".into(), count: 1, bytes: 1, location: None };
            let chain = (0..length).map(|at| (step(at), NameKey(at as u64))).unzip();
            let Evidence { lines, leads, .. } = Evidence::new(None, chain, marked, false, &vec!["x".into(); remarks]);
            let pile = lines.iter().position(|line| line.contains('▶')).unwrap();
            assert_eq!((leads.len(), leads[pile]), (lines.len(), Lead::Path(NameKey(marked as u64))));
            let text = lines.join("\n");
            let has_all = [".f0;".into(), format!("▶ .f{marked};"), format!(".f{};", length - 1)]
                .iter()
                .all(|it| text.contains(it));
            assert!(lines.len() <= MAX_LINES && has_all, "{text}");
            assert_eq!(text.contains(LEFT_OUT), lines.len() < length + remarks, "{text}");
        }
    }
}
