//! An image of each released version still reads, whole.

mod support;

use heapstats_format::facts::*;
use heapstats_format::*;
use support::{Heap, read};

const VERSION_1: &[u8] = include_bytes!("../../fixtures/golden/version-1.heap");
const WITH_FACTS: &[u8] = include_bytes!("../../fixtures/golden/version-1-facts.heap");
const WITH_VALUES: &[u8] = include_bytes!("../../fixtures/golden/version-1-values.heap");

/// What is in it: a little of everything that the version can hold.
fn contents() -> Heap {
    let edge = |target, label| Edge { target: ObjectId(target), label: LabelId(label) };
    let object = |id, size, type_id, fill| Object { id, size, type_id: TypeId(type_id), fill };
    let objects = vec![
        (object(0x7000, 96, 1, Some(Fill { length: 2, capacity: 4 })), vec![edge(2, 0), edge(1, 6)]),
        (object(0x7100, 5 << 30, 2, None), vec![edge(0, 5)]),
        (object(0x10, 48, 3, None), vec![]),
        (object(u64::MAX, 7, 0, None), vec![edge(3, 3)]),
    ];
    let mut labels = Vec::from(Strength::ALL.map(|strength| Label::new(format!(".{strength:?}"), strength)));
    labels.push(Label { internal: true, ..Label::new("", Strength::Owning) });
    let [name, kind, type_name, location] = ["app::CACHE", "static", "Vec<Größe>", "app.rs:7"].map(String::from);
    let catalog = Catalog {
        info: Info {
            source: "tracker".into(),
            program: "app".into(),
            pid: 4211,
            time_ms: 1_798_000_000_000,
            notes: vec!["A note.".into()],
            figures: vec![(figure::RESIDENT.into(), 6 << 30)],
        },
        types: vec![
            Type::default(),
            Type::named("Vec<Größe>"),
            Type { name: "Object".into(), generic: true, shape_only: false },
            Type { name: "tag 0, 3 fields".into(), generic: false, shape_only: true },
        ],
        labels,
        roots: vec![Root { name, kind, type_name, location, edges: vec![edge(0, 0)] }],
        code: vec![CodeRegion {
            name: "fib".into(),
            start: 0x9000,
            size: 64,
            lines: vec![Line { offset: 4, file: "fib.lisp".into(), line: 2 }],
        }],
        threads: vec![ThreadCounters {
            name: "thread main".into(),
            allocated: 7 << 30,
            allocations: 9,
            freed: 2 << 30,
        }],
    };
    (catalog, objects)
}

#[test]
fn version_1_reads() {
    assert_eq!(read(VERSION_1).unwrap(), contents());
}

/// The facts in the second file, which has the same contents otherwise: an entry of each section.
fn facts() -> Facts {
    let mut facts = Facts::default();
    let mut later = Record::default();
    later.kind = "text".into();
    later.fields.push(("unheard_of".into(), Value::Number(1)));
    facts.notes = vec![
        Note::UnreadableMemory { bytes: 4096 },
        Note::NoDebugInfo { module: "app".into(), has_line_tables: true, is_wasm: false },
        Note::FilesMissing { files: vec!["libä.so".into(), "libb.so".into()] },
        Note::Unknown(later),
    ];
    facts.mappings.push(Mapping::new(0x7000..0x9000, MappingUse::Heap, 4096, "[heap]"));
    facts.arenas.push(Arena::new(0, 5 << 30, 1 << 20));
    facts.modules.push(Module::new("app", 0x1000..0x3000, [0xde, 0xad]));
    facts.threads = vec![Thread::new(4211, "main"), Thread::new(4212, "worker")];
    facts.root_threads.push(Some(ThreadId(1)));
    facts.foreign_heaps = vec![ForeignHeap::Python, ForeignHeap::Other("later".into())];
    facts.languages = vec![Language::Rust, Language::Cpp];
    facts.collected.push(ObjectId(1)..ObjectId(3));
    facts
}

#[test]
fn facts_read_and_change_nothing_else() {
    assert_eq!(read(WITH_FACTS).unwrap(), contents());
    assert_eq!(Image::parse(WITH_FACTS).unwrap().facts, facts());
    assert_eq!(Image::parse(VERSION_1).unwrap().facts, Facts::default());
}

