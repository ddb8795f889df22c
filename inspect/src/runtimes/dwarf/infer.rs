//! Proposes types for a block that is pointed at as something less, such as a base class, a task's header or a list's
//! link, and for blocks that no typed pointer leads to. The scorer in `likeness` chooses among them.

use super::likeness::{FITTING_POINTER, KNOWN_TARGET, Proposal, Score};
use super::plan::{Action, Step, Ty};
use super::tracers::{self, Look};
use super::walk::{Fit, Walk};
use crate::allocators::{BlockId, RequestedSizes};
use crate::debuginfo::{Definition, Entry, Language, Member, display, name_key};
use crate::process::Address;
use crate::program::Program;
use crate::runtimes::vtables;
use gimli::constants::DW_TAG_formal_parameter;
use heapstats_notation::libraries::{self, Tier};
use rustc_hash::FxHashMap;

/// How far into a block a pointer to a table of functions is looked for.
const HEADER_WORDS: u64 = 4;
const TABLE_WORDS: u64 = 8;
const LARGEST_EMBEDDER: u64 = 1 << 16;
/// How many of the next larger structs are searched for one that extends a header.
const MOST_EXTENDERS: usize = 10_000;

/// Answers that have been worked out before.
#[derive(Default)]
pub struct Answers<'a> {
    classes: FxHashMap<Address, Option<Ty>>,
    frames: FxHashMap<Address, Option<Ty>>,
    traits: FxHashMap<Address, Option<Ty>>,
    erased: FxHashMap<(Address, RequestedSizes), Option<Ty>>,
    embedders: FxHashMap<(Ty, u64, RequestedSizes), &'a [Ty]>,
    headers: FxHashMap<Ty, bool>,
    counted: FxHashMap<RequestedSizes, &'a [Ty]>,
    /// Rust's generic structs, by their arguments.
    by_arguments: Option<FxHashMap<&'a str, Vec<Definition<'a>>>>,
}

/// Looks a key up in one of the tables of [`Answers`], and computes its answer if it is new.
macro_rules! remembered {
    ($walk:ident.$table:ident[$key:expr], $compute:expr) => {
        match $walk.inference.answers.$table.get(&$key) {
            Some(&known) => known,
            None => {
                let found = $compute;
                *$walk.inference.answers.$table.entry($key).or_insert(found)
            }
        }
    };
}

/// The `<T, U>` of a generic name.
fn arguments(name: &str) -> Option<&str> {
    name.find('<').filter(|&start| start > 0).map(|start| &name[start..])
}

impl<'a> Walk<'a> {
    /// The complete C++ object that the polymorphic one at `address` is a part of.
    pub fn dynamic_class(&mut self, address: Address) -> Option<(Ty, Address)> {
        let (program, info) = (self.program, self.plans.info);
        let vtable = program.memory.word(address).filter(|&vtable| program.modules.id_at(vtable).is_some())?;
        let find = || {
            let name = vtables::class_name(&program, vtable)?;
            let by_name = info.index.named(name_key(&name)).first().map(|definition| definition.die);
            // Local classes are spelled differently. Their virtual functions know them.
            let base_name = display::split_outside_brackets(&name, "::").last()?.split('<').next()?;
            by_name.or_else(|| {
                Some(
                    self.functions_in(vtable)
                        .filter_map(|function| info.parent(&function))
                        .find(|class| class.base_name() == base_name)?
                        .die,
                )
            })
        };
        let class = remembered!(self.classes[vtable], find().map(|die| self.plans.ty(die)))?;
        Some((class, program.memory.width.add(address, program.memory.word(vtable - 2 * self.word_size())?)))
    }

    /// The type of `block`, if it is a coroutine's frame as GCC makes it. That starts with the function that takes it.
    fn coroutine_frame(&mut self, block: BlockId) -> Option<Ty> {
        let (program, info) = (self.program, self.plans.info);
        let resume = program.memory.word(program.blocks.range(block).start)?;
        program.modules.id_at(resume)?;
        let find = || {
            let function = info.index.functions_at(program.modules.function(resume)?).next()?;
            let frame = info.pointee(info.children(function, &[DW_TAG_formal_parameter]).first()?.type_die?)?;
            info.resolve(frame).filter(|frame| display::is_coroutine_frame(frame.name))
        };
        let frame = remembered!(self.frames[resume], find().map(|frame| self.plans.ty(frame.die)))?;
        (self.plans.plan(frame).size <= program.blocks.size(block)).then_some(frame)
    }

