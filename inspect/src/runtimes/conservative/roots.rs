//! Roots found without debug info: data by symbol, thread-locals, stacks and registers.

use crate::allocators::BlockId;
use crate::debuginfo::display::simplify;
use crate::graph::{GraphBuilder, RootId};
use crate::process::{Address, Module, Ranges, demangle};
use crate::program::{Program, Stack};
use crate::runtimes::Managed;
use crate::runtimes::Tracing;
use crate::runtimes::mappings::{Field, Pointer, Pointers, Referrer};
use heapstats_format::facts::RootRole;
use heapstats_format::{CodeRegion, Edge, Strength};
use rustc_hash::FxHashSet;
use std::ops::Range;

/// How many pointers in a module's unnamed data get their address as a label.
const MOST_OFFSETS: usize = 500;

struct Scan<'a> {
    program: &'a Program<'a>,
    claimed: &'a mut Ranges,
    graph: &'a mut GraphBuilder,
    into_mappings: &'a mut Pointers,
    managed: &'a Managed,
    /// A module points at its own `link_map`, but the mapping that this is in belongs to the loader.
    link_maps: FxHashSet<Address>,
    /// Whether the executable's variables must be marked as the user's. In an image that names only the user's types, as
    /// GObject's alone does, they would count as a library's.
    marks_variables: bool,
}

/// Scans all that is not claimed. Returns the blocks that hold thread-locals, whose words now belong to roots.
pub fn add_all(Tracing { program, claimed, graph, into_mappings, managed, .. }: &mut Tracing) -> FxHashSet<BlockId> {
    let program = &*program;
    let link_maps = program.process.link_maps().collect();
    let marks_variables = graph.has_users_types_only();
    let mut scan = Scan { program, claimed, graph, into_mappings, managed, link_maps, marks_variables };
    program.modules.iter().for_each(|module| scan.module_data(module));
    let mut tls_blocks = FxHashSet::default();
    for stack in program.stacks {
        for (id, module) in program.modules.with_ids() {
            let Some(range) = program.process.thread_locals(id, stack.registers.thread_pointer) else { continue };
            let home = program.blocks.find(range.start);
            tls_blocks.extend(home.filter(|&block| program.blocks.range(block).end <= range.end + 4096));
            if program.heap.malloc_library() == Some(id) {
                scan.claimed.insert(range.clone());
            }
            scan.thread_locals(module, range, stack);
        }
        scan.stack(stack);
    }
    // Only now, because the kernel may have merged several stacks into one mapping.
    program.stacks.iter().for_each(|stack| scan.claimed.insert(stack.dead.clone()));
    tls_blocks
}

