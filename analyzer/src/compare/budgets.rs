//! Limits that dumps must keep to.

use super::comparison::change;
use super::diff::Diff;
use super::growth::Growth;
use super::timeline;
use crate::analysis::paths::{Kind, PathId, Role};
use crate::analysis::piles::{self, Pile, Scales};
use crate::analysis::roots::without_numbers;
use crate::error::{Error, ErrorKind, Result};
use crate::evidence::Evidence;
use crate::summary::Summary;
use crate::summary::wording::Wording;
use crate::words;
use std::fmt;

/// A verdict names a pile that has one part in so many of the bytes that it is about.
const CULPRIT_SHARE: u64 = 5;

/// Limits on the memory of a program, in bytes.
///
/// ```no_run
/// use heapstats_analyzer::{Budgets, Summary};
///
/// let dumps = [Summary::open("before.bin")?, Summary::open("after.bin")?];
/// for verdict in Budgets::new().max_growth(100 << 10).max_root("CACHE", 50 << 20).check(&dumps)? {
///     assert!(!verdict.is_over(), "{verdict}");
/// }
/// # Ok::<(), heapstats_analyzer::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Budgets {
    limits: Vec<(Quantity, u64)>,
}

/// What a budget limits.
#[derive(Clone, Debug)]
enum Quantity {
    Total,
    Root(String),
    Type(String),
    Unreachable,
    Growth,
    Resident,
    ResidentGrowth,
}

/// Whether one budget is kept. It is displayed as a line that, if the budget is exceeded, says where the bytes are.
#[derive(Clone, Debug)]
pub struct Verdict {
    is_over: bool,
    sentence: String,
    evidence: Evidence,
}

/// The words for where the most bytes over a budget are, and the evidence for that.
type Culprit = (String, Evidence);

impl Budgets {
    /// No limits yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits the bytes of all objects.
    pub fn max_total(self, bytes: u64) -> Self {
        self.with(Quantity::Total, bytes)
    }

    /// Limits what the root called `name` retains. The name may lack its modules and its thread.
    pub fn max_root(self, name: impl Into<String>, bytes: u64) -> Self {
        self.with(Quantity::Root(name.into()), bytes)
    }

    /// Limits what the objects of the type called `name` retain. The name may lack its modules.
    pub fn max_type(self, name: impl Into<String>, bytes: u64) -> Self {
        self.with(Quantity::Type(name.into()), bytes)
    }

    /// Limits the bytes that no root reaches.
    pub fn max_unreachable(self, bytes: u64) -> Self {
        self.with(Quantity::Unreachable, bytes)
    }

    /// Limits how much the heap grows from the first dump to the last.
    pub fn max_growth(self, bytes: u64) -> Self {
        self.with(Quantity::Growth, bytes)
    }

    /// Limits the process's resident bytes, of whatever kind.
    pub fn max_resident(self, bytes: u64) -> Self {
        self.with(Quantity::Resident, bytes)
    }

    /// Limits how much those grow from the first dump to the last.
    pub fn max_resident_growth(self, bytes: u64) -> Self {
        self.with(Quantity::ResidentGrowth, bytes)
    }

    fn with(mut self, quantity: Quantity, bytes: u64) -> Self {
        self.limits.push((quantity, bytes));
        self
    }

