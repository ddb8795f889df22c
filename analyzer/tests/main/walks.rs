//! Every chain that is printed can be walked in the image, and "is held by" is said only of what dropping would free.

use crate::sketch::Sketch;
use crate::support::*;
use heapstats_analyzer::{Basis, Budgets, Diff, Heap, Timeline, TraceStep};
use heapstats_format::{Catalog, Chunk, Edge, Image, LabelId, ObjectId, Strength};
use serde_json::Value;
use std::collections::BTreeSet;

type Objects = BTreeSet<usize>;

/// An image as plain lists, read without the analysis.
pub struct Graph {
    catalog: Catalog,
    /// Each object's type, size and edges.
    objects: Vec<(usize, u64, Vec<Edge>)>,
}

impl Graph {
    pub fn read(folder: &Folder, image: &str) -> Self {
        let bytes = std::fs::read(folder.join(image)).unwrap();
        let (image, mut chunk, mut objects) = (Image::parse(&bytes).unwrap(), Chunk::default(), Vec::new());
        for encoded in &image.chunks {
            encoded.decode(&mut chunk).unwrap();
            let mut edges = chunk
                .targets
                .iter()
                .zip(&chunk.labels)
                .map(|(&to, &label)| Edge { target: ObjectId(to), label: LabelId(label) });
            for ((&type_id, &size), &degree) in chunk.types.iter().zip(&chunk.sizes).zip(&chunk.degrees) {
                objects.push((type_id as usize, size, edges.by_ref().take(degree as usize).collect()));
            }
        }
        Self { catalog: image.catalog, objects }
    }

    fn is_of_type(&self, object: usize, name: &str) -> bool {
        match &*self.catalog.types[self.objects[object].0].name {
            "" => name.contains("block"),
            own => own == name || name == "(other types)",
        }
    }

    fn edges_of<'a>(&'a self, objects: &'a Objects) -> impl Iterator<Item = Edge> {
        objects.iter().flat_map(|&object| self.objects[object].2.iter().copied())
    }

    /// `objects`, and all that they lead to along the edges that pass.
    fn closure(&self, mut objects: Objects, passes: impl Fn(Edge) -> bool) -> Objects {
        let mut pending = Vec::from_iter(objects.iter().copied());
        while let Some(object) = pending.pop() {
            let holds =
                |edge: &&Edge| self.catalog.labels[edge.label.0 as usize].strength != Strength::Weak && passes(**edge);
            pending.extend(
                self.objects[object]
                    .2
                    .iter()
                    .filter(holds)
                    .map(|edge| edge.target.0 as usize)
                    .filter(|&it| objects.insert(it)),
            );
        }
        objects
    }

    fn root_edges(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Edge> {
        self.catalog.roots.iter().filter(|root| is_wanted(&root.name)).flat_map(|root| root.edges.clone()).collect()
    }

    /// Fails unless some chain of edges has these steps and types, of which the first names a root.
    pub fn assert_walks(&self, chain: &[(&str, &str)]) {
        let root = regex::Regex::new(&format!("^{}$", regex::escape(chain[0].0).replace(r"\*", r"[\w*]+"))).unwrap();
        let label = |edge: Edge| &self.catalog.labels[edge.label.0 as usize];
        let mut edges = self.root_edges(|name| root.is_match(name));
        for (index, &(text, type_name)) in chain.iter().enumerate().skip(1) {
            let to_parts = edges.iter().filter(|&&edge| label(edge).internal).map(|edge| edge.target.0 as usize);
            edges.extend(self.edges_of(&self.closure(to_parts.collect(), |edge| label(edge).internal)));
            let (step, has_gap) =
                text.strip_suffix('…').map_or((text, false), |rest| (rest.trim_end_matches(" → "), true));
            let takes = |edge: &&Edge| label(**edge).name == step || step == "[*]" || text == "…";
            let mut reached = match chain[0].0 == "unreachable" && index == 1 {
                true => (0..self.objects.len()).collect(),
                false => Objects::from_iter(edges.iter().filter(takes).map(|edge| edge.target.0 as usize)),
            };
            reached = self.closure(reached, |_| has_gap);
            reached.retain(|&object| self.is_of_type(object, type_name));
            assert!(!reached.is_empty(), "step {index} of {chain:?}");
            edges = self.edges_of(&reached).collect();
        }
    }

    /// The same for the `trace` of each of these `findings` in JSON, of which at least one must have any.
    pub fn assert_traces_walk(&self, findings: &Value) {
        let traces = Vec::from_iter(
            findings.as_array().unwrap().iter().map(|it| it["trace"].as_array().unwrap()).filter(|it| !it.is_empty()),
        );
        assert!(!traces.is_empty(), "{findings}");
        for trace in traces {
            self.assert_walks(&Vec::from_iter(
                trace.iter().map(|it| (it["step"].as_str().unwrap(), it["type"].as_str().unwrap())),
            ));
        }
    }

    /// The bytes that are no longer reached once the roots and the objects that have this `name` are gone.
    fn freed_without(&self, name: &str) -> u64 {
        let reached = |gone: &str| {
            let stays = |edge: Edge| !self.is_of_type(edge.target.0 as usize, gone);
            let starts = self.root_edges(|root| root != gone).into_iter().filter(|&edge| stays(edge));
            self.closure(starts.map(|edge| edge.target.0 as usize).collect(), stays)
                .iter()
                .map(|&it| self.objects[it].1)
                .sum::<u64>()
        };
        reached("nothing") - reached(name)
    }
}

