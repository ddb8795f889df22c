//! The library, used from outside, against the graph that was written and the definition of retained size.

use crate::outputs::{image, image_with_facts};
use crate::support::*;
use heapstats_analyzer::{Budgets, Diff, Dominator, ErrorKind, Filter, Heap, Report, Retainer, Summary, Timeline};
use heapstats_format::facts::{Facts, Note};
use heapstats_format::{Catalog, Edge, Label, LabelId, Object, ObjectId, Root, Strength, Type, TypeId, Writer};
use std::collections::BTreeSet;

const OBJECTS: usize = 60;
const ROOTS: usize = 4;

/// The targets of each object, and then of each root. Object `n` is at address `16 * n`, and has `n + 1` bytes.
struct Model(Vec<Vec<usize>>);

impl Model {
    fn random(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self((0..OBJECTS + ROOTS).map(|_| (0..random.usize(1..3)).map(|_| random.usize(..OBJECTS)).collect()).collect())
    }

    fn image(&self) -> Vec<u8> {
        let edges =
            |node: usize| self.0[node].iter().map(|&to| Edge { target: ObjectId(to as u32), label: LabelId(0) });
        let mut writer = Writer::new(Vec::new()).unwrap();
        for n in 0..OBJECTS as u64 {
            writer
                .object(
                    Object { id: 16 * n, size: n + 1, type_id: TypeId(n as u32 % 2), fill: None },
                    edges(n as usize),
                )
                .unwrap();
        }
        let root = |n| Root { name: format!("root{n}"), edges: edges(OBJECTS + n).collect(), ..Root::default() };
        let catalog = Catalog {
            types: vec![Type::named("app::Even"), Type::named("app::Odd")],
            labels: vec![Label::new(".next", Strength::Owning)],
            roots: (0..ROOTS).map(root).collect(),
            ..Catalog::default()
        };
        writer.finish(&catalog).unwrap()
    }

    /// The objects that the roots reach once the node `removed` is gone.
    fn reached(&self, removed: Option<usize>) -> BTreeSet<usize> {
        let (mut seen, mut stack) = (BTreeSet::new(), Vec::from_iter(OBJECTS..OBJECTS + ROOTS));
        while let Some(node) = stack.pop() {
            if Some(node) != removed && seen.insert(node) {
                stack.extend(&self.0[node]);
            }
        }
        seen.into_iter().filter(|&node| node < OBJECTS).collect()
    }

    fn freed_by(&self, node: usize) -> u64 {
        self.reached(None).difference(&self.reached(Some(node))).map(|&object| object as u64 + 1).sum()
    }
}

fn node_of(object: heapstats_analyzer::Object) -> usize {
    object.address() as usize / 16
}