#[test]
fn values_read_and_change_nothing_else() {
    assert_eq!(read(WITH_VALUES).unwrap(), contents());
    let image = Image::parse(WITH_VALUES).unwrap();
    let run = image.values[0].decode().unwrap();
    let describe = |number| {
        let values::Field { name, entry, value, target } = run.field(number);
        let value = value.map(|value| value.to_string()).unwrap_or_default();
        format!("{} {name} {entry:?} {value} {:?}", run.object_of(number).0, target.map(|target| target.0))
    };
    let wanted = [
        "0 [keys] Some(1) \"größe\" None",
        "0 [values] Some(1)  Some(2)",
        "0 [keys] Some(2) -17 None",
        "0 [values] Some(2)  Some(1)",
        "1  None b\"\\x00\\xff\"… None",
        "2 .id None 18446744073709551615 None",
        "2 .load None 0.25 None",
        "2 .plan None Paid None",
    ];
    assert_eq!(Vec::from_iter(run.fields().map(describe)), wanted);
    assert_eq!((image.values.len(), image.facts.notes), (1, vec![Note::HasValues]));
}

/// Whether `facts` come back whole from an image of the golden contents.
fn read_back(facts: &Facts) -> bool {
    let (catalog, objects) = contents();
    let mut writer = Writer::new(Vec::new()).unwrap();
    objects.iter().for_each(|(object, edges)| writer.object(*object, edges.iter().copied()).unwrap());
    Image::parse(&writer.finish_with_facts(&catalog, facts).unwrap()).is_ok_and(|image| image.facts == *facts)
}

#[test]
fn authorship_reads_back_and_stays_within_its_tables() {
    let facts = |type_id, root, label| {
        let mut facts = Facts::default();
        facts.authorship.types.push(UserType::new(TypeId(type_id), true));
        facts.authorship.roots.push(root);
        facts.authorship.labels.push(FoldedLabel::new(LabelId(label), ".jobs", "app::App"));
        facts
    };
    assert!(read_back(&facts(3, 0, 6)));
    assert!(![facts(4, 0, 6), facts(3, 1, 6), facts(3, 0, 7)].iter().any(read_back));
}

#[test]
fn facts_of_types_read_back_and_stay_within_their_table() {
    let mut facts = Facts::default();
    facts.types = (1..4).map(|id| TypeFacts::new(TypeId(id))).collect();
    facts.types[0].is_inferred = true;
    facts.types[1].is_lower_bound = true;
    facts.types[2].aliases = vec!["robj".into(), "Größe".into()];
    facts.types[2].location = "object.h:12".into();
    assert!(read_back(&facts));
    facts.types.push(TypeFacts::new(TypeId(4)));
    assert!(!read_back(&facts));
}

#[test]
fn roles_read_back_and_stay_within_their_tables() {
    let facts = |root, type_id, label| {
        let mut facts = Facts::default();
        facts.roles.roots.push((root, RootRole::Tasks));
        facts.roles.types.push((TypeId(type_id), TypeRole::Other("later".into())));
        facts.roles.labels.push((LabelId(label), LabelRole::Member));
        facts.roles.moves_objects = true;
        facts
    };
    assert!(read_back(&facts(0, 3, 6)));
    assert!(![facts(1, 3, 6), facts(0, 4, 6), facts(0, 3, 7)].iter().any(read_back));
}

#[test]
fn libraries_read_back_and_stay_within_their_tables() {
    let with_library = |module, type_id, object| {
        let (mut facts, mut library) = (facts(), Library::new(module, "libxml2"));
        library.has_types = true;
        library.extension_types.push(TypeId(type_id));
        library.blocks.add(ObjectId(object), 120);
        facts.libraries.push(library);
        facts
    };
    let (modules, objects) = (facts().modules.len() as u32, contents().1.len() as u32);
    let mut last = with_library(modules - 1, 3, objects - 1);
    assert!(read_back(&last));
    assert!(![with_library(modules, 3, 0), with_library(0, 4, 0), with_library(0, 3, objects)].iter().any(read_back));
    last.libraries = vec![last.libraries[0].clone(); objects as usize + 1];
    assert!(!read_back(&last));
}

#[test]
fn what_a_watch_has_seen_reads_back_and_stays_within_its_tables() {
    let watched = |stack, object| {
        let mut facts = Facts::default();
        facts.sampling.stacks.push(Default::default());
        facts.watching.additions.push(Addition::new("QUEUE → .next".into(), stack, 12));
        facts.watching.anchors.push(Anchor::new(ObjectId(object), 0x4000..0x4040, true));
        facts
    };
    let objects = contents().1.len() as u32;
    assert!(read_back(&watched(0, objects - 1)));
    assert!(![watched(1, 0), watched(0, objects)].iter().any(read_back));
}

#[test]
fn every_truncation_and_flipped_bit_is_detected() {
    for bit in 0..8 * WITH_FACTS.len() {
        let mut flipped = WITH_FACTS.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(read(&flipped).is_err() && read(&WITH_FACTS[..bit / 8]).is_err(), "bit {bit}");
    }
}
