use super::Effort;
use crate::analysis::Analysis;
use crate::compare::timeline::{self, Timeline};
use crate::explorer::Answers;
use crate::explorer::page::{self, Mode};
use crate::explorer::server::Server;
use crate::input::FileKind;
use crate::output;
use crate::progress::Progress;
use crate::summary::Summary;
use crate::summary::filter::Filter;
use anyhow::Result;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

/// Explore dumps in a browser; several give a diff and a timeline too
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  heapstats view heap.dump.4211.*\n  heapstats view dump.bin --html leak.html")]
pub struct Arguments {
    /// A dump, or several
    #[arg(value_name = "DUMP", required = true)]
    dumps: Vec<PathBuf>,
    /// Write one self-contained page, with the largest objects, in place of serving
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, conflicts_with = "html")]
    port: Option<u16>,
    /// Print the link, and start no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    effort: Effort,
}

pub fn run(Arguments { dumps, html, port, no_open, effort }: Arguments) -> Result<ExitCode> {
    let outputs = effort.outputs(&dumps);
    outputs.check(html.as_deref(), FileKind::Unknown)?;
    let server = html.is_none().then(|| Server::bind(port.unwrap_or(0))).transpose()?;
    let progress = effort.start(dumps.len())?;
    let (timeline, analysis) = analyse(&dumps, &effort, &progress)?;
    let answers = Answers::new(&analysis);
    let page = page::render(&timeline, &answers, if server.is_some() { Mode::Served } else { Mode::SelfContained })?;
    progress.finish();
    let Some(server) = server else {
        outputs.write(html.as_deref(), FileKind::Unknown, |out| Ok(out.write_all(page.as_bytes())?))?;
        html.inspect(|path| output::advise(format_args!("wrote {}", path.display())));
        return Ok(ExitCode::SUCCESS);
    };
    let link = server.link()?;
    outputs.print(|out| Ok(writeln!(out, "{link}")?))?;
    output::advise(
        "Open that link; Ctrl-C stops. From another machine, forward the port with `ssh -L`, or use --html.",
    );
    if !no_open && std::io::stdout().is_terminal() {
        open(&link);
    }
    server.serve(&page, &answers);
    Ok(ExitCode::SUCCESS)
}

/// The dumps in order, and the analysis of the last. Dumps of several processes stay in the order given.
fn analyse(dumps: &[PathBuf], effort: &Effort, progress: &Progress) -> Result<(Timeline, Analysis)> {
    let (earlier, [given_last]) = dumps.split_last_chunk().unwrap_or_else(|| unreachable!("clap requires a dump"));
    let mut summaries = effort.summarise(earlier, &Filter::default(), progress)?;
    let mut analysis = effort.analyse(given_last, progress)?;
    summaries.push(Summary::new(&analysis, given_last, &Filter::default()));
    let timeline = match timeline::different_processes(&summaries) {
        Some(_) => Timeline { dumps: summaries },
        None => Timeline::new(summaries)?,
    };
    if timeline.last().origin.path != *given_last {
        drop(analysis);
        analysis = effort.analyse(&timeline.last().origin.path, progress)?;
    }
    Ok((timeline, analysis))
}

/// Only on a desktop: elsewhere a text browser would take over the terminal.
fn open(link: &str) {
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    let opener = match std::env::consts::OS {
        "macos" => "open",
        "windows" => "explorer",
        _ if has_display => "xdg-open",
        _ => return,
    };
    if let Ok(mut child) = Command::new(opener).arg(link).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
        std::thread::spawn(move || child.wait());
    }
}
