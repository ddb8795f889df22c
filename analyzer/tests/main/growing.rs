//! The programs that grow by themselves. Their source marks the line that does it.

use crate::support::*;
use serde_json::Value;

/// A folder with `growing.c` as its program.
pub fn built(flags: &[&str]) -> Folder {
    let folder = Folder::on_disk();
    folder.build("gcc", "growing.c", flags);
    folder
}

/// Starts `command`, with a cap on how far it can grow.
pub fn start<'a>(folder: &'a Folder, command: &[&str]) -> Running<'a> {
    folder.start_command(&mut folder.command("prlimit", &[&["--data=2000000000", "--core=0"], command].concat()))
}

/// The answer of a watch, and its log. That is also printed, for a test that fails.
pub fn watch_with_log(folder: &Folder, program: &Running, options: &[&str]) -> (Value, String) {
    let said = folder.output(&[&["watch", "-v", "--json", &program.child.id().to_string()], options].concat());
    let log = String::from_utf8(said.stderr).unwrap();
    log.lines()
        .filter(|line| !line.starts_with("[analyzer::load") && !line.starts_with("[analyzer::analysis"))
        .for_each(|line| println!("{line}"));
    assert!(said.status.success());
    (serde_json::from_slice(&said.stdout).unwrap(), log)
}

/// Fails unless the first growth in `answer` has its innermost frame in `source` at the line that is marked with `mode`.
pub fn assert_line(answer: &Value, source: &str, mode: &str, basis: &str) {
    let text = std::fs::read_to_string(fixture(source)).unwrap();
    let is_marked = |line: &str| line.rsplit_once(['/', '#']).is_some_and(|(_, it)| it.split(' ').any(|it| it == mode));
    let (marked, first) = (text.lines().position(is_marked).unwrap() + 1, &answer["growing"][0]);
    let (name, frames) = (source.rsplit('/').next().unwrap(), first["grows_at"].as_array());
    let own = frames.into_iter().flatten().find(|it| it["file"].as_str().is_some_and(|file| file.ends_with(name)));
    let found = (own.map(|frame| &frame["line"]), first["grows_by"].as_str());
    assert_eq!(found, (Some(&marked.into()), Some(basis)), "{mode}: {}: {first:#}", answer["verdict"]);
    assert!(first["evidence"].to_string().contains(&format!("({name}:{marked})")), "{mode}: {first:#}");
}
