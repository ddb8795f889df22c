//! `heapstats mcp`: a server of the Model Context Protocol, for coding assistants.
//!
//! `server` speaks the protocol on a thread of its own, and lists the `tools`. This thread answers their calls one after
//! the other, in `answers`: from `dumps` that stay loaded or from a `live` process, a `page` at a time.

mod answers;
mod dumps;
mod live;
mod page;
mod server;
mod tools;

use super::options::AnalysisOptions;
use anyhow::Result;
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
    let server = server::Server { tools: tools::all(folder.is_some()), requests: sender };
    let serving = std::thread::Builder::new().spawn(|| server.run())?;
    let mut answers = answers::Answers { dumps: dumps::Dumps::new(options), folder };
    for server::Request { call, cancellation, reply } in requests {
        // Nobody waits for the answer to a call that was cancelled.
        _ = (!cancellation.is_cancelled()).then(|| reply.send(answers.to(call, &cancellation)));
    }
    serving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| ExitCode::SUCCESS)
}
