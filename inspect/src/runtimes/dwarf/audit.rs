//! Measures inference against the truth: hides the roots, infers, and compares with what the typed walk has proved.
//!
//! Without roots no pointer has a type. So each field that the typed walk knows is given to inference as if it were a
//! `void *`, which is what inference meets in a real program.

use super::likeness::{Origin, Reference};
use super::paths::Path;
use super::walk::{Form, Walk};
use crate::allocators::BlockId;
use rustc_hash::FxHashMap;

/// The names that a block of bytes may have.
const BYTES: [&str; 12] = [
    "char[]",
    "unsigned char[]",
    "uint8_t[]",
    "[u8]",
    "char",
    "unsigned char",
    "u8",
    "string",
    "String",
    "vector<char>",
    "Vec<u8>",
    "vector<unsigned char>",
];
/// In a larger block the words are elements of an array, and not fields.
const LARGEST_STRUCT: u64 = 1024;

/// How right inference is on one heap.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Audit {
    /// The bytes that get an inferred type when the roots are hidden.
    pub inferred_bytes: u64,
    /// Those of them whose type the typed walk has proved.
    pub checked_bytes: u64,
    /// Those of the latter where both agree.
    pub right_bytes: u64,
}

/// Has a fresh `walk` infer the heap, and compares that with the `truth`.
pub fn compare(truth: &Walk, mut walk: Walk) -> Audit {
    let (program, blocks) = (walk.program, walk.program.blocks);
    let proved = |block: BlockId| {
        let name = truth.graph.type_name(truth.type_id(block));
        Some(name).filter(|name| truth.rank(block).is_proved() && !name.ends_with(" and more"))
    };
    let mut holders = FxHashMap::default();
    for (block, name) in blocks.ids().filter_map(|block| Some((block, proved(block)?))) {
        let range = blocks.range(block);
        let holder = *holders.entry(truth.type_id(block)).or_insert_with(|| match walk.plans.info.find_type(name) {
            Some(die) => {
                let ty = walk.plans.ty(die);
                walk.add_type(ty, Form::Plain)
            }
            None => walk.graph.type_id(name),
        });
        program.guess(range.clone(), |address, word, target| {
            let is_struct = !name.ends_with(']') && range.end - range.start <= LARGEST_STRUCT;
            let tags = [if is_struct { address - range.start } else { 0 }, 0];
            if target != block {
                walk.add_to_group(
                    Origin { holder, root: None, path: Path::EMPTY, tags, reference: Reference::Void },
                    target,
                    word,
                );
            }
        });
    }
    super::infer_all(&mut walk);
    let mut audit = Audit::default();
    for block in blocks.ids().filter(|&block| walk.graph.is_inferred(walk.type_id(block))) {
        let (size, inferred) = (blocks.size(block), walk.graph.type_name(walk.type_id(block)));
        audit.inferred_bytes += size;
        let Some(proved) = proved(block).filter(|_| !inferred.ends_with(" and more")) else { continue };
        audit.checked_bytes += size;
        if agrees(inferred, proved) {
            audit.right_bytes += size;
        } else {
            log::debug!("audit: a block of {size} bytes is {proved}, and is inferred to be {inferred}");
        }
    }
    audit
}

/// Whether a block that is `proved` to have one type may as well be called by the `inferred` one.
fn agrees(inferred: &str, proved: &str) -> bool {
    let is_generic = inferred.strip_suffix("?>").is_some_and(|base| proved.starts_with(base));
    // A container's storage may have one element.
    let is_element = proved.strip_suffix("[]") == Some(inferred) || proved.ends_with(&format!("<{inferred}>"));
    inferred == proved || is_generic || is_element || BYTES.contains(&inferred) && BYTES.contains(&proved)
}