#[test]
fn a_heap_answers_as_its_graph_does() {
    let folder = Folder::new();
    let (mut dominated, mut shared, mut unreachable) = (0, 0, 0);
    for seed in 0..40 {
        let model = Model::random(seed);
        folder.write("heap", model.image());
        let heap = Heap::open(folder.join("heap")).unwrap();
        assert_eq!((heap.objects().len(), heap.roots().len()), (OBJECTS, ROOTS));
        for (node, root) in (OBJECTS..).zip(heap.roots()) {
            assert_eq!(heap.root(root.id()).retained_bytes(), model.freed_by(node));
            assert_eq!(Vec::from_iter(root.references().map(|to| node_of(to.target()))), model.0[node]);
        }
        for (node, object) in heap.objects().enumerate() {
            assert_eq!((node_of(heap.object(object.id())), object.shallow_bytes()), (node, node as u64 + 1));
            assert_eq!(heap.object_at(object.address()).unwrap().id(), object.id());
            assert_eq!(Vec::from_iter(object.references().map(|to| node_of(to.target()))), model.0[node]);
            let sources = object.retainers().map(|reference| match reference.source() {
                Retainer::Object(source) => node_of(source),
                Retainer::Root(root) => OBJECTS + root.name()[4..].parse::<usize>().unwrap(),
            });
            assert_eq!(
                BTreeSet::from_iter(sources),
                (0..model.0.len()).filter(|&from| model.0[from].contains(&node)).collect()
            );
            let below: u64 = object.dominated().map(|child| child.retained_bytes()).sum();
            assert_eq!(object.retained_bytes(), object.shallow_bytes() + below);
            assert_eq!(object.holder().is_unreachable(), !model.reached(None).contains(&node));
            if !object.holder().is_unreachable() {
                assert_eq!(object.retained_bytes(), model.freed_by(node), "seed {seed}, {object:?}");
            }
            let siblings: Vec<_> = match object.dominator() {
                Dominator::Object(parent) => parent.dominated().collect(),
                Dominator::Holder(holder) => holder.dominated().collect(),
            };
            assert!(siblings.iter().any(|sibling| sibling.id() == object.id()));
            dominated += usize::from(below > 0);
            shared += usize::from(object.holder().is_shared() && object.holder().roots().len() > 1);
            unreachable += usize::from(object.holder().is_unreachable());
        }
        assert_eq!(heap.holders().map(|holder| holder.retained_bytes()).sum::<u64>(), heap.bytes());
        let [odd] = heap.find_types("Odd").unwrap()[..] else { panic!("not one type") };
        assert_eq!((odd.count(), odd.objects().count(), odd.shallow_bytes()), (30, 30, 30 * 31));
    }
    assert!(dominated > 100 && shared > 100 && unreachable > 100, "trivial: {dominated}, {shared}, {unreachable}");
}

#[test]
fn the_library_writes_what_the_command_prints() {
    let folder = Folder::new();
    folder.write("old", image(&["Cache", "Index"], 1000, 1));
    folder.write("new", image(&["Cache", "Index"], 3000, 2));
    let (old, new) = (Summary::open(folder.join("old")).unwrap(), Heap::open(folder.join("new")).unwrap());
    let text = |report: &dyn Report| {
        let mut text = Vec::new();
        report.write_text(&mut text, &Filter::default()).unwrap();
        String::from_utf8(text).unwrap()
    };
    let diff = Diff::new(&old, new.summary());
    assert_eq!((diff.bytes(), diff.growth()[0].bytes, diff.types()[0].objects), (4_000_000, 2_000_000, Some(2000)));
    assert_eq!(text(&diff), folder.heapstats(&["diff", "old", "new"]));
    assert_eq!(text(&new.why("Cache").unwrap()), folder.heapstats(&["why", "new", "Cache"]));
    assert_eq!(text(&Timeline::new(vec![new.summary().clone(), old]).unwrap()), folder.heapstats(&["old", "new"]));
}

#[test]
fn errors_have_kinds() {
    let folder = Folder::new();
    let mut facts = Facts::default();
    facts.notes.push(Note::TrackerOutOfMemory);
    folder.write("holed", image_with_facts(&["Thing"], 1, 1, &facts));
    let heap = Heap::open(folder.join("holed")).unwrap();
    let errors = [
        (Heap::open(folder.join("absent")).err(), ErrorKind::Unreadable),
        (heap.find_types("Absent").err(), ErrorKind::NotFound),
        (Budgets::new().max_total(1 << 30).check([heap.summary()]).err(), ErrorKind::Incomplete),
        (Budgets::new().max_total(0).check([]).err(), ErrorKind::InvalidRequest),
        (Timeline::new(Vec::new()).err(), ErrorKind::InvalidRequest),
    ];
    errors.into_iter().for_each(|(error, kind)| assert_eq!(error.unwrap().kind(), kind));
    // A heap can be shared among threads.
    std::thread::scope(|scope| _ = scope.spawn(|| assert_eq!(heap.notes()[0].fact(), &Note::TrackerOutOfMemory)));
}
