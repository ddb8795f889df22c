//! Each class as a type, a size, and the places and labels of its references.

use super::first_pass::FirstPass;
use super::layout::{Fields, Layout};
use super::records::{Class, File, Id, PRIMITIVES, REFERENCE, width};
use crate::graph::Interner;
use heapstats_format::{Label, Strength, Type};
use rustc_hash::FxHashMap;

/// A damaged dump may have a cycle of superclasses, so only so many are followed.
const MAX_SUPERCLASSES: usize = 256;
/// More fields than a JVM allows in one object.
const MAX_FIELDS: usize = 1 << 16;
/// The fields with which the standard collections link their own parts.
const LINK_FIELDS: [&str; 22] = [
    "table",
    "next",
    "prev",
    "before",
    "after",
    "head",
    "tail",
    "first",
    "last",
    "left",
    "right",
    "parent",
    "root",
    "elementData",
    "elements",
    "array",
    "items",
    "queue",
    "map",
    "m",
    "c",
    "list",
];

/// The labels that every dump has. `PARTS` is for the elements of a collection's own array, and the four from `RELATED`
/// on for what a class refers to.
pub const UNNAMED: u32 = 0;
pub const ITEMS: u32 = 1;
pub const PARTS: u32 = 2;
pub const RELATED: u32 = 3;
/// Types that every dump has. Those of the arrays of primitives follow.
pub const UNKNOWN: u32 = 0;
pub const CLASS: u32 = 1;
pub const FIRST_PRIMITIVE: u32 = 2;

/// How to read the instances or arrays of one class.
pub struct ClassLayout {
    /// The class's position in [`Classes::types`].
    pub type_id: u32,
    /// The size of an instance.
    pub size: u64,
    /// Each reference's offset in an instance's record, and its label.
    pub references: Vec<(u32, u32)>,
    /// The label of an array's elements.
    pub elements: u32,
}

/// The classes of a dump, and the types and labels that they make.
pub struct Classes {
    /// The layout of each class.
    pub by_id: FxHashMap<Id, ClassLayout>,
    /// The JVM's settings for the size of objects.
    pub layout: Layout,
    /// The graph's types.
    pub types: Vec<Type>,
    /// The graph's labels.
    pub labels: Vec<Label>,
    /// What the fields of `java.lang.Class` need.
    class_fields: Fields,
}

/// The name of a class as the source has it: `[[Ljava/lang/String;` as `java.lang.String[][]`.
pub fn source_name(name: &str) -> String {
    let element = name.trim_start_matches('[');
    let primitive = PRIMITIVES.iter().find(|primitive| element.chars().eq([primitive.1])).map(|primitive| primitive.0);
    let class = element.strip_prefix('L').and_then(|class| class.strip_suffix(';'));
    let plain = class.or(primitive).filter(|_| element != name).unwrap_or(element);
    // A lambda's class has its address in its name, which would keep two runs from being compared.
    let plain = plain.split_once("$$Lambda").map_or(plain.into(), |(outer, _)| format!("{outer}$$Lambda"));
    plain.replace('/', ".") + &"[]".repeat(name.len() - element.len())
}

/// The source name of the class with that id.
pub fn class_name(file: &File, class: Id) -> String {
    file.class_names.get(&class).map_or_else(|| format!("class {class:#x}"), |&name| source_name(&file.text(name)))
}

/// The label of the reference in a `field` of a `class`. The standard collections show as keys, values and items.
fn field_label(class: &str, field: &str) -> Label {
    let part = Label { internal: true, ..Label::new(format!(".{field}"), Strength::Owning) };
    let is_collection = class.starts_with("java.util.")
        && !["Optional", "atomic", "logging", "regex"].iter().any(|other| class.contains(other));
    match field {
        "referent" | "discovered" if class == "java.lang.ref.Reference" => Label::new(part.name, Strength::Weak),
        "value" if ["java.lang.String", "java.lang.AbstractStringBuilder"].contains(&class) => part,
        "key" if is_collection => Label::new("[keys]", Strength::Owning),
        "value" | "val" if is_collection => Label::new("[values]", Strength::Owning),
        "item" if is_collection => Label::new("[items]", Strength::Owning),
        _ => Label { internal: is_collection && LINK_FIELDS.contains(&field), ..part },
    }
}

