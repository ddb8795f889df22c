//! `heapstats mcp`: a server of the Model Context Protocol, for coding assistants.
//!
//! The crate `heapstats_mcp` speaks the protocol on a thread of its own. This thread answers their calls one after
//! the other, in `answers`: from `dumps` that stay loaded or from a `live` process, a `page` at a time.

mod answers;
mod dumps;
mod live;
mod page;

use super::options::AnalysisOptions;
use crate::{Cancellation, Database};
use anyhow::Result;
use heapstats_mcp::{Server, Start};
use std::path::PathBuf;
use std::process::ExitCode;

/// Serve a coding assistant over the Model Context Protocol, on standard input and output
#[derive(clap::Args)]
#[command(after_help = "Example, for the assistant's settings:\n  {\"command\": \"heapstats\", \"args\": [\"mcp\"]}")]
pub struct Arguments {
    /// Let the assistant dump and watch running processes, which stops them briefly; the dumps go into this folder
    #[arg(long, value_name = "DIR")]
    live: Option<PathBuf>,
    #[command(flatten)]
    analysis: AnalysisOptions,
}

/// Serves until the assistant closes standard input.
pub fn run(Arguments { live, analysis }: Arguments) -> Result<ExitCode> {
    let folder = live.map(std::path::absolute).transpose()?;
    folder.as_deref().map(crate::output::create_folder).transpose()?;
    let (options, _) = analysis.start(0)?;
    let (sender, requests) = std::sync::mpsc::channel();
    let start: Start = Box::new(move |call, reply| {
        let cancellation = Cancellation::default();
        _ = sender.send((call, cancellation.clone(), reply));
        Box::new(cancellation.on_drop())
    });
    let server = Server::new(&Database::schema().join("\n"), folder.is_some(), start);
    let serving = std::thread::Builder::new().spawn(|| server.run())?;
    let mut answers = answers::Answers { dumps: dumps::Dumps::new(options), folder, keeps_values: analysis.values };
    for (call, cancellation, reply) in requests {
        // Nobody waits for the answer to a call that was cancelled.
        (!cancellation.is_cancelled()).then(|| reply(answers.to(call, &cancellation)));
    }
    serving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| ExitCode::SUCCESS)
}