    /// The functions that the first slots of `table` point at.
    pub fn functions_in(&self, table: Address) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let (Program { memory, modules, .. }, info) = (self.program, self.plans.info);
        let slots = (0..TABLE_WORDS)
            .filter_map(move |slot| modules.function(memory.word(table.wrapping_add(slot * memory.width.bytes()))?));
        slots.flat_map(|address| info.index.functions_at(address)).filter_map(|function| info.entry(function))
    }

    /// The type behind a Rust `dyn`.
    pub fn concrete_type(&mut self, vtable: Address) -> Option<Ty> {
        let info = self.plans.info;
        let find =
            || info.index.statics_at(vtable).find_map(|variable| info.entry(info.entry(variable)?.type_die?)?.related);
        remembered!(self.traits[vtable], find().map(|die| self.plans.ty(die)))
    }

    /// The type of `block`, if it is a Rust struct that erases its type by hand: one that starts with
    /// a table of functions that have its type arguments.
    pub fn erased_type(&mut self, block: BlockId) -> Option<Ty> {
        let (program, range) = (self.program, self.program.blocks.range(block));
        let (size, word) = (range.end - range.start, self.word_size());
        let header =
            (0..HEADER_WORDS.min(size / word)).filter_map(|index| program.memory.word(range.start + index * word));
        let mut tables = header.filter(|&table| table % word == 0 && program.modules.id_at(table).is_some());
        let sizes = || program.blocks.requested_sizes(block);
        tables.find_map(|table| remembered!(self.erased[(table, sizes())], self.find_erased(table, block)))
    }

    fn find_erased(&mut self, table: Address, block: BlockId) -> Option<Ty> {
        let (info, blocks) = (self.plans.info, self.program.blocks);
        let functions: Vec<Entry> =
            self.functions_in(table).filter(|function| info.language(function.die) == Language::Rust).collect();
        functions.first()?;
        let by_arguments = self.inference.answers.by_arguments.get_or_insert_with(|| {
            let mut map = FxHashMap::<_, Vec<_>>::default();
            let rust =
                info.index.definitions.iter().filter(|definition| info.language(definition.die) == Language::Rust);
            rust.filter_map(|&definition| Some((arguments(definition.name)?, definition)))
                .for_each(|(key, definition)| map.entry(key).or_default().push(definition));
            map
        });
        let home = |entry: &Entry| info.qualified_name(entry).split("::").next().map(String::from);
        let found = functions.iter().find_map(|function| {
            let candidates = by_arguments
                .get(arguments(function.name)?)?
                .iter()
                .rev()
                .filter(|definition| blocks.fits(block, definition.size));
            let is_standard = libraries::of_name(&info.qualified_name(function)) == Some(Tier::Standard);
            candidates
                .filter_map(|definition| info.entry(definition.die))
                .find(|record| !is_standard && home(record) == home(function))
        })?;
        Some(self.plans.ty(found.die))
    }

    /// Whether `ty` is a node of a list that other structs start with, like the header of an interpreter's objects.
    pub fn is_common_header(&mut self, ty: Ty) -> bool {
        remembered!(self.headers[ty], self.find_extender(ty).is_some())
    }

    fn find_extender(&mut self, ty: Ty) -> Option<Entry<'a>> {
        let (info, plan) = (self.plans.info, self.plans.plan(ty));
        let header = info.resolve(self.plans.die(ty)).filter(|_| plan.language != Language::Rust)?;
        let is_own_kind = |pointee: Ty| {
            pointee == ty || info.resolve(self.plans.die(pointee)).is_some_and(|base| info.extends(&header, &base))
        };
        let is_link = |step: &&Step| matches!(step.action, Action::Trace(it) if it.pointee().is_some_and(is_own_kind));
        plan.steps.iter().find(is_link)?;
        let larger = info.index.sized(plan.size + 1..=u64::MAX).iter().take(MOST_EXTENDERS);
        larger.filter_map(|definition| info.resolve(definition.die)).find(|record| info.extends(record, &header))
    }

    /// The struct that fills `block` and has a `link` at `address`, if one fits its contents better than any other.
    pub fn embedder(&mut self, link: Ty, block: BlockId, address: Address) -> Option<Ty> {
        let (info, blocks) = (self.plans.info, self.program.blocks);
        let sizes = Some(blocks.requested_sizes(block)).filter(|sizes| *sizes.end() <= LARGEST_EMBEDDER)?;
        let offset = address - blocks.range(block).start;
        let candidates = remembered!(self.embedders[(link, offset, sizes.clone())], {
            let link = info.resolve(self.plans.die(link)).filter(|link| link.is_record() && !link.name.is_empty());
            let is_link = |die| {
                info.resolve(die)
                    .zip(link)
                    .is_some_and(|(found, link)| (found.name, found.size) == (link.name, link.size))
            };
            let sized = info.index.sized(sizes.clone()).iter().filter(|_| link.is_some());
            let records = sized.map(|definition| definition.die).filter(|&die| !is_link(die));
            let is_there = |member: &Member| member.offset == offset && is_link(member.type_die);
            let embeds = |record: Entry| info.find_member(&record, is_there).is_some();
            self.plans.list_of(records.filter(|&die| info.resolve(die).is_some_and(embeds)))
        });
        // The link is as good as a pointer to a block that is known to have the type.
        let look = if candidates.len() > 1 { Look::FAR } else { Look::NEAR };
        Some(self.verdict(candidates.iter().map(|&ty| Proposal::new(ty, KNOWN_TARGET)), block, look)?.ty)
    }

    /// Whether `block` starts with two small counts, as that of an `Rc` or an `Arc` does.
    pub fn has_counts(&self, block: BlockId) -> bool {
        let (range, word) = (self.program.blocks.range(block), self.word_size());
        let is_count = |address| self.program.memory.word(address).is_some_and(|count| (1..1 << 20).contains(&count));
        range.end - range.start > 2 * word && is_count(range.start) && is_count(range.start + word)
    }

    /// The `Rc` or `Arc` that `block` looks like, by the pointers that own what they lead to. Each has that `prior`.
    fn counted_type(&mut self, block: BlockId, prior: Score) -> Option<Ty> {
        let info = self.plans.info;
        let sizes = self.program.blocks.requested_sizes(block);
        let candidates = remembered!(self.counted[sizes.clone()], {
            let sized = info.index.sized(sizes.clone()).iter();
            let counted = sized.filter(|definition| {
                ["RcInner<", "RcBox<", "ArcInner<"].iter().any(|prefix| definition.name.starts_with(prefix))
            });
            self.plans.list_of(counted.map(|definition| definition.die))
        });
        let proposals = candidates.iter().map(|&ty| Proposal::new(ty, prior));
        Some(self.verdict(proposals, block, Look { only_owners: true, ..Look::FAR })?.ty)
    }

    /// The class of the C++ object that fills `block`, perhaps behind an allocator's `header`, by its vtable.
    fn class_filling(&mut self, block: BlockId, header: Option<u64>) -> Option<Proposal> {
        let (program, range) = (self.program, self.program.blocks.range(block));
        let (start, _) = vtables::vtable_in(&program, block, range.clone(), header)?;
        let (class, address) = self.dynamic_class(range.start + start)?;
        let fills = address == range.start + start && program.blocks.fits(block, start + self.plans.plan(class).size);
        fills.then_some(Proposal { start, ..Proposal::proved(class) })
    }
}

