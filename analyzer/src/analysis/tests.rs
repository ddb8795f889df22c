//! The analysis against petgraph and against the definitions, on random graphs.

use super::holders::HolderKind;
use super::*;
use crate::graph::Node;
use crate::graph::samples::{Sample, TYPES};
use heapstats_format::Strength::{self, *};
use heapstats_format::{Label, Type};
use std::collections::BTreeSet;

const OPTIONS: Options = Options { all_roots: false, on_stage: &|_| {} };

fn analyse(sample: &Sample) -> Analysis {
    Analysis::new(sample.graph(), OPTIONS)
}

/// What the chosen roots reach when `removed` is gone.
fn reached(sample: &Sample, roots: impl Fn(usize) -> bool, removed: Option<Node>) -> BTreeSet<Node> {
    let chosen = sample.roots.iter().enumerate().filter(|(index, _)| roots(*index));
    let mut stack: Vec<_> = chosen.flat_map(|(_, edges)| edges.clone()).collect();
    let mut seen = BTreeSet::new();
    while let Some((node, strength)) = stack.pop() {
        if strength != Weak && Some(node) != removed && seen.insert(node) {
            stack.extend(&sample.objects[node as usize].2);
        }
    }
    seen
}

fn weight<'a>(sample: &Sample, nodes: impl IntoIterator<Item = &'a Node>) -> u64 {
    nodes.into_iter().map(|&node| sample.objects[node as usize].0).sum()
}

fn retained(analysis: &Analysis, node: Node) -> u64 {
    analysis.tree.retained(analysis.tree.position(node))
}

fn by_holder(analysis: &Analysis) -> Vec<(&str, u64)> {
    analysis.holders.list().iter().map(|holder| (&*holder.name, holder.bytes)).collect()
}

#[test]
fn an_object_retains_what_its_removal_frees() {
    let (mut dominators, mut types_compared) = (0, 0);
    for seed in 0..400 {
        let sample = Sample::random(
            seed,
            40,
            &[[Owning, Guessed][seed as usize % 2], Weak, [Owning, Guessed][seed as usize % 2]],
        );
        let (analysis, live) = (analyse(&sample), reached(&sample, |_| true, None));
        let freed = |node| &live - &reached(&sample, |_| true, Some(node));
        for &node in &live {
            assert_eq!(retained(&analysis, node), weight(&sample, &freed(node)), "seed {seed}, object {node}");
            dominators += usize::from(freed(node).len() > 1);
        }
        assert_eq!(analysis.bytes() - analysis.tree.retained(analysis.tree.unreachable()), weight(&sample, &live));
        for type_id in (0..TYPES).filter(|_| live.len() == sample.objects.len()) {
            let instances = live.iter().filter(|&&node| sample.objects[node as usize].1 == type_id as u32);
            let below: BTreeSet<Node> = instances.flat_map(|&node| freed(node)).collect();
            assert_eq!(analysis.totals(TypeId(type_id as u32)).retained, weight(&sample, &below), "seed {seed}");
            types_compared += 1;
        }
    }
    assert!(dominators > 500 && types_compared > 40, "the samples are trivial: {dominators}, {types_compared}");
}

#[test]
fn roots_retain_reach_and_share_as_defined() {
    let mut shared_sets = 0;
    for seed in 0..1200 {
        let sample = Sample::random(seed, 60, &[Owning]);
        let (analysis, live) = (analyse(&sample), reached(&sample, |_| true, None));
        let reach: Vec<_> = (0..sample.roots.len()).map(|root| reached(&sample, |other| other == root, None)).collect();
        let holders_of = |node| (0..reach.len()).filter(|&root| reach[root].contains(node)).collect::<BTreeSet<_>>();
        let held_by = |roots: BTreeSet<usize>| weight(&sample, live.iter().filter(|node| holders_of(node) == roots));
        for holder in analysis.holders.list() {
            match &holder.kind {
                &HolderKind::Root { index, reachable } => {
                    assert_eq!(holder.bytes, held_by([index].into()), "seed {seed}");
                    assert_eq!(reachable, Some(weight(&sample, &reach[index])), "seed {seed}");
                }
                HolderKind::Shared(roots) => {
                    shared_sets += 1;
                    assert_eq!(holder.bytes, held_by(roots.iter().copied().collect()), "seed {seed}")
                }
                HolderKind::Unreachable => assert_eq!(holder.bytes, analysis.bytes() - weight(&sample, &live)),
            }
        }
        let listed =
            analysis.holders.list().iter().filter(|holder| matches!(holder.kind, HolderKind::Root { .. })).count();
        assert_eq!(listed, reach.iter().filter(|nodes| !nodes.is_empty()).count());
    }
    assert!(shared_sets > 1000, "the samples are trivial: {shared_sets}");
}

