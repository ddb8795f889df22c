//! Limits that dumps must keep to.

use super::diff::Diff;
use super::merged::change;
use super::timeline;
use crate::error::{Error, ErrorKind, Result};
use crate::summary::Summary;
use crate::summary::path_tree::{Branch, BranchKind, TOP};
use crate::words;
use std::fmt;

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
}

/// One dump's bytes of some quantity, and the branch of its paths that has the most of them.
type Measurement = (u64, Option<usize>);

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
    let worst = |subject: &str, measure: &dyn Fn(&Summary) -> Measurement| judge_worst(dumps, subject, budget, measure);
    Ok(match quantity {
        Quantity::Total => worst("total", &|dump| {
            (dump.bytes.saturating_sub(dump.garbage_bytes()), Some(dump.paths.heaviest_below(TOP)))
        }),
        Quantity::Root(wanted) => {
            let all = dumps.iter().flat_map(|dump| &dump.holders).map(|row| &*row.name);
            let names = words::matching_names(wanted, all, "root")?;
            worst(&format!("root {wanted}"), &|dump| measure_roots(dump, &names))
        }
        Quantity::Type(wanted) => {
            let all = dumps.iter().flat_map(|dump| &dump.types).map(|row| (&*row.name, &*row.aliases));
            let names = words::matching_types(wanted, all)?;
            worst(&format!("type {wanted}"), &|dump| measure_types(dump, &names))
        }
        Quantity::Unreachable => worst("unreachable", &|dump| {
            (
                dump.unreachable_bytes.saturating_sub(dump.garbage_bytes()),
                heaviest_below_holder(dump, |holder| holder.kind == BranchKind::Unreachable),
            )
        }),
        Quantity::Growth => {
            let diff = first_to_last(dumps)?;
            let in_heap = diff.growth().iter().find(|growth| growth.kind.is_none());
            let more_garbage = change(&[diff.old, diff.new].map(Summary::garbage_bytes));
            Verdict::new("growth", diff.bytes() - more_garbage, budget, in_heap.map(ToString::to_string))
        }
        Quantity::Resident => {
            let (bytes, dump) =
                resident_of(dumps)?.into_iter().max_by_key(|&(bytes, _)| bytes).expect("there is a dump");
            let subject = if dumps.len() > 1 { format!("resident in {}", dump.file.name) } else { "resident".into() };
            Verdict::new(&subject, bytes, budget, dump.findings.first().map(ToString::to_string))
        }
        Quantity::ResidentGrowth => {
            let diff = resident_of(dumps).and_then(|_| first_to_last(dumps))?;
            let culprit = diff.growth().first().map(ToString::to_string);
            Verdict::new("resident growth", diff.resident_bytes().unwrap_or(0), budget, culprit)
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

/// The verdict on the dump in which `measure` finds the most bytes.
fn judge_worst(dumps: &[&Summary], subject: &str, budget: u64, measure: &dyn Fn(&Summary) -> Measurement) -> Verdict {
    let measured = dumps.iter().map(|&dump| (measure(dump), dump));
    let ((bytes, branch), dump) = measured.max_by_key(|((bytes, _), _)| *bytes).expect("there is a dump");
    let subject = if dumps.len() > 1 { format!("{subject} in {}", dump.file.name) } else { subject.into() };
    Verdict::new(&subject, bytes as i64, budget, branch.map(|id| format!("the most at {}", dump.paths.describe(id))))
}

fn measure_roots(dump: &Summary, names: &[&str]) -> Measurement {
    let rows = dump.holders.iter().filter(|row| names.contains(&&*row.name));
    (rows.map(|row| row.retained).sum(), heaviest_below_holder(dump, |holder| names.contains(&&*holder.name)))
}

fn measure_types(dump: &Summary, names: &[&str]) -> Measurement {
    let rows: Vec<_> = dump.types.iter().filter(|row| names.contains(&&*row.name)).collect();
    let is_meant =
        |branch: &Branch| branch.kind == BranchKind::Type && rows.iter().any(|row| row.short_name == branch.name);
    let branches = dump.paths.branches.iter().enumerate().filter(|(_, branch)| is_meant(branch));
    (
        rows.iter().map(|row| row.totals.retained).sum(),
        branches.max_by_key(|(_, branch)| branch.bytes).map(|(id, _)| id),
    )
}

/// Where the bytes of the largest holder that `is_meant` end up.
fn heaviest_below_holder(dump: &Summary, is_meant: impl Fn(&Branch) -> bool) -> Option<usize> {
    let branches = &dump.paths.branches;
    branches[TOP].children.iter().find(|&&id| is_meant(&branches[id])).map(|&id| dump.paths.heaviest_below(id))
}

impl Verdict {
    /// `culprit` says where the most bytes are, if any one place stands out.
    fn new(subject: &str, bytes: i64, budget: u64, culprit: Option<String>) -> Self {
        let is_over = i128::from(bytes) > i128::from(budget);
        let [found, allowed] = [bytes.unsigned_abs(), budget].map(words::bytes);
        let sentence = if is_over {
            let excess = words::bytes(bytes as u64 - budget);
            format!(
                "OVER  {subject}: {found}, {excess} over {allowed}; {}",
                culprit.as_deref().unwrap_or("spread thinly")
            )
        } else {
            format!("ok    {subject}: {}{found} of {allowed}", if bytes < 0 { "-" } else { "" })
        };
        Self { is_over, sentence }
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
