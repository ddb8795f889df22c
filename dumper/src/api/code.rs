//! Names for generated code.

use super::perf::PerfFiles;
use super::registry::{self, Registry, checked_name, checked_range};
use crate::Error;
use heapstats_format::{CodeRegion, Line};
use heapstats_inspect::{Declaration, DeclarationKind as Kind};
use std::path::Path;

/// Names a range of generated code. In dumps it is an object that holds what it points at, and names its frames.
///
/// `lines` says where the code came from: each is an offset into the range, a file and a line, and holds until the next.
///
/// ```
/// let code = [0xc3u8; 64];
/// heapstats_dumper::register_code(code.as_ptr() as usize, code.len(), "fib", &[(0, "fib.lisp", 1), (16, "fib.lisp", 2)])?;
/// heapstats_dumper::unload_code(code.as_ptr() as usize)?;
/// # Ok::<(), heapstats_dumper::Error>(())
/// ```
pub fn register_code(start: usize, size: usize, name: &str, lines: &[(usize, &str, u32)]) -> Result<(), Error> {
    registry::with(|registry| insert(registry, &region(start, size, name, lines)?, start))
}

/// Says that the region that started at `from` has been copied to `to`.
pub fn move_code(from: usize, to: usize) -> Result<(), Error> {
    registry::with(|registry| {
        let old = registry.remove(Kind::Code, from as u64)?;
        let moved = checked_range(to, (old.range.end - old.range.start) as usize)
            .and_then(|_| insert(registry, &CodeRegion { start: to as u64, ..old.to_code() }, to));
        moved.or_else(|error| registry.insert(old).and(Err(error)))
    })
}

/// Forgets the region that starts there.
pub fn unload_code(start: usize) -> Result<(), Error> {
    registry::with(|registry| registry.remove(Kind::Code, start as u64).map(drop))
}

/// From now on, tells `perf` about every region, those that are already there too: in `/tmp/perf-<pid>.map`, and with
/// their code and lines in `jit-<pid>.dump` in `folder`, for `perf inject --jit`.
pub fn publish_code_to_perf(folder: impl AsRef<Path>) -> Result<(), Error> {
    let folder = folder.as_ref();
    registry::with(|registry| {
        if registry.perf.as_ref().is_some_and(PerfFiles::is_of_this_process) {
            Ok(())
        } else {
            start_perf(registry, folder)
        }
    })
}

/// Like [`register_code`], but first unloads every region that overlaps the new one, as an oprofile agent must.
///
/// `bytes_at` is where the code can be read now, which need not be where it will run.
pub fn replace_code(
    start: usize,
    size: usize,
    name: &str,
    lines: &[(usize, &str, u32)],
    bytes_at: usize,
) -> Result<(), Error> {
    registry::with(|registry| {
        let region = region(start, size, name, lines)?;
        for old in registry.overlapping(Kind::Code, checked_range(start, size)?) {
            registry.remove(Kind::Code, old.range.start)?;
        }
        insert(registry, &region, bytes_at)
    })
}

/// The registered region of code that `address` is in.
pub fn code_at(address: usize) -> Result<Option<CodeRegion>, Error> {
    registry::with(|registry| {
        Ok(registry.overlapping(Kind::Code, checked_range(address, 1)?).first().map(Declaration::to_code))
    })
}

/// Checks the arguments of [`register_code`], and makes a region of them.
fn region(start: usize, size: usize, name: &str, lines: &[(usize, &str, u32)]) -> Result<CodeRegion, Error> {
    let line = |&(offset, file, line): &(usize, &str, u32)| match offset < size {
        true => Ok(Line { offset: offset as u64, file: checked_name(file)?.into(), line }),
        false => Err(Error::invalid(format!("a line at offset {offset} is outside the {size} bytes of `{name}`"))),
    };
    let (start, mut lines) =
        (checked_range(start, size)?.start, lines.iter().map(line).collect::<Result<Vec<_>, _>>()?);
    lines.sort_by_key(|line| line.offset);
    Ok(CodeRegion { name: checked_name(name)?.into(), start, size: size as u64, lines })
}

/// Registers `region`, and tells perf if that is wanted.
///
/// A failed write to perf's files is ignored: it must not stop the program from compiling.
fn insert(registry: &mut Registry, region: &CodeRegion, bytes_at: usize) -> Result<(), Error> {
    // The child of a fork needs files of its own.
    if let Some(inherited) = registry.perf.take_if(|perf| !perf.is_of_this_process()) {
        let _ = start_perf(registry, &inherited.folder);
    }
    registry.insert(Declaration::of_code(region))?;
    registry.perf.iter_mut().for_each(|perf| _ = perf.add(region, bytes_at as u64));
    Ok(())
}

/// Opens perf's files, and writes the regions that are registered already.
fn start_perf(registry: &mut Registry, folder: &Path) -> Result<(), Error> {
    let failed =
        |error| Error::failed(format!("cannot write the files for perf in /tmp and {}: {error}", folder.display()));
    let mut perf = PerfFiles::open(folder).map_err(failed)?;
    for entry in registry.overlapping(Kind::Code, 0..u64::MAX) {
        perf.add(&entry.to_code(), entry.range.start).map_err(failed)?;
    }
    registry.perf = Some(perf);
    Ok(())
}
