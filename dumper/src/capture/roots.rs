//! Roots found without debug info: data by symbol, thread-locals, stacks, registers, and mappings nobody explains.

use super::threads::Stack;
use super::{Names, Program, Regions, edge};
use crate::debuginfo::display::simplify;
use crate::process::{Address, BlockId, Module, Ranges, arch, demangle};
use heapstats_format::{CodeRegion, Strength};
use rustc_hash::FxHashSet;
use std::ops::Range;

/// How many pointers in a module's unnamed data get their address as a label.
const MOST_OFFSETS: usize = 500;

struct Scan<'a> {
    program: &'a Program<'a>,
    claimed: Ranges,
    names: &'a mut Names,
}

/// Scans all that is not `claimed`. Returns the blocks that hold thread-locals, whose words now belong to roots.
pub fn add_all(program: &Program, regions: &Regions, claimed: Ranges, names: &mut Names) -> FxHashSet<BlockId> {
    let mut scan = Scan { program, claimed, names };
    program.modules.0.iter().for_each(|module| scan.module_data(module));
    let mut tls_blocks = FxHashSet::default();
    for stack in program.stacks {
        for (index, module) in program.modules.0.iter().enumerate() {
            if let Some(start) =
                program.tls.block(program.memory, program.modules, index, stack.registers.thread_pointer)
            {
                let range = start..start.saturating_add(module.tls.map_or(0, |(size, _)| size));
                tls_blocks.extend(
                    program.blocks.find(start).filter(|&block| program.blocks.range(block).end <= range.end + 4096),
                );
                if regions.malloc_library == Some(index) {
                    scan.claimed.claim(range.clone());
                }
                scan.thread_locals(module, range, stack);
            }
        }
        scan.stack(stack);
    }
    // Only now, because the kernel may have merged several stacks into one mapping.
    program.stacks.iter().for_each(|stack| _ = scan.claimed.claim(stack.dead.clone()));
    for (range, mapping) in regions.unexplained(program) {
        let name = match mapping.path.to_string_lossy() {
            name if name.is_empty() => "anonymous mappings".into(),
            name => format!("mapping {name}"),
        };
        scan.whole(range, name, "mapping", "", Strength::Stray);
    }
    tls_blocks
}

impl Scan<'_> {
    /// The pointers in the unclaimed parts of `range`, as (where, to where, into what). Claims the range.
    fn take(&mut self, range: Range<Address>) -> Vec<(Address, u64, BlockId)> {
        let mut found = Vec::new();
        for part in self.claimed.claim(range) {
            self.program.guess(part, |address, word, block| found.push((address, word, block)));
        }
        found
    }

    fn whole(&mut self, range: Range<Address>, name: String, kind: &str, label: &str, strength: Strength) {
        let (root, label) = (self.names.root(name, kind, ""), self.names.label(label, strength));
        for part in self.claimed.claim(range) {
            self.program.guess(part, |_, _, block| self.names.add_edge(root, edge(block, label)));
        }
    }

    fn module_data(&mut self, module: &Module) {
        let (mut offsets, mut last) = (0, None);
        let guessed = self.names.label("", Strength::Guessed);
        for (address, word, block) in
            module.writable.iter().flat_map(|range| self.take(range.clone())).collect::<Vec<_>>()
        {
            // glibc's bins point at chunk headers, which overlap the last bytes of the block before.
            let range = self.program.blocks.range(block);
            if module.is_libc() && word % 16 == 0 && word > range.start && word + 8 >= range.end {
                continue;
            }
            let symbol = module.symbol_at(address);
            let key = symbol.map(|symbol| symbol.range.start);
            let root = match last {
                Some((last_key, root)) if last_key == key => root,
                _ => {
                    let name =
                        symbol.map_or_else(|| format!("data of {}", module.name), |symbol| demangle(symbol.name));
                    self.names.root(name, "static", &module.name)
                }
            };
            last = Some((key, root));
            offsets += usize::from(symbol.is_none());
            let label = match symbol {
                _ if self.program.guessed(word).is_none() => self.names.label("", Strength::Stray),
                None if offsets <= MOST_OFFSETS => {
                    self.names.label(&format!("+{:#x}", address - module.bias), Strength::Guessed)
                }
                _ => guessed,
            };
            self.names.add_edge(root, edge(block, label));
        }
    }

    fn thread_locals(&mut self, module: &Module, range: Range<Address>, stack: &Stack) {
        let guessed = self.names.label("", Strength::Guessed);
        for (address, _, block) in self.take(range.clone()) {
            let symbol = module.symbols().thread_local_at(address - range.start);
            let name =
                symbol.map_or_else(|| format!("thread-locals of {}", module.name), |symbol| demangle(symbol.name));
            let root = self.names.root(format!("{name} ({})", stack.thread), "thread-local", &module.name);
            self.names.add_edge(root, edge(block, guessed));
        }
    }

    /// `in main`.
    fn function(&self, pc: Address) -> Option<String> {
        match (CodeRegion::at(&self.names.catalog.code, pc), self.program.modules.at(pc)) {
            (Some(region), _) => Some(format!("in {}", region.name)),
            (None, Some(module)) => Some(format!("in {}", simplify(&demangle(module.symbol_at(pc)?.name)))),
            (None, None) => Some(format!("{}{pc:x}", CodeRegion::UNNAMED_FRAME)),
        }
    }

    fn stack(&mut self, stack: &Stack) {
        let (record, name) =
            (arch::thread_record(stack.registers.thread_pointer), format!("stack of {}", stack.thread));
        self.whole(record, format!("pthread data ({})", stack.thread), "thread-local", "", Strength::Guessed);
        for frame in &stack.frames {
            let range = frame.stack.start.max(stack.live.start)..frame.stack.end.min(stack.live.end);
            let found = self.take(range);
            let function = found.first().and_then(|_| self.function(frame.pc));
            let label = self.names.label(&function.unwrap_or_default(), Strength::Stray);
            let root = self.names.root(name.clone(), "stack", "");
            found.into_iter().for_each(|(_, _, block)| self.names.add_edge(root, edge(block, label)));
        }
        self.whole(stack.live.clone(), name.clone(), "stack", "", Strength::Stray);
        let (root, label) = (self.names.root(name, "stack", ""), self.names.label("in registers", Strength::Stray));
        let registers = stack.registers.general.iter().flatten().chain(stack.registers.vector.iter().flatten());
        for block in registers.filter_map(|&word| self.program.blocks.find(word)) {
            self.names.add_edge(root, edge(block, label));
        }
    }
}
