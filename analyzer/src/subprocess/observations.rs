//! Hands [`Observations`] to a `heapstats dump`, as a file on its standard input. It is addresses, and none of the program's data.

use anyhow::{Context, Result, ensure};
use heapstats_format::facts::Addition;
use heapstats_inspect::{CallStack, Observations, Touch};
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::os::fd::AsFd;
use std::path::Path;

/// The stacks, the touches, the bytes and the additions, as the file's JSON has them.
type Plain = (Vec<(Vec<u64>, Vec<(u64, u64)>)>, Vec<([u64; 3], u32)>, u64, Vec<(String, u32, u32)>);

/// A file without a name in `folder` that has the `observations`.
pub fn write(
    Observations { stacks, touches, grown_bytes, additions }: Observations,
    folder: &Path,
) -> io::Result<File> {
    let plain: Plain = (
        stacks.into_iter().map(|it| (it.native, it.interpreted)).collect(),
        touches.into_iter().map(|it| ([it.address, it.unchanged.start, it.unchanged.end], it.stack)).collect(),
        grown_bytes,
        additions.into_iter().map(|it| (it.pile, it.stack, it.writes)).collect(),
    );
    let mut file = tempfile::tempfile_in(folder)?;
    io::Write::write_all(&mut file, &serde_json::to_vec(&plain)?).map(|()| file)
}

/// Reads that file from standard input. A dump that starts again reads it again.
pub fn read() -> Result<Observations> {
    let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    file.rewind().context("--observed is for `heapstats watch` alone")?;
    let (stacks, touches, grown_bytes, additions): Plain = serde_json::from_reader(BufReader::new(file))?;
    let mut positions = touches.iter().map(|it| it.1).chain(additions.iter().map(|it| it.1));
    ensure!(positions.all(|position| (position as usize) < stacks.len()), "the observations lack a stack");
    let touch = |([address, start, end], stack): ([u64; 3], u32)| Touch { address, unchanged: start..end, stack };
    Ok(Observations {
        stacks: stacks.into_iter().map(|(native, interpreted)| CallStack { native, interpreted }).collect(),
        touches: touches.into_iter().map(touch).collect(),
        grown_bytes,
        additions: additions.into_iter().map(|(pile, stack, writes)| Addition::new(pile, stack, writes)).collect(),
    })
}
