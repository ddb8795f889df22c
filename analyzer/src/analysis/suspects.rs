//! The few things in a heap that deserve the first lines of a report.

use super::Analysis;
use super::holders::Kind;
use super::paths::{Frame, FrameId};
use super::steps::CYCLE;

const MOST_SUSPECTS: usize = 3;
/// Nothing smaller is anyone's memory problem.
const LEAST_BYTES: u64 = 1 << 20;
/// The share of the heap, in percent, from which held memory stands out.
const HELD_PERCENT: u64 = 20;
/// Leaked and spare bytes do no work, so they stand out sooner.
const WASTED_PERCENT: u64 = 5;
const MANY_INSTANCES: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    /// Retained size flows down to this frame and stops or fans out.
    Accumulation,
    /// Instances of this frame's type, all over the heap, add up; this frame has the most.
    ManySmall,
    Leak,
    LeakedCycles,
    SpareCapacity,
}

pub struct Suspect {
    pub finding: Finding,
    pub frame: FrameId,
    pub bytes: u64,
    pub count: u64,
}

pub fn find(analysis: &Analysis) -> Vec<Suspect> {
    let frames = &analysis.paths.frames;
    let threshold = |percent: u64| (analysis.bytes() / 100 * percent).max(LEAST_BYTES);
    let mut suspects = Vec::new();
    for &top in &analysis.paths.tops {
        let frame = &frames[top as usize];
        if analysis.holders.list[frame.subject as usize].kind != Kind::Unreachable {
            accumulations(frames, top, threshold(HELD_PERCENT), &mut suspects);
        } else if frame.bytes >= threshold(WASTED_PERCENT) && !analysis.graph.catalog.info.is_collected() {
            let (id, largest) = (frame.children[0], &frames[frame.children[0] as usize]);
            let finding = if largest.step == CYCLE { Finding::LeakedCycles } else { Finding::Leak };
            suspects.push(Suspect { finding, frame: id, bytes: frame.bytes, count: largest.count });
        }
    }
    suspects.extend(many_small(analysis, threshold(HELD_PERCENT), &suspects));
    let most_spare = (0..).zip(frames).max_by_key(|(_, frame)| frame.spare_bytes);
    if let Some((id, frame)) = most_spare.filter(|(_, frame)| frame.spare_bytes >= threshold(2 * WASTED_PERCENT)) {
        suspects.push(Suspect {
            finding: Finding::SpareCapacity,
            frame: id,
            bytes: frame.spare_bytes,
            count: frame.count,
        });
    }
    suspects.sort_by_key(|suspect| std::cmp::Reverse(suspect.bytes));
    suspects.truncate(MOST_SUSPECTS);
    suspects
}

fn accumulations(frames: &[Frame], top: FrameId, least: u64, suspects: &mut Vec<Suspect>) {
    let bytes = |id: FrameId| frames[id as usize].bytes;
    let mut pending: Vec<FrameId> = Some(top).into_iter().filter(|&top| bytes(top) >= least).collect();
    while let Some(id) = pending.pop() {
        let frame = &frames[id as usize];
        // The fields of one object are separate questions. Among many objects, only a field that explains them is.
        let enough = if frame.count <= 1 { least } else { frame.bytes / 3 * 2 };
        let mut below: Vec<FrameId> = frame.children.iter().copied().filter(|&child| bytes(child) >= enough).collect();
        if below.iter().map(|&child| bytes(child)).sum::<u64>() < frame.bytes / 2 {
            below.clear();
            suspects.push(Suspect {
                finding: Finding::Accumulation,
                frame: id,
                bytes: frame.bytes,
                count: frame.count,
            });
        }
        pending.extend(below);
    }
}

fn many_small(analysis: &Analysis, least: u64, found: &[Suspect]) -> Option<Suspect> {
    let (frames, rows) = (&analysis.paths.frames, &analysis.types.rows);
    let mut explained = vec![false; frames.len()];
    found.iter().for_each(|suspect| explained[suspect.frame as usize] = true);
    // By type: unexplained bytes and objects, and the frame with the most of them.
    let mut totals: Vec<(u64, u64, Option<FrameId>)> = vec![(0, 0, None); rows.len()];
    for (id, frame) in (0..).zip(frames) {
        let Some(parent) = frame.parent else { continue };
        explained[id as usize] |= explained[parent as usize];
        if !explained[id as usize] {
            let (bytes, count, largest) = &mut totals[frame.subject as usize];
            (*bytes, *count) = (*bytes + frame.own_bytes, *count + frame.count);
            if largest.is_none_or(|other| frames[other as usize].own_bytes < frame.own_bytes) {
                *largest = Some(id);
            }
        }
    }
    let (bytes, count, frame) = totals.into_iter().filter(|&(_, count, _)| count >= MANY_INSTANCES).max()?;
    (bytes >= least).then_some(Suspect { finding: Finding::ManySmall, frame: frame?, bytes, count })
}