    /// Returns a verdict for each budget, in the order in which they were added. Each dump must keep all of them.
    ///
    /// Dumps of one process are put in order of time. Others stay in the order given.
    ///
    /// # Errors
    ///
    /// It is an error if a dump is [incomplete](Summary::is_incomplete), because what it missed might break any budget.
    /// So is a name that is in none of the dumps, a limit on growth with fewer than two, and a limit on resident
    /// memory with a dump that has not measured it.
    pub fn check<'a>(&self, dumps: impl IntoIterator<Item = &'a Summary>) -> Result<Vec<Verdict>> {
        let mut dumps: Vec<&Summary> = dumps.into_iter().collect();
        if dumps.is_empty() {
            return Err(Error::new(ErrorKind::InvalidRequest, "there is no dump to check"));
        }
        if let Some(dump) = dumps.iter().find(|dump| dump.is_incomplete()) {
            let file = dump.path().display();
            let message = format!("{file} is incomplete, so it cannot show that a budget is kept; take another dump");
            return Err(Error::new(ErrorKind::Incomplete, message));
        }
        if timeline::different_processes(dumps.iter().copied()).is_none() && dumps.iter().all(|dump| dump.info.pid != 0)
        {
            dumps.sort_by_key(|dump| dump.info.time_ms);
        }
        self.limits.iter().map(|(quantity, budget)| judge(&dumps, quantity, *budget)).collect()
    }
}

fn judge(dumps: &[&Summary], quantity: &Quantity, budget: u64) -> Result<Verdict> {
    let of_growth = |growth: &Growth| (growth.to_string(), growth.evidence.clone());
    Ok(match quantity {
        Quantity::Total => {
            let measure = |dump: &Summary| dump.bytes - dump.garbage_bytes();
            judge_worst(dumps, "total", budget, measure, |_, scales| {
                largest_pile(scales, |root| root.role != Role::Garbage)
            })
        }
        Quantity::Root(wanted) => {
            let all = dumps.iter().flat_map(|dump| &dump.holders).map(|row| &*row.name);
            let names = words::matching_names(wanted, all, "root")?;
            let measure = |dump: &Summary| {
                dump.holders.iter().filter(|row| names.contains(&&*row.name)).map(|row| row.retained).sum()
            };
            let is_meant =
                |root: &Kind| names.iter().any(|&name| *root.name == *name || *root.name == without_numbers(name));
            judge_worst(dumps, &format!("root {wanted}"), budget, measure, |_, scales| largest_pile(scales, is_meant))
        }
        Quantity::Type(wanted) => {
            let all = dumps.iter().flat_map(|dump| &dump.types).map(|row| (&*row.name, &*row.aliases));
            let names = words::matching_types(wanted, all)?;
            let measure = |dump: &Summary| {
                dump.types.iter().filter(|row| names.contains(&&*row.name)).map(|row| row.totals.retained).sum()
            };
            judge_worst(dumps, &format!("type {wanted}"), budget, measure, |dump, scales| {
                let rows = Vec::from_iter(dump.types.iter().filter(|row| names.contains(&&*row.name)));
                let meant = dump.paths.iter().filter(|(_, path)| {
                    path.parent.is_some() && rows.iter().any(|row| *row.short_name == *path.kind.name)
                });
                Some(scales.pile(vec![meant.max_by_key(|(_, path)| path.bytes)?.0]))
            })
        }
        Quantity::Unreachable => {
            let measure = |dump: &Summary| dump.unreachable_bytes - dump.garbage_bytes();
            judge_worst(dumps, "unreachable", budget, measure, |_, scales| {
                largest_pile(scales, |root| root.role == Role::Leaked)
            })
        }
        Quantity::Growth => {
            let diff = first_to_last(dumps)?;
            let more_garbage = change(&[diff.old, diff.new].map(Summary::garbage_bytes));
            Verdict::new("growth", diff.bytes() - more_garbage, budget, || diff.in_heap.as_ref().map(of_growth))
        }
        Quantity::Resident => {
            let (bytes, dump) =
                resident_of(dumps)?.into_iter().max_by_key(|&(bytes, _)| bytes).expect("there is a dump");
            let subject = if dumps.len() > 1 { format!("resident in {}", dump.file.name) } else { "resident".into() };
            Verdict::new(&subject, bytes, budget, || {
                dump.findings.first().map(|it| (it.to_string(), it.evidence.clone()))
            })
        }
        Quantity::ResidentGrowth => {
            let diff = resident_of(dumps).and_then(|_| first_to_last(dumps))?;
            Verdict::new("resident growth", diff.resident_bytes().unwrap_or(0), budget, || {
                diff.growth().first().map(of_growth)
            })
        }
    })
}

