//! Limits that dumps must keep to.

use super::diff::Diff;
use crate::analysis::holders::UNREACHABLE;
use crate::summary::Summary;
use crate::summary::outline::Kind;
use crate::words;
use anyhow::{Result, ensure};
use heapstats_notation::units::parse_size;

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
#[command(next_help_heading = "Budgets")]
pub struct Budgets {
    /// The whole heap, such as 200MiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_total: Option<u64>,
    /// What a root retains; may be repeated
    #[arg(long, value_name = "NAME=SIZE", value_parser = parse_named)]
    max_root: Vec<(String, u64)>,
    /// What the objects of a type retain; may be repeated
    #[arg(long, value_name = "NAME=SIZE", value_parser = parse_named)]
    max_type: Vec<(String, u64)>,
    /// What no root reaches
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_unreachable: Option<u64>,
    /// Growth from the first dump to the last
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_growth: Option<u64>,
}

fn parse_named(text: &str) -> Result<(String, u64), String> {
    let (name, size) = text.rsplit_once('=').ok_or("write a name and a size, such as CACHE=50MiB")?;
    Ok((name.into(), parse_size(size)?))
}

pub struct Verdict {
    pub is_over: bool,
    pub sentence: String,
}

impl Verdict {
    fn new(subject: &str, bytes: i64, budget: u64, blame: impl FnOnce() -> String) -> Self {
        let is_over = i128::from(bytes) > i128::from(budget);
        let [found, allowed] = [bytes.unsigned_abs(), budget].map(words::bytes);
        let sentence = match is_over {
            true => {
                format!("OVER  {subject}: {found}, {} over {allowed}; {}", words::bytes(bytes as u64 - budget), blame())
            }
            false => format!("ok    {subject}: {}{found} of {allowed}", if bytes < 0 { "-" } else { "" }),
        };
        Self { is_over, sentence }
    }
}

/// `measure` gives a dump's bytes, and the branch that has most of them.
fn worst(dumps: &[Summary], subject: &str, budget: u64, measure: impl Fn(&Summary) -> (u64, Option<usize>)) -> Verdict {
    let measured = dumps.iter().map(|dump| (measure(dump), dump));
    let ((bytes, branch), dump) = measured.max_by_key(|((bytes, _), _)| *bytes).unwrap_or(((0, None), &dumps[0]));
    let subject = if dumps.len() > 1 { format!("{subject} in {}", dump.origin.file) } else { subject.into() };
    let blame = || branch.map_or("spread thinly".into(), |id| format!("the most at {}", dump.outline.describe(id)));
    Verdict::new(&subject, bytes as i64, budget, blame)
}

fn held_by(dump: &Summary, names: &[&str]) -> (u64, Option<usize>) {
    let branches = &dump.outline.branches;
    let holders = branches[0].children.iter().copied().filter(|&id| names.contains(&&*branches[id].name));
    (holders.clone().map(|id| branches[id].bytes).sum(), holders.map(|id| dump.outline.heaviest_below(id)).next())
}

fn of_types(dump: &Summary, names: &[&str]) -> (u64, Option<usize>) {
    let rows = dump.types.iter().filter(|row| names.contains(&&*row.name));
    // Paths name an untyped block without its holder.
    let is_meant = |name: &str| {
        names.iter().any(|full| full.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(" (")))
    };
    let branches = dump
        .outline
        .branches
        .iter()
        .enumerate()
        .filter(|(_, branch)| branch.kind == Kind::Type && is_meant(&branch.name));
    (rows.map(|row| row.retained).sum(), branches.max_by_key(|(_, branch)| branch.bytes).map(|(id, _)| id))
}

impl Budgets {
    /// `dumps` is not empty.
    pub fn judge(&self, dumps: &[Summary]) -> Result<Vec<Verdict>> {
        let mut verdicts = Vec::new();
        if let Some(budget) = self.max_total {
            verdicts.push(worst(dumps, "total", budget, |dump| (dump.bytes, Some(dump.outline.heaviest_below(0)))));
        }
        for (wanted, budget) in &self.max_root {
            let names =
                words::meant(wanted, dumps.iter().flat_map(|dump| &dump.holders).map(|row| &*row.name), "root")?;
            verdicts.push(worst(dumps, &format!("root {wanted}"), *budget, |dump| held_by(dump, &names)));
        }
        for (wanted, budget) in &self.max_type {
            let names = words::meant(wanted, dumps.iter().flat_map(|dump| &dump.types).map(|row| &*row.name), "type")?;
            verdicts.push(worst(dumps, &format!("type {wanted}"), *budget, |dump| of_types(dump, &names)));
        }
        if let Some(budget) = self.max_unreachable {
            verdicts.push(worst(dumps, UNREACHABLE, budget, |dump| {
                (dump.unreachable_bytes, held_by(dump, &[UNREACHABLE]).1)
            }));
        }
        if let Some(budget) = self.max_growth {
            ensure!(dumps.len() > 1, "--max-growth needs two dumps or more");
            let diff = Diff::new(&dumps[0], &dumps[dumps.len() - 1]);
            let blame = || {
                diff.growth
                    .first()
                    .map_or("spread thinly".into(), |most| most.sentence(&words::signed_bytes(most.bytes)))
            };
            verdicts.push(Verdict::new("growth", diff.bytes(), budget, blame));
        }
        Ok(verdicts)
    }
}
