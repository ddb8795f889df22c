//! `heapstats view`: the explorer, served or as one file.

use super::options::AnalysisOptions;
use super::{folders, present};
use crate::input::FileKind;
use crate::{Explorer, Server, output};
use anyhow::{Context, Result};
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

/// Explore dumps in a browser; several give a diff and a timeline, or the sum of a service
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  heapstats view heap.dump.4211.*\n  heapstats view dump.bin --html leak.html")]
pub struct Arguments {
    /// A dump, several of one process or of two runs, those of a service's processes, or folders of those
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
    analysis: AnalysisOptions,
}

/// Writes the page, or serves it until the process is ended.
pub fn run(Arguments { dumps, html, port, no_open, analysis }: Arguments) -> Result<ExitCode> {
    let groups = folders::expand(&dumps)?;
    let dumps = groups.concat();
    // Whatever can be refused is tried before the long work.
    let outputs = analysis.outputs(&dumps);
    outputs.check(html.as_deref(), FileKind::Unknown)?;
    let server = html.is_none().then(|| Server::bind(port.unwrap_or(0))).transpose()?;
    let (options, progress) = analysis.start(dumps.len())?;
    let explorer = Explorer::open_groups(&groups, &options)?;
    drop(progress);
    present::advise_notes_of(explorer.dumps());
    let Some(server) = server else {
        outputs.write(html.as_deref(), FileKind::Unknown, |out| Ok(explorer.write_page(out)?))?;
        html.inspect(|path| output::advise(format_args!("wrote {}", path.display())));
        return Ok(ExitCode::SUCCESS);
    };
    let link = server.link();
    outputs.print(|out| Ok(writeln!(out, "{link}")?))?;
    output::advise(
        "Open that link; Ctrl-C stops. From another machine, forward the port with `ssh -L`, or use --html.",
    );
    if !no_open && std::io::stdout().is_terminal() {
        open_in_browser(&link);
    }
    match server.serve(explorer).context("cannot serve the page; use --html")? {}
}

/// Opens `link`, but only on a desktop: elsewhere a text browser would take over the terminal.
fn open_in_browser(link: &str) {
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
