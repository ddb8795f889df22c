use super::Effort;
use crate::compare::budgets::Budgets;
use crate::compare::timeline;
use crate::report::text;
use crate::summary::filter::Filter;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  heapstats check dump.bin --max-total 200MiB --max-root CACHE=50MiB --max-unreachable 0
  heapstats check before.bin after.bin --max-growth 1MiB";

/// Hold dumps to budgets: exit 0 within, 1 over, 2 on error
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The dumps; each must be within every budget
    #[arg(value_name = "DUMP", required = true)]
    dumps: Vec<PathBuf>,
    #[command(flatten)]
    budgets: Budgets,
    #[command(flatten)]
    effort: Effort,
}

pub fn run(Arguments { dumps, budgets, effort }: Arguments) -> Result<ExitCode> {
    let outputs = effort.outputs(&dumps);
    let progress = effort.start(dumps.len())?;
    let mut dumps = effort.summarise(&dumps, &Filter::default(), &progress)?;
    // Dumps of several runs, or without a time of their own, stay in the order given.
    if timeline::different_processes(&dumps).is_none() && dumps.iter().all(|dump| dump.info.pid != 0) {
        dumps.sort_by_key(|dump| dump.info.time_ms);
    }
    let verdicts = budgets.judge(&dumps)?;
    progress.finish();
    outputs.print(|out| Ok(verdicts.iter().try_for_each(|verdict| text::write_sentence(out, &verdict.sentence))?))?;
    Ok(ExitCode::from(u8::from(verdicts.iter().any(|verdict| verdict.is_over))))
}