/// A heap of few types and labels, with lists, collections, parts, cycles and sharing. A later `round` has more objects.
fn random_heap(seed: u64, round: u64) -> Sketch {
    const TYPES: [&str; 7] = ["app::A", "app::B", "task app::run", "lib::C", "lib::D", "Object", ""];
    const LABELS: [&str; 9] = [".a", ".b", "|.next", ".c|.inner", "[items]", "[values]", "~", "", "|.other"];
    let (mut sketch, mut random) = (Sketch::new(7, round), fastrand::Rng::with_seed(seed));
    let kinds =
        [("app::ONE", "static"), ("app::TWO", "static"), ("lib::STATE", "static"), ("app::serve::job", "local")];
    let mut sources = Vec::from(kinds.map(|(name, kind)| sketch.root(name, kind)));
    let (mut objects, cross_links) = (Vec::new(), random.usize(..4));
    for _ in 0..10 + 5 * round {
        let (mut source, label, name) =
            (sources[random.usize(..sources.len())], LABELS[random.usize(..9)], TYPES[random.usize(..7)]);
        let (count, is_list, size) =
            ([1, 1, 2, 30][random.usize(..4)], random.bool(), [64, 64, 1 << 20][random.usize(..3)]);
        for index in 0..count {
            let name = if seed.is_multiple_of(3) && index % 2 == 1 { TYPES[random.usize(..7)] } else { name };
            let object =
                if random.u8(..60) == 0 { sketch.object(name, size) } else { sketch.hang(source, label, name, size) };
            source = if is_list { object.into() } else { source };
            objects.push(object);
        }
        sources.push(objects[objects.len() - 1].into());
        for _ in 0..random.usize(..=cross_links) {
            sketch.link(
                sources[random.usize(..sources.len())],
                LABELS[random.usize(..9)],
                objects[random.usize(..objects.len())],
            );
        }
    }
    sketch
}

fn chain(trace: &[TraceStep]) -> Vec<(&str, &str)> {
    trace.iter().map(|step| (&*step.step, &*step.type_name)).collect()
}

#[test]
fn every_chain_can_be_walked_and_every_claim_is_true() {
    let (folder, mut gaps, mut retained, mut shared) = (Folder::new(), 0, 0, 0);
    // The last seeds have a shared node in a list of several types, which is rare.
    for seed in (0..400).chain([2163, 2530, 3205, 3886]) {
        let [old, new] = [0, 1].map(|round| random_heap(seed, round).save(&folder, "heap"));
        let (graph, diff) = (Graph::read(&folder, "heap"), Diff::new(&old, &new));
        let verdicts = Budgets::new().max_total(0).check([&new]).unwrap();
        let findings = new.findings().iter().map(|it| (it.to_string(), &it.path, it.bytes, &it.evidence));
        let growth = diff.growth().iter().map(|it| (it.to_string(), &it.path, it.bytes, &it.evidence));
        for (sentence, path, bytes, evidence) in findings.chain(growth) {
            graph.assert_walks(&chain(&evidence.trace));
            assert!(sentence.chars().count() <= 200 && evidence.lines.len() <= 16, "seed {seed}: {sentence}");
            let says_held = sentence.contains("held by ");
            assert_eq!(says_held, evidence.basis == Some(Basis::Retained), "seed {seed}: {sentence}");
            let holder = path.split(" → ").next().unwrap();
            if says_held && holder != "app::Declarer" {
                assert!(
                    graph.freed_without(holder) >= bytes / 10 * 8,
                    "seed {seed}: {sentence}\n{}",
                    evidence.lines.join("\n")
                );
            }
            gaps += usize::from(evidence.trace.iter().any(|step| step.step.ends_with('…')));
            retained += usize::from(says_held);
            shared += usize::from(evidence.basis == Some(Basis::Shared));
        }
        verdicts
            .iter()
            .map(|it| &it.evidence().trace)
            .filter(|it| !it.is_empty())
            .for_each(|trace| graph.assert_walks(&chain(trace)));
        assert!(diff.bytes() > 0 && !diff.growth().is_empty(), "seed {seed}");
    }
    assert!(gaps > 200 && retained > 300 && shared > 100, "the samples are trivial: {gaps}, {retained}, {shared}");
}

