//! `heapstats check`: budgets, for CI.

use super::options::AnalysisOptions;
use super::{folders, present};
use crate::{Budgets, Filter, Verdict};
use anyhow::Result;
use heapstats_notation::units::parse_size;
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  heapstats check dump.bin --max-total 200MiB --max-root CACHE=50MiB --max-unreachable 0
  heapstats check before.bin after.bin --max-growth 1MiB --max-resident-growth 10MiB";

/// Hold dumps to budgets: exit 0 within, 1 over, 2 on an error or an incomplete dump
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The dumps, or folders with those of a service; each must be within every budget
    #[arg(value_name = "DUMP", required = true)]
    dumps: Vec<PathBuf>,
    #[command(flatten)]
    budgets: BudgetOptions,
    #[command(flatten)]
    analysis: AnalysisOptions,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
#[command(next_help_heading = "Budgets")]
struct BudgetOptions {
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
    /// All resident memory, in the heap or not
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_resident: Option<u64>,
    /// Growth of resident memory from the first dump to the last
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_resident_growth: Option<u64>,
}

fn parse_named(text: &str) -> Result<(String, u64), String> {
    let (name, size) = text.rsplit_once('=').ok_or("write a name and a size, such as CACHE=50MiB")?;
    Ok((name.into(), parse_size(size)?))
}

impl BudgetOptions {
    fn budgets(self) -> Budgets {
        let mut budgets = self.max_total.into_iter().fold(Budgets::new(), Budgets::max_total);
        budgets = self.max_root.into_iter().fold(budgets, |budgets, (name, bytes)| budgets.max_root(name, bytes));
        budgets = self.max_type.into_iter().fold(budgets, |budgets, (name, bytes)| budgets.max_type(name, bytes));
        budgets = self.max_unreachable.into_iter().fold(budgets, Budgets::max_unreachable);
        budgets = self.max_growth.into_iter().fold(budgets, Budgets::max_growth);
        budgets = self.max_resident.into_iter().fold(budgets, Budgets::max_resident);
        self.max_resident_growth.into_iter().fold(budgets, Budgets::max_resident_growth)
    }
}

/// Prints a verdict for each budget, and exits with 1 if any is exceeded.
pub fn run(Arguments { dumps, budgets, analysis }: Arguments) -> Result<ExitCode> {
    let groups = folders::expand(&dumps)?;
    let dumps = groups.concat();
    let (options, progress) = analysis.start(dumps.len())?;
    let summaries = folders::summarize(&options, &groups, &Filter::default())?;
    let verdicts = budgets.budgets().check(&summaries);
    drop(progress);
    present::advise_notes_of(&summaries);
    let verdicts = verdicts?;
    let mut lines = verdicts.iter().flat_map(|it| [it.to_string()].into_iter().chain(it.evidence().lines.clone()));
    analysis.outputs(&dumps).print(|out| Ok(lines.try_for_each(|line| writeln!(out, "{line}"))?))?;
    Ok(ExitCode::from(u8::from(verdicts.iter().any(Verdict::is_over))))
}