/// Types the blocks that say what they are by a table of functions, though no typed pointer leads to them.
pub fn type_by_tables(walk: &mut Walk) {
    let info = walk.plans.info;
    let (cpp, rust) = (info.speaks(Language::Cpp), info.speaks(Language::Rust));
    let header = cpp.then(|| vtables::header_length(&walk.program)).flatten();
    for block in if cpp || rust { walk.open_blocks() } else { Vec::new() } {
        if !walk.lacks_own_type(block) {
            continue;
        }
        let in_cpp = cpp
            .then(|| walk.class_filling(block, header).or_else(|| walk.coroutine_frame(block).map(Proposal::proved)));
        let proposal = in_cpp.flatten().or_else(|| rust.then(|| walk.erased_type(block))?.map(Proposal::proved));
        if let Some(Proposal { ty, start, .. }) = walk.verdict(proposal, block, Look::NEAR) {
            tracers::scan_as(walk, block, start, ty, Fit::Likely);
            walk.run();
        }
    }
}

/// Infers the types of the `Rc`s and `Arc`s that no typed pointer leads to, such as those of a leaked cycle.
///
/// The clearest come first, and their pointers type the others. A raw pointer fits too many blocks to count.
pub fn type_counted_blocks(walk: &mut Walk) {
    if !walk.plans.info.speaks(Language::Rust) {
        return;
    }
    let mut blocks = walk.open_blocks();
    blocks.retain(|&block| walk.lacks_own_type(block) && walk.has_counts(block));
    for prior in [-FITTING_POINTER, 0.0] {
        blocks.retain(|&block| {
            let found = walk.lacks_own_type(block).then(|| walk.counted_type(block, prior));
            if let Some(Some(ty)) = found {
                walk.inferring(|walk| tracers::scan_as(walk, block, 0, ty, Fit::Likely));
                walk.run();
            }
            found == Some(None)
        });
    }
}
