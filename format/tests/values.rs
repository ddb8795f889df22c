//! Values are read back as they were recorded, within their limits, and damage to them causes no panic.

use heapstats_format::values::*;
use heapstats_format::*;

const NAMES: [&str; 4] = ["", ".id", ".größe", "[values].x"];

/// The one run of values that `fill` records for so many `objects`, as it is in an image.
fn image(objects: u32, mut fill: impl FnMut(&mut Recorder)) -> Vec<u8> {
    let (mut writer, mut recorder) = (Writer::new(Vec::new()).unwrap(), Recorder::new(ObjectId(0)));
    for id in 0..objects {
        writer.object(Object { id: id.into(), size: 8, type_id: TypeId(0), fill: None }, []).unwrap();
        fill(&mut recorder);
        recorder.end_object();
    }
    writer.values(&recorder.finish()).unwrap();
    writer.finish(&Catalog { types: vec![Type::default()], ..Catalog::default() }).unwrap()
}

fn decode(image: &[u8]) -> Result<DecodedRun, Error> {
    Image::parse(image)?.values[0].decode()
}

fn random_value<'a>(random: &mut fastrand::Rng, text: &'a str) -> Value<'a> {
    let end = text.char_indices().nth(random.usize(..100)).unwrap().0;
    match random.u8(..6) {
        0 => Value::Integer(i128::from(random.u64(..) >> random.u32(..64))),
        1 => Value::Integer(i128::from(random.i64(..) >> random.u32(..64))),
        2 => Value::Float(random.f64() * 1e9 - 5e8),
        3 => Value::Word(NAMES[random.usize(..4)]),
        4 => Value::text(&text[..end]),
        _ => Value::binary(&text.as_bytes()[..end]),
    }
}

#[test]
fn values_survive_a_round_trip() {
    let (mut random, text) = (fastrand::Rng::with_seed(1), "a\0é大🦀".repeat(20));
    let mut recorded = Vec::new();
    let bytes = image(500, |recorder| {
        let field = |_| {
            let value = random.bool().then(|| random_value(&mut random, &text));
            let target = (value.is_none() || random.bool()).then(|| ObjectId(random.u32(..500)));
            Field { name: NAMES[random.usize(..4)], entry: None, value, target }
        };
        let fields = Vec::from_iter((0..recorded.len() % 7).map(field));
        fields.iter().for_each(|field| recorder.field(field.name, field.value, field.target));
        recorded.push(fields);
    });
    let run = decode(&bytes).unwrap();
    for (object, fields) in (0..).zip(recorded) {
        assert_eq!(Vec::from_iter(run.fields_of(ObjectId(object)).map(|number| run.field(number))), fields);
    }
}

#[test]
fn an_object_costs_no_more_than_the_limits_allow() {
    let count =
        |fill: &dyn Fn(&mut Recorder)| decode(&image(1, |it| (0..1000).for_each(|_| fill(it)))).unwrap().fields().end;
    let (one, target) = (Some(Value::Integer(1)), Some(ObjectId(0)));
    assert_eq!(count(&|it| it.field(".x", one, None)), 256);
    assert_eq!(count(&|it| it.entry(|it| it.field(ITEMS, one, None))), 16);
    assert_eq!(count(&|it| it.entry(|it| it.field(ITEMS, None, target))), 16);
    assert_eq!(count(&|it| it.entry(|it| (it.field(KEYS, one, None), it.field(VALUES, None, target)).0)), 2000);
    assert_eq!(Value::text(&"大".repeat(50)), Value::Text { start: &"大".repeat(42), is_cut: true });
    assert_eq!(Value::of_bytes("大".repeat(50).as_bytes()), Value::text(&"大".repeat(50)));
    assert_eq!(Value::of_bytes(&[1; 50]), Value::Bytes { start: &[1; 32], is_cut: true });
}

#[test]
fn damage_behind_good_checksums_is_refused_or_read() {
    let (mut random, text) = (fastrand::Rng::with_seed(2), "a\0é大🦀".repeat(20));
    let intact = image(20, |recorder| recorder.field(".x", Some(random_value(&mut random, &text)), Some(ObjectId(3))));
    let header = intact.windows(4).position(|tag| tag == b"VALS").unwrap();
    let length = u64::from_le_bytes(*intact[header + 4..].first_chunk().unwrap()) as usize;
    let is_refused = |bit: &usize| {
        let mut bytes = intact.clone();
        let (head, payload) = bytes[header..][..20 + length].split_at_mut(20);
        payload[bit / 8] ^= 1 << (bit % 8);
        head[12..16].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
        let checksum = crc32fast::hash(&head[..16]);
        head[16..].copy_from_slice(&checksum.to_le_bytes());
        decode(&bytes).map(|run| run.fields().for_each(|number| _ = run.field(number))).is_err()
    };
    assert!((1..8 * length).contains(&(0..8 * length).filter(is_refused).count()));
}