/// A class and its superclasses, which is the order of the fields in an instance's record.
pub fn lineage<'a>(by_id: &FxHashMap<Id, &'a Class>, class: Id) -> impl Iterator<Item = &'a Class> {
    std::iter::successors(by_id.get(&class), |class| by_id.get(&class.related[0])).take(MAX_SUPERCLASSES).copied()
}

/// What fields with these type `codes` need together.
fn field_totals(codes: impl Iterator<Item = u8>) -> Fields {
    codes.fold([0, 0], |[bytes, count], code| {
        [bytes + width(code, 0).unwrap_or(0) as u64, count + u64::from(code == REFERENCE)]
    })
}

impl Classes {
    /// Lays out the classes that the first pass has found.
    pub fn new(file: &File, first_pass: &FirstPass) -> Self {
        let by_id = first_pass.classes_by_id();
        let codes =
            |class| lineage(&by_id, class).flat_map(|class| &class.fields).take(MAX_FIELDS).map(|&(_, code)| code);
        let layout =
            Layout::infer(file, &first_pass.gaps, |class| by_id.get(&class).map(|_| field_totals(codes(class))));
        let mut types = vec![Type::default(), Type::named("java.lang.Class")];
        types.extend(PRIMITIVES.map(|(name, ..)| Type { name: format!("{name}[]"), generic: true, shape_only: false }));
        let names = ["", "[items]", "[items]", "(superclass)", "(class loader)", "(signers)", "(protection domain)"];
        let mut labels: Vec<Label> = names.map(|name| Label::new(name, Strength::Owning)).into();
        labels[PARTS as usize].internal = true;
        let mut field_labels = Interner::default();
        // The type code and the label of each field that a class declares itself.
        let mut own = FxHashMap::default();
        for class in &first_pass.classes {
            let name = class_name(file, class.id);
            let mut label =
                |field| (labels.len() + field_labels.insert_full(field_label(&name, &file.text(field))).0) as u32;
            let fields = class
                .fields
                .iter()
                .map(|&(field, code)| (code, if code == REFERENCE { label(field) } else { UNNAMED }));
            own.insert(class.id, Vec::from_iter(fields));
        }
        labels.extend(field_labels);
        let mut class_fields = [0, 0];
        let mut layouts = FxHashMap::default();
        for class in &first_pass.classes {
            let (name, fields) = (class_name(file, class.id), field_totals(codes(class.id)));
            let (mut references, mut offset) = (Vec::new(), 0);
            let is_used = first_pass.gaps.has_instances(class.id);
            for &(code, label) in
                lineage(&by_id, class.id).flat_map(|class| &own[&class.id]).take(if is_used { MAX_FIELDS } else { 0 })
            {
                references.extend((code == REFERENCE).then_some((offset, label)));
                offset += width(code, file.id_size).unwrap_or(0) as u32;
            }
            class_fields = if name == "java.lang.Class" { fields } else { class_fields };
            let elements = if name.starts_with("java.util.") && name.contains('$') { PARTS } else { ITEMS };
            let size = layout.observed_instance(fields, class.id, &first_pass.gaps);
            layouts.insert(class.id, ClassLayout { type_id: types.len() as u32, size, references, elements });
            types.push(Type { generic: name.starts_with("java.") || name.ends_with(']'), name, shape_only: false });
        }
        Self { by_id: layouts, layout, types, labels, class_fields }
    }

    /// The size of a class's own object, which holds its static fields.
    pub fn size_of_class(&self, class: &Class) -> u64 {
        let statics = field_totals(class.statics.iter().map(|&(_, (code, _))| code));
        self.layout.instance([0, 1].map(|part| self.class_fields[part] + statics[part]))
    }
}

#[test]
fn names_are_as_in_the_source() {
    let names = ["[[Ljava/lang/String;", "[I", "I", "a/B$$Lambda/0x0001", "int[]"].map(source_name);
    assert_eq!(names, ["java.lang.String[][]", "int[]", "I", "a.B$$Lambda", "int[]"]);
}
