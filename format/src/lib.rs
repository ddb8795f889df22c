//! The heapstats image: the objects, references and roots of one heap, and its data only on request.
//!
//! [`Writer`] streams objects out in chunks. [`Image`] checks a file's framing and tables, and hands out
//! [`EncodedChunk`]s that decode independently, on any thread. `docs/format.md` specifies the bytes.
//! This crate knows nothing of processes or reports.
//!
//! ```
//! use heapstats_format::*;
//!
//! let mut catalog = Catalog::default();
//! let edges = vec![Edge { target: ObjectId(0), label: LabelId(0) }];
//! catalog.types.push(Type::named("Session"));
//! catalog.labels.push(Label::new("", Strength::Owning));
//! catalog.roots.push(Root { name: "CURRENT".into(), kind: "static".into(), edges, ..Root::default() });
//!
//! let mut writer = Writer::new(Vec::new())?;
//! writer.object(Object { id: 0x1000, size: 48, type_id: TypeId(0), fill: None }, [])?;
//! let bytes = writer.finish(&catalog)?;
//!
//! assert_eq!(Image::parse(&bytes)?.objects, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod catalog;
mod chunk;
mod error;
pub mod facts;
mod model;
mod reader;
mod section;
pub mod values;
mod wire;
mod writer;

pub use chunk::{Chunk, EncodedChunk};
pub use error::Error;
pub use facts::Facts;
pub use model::*;
pub use reader::Image;
pub use writer::{ObjectBatch, Writer};

/// The first bytes of every image. A transfer in text mode would change them.
pub const MAGIC: [u8; 8] = *b"\x89HEAP\r\n\x1a";
/// The first bytes of a dump from Emscripten, which is no image yet.
#[doc(hidden)]
pub const WASM_MAGIC: &[u8] = b"\x89HEAPWASM\r\n\x1a";
/// The version that this crate writes, and the newest that it reads.
pub const VERSION: u32 = 1;
/// The most objects and roots, together, in one image.
pub const MAX_OBJECTS: u64 = (1 << 31) - 16;
/// The most edges in one image.
pub const MAX_EDGES: u64 = u32::MAX as u64;
/// The most bytes that the objects of one image may add up to.
pub const MAX_BYTES: u64 = 1 << 56;
/// The longest name, in bytes. The writer cuts longer ones.
pub const MAX_NAME: usize = 1 << 16;
