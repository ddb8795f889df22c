//! Chooses the first lines of a report: the piles, leaks and waste that stand out in a heap.

use super::examples::Examples;
use super::sites::{Makers, Samples, Site, shares};
use super::wording::Wording;
use crate::advice;
use crate::analysis::Analysis;
use crate::analysis::certainty::Certainty;
use crate::analysis::finding_kind::FindingKind;
use crate::analysis::paths::Role;
use crate::analysis::piles::{Pile, Scales};
use crate::analysis::waste::Waste;
use crate::evidence::{Evidence, Remark};
use crate::name_key::NameKey;
use crate::sentence::Sentence;
use crate::words;
use heapstats_format::facts::{Facts, LabelRole};
use std::cmp::Reverse;
use std::fmt;

/// The most findings of all kinds together.
pub const MAX_FINDINGS: usize = 6;
/// The most places that hold memory, and the most that waste it.
pub const MAX_SUSPECTS: usize = 3;
/// Nothing smaller is anyone's memory problem.
pub const MIN_BYTES: u64 = 1 << 20;
/// The share of the heap, in percent, from which held memory stands out.
const HELD_PERCENT: u64 = 20;
/// Leaked and wasted bytes do no work, so they stand out sooner.
const LEAKED_PERCENT: u64 = 5;
const WASTED_PERCENT: u64 = 10;
/// The most paths that a finding remembers of its objects.
const MOST_PATHS: usize = 100;
/// From this many listeners for each object on, they pile up.
const MANY_LISTENERS: u64 = 100;
/// From this many objects on, a type that is scattered over the heap may be a finding.
const MANY_OBJECTS: i64 = 50;

/// Something that stands out in a program's memory. It is displayed as a sentence of at most 200 characters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// Why it stands out.
    pub kind: FindingKind,
    /// Where it is: a root or a type, and the fields that lead on from it. Memory outside the heap that nothing holds has
    /// the name of its allocator, function or module.
    pub path: String,
    /// The bytes in question. Those that were never touched do not count.
    pub bytes: u64,
    /// The number of objects in question.
    pub count: u64,
    /// How the type of those objects is known.
    pub certainty: Certainty,
    /// Where those objects were allocated, largest first. It is empty if none was sampled.
    pub sites: Vec<Site>,
    /// The chain that leads to those objects, and how firm the claim about their holder is.
    pub evidence: Evidence,
    pub(crate) sentence: String,
    /// The sentence after its amount and `is`.
    pub(crate) predicate: Sentence,
    /// What, beside its kind, the same finding has in another dump.
    pub(crate) key: String,
    /// The bytes, with each page divided among the processes that have it.
    pub(crate) proportional: u64,
    /// The paths of the objects that the finding is about, the heaviest first.
    pub(crate) objects: Vec<NameKey>,
    /// In a service, the process that has the most of them.
    pub(crate) process: Option<u64>,
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&words::printable(&self.sentence))
    }
}

impl Finding {
    /// The sentence, with the share that the finding is of so many bytes in all. `whole` may say what those are.
    pub(crate) fn sentence_among(&self, all_bytes: u64, whole: &str) -> String {
        // Untouched bytes are sampled, and the images of earlier releases have none for small objects.
        let (amount, share) = (words::bytes(self.bytes), words::percent(self.bytes, all_bytes.max(self.bytes)));
        // Direct buffers are no part of the heap.
        let is_share = self.kind != FindingKind::DirectBuffers;
        self.predicate.text(&if is_share { format!("{amount} ({share}{whole}) is ") } else { format!("{amount} is ") })
    }

    /// A finding about no objects, which has no sentence until it is among the [`first_lines`].
    pub(super) fn plain(kind: FindingKind, key: &str, predicate: Sentence, [bytes, proportional]: [u64; 2]) -> Self {
        Self {
            kind,
            path: key.into(),
            bytes,
            count: 0,
            certainty: Certainty::Unknown,
            sites: Vec::new(),
            evidence: Evidence::default(),
            sentence: String::new(),
            predicate,
            key: key.into(),
            proportional,
            objects: Vec::new(),
            process: None,
        }
    }

