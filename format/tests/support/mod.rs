//! Reads a whole image into values that a test can compare.

use heapstats_format::*;

pub type Heap = (Catalog, Vec<(Object, Vec<Edge>)>);

pub fn read(bytes: &[u8]) -> Result<Heap, Error> {
    let (image, mut chunk, mut objects) = (Image::parse(bytes)?, Chunk::default(), Vec::new());
    for encoded in &image.chunks {
        encoded.decode(&mut chunk)?;
        let mut edges = chunk
            .targets
            .iter()
            .zip(&chunk.labels)
            .map(|(&to, &label)| Edge { target: ObjectId(to), label: LabelId(label) });
        for index in 0..encoded.objects {
            let object = Object {
                id: chunk.ids[index],
                size: chunk.sizes[index],
                type_id: TypeId(chunk.types[index]),
                fill: None,
            };
            objects.push((object, edges.by_ref().take(chunk.degrees[index] as usize).collect()));
        }
        chunk.fills.iter().for_each(|&(index, fill)| objects[encoded.first + index as usize].0.fill = Some(fill));
    }
    Ok((image.catalog, objects))
}
