//! Puts a pile into words: who holds it, what repeats in it, where its bytes are, and the evidence for all that.
//!
//! Reports, diffs, timelines, services and budgets all word their piles here, so they give one chain for the same memory.

use super::sites::Makers;
use crate::analysis::claims::Claim;
use crate::analysis::paths::{CrossReference, Path, PathId, Paths, Role};
use crate::analysis::piles::{MANY, Pile, Scales};
use crate::analysis::spelling::Start;
use crate::evidence::{Basis, Evidence, Lead, MAX_REMARKS, Remark, TraceStep};
use crate::known_leaks::{self, Link};
use crate::sentence::{self, PathItem, Sentence};
use crate::words;

/// The most other holders that the evidence names.
const MAX_OTHERS: usize = 3;
/// The most lines that the evidence has for the calls that made a pile.
const MAX_CALL_LINES: usize = 4;
/// The most items of the path from a pile's members to their bytes that a sentence has.
const MAX_INNER_ITEMS: usize = 4;

/// One pile, with all that is known of it.
pub struct Wording<'a> {
    scales: &'a Scales<'a>,
    pile: &'a Pile,
    /// The paths from a root to the pile's head.
    chain: Vec<PathId>,
    claim: Option<Claim>,
}

impl<'a> Wording<'a> {
    /// Works out who holds `pile`.
    pub fn new(scales: &'a Scales<'a>, pile: &'a Pile) -> Self {
        Self { scales, pile, chain: scales.paths.chain(pile.head()), claim: Claim::new(scales.paths, pile) }
    }