#[test]
fn the_walk_refuses_a_chain_that_joins_two_pieces() {
    let (folder, mut sketch) = (Folder::new(), Sketch::new(7, 0));
    let root = sketch.root("app::ROOT", "static");
    let outer = sketch.hang(root, ".outer", "app::A", 8);
    let inner = sketch.hang(outer, ".inner", "app::A", 8);
    sketch.hang(inner, ".data", "app::B", 8);
    sketch.save(&folder, "heap");
    let graph = Graph::read(&folder, "heap");
    graph.assert_walks(&[("app::ROOT", ""), (".outer → …", "app::A"), (".data", "app::B")]);
    assert!(
        std::panic::catch_unwind(|| graph.assert_walks(&[
            ("app::ROOT", ""),
            (".outer", "app::A"),
            (".data", "app::B")
        ]))
        .is_err()
    );
}

#[test]
fn every_command_gives_the_same_chain() {
    let folder = Folder::new();
    let dumps = [1, 2].map(|number| {
        let mut sketch = Sketch::new(7, 1000 * number);
        // The shortest way is through the worker's variable, and is not the pile's home.
        let [worker, service] =
            [("lib::poll::state", "local"), ("app::SERVICE", "static")].map(|(name, kind)| sketch.root(name, kind));
        sketch.declare("Service", "src/service.rs:12");
        let shop = sketch.hang(service, ".shop", "app::Shop", 64);
        let orders = sketch.hang(shop, ".orders", "Vec<app::Order>", 64);
        sketch.link(worker, "", orders);
        for _ in 0..100 * number {
            let order = sketch.hang(orders, "[items]", "app::Order", 64);
            sketch.hang(order, ".receipt", "String", 1 << 16);
        }
        sketch.save(&folder, &format!("dump.{number}"))
    });
    let expected = [
        ("app::SERVICE", "Service"),
        (".shop", "app::Shop"),
        (".orders", "Vec<app::Order>"),
        ("[items]", "app::Order"),
        (".receipt", "String"),
    ];
    let (diff, heap) = (Diff::new(&dumps[0], &dumps[1]), Heap::open(folder.join("dump.2")).unwrap());
    let trends = Timeline::new(dumps.to_vec()).unwrap().trends();
    let budgets = Budgets::new().max_total(0).max_growth(0).max_type("Order", 0).check(&dumps).unwrap();
    let all = [&heap.findings()[0].evidence, &diff.growth()[0].evidence, &trends[0].growth.evidence];
    for evidence in all.into_iter().chain(budgets.iter().map(|verdict| verdict.evidence())) {
        assert_eq!((chain(&evidence.trace), evidence.basis), (expected.into(), Some(Basis::Shared)));
    }
    let path = "app::SERVICE → .shop → .orders → [items] → .receipt";
    assert_eq!(folder.json(&["why", "dump.2", "String"])["paths"][0]["path"], path);
    assert_eq!(heap.find_types("String").unwrap()[0].objects().next().unwrap().path(), path);

    let shown = "\
12 MiB (99%) is shared by app::SERVICE → .shop → .orders → [items] and 1 other holder: 200 × app::Order, in .receipt
    app::SERVICE        Service     13 MiB  service.rs:12
    .shop           1 × Shop        13 MiB
    .orders         1 × Vec<Order>  13 MiB
  ▶ [items]       200 × Order       13 MiB
    .receipt      200 × String      12 MiB
    also held by lib::poll::state
    Dropping the marked references would free it, whoever holds their source.
";
    let (text, first) = (folder.heapstats(&["dump.1", "dump.2"]), &folder.report("dump.2")["suspects"][0]);
    assert!(text.contains(shown) && text.lines().nth(1).unwrap().contains("100 more app::Order"), "{text}");
    assert_eq!((&first["evidence"], &first["basis"]), (&shown.lines().skip(1).collect(), &"shared".into()));
    assert_eq!(
        first["trace"][0],
        serde_json::json!({"step": "app::SERVICE", "type": "Service", "count": 1, "bytes": 13_120_128, "location": "src/service.rs:12"})
    );
    let checked = String::from_utf8(folder.output(&["check", "dump.2", "--max-total=1"]).stdout).unwrap();
    assert!(checked.ends_with(shown.split_once('\n').unwrap().1), "{checked}");
    folder.heapstats(&["view", "dump.2", "--html", "page.html"]);
    assert!(folder.read("page.html").contains("▶ [items]       200 × Order"));
}
