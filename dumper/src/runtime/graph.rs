//! An image from a runtime that knows its own heap.

use crate::tracker::threads::{self, Mode};
use crate::{Error, ErrorKind};
use heapstats_format::{
    Catalog, Edge, Info, Label, LabelId, Object, ObjectId, Root, Strength, Type, TypeId, Writer, figure, units,
};
use rustc_hash::FxHashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The kinds of step in the spool. Each has a number and an index into a table.
const OBJECT: u8 = 0;
const ROOT: u8 = 1;
const EDGE: u8 = 2;

/// Writes the objects, references and roots of a garbage-collected heap, in any order, as an image.
///
/// Only the objects' ids stay in memory. The file appears whole when it is finished, or not at all.
///
/// ```
/// # let path = std::env::temp_dir().join(format!("heapstats-example-{}", std::process::id()));
/// let mut graph = heapstats_dumper::GraphWriter::create(&path, "my-lisp")?;
/// graph.root("*queue*")?.edge(1, "")?;
/// graph.object(1, 16, "cons")?.edge(2, ".car")?.weak_edge(1, ".cache")?;
/// graph.object(2, 4000, "string")?;
/// graph.finish()?;
/// # std::fs::remove_file(path).unwrap();
/// # Ok::<(), heapstats_dumper::Error>(())
/// ```
#[derive(Debug)]
pub struct GraphWriter {
    path: PathBuf,
    /// Edges may lead to objects that are still to come, so all waits in a file without a name.
    spool: BufWriter<File>,
    /// Each object's id and position.
    ids: Vec<(u64, u32)>,
    catalog: Catalog,
    types: FxHashMap<String, u32>,
    /// Those of edges that hold, and of weak ones.
    labels: [FxHashMap<String, u32>; 2],
}

fn new_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

fn temporary_name(path: &Path) -> PathBuf {
    let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), path);
    path.with_file_name(format!(".heapstats.{random:x}.tmp"))
}

fn cannot_write(path: &Path, error: io::Error) -> Error {
    Error::failed(format!("cannot write {}: {error}; choose another place", path.display()))
}

fn intern<T>(table: &mut Vec<T>, known: &mut FxHashMap<String, u32>, name: &str, new: impl FnOnce() -> T) -> u32 {
    known.get(name).copied().unwrap_or_else(|| {
        table.push(new());
        *known.entry(name.into()).or_insert(table.len() as u32 - 1)
    })
}

impl GraphWriter {
    /// `program` is the name that reports show.
    pub fn create(path: impl AsRef<Path>, program: &str) -> Result<Self, Error> {
        let (path, temporary) = (path.as_ref(), temporary_name(path.as_ref()));
        let spool = new_file(&temporary)
            .and_then(|file| fs::remove_file(&temporary).map(|()| file))
            .map_err(|error| cannot_write(path, error))?;
        let time_ms = units::milliseconds(SystemTime::now());
        let (pid, figures) = (std::process::id().into(), vec![(figure::COLLECTED.into(), 1)]);
        let info = Info { source: "runtime".into(), program: program.into(), pid, time_ms, figures, ..Info::default() };
        let catalog = Catalog { info, ..Catalog::default() };
        Ok(Self {
            path: path.into(),
            spool: BufWriter::new(spool),
            ids: Vec::new(),
            catalog,
            types: <_>::default(),
            labels: <_>::default(),
        })
    }

    /// Adds an object, whose edges follow. `id` is any number that no other object has, such as its address.
    pub fn object(&mut self, id: u64, size: u64, type_name: &str) -> Result<&mut Self, Error> {
        if size >= 1 << 48 || self.ids.len() as u64 >= heapstats_format::MAX_OBJECTS / 2 {
            return Err(Error::invalid(format!("object {id:#x} is too large, or one too many")));
        }
        let type_id = intern(&mut self.catalog.types, &mut self.types, type_name, || Type::named(type_name));
        self.ids.push((id, self.ids.len() as u32));
        self.step(OBJECT, size, type_id)
    }

