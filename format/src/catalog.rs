//! The sections of the catalog: each writer stands beside its reader.

use crate::wire::{Cursor, put, put_list, put_text};
use crate::{CodeRegion, Edge, Error, Info, Label, LabelId, Line, ObjectId, Root, Strength, ThreadCounters, Type};

pub fn write_info(out: &mut Vec<u8>, info: &Info) {
    put_text(out, &info.source);
    put_text(out, &info.program);
    put(out, info.pid);
    put(out, info.time_ms);
    put_list(out, &info.notes, |out, note| put_text(out, note));
    put_list(out, &info.figures, |out, (name, value)| {
        put_text(out, name);
        put(out, *value);
    });
}

pub fn read_info(from: &mut Cursor) -> Result<Info, Error> {
    Ok(Info {
        source: from.text()?,
        program: from.text()?,
        pid: from.number()?,
        time_ms: from.number()?,
        notes: from.list(Cursor::text)?,
        figures: from.list(|from| Ok((from.text()?, from.number()?)))?,
    })
}

pub fn write_type(out: &mut Vec<u8>, entry: &Type) {
    put_text(out, &entry.name);
    put(out, u64::from(entry.generic) | u64::from(entry.shape_only) << 1);
}

pub fn read_type(from: &mut Cursor) -> Result<Type, Error> {
    let (name, flags) = (from.text()?, from.number()?);
    Ok(Type { name, generic: flags & 1 != 0, shape_only: flags & 2 != 0 })
}

pub fn write_label(out: &mut Vec<u8>, label: &Label) {
    put_text(out, &label.name);
    put(out, label.strength as u64);
    put(out, label.internal.into());
}

pub fn read_label(from: &mut Cursor) -> Result<Label, Error> {
    Ok(Label {
        name: from.text()?,
        strength: Strength::ALL[from.index(Strength::ALL.len())? as usize],
        internal: from.number()? & 1 != 0,
    })
}

pub fn write_root(out: &mut Vec<u8>, root: &Root) {
    for text in [&root.name, &root.kind, &root.type_name, &root.location] {
        put_text(out, text);
    }
    put_list(out, &root.edges, |out, edge| {
        put(out, edge.target.0.into());
        put(out, edge.label.0.into());
    });
}

pub fn read_root(from: &mut Cursor, objects: usize, labels: usize) -> Result<Root, Error> {
    Ok(Root {
        name: from.text()?,
        kind: from.text()?,
        type_name: from.text()?,
        location: from.text()?,
        edges: from
            .list(|from| Ok(Edge { target: ObjectId(from.index(objects)?), label: LabelId(from.index(labels)?) }))?,
    })
}

pub fn write_code(out: &mut Vec<u8>, region: &CodeRegion) {
    put_text(out, &region.name);
    put(out, region.start);
    put(out, region.size);
    put_list(out, &region.lines, |out, line| {
        put(out, line.offset);
        put_text(out, &line.file);
        put(out, line.line.into());
    });
}

pub fn read_code(from: &mut Cursor) -> Result<CodeRegion, Error> {
    let line = |from: &mut Cursor| Ok(Line { offset: from.number()?, file: from.text()?, line: from.number()? as u32 });
    let region =
        CodeRegion { name: from.text()?, start: from.number()?, size: from.number()?, lines: from.list(line)? };
    let is_sound =
        region.start.checked_add(region.size).is_some() && region.lines.iter().all(|line| line.offset < region.size);
    if is_sound { Ok(region) } else { Err(Error::Corrupt("a region of code is impossible")) }
}

pub fn write_thread(out: &mut Vec<u8>, thread: &ThreadCounters) {
    put_text(out, &thread.name);
    [thread.allocated, thread.allocations, thread.freed].into_iter().for_each(|count| put(out, count));
}

pub fn read_thread(from: &mut Cursor) -> Result<ThreadCounters, Error> {
    Ok(ThreadCounters {
        name: from.text()?,
        allocated: from.number()?,
        allocations: from.number()?,
        freed: from.number()?,
    })
}
