//! What is written is read back, and no damage goes unnoticed.

mod support;

use heapstats_format::*;
use support::{Heap, read};

fn random_heap(seed: u64, objects: u32) -> Heap {
    let mut random = fastrand::Rng::with_seed(seed);
    let edges = |random: &mut fastrand::Rng| -> Vec<Edge> {
        let degree = random.usize(..4);
        (0..degree).map(|_| Edge { target: ObjectId(random.u32(..objects)), label: LabelId(random.u32(..6)) }).collect()
    };
    let catalog = Catalog {
        info: Info { program: "prögram".into(), pid: seed, notes: vec!["note".into()], ..Info::default() },
        types: vec![Type::default(), Type { name: "Object".into(), generic: true, shape_only: false }],
        labels: Strength::ALL.map(|strength| Label { name: ".x".into(), strength, internal: random.bool() }).into(),
        roots: vec![Root { name: "root".into(), edges: edges(&mut random), ..Root::default() }],
        ..Catalog::default()
    };
    let object = |_| {
        let fill = random.bool().then(|| Fill { length: random.u64(..9), capacity: random.u64(9..) });
        let object = Object { id: random.u64(..), size: random.u64(..1 << 34), type_id: TypeId(random.u32(..2)), fill };
        (object, edges(&mut random))
    };
    (catalog, (0..objects).map(object).collect())
}

fn write((catalog, objects): &Heap) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new()).unwrap();
    objects.iter().for_each(|(object, edges)| writer.object(*object, edges.iter().copied()).unwrap());
    writer.finish(catalog).unwrap()
}

fn section(tag: &[u8], payload: &[u8]) -> Vec<u8> {
    let header = [tag, &(payload.len() as u64).to_le_bytes(), &crc32fast::hash(payload).to_le_bytes()].concat();
    [&header[..], &crc32fast::hash(&header).to_le_bytes(), payload].concat()
}

#[test]
fn heaps_survive_a_round_trip() {
    for (seed, objects) in [(1, 1), (2, 100), (3, 65_536), (4, 150_000)] {
        let heap = random_heap(seed, objects);
        assert!(read(&write(&heap)).unwrap() == heap, "seed {seed}");
    }
}

#[test]
fn every_truncation_and_flipped_bit_is_named() {
    let bytes = write(&random_heap(5, 30));
    for length in 0..bytes.len() {
        assert_eq!(read(&bytes[..length]), Err(Error::Truncated), "{length} bytes");
    }
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        match (bit / 8, read(&damaged)) {
            (0..8, Err(Error::Foreign)) | (8..12, Err(Error::TooNew(_))) | (8.., Err(Error::Corrupt(_))) => {}
            (_, other) => panic!("bit {bit}: {other:?}"),
        }
    }
}

#[test]
fn an_unknown_section_is_skipped() {
    let heap = random_heap(6, 10);
    let mut bytes = write(&heap);
    bytes.splice(12..12, section(b"LATE", b"from a later release"));
    assert_eq!(read(&bytes), Ok(heap));
}

#[test]
fn false_counts_are_refused_even_with_good_checksums() {
    let mut bytes = write(&random_heap(7, 10));
    bytes.splice(12..12, section(b"OBJS", &[1, 0xff, 0xff, 0xff, 0x7f, 0, 0xff, 0xff, 0xff, 0xff, 0x7f, 0]));
    assert_eq!(read(&bytes), Err(Error::Corrupt("a chunk claims more than it can hold")));
    let mut heap = random_heap(8, 10);
    heap.1[3].1.push(Edge { target: ObjectId(10), label: LabelId(0) });
    assert_eq!(read(&write(&heap)), Err(Error::Corrupt("a reference leads outside its table")));
}
