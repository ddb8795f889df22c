//! Who shares what no single root retains.
//!
//! An edge into a subtree of the dominator tree always leads to the subtree's head, so the children of the top
//! form a small graph of their own. Sets of roots flow through it as bit masks, 64 roots at a time, over its
//! strongly connected components.

use super::dominators::TOP;
use super::tree::{Place, Tree};
use crate::graph::{Bits, Graph, batches, raw};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// Edges times passes that may be spent before the smaller roots are left out.
const WORK_BUDGET: usize = 100_000_000;

/// The graph among the children of the top, with its components.
pub struct Quotient {
    /// The children of the top, but for the leaked one. A vertex is a position in here.
    pub heads: Vec<Place>,
    offsets: Vec<u32>,
    targets: Vec<u32>,
    component: Vec<u32>,
    /// The vertices, with every component before those that it leads to.
    order: Vec<u32>,
}

/// Who shares each head that is not a root.
pub struct Sharing {
    /// By vertex; 0 for roots.
    pub group_of: Vec<u32>,
    /// Each group is an earlier group and some more roots. Group 0 is empty.
    groups: Vec<(u32, usize, u64)>,
    /// The vertices that got a bit of their own, in the order of their bits.
    traced: Vec<u32>,
    /// By vertex: the shared bytes that a root leads to, unless it was left out.
    pub reached_bytes: FxHashMap<u32, Option<u64>>,
}

impl Quotient {
    pub fn new(graph: &Graph, tree: &Tree) -> Self {
        let heads: Vec<Place> = tree.children(TOP).take_while(|&place| place != tree.leaked()).collect();
        let mut quotient =
            Self { offsets: vec![0; heads.len() + 1], heads, targets: vec![], component: vec![], order: vec![] };
        if quotient.heads.len() > graph.roots().len() {
            quotient.find_edges(graph, tree);
        }
        quotient.find_components();
        quotient
    }

    fn find_edges(&mut self, graph: &Graph, tree: &Tree) {
        let (mut is_head, mut vertex_of) = (Bits::new(graph.node_count()), raw::zeroed::<u32>(graph.node_count()));
        for (vertex, &place) in self.heads.iter().enumerate() {
            is_head.insert(tree.node[place as usize]);
            vertex_of[tree.node[place as usize] as usize] = vertex as u32;
        }
        let degrees = raw::atomic_u32(&mut self.offsets[1..]);
        let edges_from = |places: std::ops::Range<Place>| {
            let mut targets = Vec::new();
            let mut vertex = self.heads.partition_point(|&head| head <= places.start.max(1)) - 1;
            let (mut place, mut counted) = (places.start.max(1), 0);
            while place < places.end {
                let stop = tree.end[self.heads[vertex] as usize].min(places.end);
                let own = tree.node[self.heads[vertex] as usize];
                for place in place as usize..stop as usize {
                    if let Some(ahead) = tree.node[..tree.leaked() as usize].get(place..place + 17) {
                        graph.prefetch_offset(ahead[16]);
                        graph.prefetch_edges(ahead[8]);
                    }
                    for target in graph.held_by(tree.node[place]).filter(|&target| is_head.contains(target)) {
                        if target != own && !targets[counted.max(targets.len().saturating_sub(4))..].contains(&target) {
                            targets.push(target);
                        }
                    }
                }
                degrees[vertex].fetch_add((targets.len() - counted) as u32, std::sync::atomic::Ordering::Relaxed);
                (place, vertex, counted) = (stop, vertex + 1, targets.len());
            }
            targets.iter().map(|&target| vertex_of[target as usize]).collect::<Vec<u32>>()
        };
        let pieces: Vec<_> = batches(tree.leaked() as usize).into_par_iter().map(edges_from).collect();
        drop(vertex_of);
        self.targets = raw::with_capacity(pieces.iter().map(Vec::len).sum());
        pieces.into_iter().for_each(|piece| self.targets.extend(piece));
        (1..self.offsets.len()).for_each(|vertex| self.offsets[vertex] += self.offsets[vertex - 1]);
    }

    fn successors(&self, vertex: u32) -> &[u32] {
        &self.targets[self.offsets[vertex as usize] as usize..self.offsets[vertex as usize + 1] as usize]
    }

    /// Pearce's form of Tarjan's algorithm. `rank` holds a search index, then the least index reached, and at last
    /// a component's number; those count down from above every index.
    fn find_components(&mut self) {
        const MAY_LEAD: u32 = 1 << 31;
        let count = self.heads.len() as u32;
        let (mut rank, mut order) = (raw::zeroed::<u32>(count as usize), raw::with_capacity(count as usize));
        let (mut calls, mut open) = (Vec::<(u32, u32)>::new(), Vec::new());
        let (mut index, mut component) = (1, count);
        for start in 0..count {
            if rank[start as usize] == 0 {
                (rank[start as usize], index) = (index, index + 1);
                calls.push((start | MAY_LEAD, 0));
            }
            while let Some((flagged, edge)) = calls.last_mut() {
                let vertex = *flagged & !MAY_LEAD;
                if let Some(&next) = self.successors(vertex).get(*edge as usize) {
                    if rank[next as usize] == 0 {
                        (rank[next as usize], index) = (index, index + 1);
                        self.successors(next).iter().take(4).for_each(|&far| raw::prefetch(&rank, far as usize));
                        calls.push((next | MAY_LEAD, 0));
                        continue;
                    }
                    if rank[next as usize] < rank[vertex as usize] {
                        (rank[vertex as usize], *flagged) = (rank[next as usize], vertex);
                    }
                    *edge += 1;
                    continue;
                }
                let leads = *flagged & MAY_LEAD != 0;
                calls.pop();
                open.push(vertex);
                if leads {
                    let least = rank[vertex as usize];
                    while let Some(member) = open.pop_if(|&mut member| rank[member as usize] >= least) {
                        (rank[member as usize], index) = (component, index - 1);
                        order.push(member);
                    }
                    component -= 1;
                }
            }
        }
        rank.iter_mut().for_each(|rank| *rank -= component + 1);
        order.reverse();
        (self.component, self.order) = (rank, order);
    }