#[test]
fn dominators_agree_with_petgraph() {
    // The large ones span several ranges of numbers and batches of nodes.
    for (seed, max_objects) in (0..60).map(|seed| (seed, 2000)).chain([(101, 300_000), (102, 300_000)]) {
        let mut sample =
            Sample::with_degree(&mut fastrand::Rng::with_seed(seed), max_objects, 3 + seed as usize % 3, &[Owning]);
        // A few edges may all lead into dead ends.
        sample.roots.push((0..20).map(|node| (node, Owning)).collect());
        let (analysis, objects) = (analyse(&sample), sample.objects.len() as u32);
        let top = objects + sample.roots.len() as u32;
        let lists = sample.objects.iter().map(|object| &object.2).chain(&sample.roots);
        let edges = (0..).zip(lists).flat_map(|(from, edges)| edges.iter().map(move |&(to, _)| (from, to)));
        let edges = edges.chain((objects..=top).map(|root| (top, root)));
        let oracle = petgraph::algo::dominators::simple_fast(&petgraph::Graph::<(), ()>::from_edges(edges), top.into());
        let below_objects = |node: &u32| {
            oracle.immediate_dominator((*node).into()).is_some_and(|above| above.index() < objects as usize)
        };
        assert!((0..objects).filter(below_objects).count() > objects as usize / 10, "seed {seed} is trivial");
        let tree = &analysis.tree;
        for node in 0..objects {
            let position = tree.position(node);
            let ours = (position < tree.unreachable()).then(|| tree.node(tree.parent(position)).min(top));
            assert_eq!(ours, oracle.immediate_dominator(node.into()).map(|above| above.index() as u32), "seed {seed}");
        }
    }
}

#[test]
fn totals_are_conserved_and_strengths_lose_nothing() {
    let mut partly_live = 0;
    for seed in 0..1000 {
        let sample = Sample::random(seed, 60, &Strength::ALL);
        let analysis = analyse(&sample);
        let total: u64 = sample.objects.iter().map(|object| object.0).sum();
        assert_eq!(analysis.holders.bytes(|_| true), total, "seed {seed}");
        assert_eq!(analysis.types.ids().map(|id| analysis.totals(id).shallow).sum::<u64>(), total);
        assert_eq!(analysis.paths.iter().map(|(_, path)| path.own.bytes).sum::<u64>(), total);
        let live = weight(&sample, &reached(&sample, |_| true, None));
        assert_eq!(analysis.holders.bytes(|kind| *kind != HolderKind::Unreachable), live, "seed {seed}");
        partly_live += usize::from(0 < live && live < total);
    }
    assert!(partly_live > 500, "the samples are trivial: {partly_live}");
}

#[test]
fn every_object_has_one_home_below_something_that_holds_it() {
    let mut moved = 0;
    for seed in 0..1000 {
        let sample = Sample::random(seed, 60, if seed % 2 == 0 { &[Owning] } else { &Strength::ALL });
        let mut graph = sample.graph();
        // With a type for each object no two share a path, so the paths are a tree of objects.
        graph.nodes.catalog.types = (0..sample.objects.len()).map(|node| Type::named(node.to_string())).collect();
        (0..sample.objects.len()).for_each(|node| graph.nodes.objects.types.set(node, node as u32));
        // Many roots that differ only in their numbers would share a path.
        graph.nodes.catalog.roots.iter_mut().for_each(|root| root.type_name.clone_from(&root.name));
        let (analysis, edges) = Analysis::with_edges(graph, OPTIONS);
        let Analysis { tree, paths, placement, .. } = &analysis;
        let path_of = |node: Node| placement.of(tree.position(node));
        assert_eq!(paths.tops().iter().map(|&top| paths[top].bytes).sum::<u64>(), analysis.bytes(), "seed {seed}");
        for node in reached(&sample, |_| true, None) {
            let path = &paths[path_of(node)];
            assert_eq!((path.own.count, path.own.bytes), (1, sample.objects[node as usize].0), "seed {seed}");
            let mut holders = (0..edges.node_count() as Node).filter(|&from| edges.held_by(from).any(|to| to == node));
            assert!(holders.any(|holder| Some(path_of(holder)) == path.parent), "seed {seed}, object {node}");
            assert!(path.bytes >= retained(&analysis, node), "seed {seed}, object {node}");
            moved += path.own.joins;
        }
    }
    assert!(moved > 5000, "the samples are trivial: {moved}");
}

