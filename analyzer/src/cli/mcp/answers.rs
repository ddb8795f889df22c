//! The answer to each tool's call. It is the text that the command of that name prints.

use super::dumps::{self, Dumps};
use super::{live, page};
use crate::cli::{folders, report};
use crate::{Cancellation, Diff, QueryFormat, Report};
use anyhow::{Context, Result};
use heapstats_mcp::tools::{self, Call};
use std::num::NonZeroUsize;
use std::path::PathBuf;

/// For how many seconds a process is watched at most, by default. Many assistants give up on a call after a minute.
const WATCH_SECONDS: u16 = 45;

/// What the answers are made from.
pub struct Answers {
    pub dumps: Dumps,
    /// The folder for the dumps of running processes, if those may be taken.
    pub folder: Option<PathBuf>,
    /// Whether those dumps have values.
    pub keeps_values: bool,
}

fn text(report: &dyn Report, focus: Option<String>, number: Option<NonZeroUsize>) -> Result<String> {
    let filter = dumps::filter(focus.as_deref())?;
    page::of(number, |out| Ok(report.write_text(out, &filter)?))
}

impl Answers {
    /// The answer to `call`.
    pub fn to(&mut self, call: Call, cancellation: &Cancellation) -> Result<String> {
        match call {
            Call::Findings(tools::Findings { dumps, focus, page }) => {
                text(&*report::on(self.dumps.summaries(&dumps, focus.as_deref())?)?, focus, page)
            }
            Call::Diff(tools::Diff { old, new, focus, page }) => {
                let [old, new] =
                    [old, new].map(|path| folders::as_one(self.dumps.summaries(&[path], focus.as_deref())?));
                text(&Diff::new(&old?, &new?), focus, page)
            }
            Call::Why(tools::Why { dump, subject, page }) => {
                text(&self.dumps.open(&dump)?.heap().why(&subject)?, None, page)
            }
            Call::Object(tools::Object { dump, id }) => {
                text(&self.dumps.open(&dump)?.heap().find_object(&id)?, None, None)
            }
            Call::Sql(tools::Sql { dump, sql, page }) => {
                let database = self.dumps.open(&dump)?;
                page::of(page, |out| Ok(database.query_until(&sql, QueryFormat::Table, out, cancellation)?))
            }
            Call::Dump(tools::Dump { pid }) => self.live("dump", pid, None, cancellation),
            Call::Watch(tools::Watch { pid, seconds }) => {
                let limit = format!("--for={}s", seconds.unwrap_or(WATCH_SECONDS));
                self.live("watch", Some(pid), Some(limit), cancellation)
            }
        }
    }

    fn live(&self, command: &str, pid: Option<u32>, option: Option<String>, until: &Cancellation) -> Result<String> {
        let refusal =
            "this server may not touch running processes; its user can start it as `heapstats mcp --live DIR`";
        let words = [
            Some(command.into()),
            pid.map(|pid| pid.to_string()),
            option,
            self.keeps_values.then(|| "--values".into()),
        ];
        live::run(&Vec::from_iter(words.into_iter().flatten()), self.folder.as_deref().context(refusal)?, until)
    }
}