    /// Adds a root, whose edges follow.
    pub fn root(&mut self, name: &str) -> Result<&mut Self, Error> {
        self.catalog.roots.push(Root {
            name: super::registry::checked_name(name)?.into(),
            kind: "root".into(),
            ..Root::default()
        });
        self.step(ROOT, 0, self.catalog.roots.len() as u32 - 1)
    }

    /// Adds a reference from the last object or root. `label` says where it sits: `.next`, `[items]`, or nothing.
    pub fn edge(&mut self, target: u64, label: &str) -> Result<&mut Self, Error> {
        self.add_edge(target, label, Strength::Owning)
    }

    /// Like [`Self::edge`], for a reference that keeps nothing alive.
    pub fn weak_edge(&mut self, target: u64, label: &str) -> Result<&mut Self, Error> {
        self.add_edge(target, label, Strength::Weak)
    }

    fn add_edge(&mut self, target: u64, name: &str, strength: Strength) -> Result<&mut Self, Error> {
        if self.ids.is_empty() && self.catalog.roots.is_empty() {
            return Err(Error::invalid("an edge must follow its object or root"));
        }
        let known = &mut self.labels[usize::from(strength == Strength::Weak)];
        let label = intern(&mut self.catalog.labels, known, name, || Label::new(name, strength));
        self.step(EDGE, target, label)
    }

    fn step(&mut self, kind: u8, number: u64, index: u32) -> Result<&mut Self, Error> {
        let packed = u128::from(kind) << 96 | u128::from(index) << 64 | u128::from(number);
        match self.spool.write_all(&packed.to_le_bytes()[..13]) {
            Ok(()) => Ok(self),
            Err(error) => Err(cannot_write(&self.path, error)),
        }
    }

    /// Checks that ids are distinct and that every edge leads to an object, and writes the image.
    pub fn finish(mut self) -> Result<(), Error> {
        let (path, temporary) = (self.path.clone(), temporary_name(&self.path));
        let written =
            threads::in_mode(Mode::Ours, || self.write(&temporary)).and_then(|()| fs::rename(&temporary, &path));
        written.map_err(|error| {
            let _ = fs::remove_file(&temporary);
            error.downcast().unwrap_or_else(|error| cannot_write(&path, error))
        })
    }

    fn write(&mut self, path: &Path) -> io::Result<()> {
        let mut by_id = self.ids.clone();
        by_id.sort_unstable();
        if let Some(pair) = by_id.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(io::Error::other(Error::invalid(format!("object {:#x} was written twice", pair[0].0))));
        }
        let steps = self.spool.stream_position()? / 13;
        self.spool.rewind()?;
        let (mut spool, mut writer) = (BufReader::new(self.spool.get_ref()), Writer::new(new_file(path)?)?);
        let (mut ids, mut edges, mut source) = (self.ids.iter(), Vec::new(), None::<Result<Object, usize>>);
        for step in 0..=steps {
            let mut bytes = [0; 16];
            spool.read_exact(&mut bytes[..if step < steps { 13 } else { 0 }])?;
            let packed = u128::from_le_bytes(bytes);
            let (kind, index, number) = ((packed >> 96) as u8, (packed >> 64) as u32, packed as u64);
            if kind == EDGE {
                let missing = |_| {
                    Error::new(
                        ErrorKind::NotFound,
                        format!("an edge leads to object {number:#x}, which was never written"),
                    )
                };
                let found =
                    by_id.binary_search_by_key(&number, |&(id, _)| id).map_err(missing).map_err(io::Error::other)?;
                edges.push(Edge { target: ObjectId(by_id[found].1), label: LabelId(index) });
                continue;
            }
            match source {
                Some(Ok(object)) => writer.object(object, edges.drain(..))?,
                Some(Err(root)) => self.catalog.roots[root].edges = std::mem::take(&mut edges),
                None => {}
            }
            source = match kind {
                ROOT => Some(Err(index as usize)),
                _ => ids.next().map(|&(id, _)| Ok(Object { id, size: number, type_id: TypeId(index), fill: None })),
            };
        }
        writer.finish(&self.catalog).map(drop)
    }
}
