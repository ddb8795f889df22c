//! Who shares what no single root retains.
//!
//! An edge into a subtree of the dominator tree always leads to the subtree's head, so the children of the top
//! form a small graph of their own. Sets of roots flow through it as bit masks, 64 roots at a time, over its
//! strongly connected components.

use super::dominators::TOP;
use super::tree::{Place, Tree};
use crate::graph::{Bits, Graph, Node, Ranks, batches, raw};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// Edges times passes that may be spent before the smaller roots are left out.
const WORK_BUDGET: usize = 100_000_000;

/// The graph among the children of the top, with its components.
pub struct Quotient {
    /// The children of the top, but for the leaked one. They are called heads.
    heads: Vec<Place>,
    /// By head. Those in the knot are all vertex 0.
    vertex_of_head: Vec<u32>,
    offsets: Vec<u32>,
    targets: Vec<u32>,
    component: Vec<u32>,
    /// The vertices, with every component before those that it leads to.
    order: Vec<u32>,
}

/// Who shares each head that is not a root.
pub struct Sharing {
    /// By head; 0 for roots.
    pub group_of: Vec<u32>,
    /// Each group is an earlier group and some more roots. Group 0 is empty.
    groups: Vec<(u32, usize, u64)>,
    /// The heads that got a bit of their own, in the order of their bits.
    traced: Vec<u32>,
    /// By head: the shared bytes that a root leads to, unless it was left out.
    pub reached_bytes: FxHashMap<u32, Option<u64>>,
}

impl Quotient {
    pub fn new(graph: &Graph, tree: &Tree, knot: &Bits) -> Self {
        let heads: Vec<Place> = tree.children(TOP).take_while(|&place| place != tree.leaked()).collect();
        let mut vertices = 1;
        let number = |&head: &Place| {
            let is_apart = !knot.contains(tree.node[head as usize]);
            vertices += u32::from(is_apart);
            if is_apart { vertices - 1 } else { 0 }
        };
        let vertex_of_head = heads.iter().map(number).collect();
        let offsets = vec![0; vertices as usize + 1];
        let mut quotient = Self { heads, vertex_of_head, offsets, targets: vec![], component: vec![], order: vec![] };
        if quotient.heads.len() > graph.roots().len() {
            quotient.find_edges(graph, tree, knot);
        }
        quotient.find_components();
        quotient
    }

    fn find_edges(&mut self, graph: &Graph, tree: &Tree, knot: &Bits) {
        let (mut is_head, mut apart_places) = (Bits::new(graph.node_count()), Bits::new(tree.len()));
        let mut tied_places = Bits::new(tree.len());
        for (&head, &vertex) in self.heads.iter().zip(&self.vertex_of_head) {
            is_head.insert(tree.node[head as usize]);
            if vertex == 0 {
                (head..tree.end[head as usize]).for_each(|place| _ = tied_places.insert(place));
            } else {
                apart_places.insert(head);
            }
        }
        let apart = Ranks::new(apart_places);
        let vertex_of = |head: Node| if knot.contains(head) { 0 } else { 1 + apart.of(tree.place_of[head as usize]) };
        // The edges within vertex 0 are most of all edges, and say nothing.
        let exits = |node: Node, is_tied: bool| {
            graph
                .held_by(node)
                .filter(move |&target| !(is_tied && knot.contains(target)))
                .filter(|&target| is_head.contains(target))
        };
        // In the order of the nodes, which is the fast one.
        let has_exits = Bits::from_fn(graph.node_count(), |node| {
            exits(node, tied_places.contains(tree.place_of[node as usize])).next().is_some()
        });
        // Runs of edges from one vertex, as that vertex and the run's length; and their targets.
        let edges_from = |places: std::ops::Range<Place>| {
            let sources: Vec<Place> =
                places.filter(|&place| place != TOP && has_exits.contains(tree.node[place as usize])).collect();
            let (mut runs, mut targets) = (Vec::<(u32, u32)>::new(), Vec::new());
            let mut head = self.heads.partition_point(|&head| Some(&head) <= sources.first()).saturating_sub(1);
            for (index, &place) in sources.iter().enumerate() {
                if let Some(ahead) = sources.get(index..index + 17) {
                    graph.prefetch_offset(tree.node[ahead[16] as usize]);
                    graph.prefetch_edges(tree.node[ahead[8] as usize]);
                }
                head += self.heads[head + 1..].iter().take_while(|&&next| next <= place).count();
                let (vertex, own) = (self.vertex_of_head[head], tree.node[self.heads[head] as usize]);
                let mut length = runs.pop_if(|run| run.0 == vertex).map_or(0, |run| run.1 as usize);
                for target in exits(tree.node[place as usize], vertex == 0).filter(|&target| target != own) {
                    if !targets[targets.len() - length.min(8)..].contains(&target) {
                        targets.push(target);
                        length += 1;
                    }
                }
                runs.push((vertex, length as u32));
            }
            targets.iter_mut().for_each(|target| *target = vertex_of(*target));
            (runs, targets)
        };
        let pieces: Vec<_> = batches(tree.leaked() as usize).into_par_iter().map(edges_from).collect();
        pieces
            .iter()
            .flat_map(|(runs, _)| runs)
            .for_each(|&(vertex, length)| self.offsets[vertex as usize + 1] += length);
        let mut total = 0;
        self.offsets.iter_mut().for_each(|offset| (*offset, total) = (total, total + *offset));
        self.targets = raw::zeroed(total as usize);
        for (runs, targets) in pieces {
            let mut rest = &targets[..];
            for (vertex, length) in runs.into_iter().map(|(vertex, length)| (vertex, length as usize)) {
                let end = &mut self.offsets[vertex as usize + 1];
                self.targets[*end as usize..][..length].copy_from_slice(&rest[..length]);
                (*end, rest) = (*end + length as u32, &rest[length..]);
            }
        }
    }