    /// Replaces the edges between vertices by those between components.
    fn condense(&mut self) -> Vec<(u32, u32)> {
        let component = &self.component;
        let mut last_source = vec![u32::MAX; self.component_count()];
        let mut edges = Vec::new();
        let mut add = |from: u32, to: u32| {
            if to != from && std::mem::replace(&mut last_source[to as usize], from) != from {
                edges.push((from, to));
            }
        };
        for &vertex in &self.order {
            self.successors(vertex).iter().for_each(|&next| add(component[vertex as usize], component[next as usize]));
        }
        (self.offsets, self.targets, self.order) = Default::default();
        edges
    }

    fn component_count(&self) -> usize {
        self.component.iter().max().map_or(0, |&last| last as usize + 1)
    }

    /// Traces the roots through the components, the largest first, and all of them if `every_root`.
    pub fn share(mut self, graph: &Graph, tree: &mut Tree, every_root: bool) -> (Vec<Place>, Sharing) {
        let is_root = |tree: &Tree, place: Place| graph.roots().contains(&tree.node[place as usize]);
        let vertices = 0..self.heads.len() as u32;
        let mut traced: Vec<u32> = vertices
            .filter(|&vertex| is_root(tree, self.heads[vertex as usize]) && !self.successors(vertex).is_empty())
            .collect();
        let edges = self.condense();
        tree.weigh(graph);
        traced.sort_by_key(|&vertex| std::cmp::Reverse(tree.retained(self.heads[vertex as usize])));
        let mut bytes = vec![0; self.component_count()];
        for (&place, &component) in self.heads.iter().zip(&self.component) {
            bytes[component as usize] += tree.retained(place);
        }
        let passes =
            if every_root { usize::MAX / 64 } else { (WORK_BUDGET / (edges.len() + 4 * bytes.len() + 1)).max(2) };
        let left_out = traced.split_off(traced.len().min(passes * 64));
        let mut sharing =
            Sharing { group_of: vec![0; bytes.len()], groups: vec![(0, 0, 0)], traced, reached_bytes: <_>::default() };
        let spread = |seeds: &mut dyn Iterator<Item = (&u32, u64)>| {
            let mut masks = vec![0u64; bytes.len()];
            let seeds: Vec<_> = seeds.map(|(&vertex, bit)| (self.component[vertex as usize] as usize, bit)).collect();
            seeds.iter().for_each(|&(component, bit)| masks[component] = bit);
            edges.iter().for_each(|&(from, to)| masks[to as usize] |= masks[from as usize]);
            seeds.iter().for_each(|&(component, _)| masks[component] = 0);
            masks
        };
        for (pass, roots) in sharing.traced.clone().chunks(64).enumerate() {
            let masks = spread(&mut roots.iter().zip((0..64).map(|bit| 1 << bit)));
            let by_mask = sharing.refine(pass, &masks, &bytes);
            for (bit, &root) in roots.iter().enumerate() {
                let reached = by_mask.iter().filter(|(mask, _)| mask >> bit & 1 != 0).map(|(_, bytes)| bytes).sum();
                sharing.reached_bytes.insert(root, Some(reached));
            }
        }
        if !left_out.is_empty() {
            sharing.refine(passes, &spread(&mut left_out.iter().map(|vertex| (vertex, 1))), &bytes);
            sharing.reached_bytes.extend(left_out.into_iter().map(|root| (root, None)));
        }
        sharing.group_of = self.component.iter().map(|&component| sharing.group_of[component as usize]).collect();
        (self.heads, sharing)
    }
}

impl Sharing {
    /// Splits the groups by one more pass's masks, and returns each new group's mask and bytes.
    fn refine(&mut self, pass: usize, masks: &[u64], bytes: &[u64]) -> Vec<(u64, u64)> {
        let (first, mut found, mut sums) = (self.groups.len(), FxHashMap::default(), Vec::new());
        for ((group, &mask), &bytes) in
            self.group_of.iter_mut().zip(masks).zip(bytes).filter(|((_, mask), _)| **mask != 0)
        {
            *group = *found.entry((*group, mask)).or_insert_with(|| {
                self.groups.push((*group, pass, mask));
                sums.push((mask, 0));
                self.groups.len() as u32 - 1
            });
            sums[*group as usize - first].1 += bytes;
        }
        sums
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// A group's vertices, largest first, and whether roots that were left out belong to it too.
    pub fn members(&self, mut group: u32) -> (Vec<u32>, bool) {
        let mut bits = Vec::new();
        while group != 0 {
            let (earlier, pass, mask) = self.groups[group as usize];
            bits.extend((0..64).rev().filter(|bit| mask >> bit & 1 != 0).map(|bit| pass * 64 + bit));
            group = earlier;
        }
        let members: Vec<u32> = bits.iter().rev().filter_map(|&bit| self.traced.get(bit).copied()).collect();
        let more = members.len() < bits.len();
        (members, more)
    }
}