#[test]
fn sizes_of_every_width_add_up() {
    let sizes = [0, 8, 0xfffe, 0xffff, 0x1_0000, 0xffff_fffe, 0xffff_ffff, 1 << 32, 9 << 32];
    let mut huge_subtrees = 0;
    for seed in 0..200 {
        let (mut sample, mut random) = (Sample::random(seed, 30, &[Owning]), fastrand::Rng::with_seed(seed));
        sample.objects.iter_mut().for_each(|object| object.0 = sizes[random.usize(..sizes.len())]);
        let (analysis, live) = (analyse(&sample), reached(&sample, |_| true, None));
        for &node in &live {
            let freed = &live - &reached(&sample, |_| true, Some(node));
            assert_eq!(retained(&analysis, node), weight(&sample, &freed), "seed {seed}, object {node}");
            assert_eq!(analysis.tree.shallow(analysis.tree.position(node)), weight(&sample, &[node]));
            huge_subtrees += usize::from(freed.len() > 1 && weight(&sample, &freed) > u32::MAX.into());
        }
    }
    assert!(huge_subtrees > 100, "the samples are trivial: {huge_subtrees}");
}

#[test]
fn a_step_is_named_by_the_edge_from_the_dominator() {
    const FIELD: u32 = 0;
    const PART: u32 = 1;
    const NAMELESS: u32 = 2;
    let mut seen = std::collections::HashSet::new();
    for seed in 0..300 {
        let (mut graph, mut random) = (Sample::random(seed, 40, &[Owning]).graph(), fastrand::Rng::with_seed(seed));
        let part = Label { internal: true, ..Label::new("", Owning) };
        graph.nodes.catalog.labels = vec![Label::new(".field", Owning), part, Label::new("", Owning)];
        (0..graph.edges.count()).for_each(|edge| graph.edges.labels.set(edge, random.u32(FIELD..=NAMELESS)));
        let (Analysis { tree, steps, .. }, edges) = Analysis::with_edges(graph, OPTIONS);
        for position in (1..tree.unreachable().0).map(Position) {
            let (node, above) = (tree.node(position), tree.parent(position));
            let labels_from = |positions: std::ops::Range<u32>| -> Vec<u32> {
                let all =
                    positions.filter(|&from| from != position.0).flat_map(|from| edges.of(tree.node(Position(from))));
                all.filter(|&edge| edges.target(edge) == node).map(|edge| edges.labels.get(edge)).collect()
            };
            let labels = match above {
                Position::TOP => Vec::new(),
                _ => match labels_from(above.0..above.0 + 1) {
                    direct if !direct.is_empty() => direct,
                    _ => labels_from(1..tree.unreachable().0).into_iter().filter(|&label| label == PART).collect(),
                },
            };
            let step = &steps[steps.to(position)];
            assert_eq!(&*step.name == ".field", labels.contains(&FIELD), "seed {seed}");
            assert_eq!(step.is_part, !labels.contains(&FIELD) && labels.contains(&PART), "seed {seed}");
            seen.insert((step.name.clone(), step.is_part));
        }
    }
    assert_eq!(seen.len(), 3, "the samples lack a kind of step");
}

#[test]
fn untyped_blocks_keep_their_rows_however_many_there_are() {
    // A row for each root, past what one byte and two bytes can number.
    for count in [300, 70_000] {
        let objects = (0..count).map(|_| (8, 0, vec![])).collect();
        let mut graph = Sample { objects, roots: (0..count).map(|node| vec![(node, Owning)]).collect() }.graph();
        graph.nodes.catalog.types[0] = Type::default();
        let analysis = Analysis::new(graph, OPTIONS);
        for node in 0..count {
            let id = analysis.type_of(node);
            assert_eq!(
                (analysis.types.name(id), analysis.totals(id).count),
                (&*format!("8-byte block (root{node})"), 1)
            );
        }
    }
}