impl Scan<'_> {
    /// The pointers in the unclaimed parts of `range`: the address, value and target of each. Claims the range.
    fn take(&mut self, range: Range<Address>) -> Vec<(Address, u64, BlockId)> {
        let mut found = Vec::new();
        for part in self.claimed.claim(range) {
            self.program.guess(part, |address, word, block| found.push((address, word, block)));
        }
        found.retain(|&(_, _, block)| !self.managed.is_sealed(block.into()));
        found
    }

    /// The words in the unclaimed parts of `range` that may hold a mapping, each with its address.
    fn words_into_mappings(&self, range: Range<Address>) -> Vec<(Address, u64)> {
        let (Program { memory, regions, blocks, .. }, mut found) = (self.program, Vec::new());
        for part in self.claimed.gaps_in(range) {
            memory.for_each_word(part, |address, word| {
                if regions.areas.may_hold_mapping(word)
                    && blocks.find(word).is_none()
                    && !self.link_maps.contains(&word)
                {
                    found.push((address, word));
                }
            });
        }
        found
    }

    /// Records that `root` has the `address` of a mapping. Only a word that is more than stray may split one.
    fn refer_to_mapping(&mut self, root: RootId, address: Address, strength: Strength) {
        let label = self.graph.label("", strength);
        let field = if strength < Strength::Stray { Field::OfRoot(root, label) } else { Field::Unsure };
        if let Some(area) = self.program.regions.areas.unowned_at(address) {
            self.into_mappings.add(Pointer { referrer: Referrer::Root(root), field, label, address, length: 0 }, area);
        }
    }

    /// The root for the variable of `module` at `address`, or else for the rest of its data.
    fn static_root(&mut self, module: &Module, address: Address) -> RootId {
        let symbol = module.symbol_at(address);
        let name = symbol.map_or_else(|| format!("data of {}", module.name), |symbol| module.source_name(symbol));
        let root = self.graph.root(name, "static", &module.name, None);
        if symbol.is_none() {
            self.graph.set_root_role(root, RootRole::Region);
        } else if module.is_glibc() {
            // Such a variable is often what is left of a call, like the position of `strtok` in a text that has been freed.
            self.graph.set_root_role(root, RootRole::Runtime);
        } else if module.is_program && self.marks_variables {
            self.graph.mark_users_root(root);
        }
        root
    }

    /// Gives `root` an edge for each pointer in the unclaimed parts of `range`. Claims the range.
    fn add_edges(&mut self, root: RootId, range: Range<Address>, strength: Strength) {
        let label = self.graph.label("", strength);
        // Reading an untouched page of shared memory would allocate it.
        for part in self.claimed.claim(range).into_iter().flat_map(|part| self.program.memory.written(part)) {
            self.program.guess(part, |_, _, block| self.graph.add_root_edge(root, block, label));
        }
    }

    /// Adds a root for each variable of `module` that has a symbol, and one for the rest of its data.
    fn module_data(&mut self, module: &Module) {
        let (mut offsets, mut last) = (0, None);
        let guessed = self.graph.label("", Strength::Guessed);
        // The loader and libc remember where their own small mappings end, which is where another may start.
        for range in module.writable.iter().filter(|_| !module.is_ours() && !module.is_glibc()) {
            for (address, word) in self.words_into_mappings(range.clone()) {
                let root = self.static_root(module, address);
                self.refer_to_mapping(root, word, Strength::Guessed);
            }
        }
        let pointers: Vec<_> = module.writable.iter().flat_map(|range| self.take(range.clone())).collect();
        for (address, word, block) in pointers {
            // glibc's bins point at chunk headers, which overlap the last bytes of the block before.
            let range = self.program.blocks.range(block);
            if module.is_libc() && word % 16 == 0 && word > range.start && word + 8 >= range.end {
                continue;
            }
            let symbol = module.symbol_at(address);
            let key = symbol.map(|symbol| symbol.range.start);
            let root = match last {
                Some((last_key, root)) if last_key == key => root,
                _ => self.static_root(module, address),
            };
            last = Some((key, root));
            offsets += usize::from(symbol.is_none());
            let label = match symbol {
                _ if self.program.guessed(word).is_none() || self.program.may_be_number(word, block) => {
                    self.graph.label("", Strength::Stray)
                }
                None if offsets <= MOST_OFFSETS => {
                    self.graph.label(&format!("+{:#x}", address - module.bias), Strength::Guessed)
                }
                _ => guessed,
            };
            self.graph.add_root_edge(root, block, label);
        }
    }

    /// Adds a root for each of the thread-locals of `module`, which the thread of `stack` has in `range`.
    fn thread_locals(&mut self, module: &Module, range: Range<Address>, stack: &Stack) {
        for (address, word, block) in self.take(range.clone()) {
            let symbol = module.symbols().thread_local_at(address - range.start);
            let name =
                symbol.map_or_else(|| format!("thread-locals of {}", module.name), |symbol| demangle(symbol.name));
            let root = self.graph.root(stack.root_name(&name), "thread-local", &module.name, Some(stack.id));
            if symbol.is_none() {
                self.graph.set_root_role(root, RootRole::Region);
            }
            let strength = if self.program.may_be_number(word, block) { Strength::Stray } else { Strength::Guessed };
            let label = self.graph.label("", strength);
            self.graph.add_root_edge(root, block, label);
        }
    }

    /// The label of the edges from a frame that runs at `pc`, such as `in main`.
    fn frame_label(&self, pc: Address) -> Option<String> {
        match (CodeRegion::at(&self.graph.code, pc), self.program.modules.at(pc)) {
            (Some(region), _) => Some(format!("in {}", region.name)),
            (None, Some(module)) => Some(format!("in {}", simplify(&demangle(module.symbol_at(pc)?.name)))),
            (None, None) => Some(format!("{}{pc:x}", CodeRegion::UNNAMED_FRAME)),
        }
    }

    /// Adds the roots of one thread: its descriptor, its frames, the rest of its stack, and its registers.
    fn stack(&mut self, stack: &Stack) {
        let descriptor = (self.program.process.abi().thread_descriptor)(stack.registers.thread_pointer);
        let root = self.graph.root(stack.root_name("pthread data"), "thread-local", "", Some(stack.id));
        self.graph.set_root_role(root, RootRole::Region);
        self.add_edges(root, descriptor, Strength::Guessed);
        let root = self.graph.root(format!("stack of thread {}", stack.thread.name), "stack", "", Some(stack.id));
        self.graph.set_root_role(root, RootRole::Region);
        for (_, word) in self.words_into_mappings(stack.live.clone()) {
            self.refer_to_mapping(root, word, Strength::Stray);
        }
        let frames = stack.frames.iter().map(|frame| (&frame.stack, Some(frame.pc)));
        for (range, pc) in frames.chain([(&stack.live, None)]) {
            let mut found = self.take(range.start.max(stack.live.start)..range.end.min(stack.live.end));
            found.retain(|&(_, word, block)| !self.program.is_half_a_pointer(word, block));
            let function = found.first().and_then(|_| self.frame_label(pc?));
            let label = self.graph.label(&function.unwrap_or_default(), Strength::Stray);
            for (_, word, block) in found {
                let edge = Edge { target: block.into(), label };
                self.graph.add_stray_root_edge(root, edge, self.program.may_be_number(word, block));
            }
        }
        let label = self.graph.label("in registers", Strength::Stray);
        let registers = stack.registers.general.iter().flatten().chain(stack.registers.vector.iter().flatten());
        for block in registers.filter_map(|&word| self.program.blocks.find(word)) {
            self.graph.add_root_edge(root, block, label);
        }
    }
}