    fn paths(&self) -> &'a Paths {
        self.scales.paths
    }

    /// The paths from a root to the pile's head.
    pub fn chain(&self) -> &[PathId] {
        &self.chain
    }

    /// Whether the pile's members are the tasks that one root stands for.
    fn are_tasks(&self) -> bool {
        self.paths()[self.pile.head()].kind.role == Role::Tasks
    }

    /// The path of the pile, from its holder on. It does not end in the members' type, which a sentence has anyway.
    pub fn path(&self) -> Vec<PathItem> {
        let (paths, last) = (self.paths(), self.chain.len() - 1);
        let start = self.claim.as_ref().map_or(Start::at(0), |claim| claim.start);
        // The field of the collection is where one becomes many, even if it is a library's.
        let field = (start.index + 1..=last).rfind(|&index| paths[self.chain[index]].step.is_field()).unwrap_or(last);
        let end = if last > start.index && paths[self.pile.head()].step.name.is_empty() { last - 1 } else { last };
        let mut items = paths.items(&self.chain[..=end], start, |index| index >= field);
        items.iter_mut().filter(|item| matches!(item, PathItem::Untyped(_))).for_each(|item| *item = PathItem::LeftOut);
        while items.len() > 1 && items.pop_if(|item| matches!(item, PathItem::LeftOut)).is_some() {}
        items
    }

    /// The text of that path.
    pub fn path_text(&self) -> String {
        sentence::path_text(&self.path())
    }

    /// Adds the holder to `sentence`, in words that say how firm the claim is: `held by SESSIONS → [values]`.
    ///
    /// `None` means that the holder is not known.
    pub fn holder(&self, sentence: Sentence) -> Option<Sentence> {
        let Claim { basis, others, .. } = self.claim.as_ref()?;
        let sentence = sentence.words(match basis {
            Basis::Retained => "held by ",
            Basis::Shared => "shared by ",
            Basis::Guessed => "probably held by ",
        });
        let sentence = match self.chain[..] {
            [top] if self.are_tasks() && self.scales[top].count > 1 => {
                sentence.words(self.number(self.scales[top].count, " ")).path(self.path())
            }
            [top] if self.scales[top].count > 1 && self.paths()[top].kind.name.contains('*') => {
                let roots =
                    format!("{}{}s like ", self.number(self.scales[top].count, " "), self.paths()[top].kind.noun);
                sentence.words(roots).path(self.path())
            }
            _ => sentence.path(self.path()),
        };
        Some(match (basis, others.len()) {
            (Basis::Shared, count @ 1..=MAX_OTHERS) => {
                sentence.words(format!(" and {}", words::plural(count as u64, "other holder")))
            }
            (Basis::Shared, _) => sentence.words(" and other holders"),
            _ => sentence,
        })
    }

    /// Adds `words` and the pile's path to `sentence`, unless its holder is not known.
    pub fn place(&self, sentence: Sentence, words: &str) -> Sentence {
        let is_known = self.claim.is_some() || self.paths()[self.chain[0]].kind.is_unreachable();
        if is_known { sentence.words(words).path(self.path()) } else { sentence }
    }

    /// The sentence, after its amount, for so many objects of the pile's type that are scattered over many paths.
    pub fn scattered(&self, count: i64) -> Sentence {
        self.place(self.times(Sentence::default().words("in "), self.pile.head(), count), ", the most at ")
    }

    /// The whole sentence after its amount: `held by SESSIONS → [values]: 2,000 × Session, mostly in .inbox`.
    pub fn predicate(&self) -> Sentence {
        let (start, root) = (Sentence::default(), &self.paths()[self.chain[0]].kind);
        match self.holder(start.clone()) {
            // The root's name says what its members are.
            Some(holder) if self.are_tasks() => self.inside(holder),
            Some(holder) => self.inside(self.members(holder.words(": "))),
            None if root.is_unreachable() => {
                self.inside(self.members(start.words("in ").path(self.path()).words(": ")))
            }
            None if root.role == Role::Unexplained && self.chain.len() == 2 => {
                self.members(start.words("in ")).words(", to which no pointer was found")
            }
            None if self.may_be_leaked() => {
                self.inside(self.members(start.words("in "))).caveat("; no holder is known, and it may be leaked")
            }
            None => self.inside(self.members(start.words("in "))).caveat("; the holder is not known"),
        }
    }

    /// Whether nothing has a reference for each member, and only a stray word leads to the first of them.
    pub fn may_be_leaked(&self) -> bool {
        let (own, first) = (self.paths()[self.pile.head()].own, self.chain.get(1).map(|&id| &self.paths()[id]));
        self.claim.is_none() && own.count >= MANY * own.entries && first.is_some_and(|it| it.step.is_stray)
    }

    /// The bytes that the sentence is about. They are the whole pile's, unless one field of its members has nearly all.
    pub fn measured(&self) -> Pile {
        let field = self.inner().pop().filter(|&id| self.scales[id].bytes >= self.pile.bytes / 5 * 4);
        field.map_or_else(|| self.pile.clone(), |id| self.scales.pile(vec![id]))
    }

    /// The path whose objects are what repeats in the pile. Roots that are alike, and untyped blocks, go by what they lead to.
    pub fn subject(&self) -> PathId {
        let (paths, head) = (self.paths(), self.pile.head());
        let is_typed = |&id: &PathId| paths[id].kind.is_known;
        let inner = || self.companions(head).find(is_typed).or(self.companions(head).next());
        let stands_in = paths[head].parent.is_none() && self.scales[head].count > 1 && !self.are_tasks();
        let nearest = || self.companion(head).filter(|_| paths[head].is_untyped());
        // Where a library's cycle is entered is a matter of chance, so it goes by the nodes that it has the most of.
        let is_node = |&id: &PathId| {
            paths[id].is_linked && paths[id].kind.is_telling() && self.scales[id].count > 2 * self.scales[head].count
        };
        let node = || {
            self.scales
                .heaviest_below(head, self.scales[head].gross / 2)
                .find(is_node)
                .filter(|_| paths[head].step.enters_cycle() && !paths[head].kind.is_users)
        };
        let main = Some(self.scales.main_objects(head)).filter(|&id| id != head);
        stands_in.then(inner).flatten().or(main).or_else(nearest).or_else(node).unwrap_or(head)
    }

    /// The number of the pile's members.
    pub fn count(&self) -> u64 {
        self.count_of(self.subject()).max(0) as u64
    }

    /// The number of objects at `id`. In a population it is that of their type on all of its paths.
    fn count_of(&self, id: PathId) -> i64 {
        if !self.pile.is_population {
            return self.scales[id].count;
        }
        let (paths, is_inside) = (self.paths(), self.pile.extent(self.paths()));
        let alike = paths.iter().filter(|(it, path)| is_inside[it.index()] && path.kind.name == paths[id].kind.name);
        alike.map(|(it, _)| self.scales[it].count).sum()
    }

    /// `1,500` and `unit`, or for a change `1,500 more `.
    fn number(&self, count: i64, unit: &str) -> String {
        format!("{}{}", words::count(count as u64), if self.scales.is_change { " more " } else { unit })
    }

    /// Adds so many objects of the type at `id` to `sentence`: `70,000 × String`.
    pub fn times(&self, sentence: Sentence, id: PathId, count: i64) -> Sentence {
        let path = &self.paths()[id];
        let bound = if path.kind.is_lower_bound && !self.scales.is_change { "at least " } else { "" };
        let number = if count > 0 { format!("{bound}{}", self.number(count, " × ")) } else { "larger ".into() };
        let name = if path.parent.is_none() && !path.kind.type_name.is_empty() {
            &path.kind.type_name
        } else {
            &*path.type_name()
        };
        sentence.words(number).name(name).words(path.certainty().suffix())
    }

    /// Adds the members of the pile to `sentence`, and what each of them has.
    pub fn members(&self, sentence: Sentence) -> Sentence {
        let (paths, subject) = (self.paths(), self.subject());
        let (path, count) = (&paths[subject], self.count_of(subject));
        if path.parent.is_none() && path.kind.type_name.is_empty() {
            return sentence.words(words::plural(path.objects, "object"));
        }
        let alike = self.pile.paths.iter().filter(|&&id| paths[id].step.name == paths[self.pile.head()].step.name);
        let all: i64 = alike.map(|&id| self.scales[id].count).sum();
        let is_mixed = count > 0
            && 3 * count < 2 * all
            && 3 * self.scales[subject].bytes < 2 * self.pile.bytes
            && self.claim.is_some()
            && !self.pile.is_population;
        let sentence =
            if is_mixed { sentence.words(format!("{}objects, the most in ", self.number(all, " "))) } else { sentence };
        let sentence = self.times(sentence, subject, count);
        let many = || {
            self.scales
                .heaviest_below(subject, self.scales[subject].gross / 2)
                .find(|&it| self.scales[it].count >= MANY as i64)
        };
        match if count >= MANY as i64 { self.companion(subject) } else { many() } {
            Some(inner) => self.times(sentence.words(", with "), inner, self.count_of(inner)),
            _ if self.scales.is_change || is_mixed || self.pile.is_population => sentence,
            _ if path.own.count == 1 && path.own.items > 1 => {
                sentence.words(format!(" of {}", words::plural(path.own.items, "item")))
            }
            _ if path.objects > 10 * path.own.count && self.inner().is_empty() => {
                sentence.words(format!(", {} in all", words::plural(path.objects, "object")))
            }
            _ => sentence,
        }
    }

    /// The paths below `id` that have much of its bytes, and about one object for each of its own.
    fn companions(&self, id: PathId) -> impl Iterator<Item = PathId> {
        let count = self.scales[id].count;
        let below = self.scales.heaviest_below(id, self.scales[id].gross / 4);
        below.take_while(move |&inner| (count / 4..=count + count / 4).contains(&self.scales[inner].count))
    }

    /// The one of those that says more than the type at `id` does: it is the user's, or a task, or is not generic.
    fn companion(&self, id: PathId) -> Option<PathId> {
        let kind = |id: PathId| &self.paths()[id].kind;
        let is_best = |&id: &PathId| kind(id).is_users || kind(id).role == Role::Task;
        let telling = || self.companions(id).find(|&inner| kind(inner).is_telling()).filter(|_| !kind(id).is_telling());
        if is_best(&id) { None } else { self.companions(id).find(is_best).or_else(telling) }
    }

    /// The paths from the members down to the last field that has most of their bytes.
    fn inner(&self) -> Vec<PathId> {
        let head = if self.paths()[self.pile.head()].is_untyped() { self.subject() } else { self.pile.head() };
        let mut inner = Vec::from_iter(self.scales.heaviest_below(head, self.scales[head].gross / 2 + 1));
        let is_named = |path: &Path| {
            path.step.name.contains('.') || self.are_tasks() && path.parent == Some(head) && !path.step.name.is_empty()
        };
        while inner.pop_if(|id| self.pile.is_shallow || !is_named(&self.paths()[*id])).is_some() {}
        inner
    }

    /// Adds where below the members the bytes are, if that has a name: `, in ._exception → … → .body`.
    fn inside(&self, sentence: Sentence) -> Sentence {
        let inner = self.inner();
        let Some(&last) = inner.last() else { return sentence };
        let mut items = self.paths().step_items(&inner, |index| index == 0 || index + 1 == inner.len());
        items.iter_mut().filter(|item| !matches!(item, PathItem::Step(_))).for_each(|item| *item = PathItem::LeftOut);
        items.dedup_by(|one, other| matches!((one, other), (PathItem::LeftOut, PathItem::LeftOut)));
        if items.len() > MAX_INNER_ITEMS {
            items.splice(1..items.len() - (MAX_INNER_ITEMS - 2), [PathItem::LeftOut]);
        }
        sentence.inside(if self.measured().head() == last { ", in " } else { ", mostly in " }, items)
    }

    /// The chain from the root to the pile and on to its bytes, the other holders, a few `additions`, and the calls of its
    /// `makers`.
    pub fn evidence(&self, makers: &Makers, additions: &[Remark]) -> Evidence {
        let (paths, head) = (self.paths(), self.pile.head());
        let step = |id: PathId| {
            let (path, weight) = (&paths[id], self.scales[id]);
            let (step, type_name) = match path.parent {
                Some(_) => (path.step_text(), path.type_name().to_string()),
                None => (path.kind.name.to_string(), path.kind.type_name.clone()),
            };
            let location = Some(path.kind.location.clone()).filter(|location| !location.is_empty());
            TraceStep { step, type_name, count: weight.count, bytes: weight.bytes, location }
        };
        let below = self.scales.heaviest_below(head, self.scales[head].gross / 4);
        let ids = Vec::from_iter(self.chain.iter().copied().chain(below));
        let trace = Vec::from_iter(ids.iter().copied().map(step));
        let links = ids.iter().zip(&trace).map(|(&id, TraceStep { step, type_name, .. })| Link {
            step,
            type_name,
            is_counted_cycle: paths[id].step.enters_cycle() && paths[id].kind.is_counted,
        });
        let others = self.claim.as_ref().map_or(&[][..], |claim| &claim.others);
        // Which of the tasks that share some objects is named for them is a matter of chance.
        let other_tasks =
            others.iter().map(|it| paths.root_of(it.source)).filter(|it| self.are_tasks() && it.role == Role::Tasks);
        let mut other_tasks =
            other_tasks.map(|root| [Link { step: &root.name, type_name: "", is_counted_cycle: false }]);
        let known = known_leaks::line_for(&Vec::from_iter(links), self.chain.len() - 1)
            .or_else(|| other_tasks.find_map(|link| known_leaks::line_for(&link, 0)));
        let mut remarks = Vec::from_iter(others.iter().take(MAX_OTHERS).map(|other| self.other_holder(other)));
        remarks.dedup_by(|one, other| one.text == other.text);
        remarks.extend(
            (others.len() > MAX_OTHERS)
                .then(|| format!("and by {} more; `why` lists their roots", others.len() - MAX_OTHERS).into()),
        );
        if others.is_empty() && self.claim.as_ref().is_some_and(|claim| claim.basis == Basis::Shared) {
            remarks.push("`why` lists the roots of the other holders.".into());
        }
        if self.claim.as_ref().is_some_and(|claim| claim.is_only_collection_shared) {
            remarks.push("Dropping the marked references would free it, whoever holds their source.".into());
        }
        let unclaimed = self.claim.as_ref().map_or(&self.chain[..], |claim| &self.chain[..=claim.start.index]);
        if unclaimed.iter().any(|&id| paths[id].is_guessed()) && !paths[self.chain[0]].kind.is_unreachable() {
            remarks.push("This chain has words that only look like pointers, so its start may be a bystander.".into());
        }
        if self.pile.is_population && remarks.len() < MAX_REMARKS {
            remarks.push("Other chains of such words lead to the rest of these objects.".into());
        }
        remarks.truncate(MAX_REMARKS.saturating_sub(additions.len()));
        remarks.extend(additions.iter().take(MAX_REMARKS).cloned());
        let tree = makers.tree(MAX_CALL_LINES.min(MAX_REMARKS - remarks.len()));
        let leads = ["made by"].into_iter().chain(std::iter::repeat(""));
        remarks.extend(leads.zip(tree).map(|(lead, line)| format!("{lead:7} {line}").into()));
        Evidence::new(
            self.claim.as_ref().map(|claim| claim.basis),
            (trace, ids.iter().map(|&id| paths.key(id)).collect()),
            self.chain.len() - 1,
            self.scales.is_change,
            &remarks,
        )
        .ending_in(known)
    }

    /// The line for one of the other holders: `also held by IN_FLIGHT → .cache`.
    fn other_holder(&self, other: &CrossReference) -> Remark {
        let mut items = self.paths().items_of(other.source);
        items.extend(self.paths()[other.source].is_linked.then_some(PathItem::LeftOut));
        let name = if other.step.is_users() { &other.step.short_name } else { &other.step.name };
        items.extend((!name.is_empty()).then(|| PathItem::Step(name.clone())));
        let text = Sentence::default().path(items).text("also held by ");
        Remark { text, lead: Lead::Path(self.paths().key(other.source)) }
    }
}