#[test]
fn freeing_the_edges_early_changes_no_result() {
    for seed in 0..200 {
        let sample = Sample::random(seed, 60, &Strength::ALL);
        let lean = analyse(&sample);
        let (whole, edges) = Analysis::with_edges(sample.graph(), OPTIONS);
        let paths = |analysis: &Analysis| -> Vec<_> {
            analysis.paths.iter().map(|(id, path)| (analysis.paths.whole_text(id), path.own.bytes)).collect()
        };
        assert_eq!((by_holder(&lean), paths(&lean)), (by_holder(&whole), paths(&whole)), "seed {seed}");
        assert_eq!(lean.edge_count, edges.count());
    }
}

#[test]
fn a_weaker_edge_takes_nothing_from_a_stronger_one() {
    for pair in Strength::ALL.windows(2) {
        let sample = Sample { objects: vec![(8, 0, vec![])], roots: vec![vec![(0, pair[1])], vec![(0, pair[0])]] };
        assert_eq!(by_holder(&analyse(&sample)), [("root1", 8)]);
    }
    // Even if the owner itself is only found by a guess, and later than the stale word.
    let objects = vec![(8, 0, vec![]), (16, 1, vec![(0, Owning)])];
    let sample = Sample { objects, roots: vec![vec![(0, Stray)], vec![(1, Stray)]] };
    assert_eq!(by_holder(&analyse(&sample)), [("root1", 24)]);
}

#[test]
fn without_roots_everything_is_unreachable() {
    let sample = Sample { roots: Vec::new(), ..Sample::random(1, 60, &Strength::ALL) };
    assert_eq!(by_holder(&analyse(&sample)), [("unreachable", sample.objects.iter().map(|object| object.0).sum())]);
}

#[test]
fn a_leaked_cycle_is_entered_on_the_cycle() {
    let objects = vec![(100, 0, vec![]), (8, 1, vec![(2, Owning), (0, Owning)]), (8, 1, vec![(1, Owning)])];
    let analysis = analyse(&Sample { objects, roots: vec![] });
    let entry = &analysis.paths[analysis.paths[analysis.paths.tops()[0]].children[0]];
    assert_eq!([&*entry.step.name, &*entry.kind.name], ["(cycle)", "Type1"]);
    assert_eq!(retained(&analysis, 1), 116);
}

#[test]
fn a_long_list_held_at_both_ends_is_one_path() {
    let count: Node = 500_000;
    let link = |node: Node| (5 << 30, 0, vec![(node.saturating_sub(1), Owning), ((node + 1).min(count - 1), Owning)]);
    let sample =
        Sample { objects: (0..count).map(link).collect(), roots: vec![vec![(0, Owning), (count - 1, Owning)]] };
    let analysis = analyse(&sample);
    assert_eq!(retained(&analysis, 0), 5 << 30);
    assert_eq!(analysis.paths.iter().map(|(_, path)| path.own.count).collect::<Vec<_>>(), [1, count.into()]);
}

/// A tangle of so many objects with six times as many in trees below it, of which one object has 70,000 if it is large.
///
/// With `copies` of 2, each edge to one of those trees is there twice. That changes nothing, but leaves no twigs.
fn bushy(seed: u64, tangle: u32, copies: usize) -> Graph {
    let (mut sample, mut random) = (Sample::random(seed, tangle, &Strength::ALL), fastrand::Rng::with_seed(seed));
    sample.roots.push(vec![(0, Owning)]);
    for index in 0..6 * tangle {
        let node = sample.objects.len() as Node;
        let parent = match random.u8(..4) {
            _ if tangle > 20_000 && index % 2 == 0 && index < 140_000 => 0,
            0 => random.u32(..node),
            _ => node - random.u32(1..4),
        };
        let strength = if random.u8(..50) == 0 { Weak } else { Strength::ALL[random.usize(..5)] };
        sample.objects[parent as usize].2.extend(vec![(node, strength); if strength == Weak { 1 } else { copies }]);
        sample.objects.push((random.u64(1..100), random.u32(..TYPES as u32), Vec::new()));
    }
    sample.graph()
}

