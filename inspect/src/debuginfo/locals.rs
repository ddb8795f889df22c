//! The variables that are in scope at an instruction.

use super::{DebugInfo, Die};
use crate::process::Address;
use gimli::constants::*;

const DEEPEST: usize = 512;

/// The variables that are in scope at one instruction.
pub struct Scope {
    /// The function that has the frame.
    pub function: Die,
    /// The functions that are running in it by having been inlined, outermost first.
    pub inlined: Vec<Die>,
    /// Each variable with the function that it belongs to, which may have been inlined. Outermost first.
    pub variables: Vec<(Die, Die)>,
}

impl<'a> DebugInfo<'a> {
    /// The scope at the instruction `pc`, if debug info describes its function.
    #[allow(non_upper_case_globals)]
    pub fn scope_at(&self, pc: Address) -> Option<Scope> {
        let function = self.index.functions_at(pc).next()?;
        let (unit, pc) = (self.unit(function)?, pc.wrapping_sub(self.units[function.unit as usize].bias));
        let (mut variables, mut inlined, mut blocks) = (Vec::new(), Vec::new(), vec![(function, function)]);
        for _ in 0..DEEPEST {
            let Some((block, owner)) = blocks.pop() else { break };
            self.for_each_child(block, |child, raw| match raw.tag() {
                DW_TAG_variable | DW_TAG_formal_parameter => variables.push((child, owner)),
                tag @ (DW_TAG_lexical_block | DW_TAG_inlined_subroutine) => {
                    let Ok(mut ranges) = unit.die_ranges(raw) else { return };
                    if std::iter::from_fn(|| ranges.next().ok()?).any(|range| (range.begin..range.end).contains(&pc)) {
                        inlined.extend((tag == DW_TAG_inlined_subroutine).then_some(child));
                        blocks.push((child, if tag == DW_TAG_lexical_block { owner } else { child }));
                    }
                }
                _ => {}
            });
        }
        Some(Scope { function, inlined, variables })
    }
}