fn first_to_last<'a>(dumps: &[&'a Summary]) -> Result<Diff<'a>> {
    match dumps {
        [first, .., last] => Ok(Diff::new(first, last)),
        _ => Err(Error::new(ErrorKind::InvalidRequest, "a budget on growth needs two dumps or more")),
    }
}

/// Each of `dumps` with its resident bytes. It is an error if one has not measured them.
fn resident_of<'a>(dumps: &[&'a Summary]) -> Result<Vec<(i64, &'a Summary)>> {
    let measured = |&dump: &&'a Summary| {
        let message = || format!("{} does not record resident memory; limit its heap instead", dump.path().display());
        let bytes = dump.resident_bytes().ok_or_else(|| Error::new(ErrorKind::InvalidRequest, message()))?;
        Ok((i64::try_from(bytes).unwrap_or(i64::MAX), dump))
    };
    dumps.iter().map(measured).collect()
}

/// The verdict on the dump in which `measure` finds the most bytes. `find` gives the pile that has the most of them.
fn judge_worst(
    dumps: &[&Summary],
    subject: &str,
    budget: u64,
    measure: impl Fn(&Summary) -> u64,
    find: impl Fn(&Summary, &Scales) -> Option<Pile>,
) -> Verdict {
    let dump = dumps.iter().max_by_key(|dump| measure(dump)).expect("there is a dump");
    let subject = if dumps.len() > 1 { format!("{subject} in {}", dump.file.name) } else { subject.into() };
    Verdict::new(&subject, measure(dump) as i64, budget, || {
        let weights = piles::weigh(&dump.paths, |own| own.bytes);
        let scales = Scales::of_dump(&dump.paths, &weights);
        let pile = find(dump, &scales)?;
        let wording = Wording::new(&scales, &pile);
        Some((
            wording.predicate().text(&format!("{} is ", words::bytes(pile.bytes as u64))),
            wording.evidence(&<_>::default(), &[]),
        ))
    })
}

/// The largest pile below the roots that are meant.
fn largest_pile(scales: &Scales, is_meant: impl Fn(&Kind) -> bool) -> Option<Pile> {
    let tops: Vec<PathId> =
        scales.paths.tops().iter().copied().filter(|&top| is_meant(&scales.paths[top].kind)).collect();
    let least = tops.iter().map(|&top| scales[top].gross).sum::<u64>() / CULPRIT_SHARE;
    let unreachable =
        tops.iter().filter(|&&top| scales.paths[top].kind.is_unreachable()).filter_map(|&top| scales.unreachable(top));
    scales.piles(&tops, least.max(1)).into_iter().chain(unreachable).min_by_key(|pile| -pile.bytes)
}

impl Verdict {
    /// `culprit` says where the most bytes are, if any one place stands out. It is asked only if they are too many.
    fn new(subject: &str, bytes: i64, budget: u64, culprit: impl FnOnce() -> Option<Culprit>) -> Self {
        let [found, allowed] = [bytes.unsigned_abs(), budget].map(words::bytes);
        if i128::from(bytes) <= i128::from(budget) {
            let sentence = format!("ok    {subject}: {}{found} of {allowed}", if bytes < 0 { "-" } else { "" });
            return Self { is_over: false, sentence, evidence: Evidence::default() };
        }
        let (words, evidence) = culprit().unwrap_or(("spread thinly".into(), Evidence::default()));
        let sentence =
            format!("OVER  {subject}: {found}, {} over {allowed}; {words}", words::bytes(bytes as u64 - budget));
        Self { is_over: true, sentence, evidence }
    }

    /// The chain that leads to the most bytes over the budget. It is empty if the budget is kept.
    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// Whether the budget is exceeded.
    pub fn is_over(&self) -> bool {
        self.is_over
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&words::line(&self.sentence))
    }
}
