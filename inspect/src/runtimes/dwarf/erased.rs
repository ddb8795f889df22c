//! What is behind a Rust pointer that has thrown its type away, such as `NonNull<()>`.
//!
//! A table of functions beside the pointer was compiled for the real type, and takes it as an argument. Without one, the
//! block's own pointers tell: of the types that the program ever boxes, usually only one has them all lead to blocks of
//! the right size.

use super::likeness::{FITTING_POINTER, Proposal, Score};
use super::plan::Ty;
use super::tracers::{self, Look};
use super::walk::{Fit, Form, Walk};
use crate::allocators::{BlockId, RequestedSizes};
use crate::debuginfo::display::find_outside_brackets;
use crate::debuginfo::{Die, Entry, Language, name_key};
use crate::process::Address;
use gimli::constants::DW_TAG_formal_parameter;
use heapstats_notation::libraries::{self, Tier};
use rustc_hash::{FxHashMap, FxHashSet};

/// The prior of a boxed type. One pointer that fits may be chance.
const BOXED: Score = -FITTING_POINTER;
const LARGEST: u64 = 4096;
/// How many values may be tried on blocks, so that a large program's dump still ends.
const MOST_TRIALS: usize = 20_000_000;

/// The blocks whose types have been erased, and the answers that have been worked out for others.
#[derive(Default)]
pub struct Erased<'a> {
    /// The blocks that such pointers lead to.
    pub waiting: Vec<BlockId>,
    by_table: FxHashMap<(Address, u64), Option<Ty>>,
    boxed_names: Option<FxHashSet<&'a str>>,
    boxed: FxHashMap<RequestedSizes, &'a [Ty]>,
    trials: usize,
}

impl<'a> Walk<'a> {
    /// The type of the values that fill `block`, by the functions in `table`.
    pub fn type_by_table(&mut self, table: Address, block: BlockId) -> Option<Ty> {
        let (blocks, size) = (self.program.blocks, self.program.blocks.size(block));
        if let Some(&known) = self.inference.erased.by_table.get(&(table, size)) {
            return known;
        }
        let info = self.plans.info;
        let fills = |record: &Entry| {
            let is_standard = libraries::of_name(&info.qualified_name(record)) == Some(Tier::Standard);
            let is_generic_value =
                record.is_record() && record.name.contains('<') && !record.name.starts_with(['&', '*', '{']);
            is_generic_value
                && !is_standard
                && record.size.is_some_and(|own| {
                    own >= 2 * info.width.bytes() && blocks.fits(block, size / own * own) && own <= size
                })
        };
        let named_in = |function: &Entry| {
            let arguments = function.name.match_indices('<').take(4).map(|(at, _)| &function.name[at + 1..]);
            let names = arguments.filter_map(|rest| {
                Some(&rest[..find_outside_brackets(rest, |at| b",>".contains(&rest.as_bytes()[at]))?])
            });
            let mut dies: Vec<Die> =
                names.flat_map(|name| info.index.named(name_key(name))).map(|definition| definition.die).collect();
            let parameters = info.children(function.die, &[DW_TAG_formal_parameter]);
            dies.extend(parameters.iter().filter_map(|parameter| info.pointee(parameter.type_die?)));
            dies.into_iter().filter_map(|die| info.resolve(die)).filter(fills).max_by_key(|record| record.size)
        };
        // Small functions are merged across types. One that is not, such as one that drops, has the longest name.
        let candidates =
            self.functions_in(table).filter_map(|function| Some((function.name.len(), named_in(&function)?)));
        let found =
            candidates.max_by_key(|&(length, _)| length).map(|(_, record)| record.die).map(|die| self.plans.ty(die));
        *self.inference.erased.by_table.entry((table, size)).or_insert(found)
    }

    /// The types that there is a `Box` of, and whose size is among `sizes`.
    fn boxed_types(&mut self, sizes: RequestedSizes) -> &'a [Ty] {
        if let Some(&known) = self.inference.erased.boxed.get(&sizes) {
            return known;
        }
        let info = self.plans.info;
        let names = self.inference.erased.boxed_names.get_or_insert_with(|| {
            let inner =
                |name: &'a str| name.strip_prefix("Unique<").or(name.strip_prefix("NonNull<"))?.strip_suffix('>');
            let unqualified = |name: &'a str| {
                &name[name[..name.find('<').unwrap_or(name.len())].rfind("::").map_or(0, |at| at + 2)..]
            };
            info.index.definitions.iter().filter_map(|definition| inner(definition.name)).map(unqualified).collect()
        });
        let sized = info.index.sized(sizes.clone()).iter();
        let dies: Vec<Die> = sized
            .filter(|definition| names.contains(definition.name) && info.language(definition.die) == Language::Rust)
            .map(|definition| definition.die)
            .collect();
        self.inference.erased.boxed.entry(sizes).or_insert(self.plans.list_of(dies))
    }

    /// Types the waiting blocks, and those that they lead to in turn.
    pub fn type_erased_blocks(&mut self) {
        while let Some(block) = self.inference.erased.waiting.pop() {
            let range = self.program.blocks.range(block);
            if range.end - range.start > LARGEST
                || !self.lacks_own_type(block)
                || self.inference.erased.trials > MOST_TRIALS
            {
                continue;
            }
            if let Some(ty) = self.erased_type(block) {
                tracers::scan_as(self, block, 0, ty, Fit::Likely);
                self.run();
                continue;
            }
            let candidates = self.boxed_types(self.program.blocks.requested_sizes(block));
            self.inference.erased.trials += candidates.len();
            let found = self.leaders(candidates.iter().map(|&ty| Proposal::new(ty, BOXED)), block, Look::FAR);
            // Several uses of one generic type may be alike as far as anyone can see. Then any will do for scanning.
            let base_name =
                |it: &Proposal| self.plans.info.resolve(self.plans.die(it.ty)).map(|entry| entry.base_name());
            if let Some(&Proposal { ty, .. }) =
                found.first().filter(|&first| found.iter().all(|other| base_name(other) == base_name(first)))
            {
                self.inferring(|walk| {
                    if found.len() > 1 {
                        walk.name(block, ty, Form::Generic, Fit::Likely);
                    }
                    tracers::scan_as(walk, block, 0, ty, Fit::Likely);
                });
                self.run();
            }
        }
        if self.inference.erased.trials > MOST_TRIALS {
            log::info!("typing stops at the remaining erased pointers: {MOST_TRIALS} types have been tried");
        }
    }
}
