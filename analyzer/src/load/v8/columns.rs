//! The `nodes` and `edges` arrays, straight into the graph's columns.

use super::json::Scanner;
use super::meta::{EdgeKind, MAX_FIELDS, Meta};
use super::numbers::{Numbers, records};
use crate::graph::{Ids, LargeSizes, Node, Objects, Sizes, raw, take_front};
use anyhow::{Context, Result, bail, ensure};
use heapstats_format::MAX_BYTES;
use std::sync::atomic::Ordering::Relaxed;

/// The low bits of an entry of [`EdgeColumns::labels`], which hold the edge's kind.
pub const KIND_BITS: u32 = 3;

/// The fields of the snapshot's nodes.
pub struct NodeColumns {
    /// Each node's id and size.
    pub objects: Objects,
    /// Where each node's edges start, and after the last where they end.
    pub offsets: Vec<u32>,
    /// Each node's position in the meta's kinds.
    pub kinds: Vec<u8>,
    /// Each node's position in the strings.
    pub names: Vec<u32>,
    /// Each node's state in the DOM, or 0.
    pub states: Vec<u8>,
}

impl NodeColumns {
    /// Parses the array that `scanner` stands at.
    pub fn read(scanner: &mut Scanner, meta: &Meta) -> Result<Self> {
        let ([count, fields], [kind, name, id, size, degree]) = (meta.nodes, meta.node_fields);
        let (mut sizes, mut names, mut offsets) =
            (raw::zeroed(count), raw::zeroed(count), raw::zeroed::<u32>(count + 1));
        let (mut kinds, mut states) = (raw::zeroed::<u8>(count), raw::zeroed::<u8>(count));
        let (mut rest_of_sizes, mut rest_of_u32s) = (&mut sizes[..], [&mut names[..], &mut offsets[1..]]);
        let mut rest_of_u8s = [&mut kinds[..], &mut states[..]];
        let claim = |length| {
            let first = (count - rest_of_u32s[0].len()) as Node;
            (
                first,
                take_front(&mut rest_of_sizes, length),
                rest_of_u32s.each_mut().map(|rest| take_front(rest, length)),
                rest_of_u8s.each_mut().map(|rest| take_front(rest, length)),
            )
        };
        let parts = records(
            scanner,
            meta.nodes,
            claim,
            |(first, sizes, [names, degrees], [kinds, states]), mut numbers: Numbers| {
                let (mut record, mut ids, mut large) =
                    ([0; MAX_FIELDS], Vec::with_capacity(sizes.len()), LargeSizes::default());
                for index in 0..sizes.len() {
                    numbers.fill(&mut record[..fields])?;
                    ensure!(
                        record[kind] < meta.node_kinds.len() as u64 && (record[name] | record[degree]) >> 32 == 0,
                        "a node is impossible"
                    );
                    (kinds[index], names[index], degrees[index]) =
                        (record[kind] as u8, record[name] as u32, record[degree] as u32);
                    sizes[index] = Sizes::narrow(first + index as Node, record[size], &mut large);
                    if let Some(state @ 1..) = meta.detachedness.map(|field| record[field] & 3) {
                        states[index] = state as u8;
                    }
                    ids.push(record[id]);
                }
                Ok((Ids::pack(first, &ids), large))
            },
        )?;
        let mut objects = Objects { sizes: Sizes { small: sizes, ..Sizes::default() }, ..Objects::default() };
        for (ids, large) in parts {
            objects.ids.append(ids);
            objects.sizes.large.extend(large);
        }
        ensure!(
            objects.sizes.large.values().fold(0u64, |sum, &size| sum.saturating_add(size)) <= MAX_BYTES,
            "a size is impossible"
        );
        for node in 0..count {
            offsets[node + 1] = offsets[node].checked_add(offsets[node + 1]).context("its edges do not add up")?;
        }
        Ok(Self { objects, offsets, kinds, names, states })
    }
}

/// The fields of the snapshot's edges.
pub struct EdgeColumns {
    /// Each edge's target.
    pub targets: Vec<u32>,
    /// Each edge's name and kind, until `labels::assign` replaces them with its label.
    pub labels: Vec<u32>,
    /// For each string, a bit for each kind of edge that has it for a name.
    pub used: Vec<u8>,
}

impl EdgeColumns {
    /// The position in the strings of the name of `edge`, if it is of that `kind` and has no label yet.
    #[inline]
    pub fn name_if(&self, edge: usize, kind: EdgeKind) -> Option<u32> {
        (self.labels[edge] % (1 << KIND_BITS) == kind as u32).then_some(self.labels[edge] >> KIND_BITS)
    }

    /// Parses the array that `scanner` stands at.
    pub fn read(scanner: &mut Scanner, meta: &Meta) -> Result<Self> {
        let ([count, fields], [kind, name, target]) = (meta.edges, meta.edge_fields);
        let (mut targets, mut labels) = (raw::zeroed(count), raw::zeroed(count));
        // A string takes at least three bytes.
        let mut used = raw::zeroed((scanner.input.len() / 3).min(1 << (32 - KIND_BITS)));
        let (marks, mut rest) = (raw::atomic_u8(&mut used), [&mut targets[..], &mut labels[..]]);
        let claim = |length| rest.each_mut().map(|rest| take_front(rest, length));
        let [nodes, stride] = meta.nodes.map(|number| number as u64);
        // A multiplication by this divides by the stride, exactly for each multiple that is in range.
        let inverse = (1u64 << 58).div_ceil(stride);
        let lasts = records(scanner, meta.edges, claim, |[targets, labels], mut numbers: Numbers| {
            let (mut record, mut last) = ([0; MAX_FIELDS], 0);
            for (to, label) in targets.iter_mut().zip(labels) {
                // With a constant length the loop is unrolled.
                if fields == 3 {
                    numbers.fill(&mut record[..3])?
                } else {
                    numbers.fill(&mut record[..fields])?
                }
                let Some(&kind) = meta.edge_kinds.get(record[kind] as usize) else {
                    bail!("an edge is of no known type")
                };
                let name = record[name] * u64::from(!matches!(kind, EdgeKind::Element | EdgeKind::Hidden));
                let Some(mark) = marks.get(name as usize) else { bail!("an edge's name is missing") };
                if mark.load(Relaxed) >> kind as u8 & 1 == 0 {
                    mark.fetch_or(1 << kind as u8, Relaxed);
                    last = last.max(name as usize + 1);
                }
                let node = ((u128::from(record[target]) * u128::from(inverse)) >> 58) as u64;
                ensure!(node < nodes && node * stride == record[target], "an edge leads nowhere");
                (*to, *label) = (node as u32, (name as u32) << KIND_BITS | kind as u32);
            }
            Ok(last)
        })?;
        used.truncate(lasts.into_iter().max().unwrap_or(0));
        Ok(Self { targets, labels, used })
    }
}
