//! Where each thread keeps each module's thread-locals, from glibc's tables.

use super::{Address, Memory, Module, Modules, arch};

const DT_DEBUG: u64 = 21;
const MOST_MODULES: usize = 100_000;

/// Each module's slot in a thread's table of blocks, by position in the modules.
pub struct Slots(Vec<Option<u64>>);

impl Slots {
    pub fn new(memory: &Memory, modules: &Modules) -> Self {
        // glibc tells debuggers where the number is. Without that: modules are numbered in the order of loading.
        let descriptor = modules.lookup(Module::is_glibc, "_thread_db_link_map_l_tls_modid");
        let offset = descriptor.and_then(|descriptor| Some(memory.word(descriptor + 4)? >> 32));
        let (mut slots, mut counted) = (vec![None; modules.0.len()], 0);
        for link in loaded(memory, modules) {
            let module = memory.word(link.wrapping_add(16)).and_then(|dynamic| modules.position(dynamic));
            if let Some(index) = module.filter(|&index| modules.0[index].tls.is_some()) {
                counted += 1;
                slots[index] = offset.map_or(Some(counted), |offset| memory.word(link.wrapping_add(offset)));
            }
        }
        Self(slots)
    }

    /// The start of one module's thread-locals in one thread, if the thread has any yet.
    pub fn block(&self, memory: &Memory, modules: &Modules, index: usize, thread_pointer: Address) -> Option<Address> {
        let (size, alignment) = modules.0[index].tls?;
        if modules.0[index].is_program {
            return Some(arch::main_tls(thread_pointer, size.min(1 << 40), alignment.min(1 << 40)));
        }
        let (table, slot) = (memory.word(thread_pointer.wrapping_add(arch::DTV_OFFSET))?, self.0[index]?);
        let within = slot <= memory.word(table.wrapping_sub(16))?;
        memory
            .word(table.wrapping_add(slot.wrapping_mul(16)))
            .filter(|&block| within && block != 0 && block != u64::MAX)
    }
}

/// The loader's `link_map` of each module.
fn loaded<'a>(memory: &'a Memory, modules: &Modules) -> impl Iterator<Item = Address> + 'a {
    let dynamic = modules.program().and_then(|program| program.dynamic);
    let entries = dynamic.into_iter().flat_map(|start| (start..).step_by(16));
    let mut entries = entries.map_while(|at| Some((memory.word(at).filter(|&tag| tag != 0)?, memory.word(at + 8)?)));
    let first = entries.find(|&(tag, _)| tag == DT_DEBUG).and_then(|(_, debug)| memory.word(debug.wrapping_add(8)));
    std::iter::successors(first, |&link| memory.word(link.wrapping_add(24)).filter(|&next| next != 0))
        .take(MOST_MODULES)
}
