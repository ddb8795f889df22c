use crate::chunk::Bounds;
use crate::section::{self, Section};
use crate::values::ValueRun;
use crate::wire::Cursor;
use crate::{Catalog, EncodedChunk, Error, Facts, MAGIC, MAX_EDGES, MAX_OBJECTS, VERSION, catalog};
use byteorder::{LE, ReadBytesExt};

/// An image whose framing and catalog have been checked.
#[non_exhaustive]
pub struct Image<'a> {
    /// Its types, labels and roots.
    pub catalog: Catalog,
    /// What it says about its program.
    pub facts: Facts,
    /// Its objects, in order.
    pub chunks: Vec<EncodedChunk<'a>>,
    /// How many objects the chunks hold.
    pub objects: usize,
    /// How many edges leave them.
    pub edges: usize,
    /// The values of its objects, in order. There are none unless they were asked for.
    pub values: Vec<ValueRun<'a>>,
}

impl<'a> Image<'a> {
    /// Reads all of `bytes` but the insides of its chunks.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut rest = after_header(bytes)?;
        let (mut chunks, mut tables, mut objects, mut edges) = (Vec::new(), Vec::new(), 0, 0);
        while tables.last().is_none_or(|&(tag, _)| tag != section::END) {
            let section = Section::read(&mut rest)?;
            if section.tag == section::OBJECTS {
                let chunk = EncodedChunk::new(section, objects)?;
                (objects, edges) = (objects + chunk.objects, edges + chunk.edges);
                chunks.push(chunk);
            } else {
                tables.push((section.tag, section.payload()?));
            }
        }
        let table = |wanted| {
            let found = tables.iter().find(|&&(tag, _)| tag == wanted);
            found.map(|&(_, payload)| Cursor(payload)).ok_or(Error::Corrupt("a section is missing"))
        };
        let mut end = table(section::END)?;
        if (end.number()?, end.number()?) != (objects as u64, edges as u64) {
            return Err(Error::Corrupt("a chunk is missing or repeated"));
        }
        if !rest.is_empty() {
            return Err(Error::Corrupt("other bytes follow its end"));
        }
        let info = catalog::read_info(&mut table(section::INFO)?)?;
        let types = table(section::TYPES)?.list(catalog::read_type)?;
        let labels = table(section::LABELS)?.list(catalog::read_label)?;
        let roots = table(section::ROOTS)?.list(|from| catalog::read_root(from, objects, labels.len()))?;
        let code = table(section::CODE).map_or(Ok(Vec::new()), |mut from| from.list(catalog::read_code))?;
        let threads = table(section::THREADS).map_or(Ok(Vec::new()), |mut from| from.list(catalog::read_thread))?;
        let root_edges: usize = roots.iter().map(|root| root.edges.len()).sum();
        if (objects + roots.len()) as u64 > MAX_OBJECTS || (edges + root_edges) as u64 > MAX_EDGES {
            return Err(Error::TooLarge("objects or edges"));
        }
        for chunk in &mut chunks {
            chunk.bounds = Bounds { objects, types: types.len(), labels: labels.len() };
        }
        let catalog = Catalog { info, types, labels, roots, code, threads };
        let facts = crate::facts::sections::read(&tables, objects, &catalog)?;
        let mut values: Vec<ValueRun> = Vec::new();
        for &(_, payload) in tables.iter().filter(|&&(tag, _)| tag == section::VALUES) {
            let next = values.last().map_or(0, |last| last.objects.end);
            values.push(ValueRun::parse(payload, next.into()..objects as u64)?);
        }
        Ok(Self { catalog, facts, chunks, objects, edges, values })
    }
}

fn after_header(bytes: &[u8]) -> Result<&[u8], Error> {
    let Some(mut rest) = bytes.strip_prefix(&MAGIC) else {
        return Err(if MAGIC.starts_with(bytes) { Error::Truncated } else { Error::Foreign });
    };
    match rest.read_u32::<LE>().map_err(|_| Error::Truncated)? {
        0 => Err(Error::Corrupt("its version is 0")),
        1..=VERSION => Ok(rest),
        newer => Err(Error::TooNew(newer)),
    }
}