    fn successors(&self, vertex: u32) -> &[u32] {
        &self.targets[self.offsets[vertex as usize] as usize..self.offsets[vertex as usize + 1] as usize]
    }

    /// Pearce's form of Tarjan's algorithm. `rank` holds a search index, then the least index reached, and at last
    /// a component's number; those count down from above every index.
    fn find_components(&mut self) {
        const MAY_LEAD: u32 = 1 << 31;
        let count = self.offsets.len() as u32 - 1;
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
        let heads = 0..self.heads.len() as u32;
        let mut traced: Vec<u32> = heads
            .filter(|&head| {
                is_root(tree, self.heads[head as usize])
                    && !self.successors(self.vertex_of_head[head as usize]).is_empty()
            })
            .collect();
        let edges = self.condense();
        let components = self.component_count();
        let mut component = std::mem::take(&mut self.vertex_of_head);
        component.iter_mut().for_each(|slot| *slot = self.component[*slot as usize]);
        tree.weigh(graph);
        traced.sort_by_key(|&head| std::cmp::Reverse(tree.retained(self.heads[head as usize])));
        let mut bytes = vec![0; components];
        for (&place, &component) in self.heads.iter().zip(&component) {
            bytes[component as usize] += tree.retained(place);
        }
        let passes =
            if every_root { usize::MAX / 64 } else { (WORK_BUDGET / (edges.len() + 4 * bytes.len() + 1)).max(2) };
        let left_out = traced.split_off(traced.len().min(passes * 64));
        let mut sharing =
            Sharing { group_of: vec![0; bytes.len()], groups: vec![(0, 0, 0)], traced, reached_bytes: <_>::default() };
        let spread = |seeds: &mut dyn Iterator<Item = (&u32, u64)>| {
            let mut masks = vec![0u64; bytes.len()];
            let seeds: Vec<_> = seeds.map(|(&head, bit)| (component[head as usize] as usize, bit)).collect();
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
            sharing.refine(passes, &spread(&mut left_out.iter().map(|head| (head, 1))), &bytes);
            sharing.reached_bytes.extend(left_out.into_iter().map(|root| (root, None)));
        }
        component.iter_mut().for_each(|slot| *slot = sharing.group_of[*slot as usize]);
        sharing.group_of = component;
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

    /// A group's heads, largest first, and whether roots that were left out belong to it too.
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