    /// This finding, with the path, the objects and the evidence of `pile`, which has these `makers` and `examples`.
    pub(super) fn about(
        self,
        scales: &Scales,
        pile: &Pile,
        wording: &Wording,
        makers: &Makers,
        examples: &[Remark],
    ) -> Self {
        let (path, certainty) = (wording.path_text(), scales.paths[wording.subject()].certainty());
        Self {
            path,
            count: wording.count(),
            certainty,
            evidence: wording.evidence(makers, examples),
            objects: pile.paths.iter().take(MOST_PATHS).map(|&id| scales.paths.key(id)).collect(),
            ..self
        }
    }

    /// The finding about a `pile`, whose predicate `say` makes.
    pub(super) fn of_pile(
        kind: FindingKind,
        scales: &Scales,
        pile: &Pile,
        Details { samples, examples }: Details,
        say: impl FnOnce(&Wording) -> Sentence,
    ) -> Self {
        let (paths, wording) = (scales.paths, Wording::new(scales, pile));
        let measured = if kind.is_leak() { pile.clone() } else { wording.measured() };
        let (bytes, is_inside) = (measured.bytes as u64, measured.extent(paths));
        let own = paths.iter().filter(|(id, _)| is_inside[id.index()]).map(|(_, path)| path.own);
        let [all, untouched, elsewhere] =
            own.fold([0; 3], |[a, b, c], it| [a + it.bytes, b + it.untouched, c + it.elsewhere]);
        let makers = samples.makers(all, |sample| is_inside[sample.at.index()]);
        let mut predicate = say(&wording).origin(shares::origin(&makers.sites, all));
        if untouched > bytes / 10 && !kind.is_waste() {
            predicate = predicate.remark().words(format!("; {} more is not resident", words::bytes(untouched)));
        }
        let share = 1.0 - (elsewhere as f64 / (all - untouched).max(1) as f64).min(1.0);
        let plain = Self::plain(kind, &wording.path_text(), predicate, [bytes, (bytes as f64 * share) as u64]);
        let examples = match kind {
            FindingKind::Duplicates => examples.of_copies(paths, pile.head()),
            _ => examples.of_pile(paths, pile.head(), bytes),
        };
        let plain = plain.about(scales, pile, &wording, &makers, &examples);
        Self { sites: makers.sites, ..plain }
    }
}

/// Those of `findings` that a report shows, each with a sentence that says what share it is of so many bytes in all.
///
/// The largest come first. But code, and advice on how to store the same objects in less, never outrank what has piled up.
pub fn first_lines(mut findings: Vec<Finding>, all_bytes: u64) -> Vec<Finding> {
    findings.sort_by_key(|it| (it.kind.is_aside(), Reverse(it.bytes)));
    findings.truncate(MAX_FINDINGS);
    findings.iter_mut().for_each(|finding| finding.sentence = finding.sentence_among(all_bytes, ""));
    findings
}

/// The search for what stands out in one heap.
pub struct Search<'a> {
    /// The heap.
    pub analysis: &'a Analysis,
    /// Its paths, by their resident bytes.
    pub scales: &'a Scales<'a>,
    pub details: Details<'a>,
}

/// What is known of some single objects of a heap: who made them, and their values.
#[derive(Clone, Copy)]
pub struct Details<'a> {
    pub samples: &'a Samples,
    pub examples: &'a Examples,
}

fn say(words: impl Into<String>) -> Sentence {
    Sentence::default().words(words)
}

