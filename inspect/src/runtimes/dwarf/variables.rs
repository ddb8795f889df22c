//! Statics, thread-locals and locals as roots. Only those that point into the heap have their types read.

use super::paths::Path;
use super::walk::{Site, Source, Trust, Walk};
use crate::debuginfo::{Context, Die, Entry};
use crate::graph::RootId;
use crate::process::{Address, Ranges, Width};
use crate::program::Stack;
use gimli::constants::DW_TAG_pointer_type;
use rustc_hash::FxHashSet;

/// Makes roots of the statics and thread-locals, and claims their memory.
pub fn scan_statics(walk: &mut Walk, claimed: &mut Ranges) {
    let (program, index) = (walk.program, &walk.plans.info.index);
    let context = Context { memory: program.memory, frame: None, frame_base: None, tls: None };
    let pointers_in = |claimed: &Ranges, range| {
        let mut found = Vec::new();
        for part in claimed.gaps_in(range) {
            program
                .memory
                .for_each_word(part, |address, word| found.extend(program.leads_to_object(word).then_some(address)));
        }
        found
    };
    let mut seen = FxHashSet::default();
    for range in program.modules.iter().flat_map(|module| &module.writable) {
        for address in pointers_in(claimed, range.clone()) {
            let variable = index.statics[..index.statics.partition_point(|&(start, _)| start <= address)].last();
            if let Some(&(_, die)) = variable.filter(|&&(start, die)| start >= range.start && seen.insert(die)) {
                scan_static(walk, die, context, None, claimed);
            }
        }
    }
    for stack in program.stacks {
        seen.clear();
        for (id, _) in program.modules.with_ids() {
            let Some(block) = program.process.thread_locals(id, stack.registers.thread_pointer) else { continue };
            for address in pointers_in(claimed, block.clone()) {
                let earlier = index.thread_locals.partition_point(|&(key, _)| key <= (id, address - block.start));
                let variable = index.thread_locals[..earlier].last();
                if let Some(&(_, die)) = variable.filter(|&&((owner, _), die)| owner == id && seen.insert(die)) {
                    scan_static(walk, die, Context { tls: Some(block.start), ..context }, Some(stack), claimed);
                }
            }
        }
    }
}

/// Makes a root of the static at `die`, or of the thread-local if `stack` says whose it is.
fn scan_static(walk: &mut Walk, die: Die, context: Context, stack: Option<&Stack>, claimed: &mut Ranges) -> Option<()> {
    let info = walk.plans.info;
    let variable = info.entry(die)?;
    let plan = walk.plans.plan_of(variable.type_die?);
    let steps = walk.plans.hinted_variable(&variable).unwrap_or(plan.steps);
    // Numbers of 32 bits too often look like addresses to be worth a guess.
    let found =
        info.read_variable(die, plan.size, context).filter(|_| !steps.is_empty() || info.width == Width::Narrow)?;
    found.ranges.into_iter().for_each(|range| claimed.insert(range));
    let root = match (stack, info.shown_name(&variable)) {
        (Some(stack), name) => add_root(walk, stack.root_name(&name), "thread-local", &variable, Some(stack)),
        (None, name) => add_root(walk, name, "static", &variable, None),
    };
    if info.is_users(&variable) {
        walk.graph.mark_users_root(root);
    }
    walk.scan(steps, &found.bytes, Site { source: Source::Static(root), path: Path::EMPTY, trust: Trust::Certain });
    Some(())
}

fn add_root(walk: &mut Walk, name: String, kind: &str, variable: &Entry, stack: Option<&Stack>) -> RootId {
    let info = walk.plans.info;
    let root = walk.graph.root(name, kind, &info.source_location(variable), stack.map(|stack| stack.id));
    walk.graph.set_root_type(root, variable.type_die.map(|die| info.type_name(die)).unwrap_or_default());
    root
}

/// Makes roots of the locals, in the order in which they may claim to own: a value moves into calls and into later
/// variables.
pub fn scan_locals(walk: &mut Walk) {
    let (program, info) = (walk.program, walk.plans.info);
    let mut explained = Ranges::default();
    for stack in program.stacks.iter().rev() {
        for frame in &stack.frames {
            let Some(scope) = info.scope_at(frame.pc) else { continue };
            let mut context = Context { memory: program.memory, frame: Some(frame), frame_base: None, tls: None };
            context.frame_base = info.frame_base(scope.function, context);
            for &(die, function) in scope.variables.iter().rev() {
                scan_local(walk, die, function, context, stack, &mut explained);
            }
        }
    }
    // The optimiser often keeps a reference to a variable, and drops the variable.
    while let Some((site, ty, address)) = walk.locals.on_stacks.pop() {
        let plan = walk.plans.plan(ty);
        let is_new =
            |_: &&[u8]| !explained.contains(address) && !explained.claim(address..address + plan.size).is_empty();
        if let Some(bytes) = program.memory.bytes(address, plan.size).filter(is_new) {
            walk.scan(plan.steps, bytes, site);
        }
    }
}

/// Makes a root of the local of `function` at `die`, if it points into the heap or at a stack.
fn scan_local(
    walk: &mut Walk,
    die: Die,
    function: Die,
    context: Context,
    stack: &Stack,
    explained: &mut Ranges,
) -> Option<()> {
    let (program, info) = (walk.program, walk.plans.info);
    let variable = info.entry(die)?;
    let found = info.read_variable(die, info.size_of(variable.type_die?)?, context)?;
    let on_stack = |address: Address| program.stacks.iter().any(|stack| stack.live.contains(&address));
    let mut words =
        (0..found.bytes.len() as u64).step_by(walk.word_size() as usize).map(|at| walk.word(&found.bytes, at));
    // A function's statics are in its scope too. And a value that lies in a block is that block's.
    let is_local = found.ranges.iter().all(|range| on_stack(range.start));
    if !is_local || !words.any(|word| program.leads_to_object(word) || on_stack(word)) {
        return None;
    }
    let start = found.ranges.first().map(|range| range.start);
    found.ranges.into_iter().for_each(|range| explained.insert(range));
    let own_name = if variable.name.is_empty() { "_" } else { variable.name };
    let function = info.entry(function)?;
    let name = stack.root_name(&format!("{}::{own_name}", info.shown_name(&function)));
    let root = add_root(walk, name, "local", &variable, Some(stack));
    if info.is_users(&function) {
        walk.graph.mark_users_root(root);
    }
    walk.locals.starts.extend(start.map(|start| (root, start)));
    let is_pointer = |die| info.resolve(die).is_some_and(|it| it.tag == DW_TAG_pointer_type);
    if function.name.starts_with("call_once") && variable.type_die.is_some_and(is_pointer) {
        walk.locals.called_closures.extend(program.blocks.find(walk.word(&found.bytes, 0)).map(|block| (block, root)));
    }
    let site = Site { source: Source::Local(root), path: Path::EMPTY, trust: Trust::Stale };
    let steps = walk.plans.plan_of(variable.type_die?).steps;
    walk.scan(steps, &found.bytes, site);
    Some(())
}
