//! An image from a runtime that knows its own heap.

use crate::tracker::threads::{self, Mode};
use crate::{Error, ErrorKind};
use heapstats_format::{Edge, Info, LabelId, Object, ObjectId, Root, Strength, TypeId, figure};
use heapstats_inspect::{GraphBuilder, RootId};
use heapstats_notation::units;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// One call of a [`GraphWriter`], as it waits in the spool.
#[derive(Clone, Copy)]
enum Step {
    Object { size: u64, type_id: TypeId },
    Root,
    Edge { target: u64, label: LabelId },
}

impl Step {
    /// A number of 8 bytes, an index of 4, and the kind.
    const BYTES: usize = 13;

    fn write(self, out: &mut impl Write) -> io::Result<()> {
        let (kind, index, number) = match self {
            Self::Object { size, type_id } => (0, type_id.0, size),
            Self::Root => (1, 0, 0),
            Self::Edge { target, label } => (2, label.0, target),
        };
        out.write_all(&(kind << 96 | u128::from(index) << 64 | u128::from(number)).to_le_bytes()[..Self::BYTES])
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut bytes = [0; 16];
        from.read_exact(&mut bytes[..Self::BYTES])?;
        let packed = u128::from_le_bytes(bytes);
        let (index, number) = ((packed >> 64) as u32, packed as u64);
        Ok(match packed >> 96 {
            0 => Self::Object { size: number, type_id: TypeId(index) },
            1 => Self::Root,
            _ => Self::Edge { target: number, label: LabelId(index) },
        })
    }
}

/// What the edges that follow in the spool start from.
enum Source {
    Object(Object),
    Root(RootId),
}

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
    roots: Vec<RootId>,
    graph: GraphBuilder,
}

/// The folder that `path` is in. A temporary file must be there too, so that it can be renamed.
fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn cannot_write(path: &Path, error: io::Error) -> Error {
    Error::failed(format!("cannot write {}: {error}; choose another place", path.display()))
}

impl GraphWriter {
    /// Starts an image that will be at `path`. `program` is the name that reports show.
    pub fn create(path: impl AsRef<Path>, program: &str) -> Result<Self, Error> {
        let path = path.as_ref();
        let spool = tempfile::tempfile_in(folder_of(path)).map_err(|error| cannot_write(path, error))?;
        let time_ms = units::milliseconds(SystemTime::now());
        let (pid, figures) = (std::process::id().into(), vec![(figure::COLLECTED.into(), 1)]);
        let info = Info { source: "runtime".into(), program: program.into(), pid, time_ms, figures, ..Info::default() };
        let graph = GraphBuilder::new(info);
        Ok(Self { path: path.into(), spool: BufWriter::new(spool), ids: Vec::new(), roots: Vec::new(), graph })
    }

    /// Adds an object, whose edges follow. `id` is any number that no other object has, such as its address.
    pub fn object(&mut self, id: u64, size: u64, type_name: &str) -> Result<&mut Self, Error> {
        if size >= 1 << 48 || self.ids.len() as u64 >= heapstats_format::MAX_OBJECTS / 2 {
            return Err(Error::invalid(format!("object {id:#x} is too large, or one too many")));
        }
        let type_id = self.graph.type_id(type_name);
        self.ids.push((id, self.ids.len() as u32));
        self.step(Step::Object { size, type_id })
    }

    /// Adds a root, whose edges follow.
    pub fn root(&mut self, name: &str) -> Result<&mut Self, Error> {
        let name = super::registry::checked_name(name)?.into();
        self.roots.push(self.graph.add_root(Root { name, kind: "root".into(), ..Root::default() }));
        self.step(Step::Root)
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
        if self.ids.is_empty() && self.roots.is_empty() {
            return Err(Error::invalid("an edge must follow its object or root"));
        }
        let label = self.graph.label(name, strength);
        self.step(Step::Edge { target, label })
    }

    /// Appends `step` to the spool.
    fn step(&mut self, step: Step) -> Result<&mut Self, Error> {
        match step.write(&mut self.spool) {
            Ok(()) => Ok(self),
            Err(error) => Err(cannot_write(&self.path, error)),
        }
    }

    /// Checks that ids are distinct and that every edge leads to an object, and writes the image.
    pub fn finish(self) -> Result<(), Error> {
        let path = self.path.clone();
        let written = threads::in_mode(Mode::Ours, || {
            let file = tempfile::Builder::new().prefix(".heapstats.").tempfile_in(folder_of(&path))?;
            self.write(file.as_file())?;
            file.persist(&path).map(drop).map_err(io::Error::from)
        });
        written.map_err(|error| error.downcast().unwrap_or_else(|error| cannot_write(&path, error)))
    }

    /// Replays the spool into an image in `file`.
    fn write(mut self, file: &File) -> io::Result<()> {
        let mut by_id = self.ids.clone();
        by_id.sort_unstable();
        if let Some(pair) = by_id.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(io::Error::other(Error::invalid(format!("object {:#x} was written twice", pair[0].0))));
        }
        let position = |id: u64| match by_id.binary_search_by_key(&id, |&(id, _)| id) {
            Ok(found) => Ok(ObjectId(by_id[found].1)),
            Err(_) => {
                let message = format!("an edge leads to object {id:#x}, which was never written");
                Err(io::Error::other(Error::new(ErrorKind::NotFound, message)))
            }
        };
        let steps = self.spool.stream_position()? / Step::BYTES as u64;
        self.spool.rewind()?;
        let (mut spool, mut image) = (BufReader::new(self.spool.get_ref()), self.graph.into_writer(file)?);
        let (mut ids, mut roots, mut edges, mut source) = (self.ids.iter(), self.roots.iter(), Vec::new(), None);
        for step in 0..=steps {
            // A root that was never added ends the last source.
            let next = match if step < steps { Step::read(&mut spool)? } else { Step::Root } {
                Step::Edge { target, label } => {
                    edges.push(Edge { target: position(target)?, label });
                    continue;
                }
                Step::Object { size, type_id } => {
                    ids.next().map(|&(id, _)| Source::Object(Object { id, size, type_id, fill: None }))
                }
                Step::Root => roots.next().copied().map(Source::Root),
            };
            match std::mem::replace(&mut source, next) {
                Some(Source::Object(object)) => image.object(object, &edges, true)?,
                Some(Source::Root(root)) => {
                    edges.iter().for_each(|edge| image.graph.add_root_edge(root, edge.target, edge.label))
                }
                None => {}
            }
            edges.clear();
        }
        image.finish().map(drop)
    }
}