impl Search<'_> {
    /// All that stands out in the heap. `waste` is what its paths waste, largest first. Only piles that are `wanted` count.
    pub fn run(&self, waste: &[Waste], wanted: impl Fn(&Pile) -> bool) -> Vec<Finding> {
        let (scales, paths) = (self.scales, self.scales.paths);
        let live = paths.tops().iter().filter(|&&top| paths[top].kind.role != Role::Garbage);
        let resident: u64 = live.map(|&top| scales[top].gross).sum();
        let least = |percent: u64| (resident / 100 * percent).max(MIN_BYTES);
        let mut piles = scales.piles(paths.tops(), least(HELD_PERCENT));
        let scattered = scales.scattered(&piles, MANY_OBJECTS).filter(|pile| pile.bytes as u64 >= least(HELD_PERCENT));
        piles.retain(&wanted);
        piles.truncate(MAX_SUSPECTS);
        // What programs are known to forget stands out sooner.
        let is_new = |small: &Pile| {
            self.kind_of(small) != FindingKind::Accumulation && piles.iter().all(|it| it.head() != small.head())
        };
        let forgotten = Vec::from_iter(
            scales.piles(paths.tops(), least(LEAKED_PERCENT)).into_iter().filter(is_new).take(MAX_SUSPECTS),
        );
        // A leak is a fault even where it takes only addresses.
        let leaked = paths.top_with(Role::Leaked).filter(|&top| paths[top].bytes >= least(LEAKED_PERCENT));
        let leaks = leaked.and_then(|top| scales.unreachable(top)).map(|leak| {
            let like_it = Vec::from_iter(piles.extract_if(.., |pile| self.is_like_leak(pile, &leak)));
            self.leak(leak, like_it)
        });
        let mut found = Vec::from_iter(piles.iter().chain(&forgotten).map(|pile| self.held(pile)).chain(leaks));
        found.extend(scattered.filter(&wanted).map(|pile| self.scattered(&pile)));
        let outside =
            self.analysis.measures.outside_heap.iter().filter(|(_, tally)| tally.bytes >= least(LEAKED_PERCENT));
        let outside =
            Vec::from_iter(outside.map(|(path, tally)| Waste { kind: FindingKind::DirectBuffers, path, tally }));
        let is_told = |waste: &Waste| {
            found.iter().any(|told| told.kind == waste.kind && told.objects.first() == Some(&paths.key(waste.path)))
        };
        let large = waste
            .iter()
            .take(MAX_SUSPECTS)
            .filter(|waste| waste.tally.bytes >= least(WASTED_PERCENT) && !is_told(waste));
        let wasted = Vec::from_iter(
            large.chain(&outside).map(|waste| of_waste(scales, self.details, &self.analysis.nodes.facts, waste, "")),
        );
        found.into_iter().chain(wasted).collect()
    }

    /// The kind of the finding about a `pile` that is held.
    fn kind_of(&self, pile: &Pile) -> FindingKind {
        let (paths, head) = (self.scales.paths, &self.scales.paths[pile.head()]);
        // An emitter has a table of its events, and an array of functions for each.
        let are_listeners =
            paths.ancestry(pile.head()).take(3).any(|id| paths[id].step.role == Some(LabelRole::Listeners));
        match head.kind.role {
            Role::Detached => FindingKind::DetachedDom,
            _ if are_listeners && head.own.count >= MANY_LISTENERS * head.own.holders.max(1) => FindingKind::Listeners,
            _ => FindingKind::Accumulation,
        }
    }

    fn held(&self, pile: &Pile) -> Finding {
        let kind = self.kind_of(pile);
        Finding::of_pile(kind, self.scales, pile, self.details, |wording| match kind {
            FindingKind::DetachedDom => wording.predicate().after("detached DOM trees, "),
            FindingKind::Listeners => {
                wording.predicate().after("in listeners, ").remark().words("; remove them when they have served")
            }
            _ => wording.predicate(),
        })
    }

    fn scattered(&self, pile: &Pile) -> Finding {
        let (paths, count) = (self.scales.paths, pile.paths.iter().map(|&id| self.scales[id].count).sum());
        let most = self.scales.pile(vec![pile.head()]);
        let place = Wording::new(self.scales, &most);
        let finding =
            Finding::of_pile(FindingKind::ManySmall, self.scales, pile, self.details, |_| place.scattered(count));
        let certainty = pile.paths.iter().map(|&id| paths[id].certainty()).fold(Certainty::Unknown, Certainty::and);
        Finding {
            count: count as u64,
            certainty,
            evidence: Evidence { basis: None, ..place.evidence(&Makers::default(), &[]) },
            ..finding
        }
    }

    /// Whether only a stray word keeps `pile` from being a part of `leak`, which has many objects of the same type.
    fn is_like_leak(&self, pile: &Pile, leak: &Pile) -> bool {
        let (paths, is_leaked) = (self.scales.paths, leak.extent(self.scales.paths));
        let alike =
            paths.iter().filter(|(id, path)| is_leaked[id.index()] && path.kind.name == paths[pile.head()].kind.name);
        alike.map(|(_, path)| path.own.count).sum::<u64>() >= MANY_OBJECTS as u64
            && Wording::new(self.scales, pile).may_be_leaked()
    }

    /// The finding about the leaked `pile`, and the piles that are `like_it`.
    fn leak(&self, pile: Pile, like_it: Vec<Pile>) -> Finding {
        if !like_it.is_empty() {
            let all = self.scales.pile(like_it.into_iter().chain([pile]).flat_map(|pile| pile.paths).collect());
            let words = "unreachable, or reached only by stray words, and probably leaked, the most in ";
            return Finding::of_pile(FindingKind::Leak, self.scales, &all, self.details, |it| it.members(say(words)));
        }
        let pile = &pile;
        let (head, hidden_roots) =
            (&self.scales.paths[pile.head()], advice::hidden_roots(&self.analysis.nodes.catalog.info));
        let kind = match self.analysis.measures.lost_references.get(pile.head()).objects {
            lost if 2 * lost > head.own.count => FindingKind::LostReferences,
            // A hidden root may hold what looks like a leaked cycle.
            _ if head.step.enters_cycle() && hidden_roots.is_none() => FindingKind::LeakedCycles,
            _ => FindingKind::Leak,
        };
        Finding::of_pile(kind, self.scales, pile, self.details, |wording| match kind {
            FindingKind::LostReferences => too_high(wording.members(say("unreachable, the most in "))),
            FindingKind::LeakedCycles => {
                let sentence = wording.members(say("unreachable, the most in leaked cycles: "));
                let cycle = self.analysis.cycle_path(pile.head()).into_iter();
                cycle.fold(sentence, |sentence, cycle| sentence.remark().words("; one is ").path(cycle))
            }
            _ => wording.members(say(hidden_roots.unwrap_or("unreachable, that is leaked")).words(", the most in ")),
        })
    }
}

