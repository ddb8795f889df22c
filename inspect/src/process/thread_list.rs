//! glibc's lists of thread descriptors, which give the thread pointer of a thread whose registers could not be read,
//! and the threads that have ended.

use super::{Address, Memory, Module, Modules, Snapshot};

const MOST_THREADS: usize = 1 << 20;
/// The loader puts the first thread's descriptor in a mapping that is no larger.
const LOADER_MAPPING: u64 = 1 << 20;

/// What glibc's `struct pthread` says of a thread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Descriptor {
    pub thread_pointer: Address,
    /// The thread's id in its own pid namespace. It is 0 or less once the thread has ended, or if it is unknown.
    pub tid: i32,
    /// Where the descriptor starts.
    pub start: Address,
    /// The head of the list that it is on.
    pub list: Address,
}

/// Fills in the thread pointers that the threads' registers lack, as far as memory tells them.
pub fn find_thread_pointers(snapshot: &mut Snapshot, modules: &Modules) {
    let known = Vec::from_iter(snapshot.threads.iter().filter_map(|thread| Some(thread.registers?.thread_pointer)));
    if !known.contains(&0) {
        return;
    }
    let mut descriptors = listed(snapshot, modules);
    // The kernel clears the id of a thread that ends.
    descriptors.retain(|descriptor| descriptor.tid > 0);
    if descriptors.is_empty() {
        descriptors.extend(unlisted(snapshot));
    }
    // Seen from outside the program's pid namespace, the threads have other ids.
    let ids_agree = descriptors.iter().any(|descriptor| descriptor.tid as u64 == snapshot.info.pid);
    descriptors.retain(|descriptor| !known.contains(&descriptor.thread_pointer));
    let mut unmatched = Vec::new();
    for thread in &mut snapshot.threads {
        let Some(registers) = thread.registers.as_mut().filter(|registers| registers.thread_pointer == 0) else {
            continue;
        };
        // The descriptor of any thread but the first is at the top of its stack.
        let stack = snapshot.mappings.iter().find(|mapping| mapping.range().contains(&registers.stack_pointer));
        let above = registers.stack_pointer..stack.map_or(0, |stack| stack.end);
        let is_own = |descriptor: &Descriptor| match ids_agree {
            true => descriptor.tid == thread.tid,
            false => above.contains(&descriptor.thread_pointer),
        };
        match descriptors.iter().position(is_own) {
            Some(position) => registers.thread_pointer = descriptors.remove(position).thread_pointer,
            None => unmatched.push(registers),
        }
    }
    if let ([registers], [descriptor], false) = (&mut unmatched[..], &descriptors[..], ids_agree) {
        registers.thread_pointer = descriptor.thread_pointer;
    }
}

/// The descriptors on the circular lists whose heads are in glibc's data, in order of address.
pub fn listed(snapshot: &Snapshot, modules: &Modules) -> Vec<Descriptor> {
    let (memory, abi) = (&snapshot.memory, snapshot.abi());
    let is_static = !modules.iter().any(Module::is_libc);
    let homes = modules.iter().filter(|module| module.is_glibc() || is_static && module.is_program);
    // On aarch64 the thread pointer is at the descriptor's end, and glibc tells debuggers how far that is.
    let size = modules.lookup(|module| module.is_glibc() || module.is_program, "_thread_db_sizeof_pthread");
    let size = size.and_then(|size| memory.word(size)).map_or(1792, |word| word & 0xffff);
    let descriptor_at = |links: Address, list: Address| {
        let start = links.checked_sub(abi.thread_list_offset).filter(|start| start % 16 == 0)?;
        let is_at_start = abi.descriptor_follows_thread_pointer;
        let thread_pointer = if is_at_start { start } else { start.checked_add(size)? };
        memory.word(memory.word(thread_pointer + abi.dtv_offset)?)?;
        let tid = memory.word(links + 16)? as i32;
        (!is_at_start || points_at_itself(memory, start)).then_some(Descriptor { thread_pointer, tid, start, list })
    };
    let next = |&links: &Address| memory.word(links).filter(|next| memory.word(next.wrapping_add(8)) == Some(links));
    let mut descriptors = Vec::new();
    for range in homes.flat_map(|module| &module.writable) {
        memory.for_each_word(range.clone(), |head, _| {
            let list = std::iter::successors(next(&head), next).take_while(|&links| links != head);
            descriptors.extend(list.take(MOST_THREADS).map_while(|links| descriptor_at(links, head)));
        });
    }
    descriptors.sort_unstable();
    descriptors.dedup_by_key(|descriptor| descriptor.start);
    descriptors
}

/// The descriptor of the only thread of a program without libpthread, which before glibc 2.34 is on no list.
fn unlisted(snapshot: &Snapshot) -> Option<Descriptor> {
    let anonymous = snapshot.mappings.iter().filter(|mapping| mapping.is_anonymous() && mapping.name().is_empty());
    let small = anonymous.filter(|mapping| mapping.writable && mapping.end - mapping.start <= LOADER_MAPPING);
    let mut places = small.flat_map(|mapping| mapping.range().step_by(64));
    let thread_pointer = places.find(|&place| points_at_itself(&snapshot.memory, place))?;
    Some(Descriptor { thread_pointer, tid: 0, start: thread_pointer, list: 0 })
}

/// Whether `address` starts as a descriptor does on x86-64: with its own address, twice.
pub fn points_at_itself(memory: &Memory, address: Address) -> bool {
    [0, 16].into_iter().all(|offset| memory.word(address.wrapping_add(offset)) == Some(address))
}
