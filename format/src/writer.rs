use crate::chunk::Encoder;
use crate::wire::{put, put_list};
use crate::{Catalog, Edge, Error, Facts, MAGIC, MAX_EDGES, MAX_OBJECTS, Object, ObjectId, VERSION, catalog, section};
use byteorder::{LE, WriteBytesExt};
use std::io::{self, Write};

/// Writes an image one object at a time, holding no more than a chunk in memory.
/// The catalog comes last, so types and labels may be found along the way.
pub struct Writer<W> {
    out: W,
    chunk: Encoder,
    objects: u64,
    edges: u64,
}

/// Consecutive objects that are encoded apart from their [`Writer`], so that several threads can share that work.
pub struct ObjectBatch {
    first: u64,
    next: u64,
    edges: u64,
    chunk: Encoder,
    payloads: Vec<Vec<u8>>,
}

impl ObjectBatch {
    /// A batch whose first object will be the image's `first`.
    pub fn new(first: ObjectId) -> Self {
        Self { first: first.0.into(), next: first.0.into(), edges: 0, chunk: Encoder::default(), payloads: Vec::new() }
    }

    /// Adds the next object.
    #[inline]
    pub fn object(&mut self, object: Object, edges: impl IntoIterator<Item = Edge>) {
        self.edges += self.chunk.push(self.next, object, edges) as u64;
        self.next += 1;
        if self.chunk.is_full() {
            self.compress();
        }
    }

    /// Compresses the objects so far, which [`Writer::append`] would otherwise do.
    pub fn compress(&mut self) {
        self.payloads.extend((!self.chunk.is_empty()).then(|| std::mem::take(&mut self.chunk).take()));
    }
}

impl<W: Write> Writer<W> {
    /// Starts an image.
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&MAGIC)?;
        out.write_u32::<LE>(VERSION)?;
        Ok(Self { out, chunk: Encoder::default(), objects: 0, edges: 0 })
    }

    /// Adds the next object. Its edges may lead to objects that are still to come.
    #[inline]
    pub fn object(&mut self, object: Object, edges: impl IntoIterator<Item = Edge>) -> io::Result<()> {
        self.edges += self.chunk.push(self.objects, object, edges) as u64;
        self.objects += 1;
        if self.chunk.is_full() { self.flush_chunk() } else { Ok(()) }
    }

    /// Adds the objects of `batch`. It is an error if they are not the next ones.
    pub fn append(&mut self, mut batch: ObjectBatch) -> io::Result<()> {
        if batch.first != self.objects {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a batch of objects is out of order"));
        }
        self.flush_chunk()?;
        batch.compress();
        (self.objects, self.edges) = (batch.next, self.edges + batch.edges);
        batch.payloads.iter().try_for_each(|payload| self.write_chunk(payload))
    }

    fn flush_chunk(&mut self) -> io::Result<()> {
        let payload = (!self.chunk.is_empty()).then(|| self.chunk.take());
        payload.map_or(Ok(()), |payload| self.write_chunk(&payload))
    }

    fn write_chunk(&mut self, payload: &[u8]) -> io::Result<()> {
        if self.objects > MAX_OBJECTS || self.edges > MAX_EDGES {
            return Err(io::Error::other(Error::TooLarge("objects or edges")));
        }
        section::write(&mut self.out, section::OBJECTS, payload)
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