/// The finding about some waste, in a program that has these `facts`. Its predicate starts with `lead`.
pub fn of_waste(
    scales: &Scales,
    details: Details,
    facts: &Facts,
    &Waste { kind, path, tally }: &Waste,
    lead: &str,
) -> Finding {
    let pile = Pile { bytes: tally.bytes as i64, is_shallow: true, ..scales.pile(vec![path]) };
    let finding = Finding::of_pile(kind, scales, &pile, details, |wording| {
        let at_path = |words: &str| wording.place(say(words), " in ").words(": ");
        let objects = |words: &str| wording.times(at_path(words), path, tally.objects.max(1) as i64);
        match kind {
            FindingKind::LostReferences => too_high(objects("kept")),
            FindingKind::BoxedNumbers => objects("boxed numbers").remark().words("; use a primitive type"),
            FindingKind::DirectBuffers => {
                let sentence = wording.place(say("outside the heap, in the direct buffers"), " of ").words(": ");
                wording.times(sentence, path, tally.objects as i64)
            }
            FindingKind::PinnedBuffers if advice::has_slices_of_unknown_length(facts) => {
                let sentence = at_path("pinned by slices").words(words::plural(tally.objects, "long string"));
                sentence.remark().words("; if the slices are short, copy them out")
            }
            FindingKind::PinnedBuffers => objects("pinned by small slices").remark().words("; copy the slices out"),
            FindingKind::EmptyContainers => {
                objects("spare capacity of empty containers").remark().words("; free or shrink them")
            }
            FindingKind::Duplicates => {
                let sentence = at_path("duplicates").words(format!("{} of ", words::count(tally.objects)));
                let all = scales[path].count.max(tally.objects as i64);
                wording.times(sentence, path, all).words(" are copies").remark().words("; share or intern them")
            }
            _ => objects("spare capacity"),
        }
        .after(lead)
    });
    Finding { count: tally.objects, ..finding }
}

/// Adds to `sentence` that its objects have lost references.
fn too_high(sentence: Sentence) -> Sentence {
    sentence.words(", whose reference counts are too high").remark().words(advice::ON_LOST_REFERENCES)
}
