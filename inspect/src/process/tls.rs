//! Where each thread keeps each module's thread-locals, from the tables of glibc or musl.

use super::{Address, Memory, Module, ModuleId, Modules, Snapshot, loader};
use std::collections::BTreeMap;
use std::ops::Range;

/// A larger size or alignment of a module's thread-locals is damage.
const LARGEST_BLOCK: u64 = 1 << 30;

/// Each module's slot in a thread's table of blocks, which glibc calls the DTV.
pub struct Slots(BTreeMap<ModuleId, u64>);

impl Slots {
    pub fn new(memory: &Memory, modules: &Modules) -> Self {
        // glibc tells debuggers where the number is. Without that: modules are numbered in the order of loading.
        let descriptor = modules.lookup(Module::is_glibc, "_thread_db_link_map_l_tls_modid");
        let offset = descriptor.and_then(|descriptor| Some(memory.word(descriptor + 4)? >> 32));
        let (mut slots, mut counted) = (BTreeMap::new(), 0);
        for link in loader::link_maps(memory, modules) {
            let module = memory.word(link.wrapping_add(16)).and_then(|dynamic| modules.id_at(dynamic));
            if let Some(id) = module.filter(|&id| modules[id].tls.is_some()) {
                counted += 1;
                let slot = offset.map_or(Some(counted), |offset| memory.word(link.wrapping_add(offset)));
                slots.extend(slot.map(|slot| (id, slot)));
            }
        }
        Self(slots)
    }

    /// One module's thread-locals in one thread, if the thread has any yet.
    pub fn block(
        &self,
        snapshot: &Snapshot,
        modules: &Modules,
        module: ModuleId,
        thread_pointer: Address,
    ) -> Option<Range<Address>> {
        let (memory, abi) = (&snapshot.memory, snapshot.abi());
        let (size, alignment) =
            modules[module].tls.filter(|&(size, alignment)| size.max(alignment) <= LARGEST_BLOCK)?;
        let start = if modules[module].is_program {
            (abi.main_tls)(thread_pointer, size, alignment)
        } else if modules.iter().any(Module::is_musl) {
            // Its table has the number of slots and then one word for each. On aarch64 its address ends the descriptor.
            let link = if abi.descriptor_follows_thread_pointer { 8 } else { -8 };
            let (table, &slot) = (memory.word(thread_pointer.wrapping_add_signed(link))?, self.0.get(&module)?);
            memory.word(table.wrapping_add(slot.wrapping_mul(8))).filter(|_| Some(slot) <= memory.word(table))?
        } else {
            let (table, &slot) = (memory.word(thread_pointer.wrapping_add(abi.dtv_offset))?, self.0.get(&module)?);
            let is_within = slot <= memory.word(table.wrapping_sub(16))?;
            let start = memory.word(table.wrapping_add(slot.wrapping_mul(16)));
            start.filter(|&start| is_within && start != 0 && start != u64::MAX)?
        };
        Some(start..start.saturating_add(size))
    }
}