#[test]
fn cutting_the_twigs_off_changes_no_result() {
    let mut cut = 0;
    for (seed, tangle) in (0..300).map(|seed| (seed, 40)).chain([(1, 50_000), (2, 50_000)]) {
        let has_twigs = [1, 2].map(|copies| Twigs::cut(&mut bushy(seed, tangle, copies)).is_some());
        assert!(!has_twigs[1] && (has_twigs[0] || tangle < 1000), "seed {seed}");
        cut += usize::from(has_twigs[0]);
        let [with, without] = [1, 2].map(|copies| {
            let (analysis, edges) = Analysis::with_edges(bushy(seed, tangle, copies), OPTIONS);
            let Analysis { tree, steps, .. } = &analysis;
            let of_node = |node: Node| {
                let at = tree.position(node);
                assert_eq!(tree.node(at), node);
                let held = BTreeSet::from_iter(edges.held_by(node));
                (tree.node(tree.parent(at)), tree.retained(at), tree.descendant_count(at), steps.to(at), held)
            };
            let totals = analysis.type_totals.iter().map(|it| (it.count, it.shallow, it.retained));
            let holders = analysis.holders.list().iter().map(|holder| holder.bytes);
            (
                Vec::from_iter((0..edges.node_count() as Node).map(of_node)),
                Vec::from_iter(totals),
                Vec::from_iter(holders),
            )
        });
        assert!(with == without, "seed {seed}");
    }
    assert!(cut > 150, "the samples are trivial: {cut}");
}

#[test]
fn the_figures_of_a_large_heap_are_those_of_its_objects() {
    for seed in 1..4 {
        let mut graph = bushy(seed, 60_000, 1);
        // The blocks of one type are named by their size and their holder.
        graph.nodes.catalog.types[0] = Type::default();
        let analysis = Analysis::new(graph, OPTIONS);
        let Analysis { nodes, tree, paths, placement, types, holders, .. } = &analysis;
        let mut by_path = vec![(0, 0, 0, 0); paths.iter().len()];
        let (mut by_type, mut above) = (vec![(0, 0, 0); types.ids().len()], Vec::<Position>::new());
        let homes = std::collections::HashSet::<Position>::from_iter(analysis.homes().map(|(join, _)| join));
        for at in tree.subtree(Position::TOP).skip(1) {
            while above.pop_if(|it| !tree.is_below(at, *it)).is_some() {}
            assert_eq!(tree.parent(at), above.last().copied().unwrap_or(Position::TOP));
            if let Some(id) = types.of(at) {
                let (size, (objects, bytes, largest, joins)) =
                    (nodes.size(tree.node(at)), &mut by_path[placement.of(at).index()]);
                (*objects, *bytes, *largest) = (*objects + 1, *bytes + size, tree.retained(at).max(*largest));
                *joins += u64::from(homes.contains(&at));
                let is_first = !above.iter().rev().any(|&it| types.of(it) == Some(id));
                let (count, shallow, retained) = &mut by_type[id.index()];
                (*count, *shallow, *retained) =
                    (*count + 1, *shallow + size, *retained + tree.retained(at) * u64::from(is_first));
                let holder = &holders[holders.of(at)];
                if types[id].kind.is_size && holder.kind == HolderKind::Unreachable {
                    assert!(types.name(id).ends_with("(unreachable)"), "{}", types.name(id));
                }
            }
            above.push(at);
        }
        for (id, path) in paths.iter().filter(|(_, path)| path.parent.is_some()) {
            assert_eq!(
                (path.own.count, path.own.bytes, path.own.largest, path.own.joins),
                by_path[id.index()],
                "seed {seed}"
            );
        }
        assert_eq!(Vec::from_iter(analysis.type_totals.iter().map(|it| (it.count, it.shallow, it.retained))), by_type);
    }
}

#[test]
fn each_holder_of_a_path_counts_once() {
    // Three arrays of 100,000 records, of which every third has two strings.
    let (mut objects, mut arrays) = (Vec::new(), vec![Vec::new(); 3]);
    for index in 0..300_000 {
        let node = objects.len() as Node;
        arrays[index % 100_000 % 3].push((node, Owning));
        let strings = if index / 3 % 3 == 0 { 2 } else { 0 };
        objects.push((16, 1, (1..=strings).map(|string| (node + string, Owning)).collect()));
        objects.extend((0..strings).map(|_| (8, 2, Vec::new())));
    }
    let roots = vec![(0..3).map(|array| (objects.len() as Node + array, Owning)).collect()];
    objects.extend(arrays.into_iter().map(|records| (8, 0, records)));
    let analysis = analyse(&Sample { objects, roots });
    let figures = Vec::from_iter(analysis.paths.iter().map(|(_, path)| (path.own.entries, path.own.holders)));
    assert_eq!(figures, [(1, 1), (3, 1), (300_000, 3), (200_004, 100_002)]);
}
