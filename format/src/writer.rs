use crate::values::ValueRun;
use crate::wire::{put, put_list};
use crate::{
    Catalog, Chunk, Edge, Error, Facts, MAGIC, MAX_EDGES, MAX_OBJECTS, Object, ObjectId, VERSION, catalog, section,
};
use byteorder::{LE, WriteBytesExt};
use std::io::{self, Write};

/// Writes an image one object at a time, holding no more than a chunk in memory.
/// The catalog comes last, so types and labels may be found along the way.
pub struct Writer<W> {
    out: W,
    /// The objects that have not been written, and the numbers of those that have and of their edges.
    chunk: Chunk,
    objects: u64,
    edges: u64,
}

/// Consecutive objects that are encoded apart from their [`Writer`], so that several threads can share that work.
pub struct ObjectBatch {
    first: u64,
    objects: u64,
    edges: u64,
    payload: Vec<u8>,
}

impl ObjectBatch {
    /// Encodes the objects of `chunk`, whose first will be the image's `first`.
    ///
    /// # Panics
    /// If the chunk has more than 65,536 objects, or its columns do not agree on how many it has.
    pub fn new(ObjectId(first): ObjectId, chunk: &mut Chunk) -> Self {
        let (first, objects, edges) = (first.into(), chunk.ids.len() as u64, chunk.targets.len() as u64);
        Self { first, objects, edges, payload: chunk.encode(first) }
    }
}

impl<W: Write> Writer<W> {
    /// Starts an image.
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&MAGIC)?;
        out.write_u32::<LE>(VERSION)?;
        Ok(Self { out, chunk: Chunk::default(), objects: 0, edges: 0 })
    }

    /// Adds the next object. Its edges may lead to objects that are still to come.
    #[inline]
    pub fn object(&mut self, object: Object, edges: impl IntoIterator<Item = Edge>) -> io::Result<()> {
        self.chunk.push(object, edges);
        if self.chunk.is_full() { self.flush_chunk() } else { Ok(()) }
    }

    /// Adds the objects of `batch`. It is an error if they are not the next ones.
    pub fn append(&mut self, batch: ObjectBatch) -> io::Result<()> {
        self.flush_chunk()?;
        if batch.first != self.objects {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a batch of objects is out of order"));
        }
        self.write_batch(&batch)
    }

    /// Adds the values of some objects, which must come after those of the last such `run`.
    pub fn values(&mut self, run: &ValueRun) -> io::Result<()> {
        section::write(&mut self.out, section::VALUES, &run.payload())
    }

    fn flush_chunk(&mut self) -> io::Result<()> {
        if self.chunk.ids.is_empty() {
            return Ok(());
        }
        let batch = ObjectBatch::new(ObjectId(self.objects as u32), &mut self.chunk);
        self.chunk.clear();
        self.write_batch(&batch)
    }

    fn write_batch(&mut self, batch: &ObjectBatch) -> io::Result<()> {
        (self.objects, self.edges) = (self.objects + batch.objects, self.edges + batch.edges);
        if self.objects > MAX_OBJECTS || self.edges > MAX_EDGES {
            return Err(io::Error::other(Error::TooLarge("objects or edges")));
        }
        section::write(&mut self.out, section::OBJECTS, &batch.payload)
    }

    /// Ends the image, flushes it, and gives the destination back.
    pub fn finish(self, catalog: &Catalog) -> io::Result<W> {
        self.finish_with_facts(catalog, &Facts::default())
    }

    /// Like [`Self::finish`], and also writes `facts` about the program.
    pub fn finish_with_facts(mut self, catalog: &Catalog, facts: &Facts) -> io::Result<W> {
        self.flush_chunk()?;
        let mut write = |tag, fill: &dyn Fn(&mut Vec<u8>)| {
            let mut payload = Vec::new();
            fill(&mut payload);
            section::write(&mut self.out, tag, &payload)
        };
        write(section::INFO, &|out| catalog::write_info(out, &catalog.info))?;
        write(section::TYPES, &|out| put_list(out, &catalog.types, catalog::write_type))?;
        write(section::LABELS, &|out| put_list(out, &catalog.labels, catalog::write_label))?;
        write(section::ROOTS, &|out| put_list(out, &catalog.roots, catalog::write_root))?;
        write(section::CODE, &|out| put_list(out, &catalog.code, catalog::write_code))?;
        write(section::THREADS, &|out| put_list(out, &catalog.threads, catalog::write_thread))?;
        for (tag, payload) in crate::facts::sections::write(facts) {
            write(tag, &|out| out.extend(&payload))?;
        }
        write(section::END, &|out| [self.objects, self.edges].into_iter().for_each(|count| put(out, count)))?;
        self.out.flush()?;
        Ok(self.out)
    }
}
