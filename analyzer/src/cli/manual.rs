//! Shell completions and man pages, both made from the command line's own description.

use crate::input::FileKind;
use crate::output::{self, Outputs};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// Print a shell's completions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  heapstats completions bash > ~/.local/share/bash-completion/completions/heapstats")]
pub struct Completions {
    shell: clap_complete::Shell,
}

/// Print the man page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  heapstats man | man -l -\n  heapstats man -o ~/.local/share/man/man1")]
pub struct Man {
    /// The folder for the pages
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

/// Prints the completion script of a shell.
pub fn completions(Completions { shell }: Completions, mut command: clap::Command) -> Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "heapstats", &mut script);
    output::print(|out| Ok(out.write_all(&script)?)).map(|()| ExitCode::SUCCESS)
}

/// Prints the main man page, or writes all the pages into a folder.
pub fn man(Man { output: folder }: Man, command: clap::Command) -> Result<ExitCode> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    folder.as_deref().map(output::create_folder).transpose()?;
    let outputs = Outputs::new(None::<PathBuf>);
    let others = command.get_subcommands().filter(|_| folder.is_some());
    for page in [&command].into_iter().chain(others).map(|command| clap_mangen::Man::new(command.clone())) {
        let path = folder.as_ref().map(|folder| folder.join(page.get_filename()));
        outputs.write(path.as_deref(), FileKind::Unknown, |out| Ok(page.render(out)?))?;
    }
    Ok(ExitCode::SUCCESS)
}
