//! An image that claims more than the limits is refused from its framing alone, before any chunk is decoded.

use heapstats_format::*;

fn numbers(values: &[u64]) -> Vec<u8> {
    let digits = |&value: &u64| {
        let count = (64 - value.leading_zeros()).div_ceil(7).max(1);
        (0..count).map(move |digit| (value >> (7 * digit)) as u8 & 0x7f | u8::from(digit + 1 < count) << 7)
    };
    values.iter().flat_map(digits).collect()
}

fn section(tag: &str, payload: &[u8]) -> Vec<u8> {
    let header =
        [tag.as_bytes(), &(payload.len() as u64).to_le_bytes(), &crc32fast::hash(payload).to_le_bytes()].concat();
    [&header, &crc32fast::hash(&header).to_le_bytes()[..], payload].concat()
}

/// Each chunk is just long enough for what it claims, and is no LZ4 block at all.
fn image(chunks: u64, objects: u64, edges: u64, name_length: usize) -> Vec<u8> {
    let expanded = 4 * objects + 2 * edges;
    let chunk =
        section("OBJS", &[numbers(&[objects, edges, 0, expanded]), vec![0; expanded.div_ceil(255) as usize]].concat());
    let types = [numbers(&[1, name_length as u64]), vec![b'x'; name_length], vec![0]].concat();
    let tables = [("INFO", vec![0; 6]), ("TYPE", types), ("LABL", vec![0]), ("ROOT", vec![0])];
    let tables = tables.map(|(tag, payload)| section(tag, &payload)).concat();
    let end = section("END.", &numbers(&[chunks * objects, chunks * edges]));
    [&MAGIC[..], &VERSION.to_le_bytes(), &chunk.repeat(chunks as usize), &tables, &end].concat()
}

#[test]
fn each_limit_holds_exactly() {
    let is_refused = |image: Vec<u8>| match Image::parse(&image) {
        Ok(_) => false,
        Err(Error::TooLarge(_)) => true,
        Err(other) => panic!("{other}"),
    };
    assert!(!is_refused(image(0, 0, 0, MAX_NAME)) && is_refused(image(0, 0, 0, MAX_NAME + 1)));
    assert!(!is_refused(image(1, 1, MAX_EDGES, 0)) && is_refused(image(1, 1, MAX_EDGES + 1, 0)));
    let chunks = MAX_OBJECTS >> 16;
    assert!(!is_refused(image(chunks, 1 << 16, 0, 0)) && is_refused(image(chunks + 1, 1 << 16, 0, 0)));
}
