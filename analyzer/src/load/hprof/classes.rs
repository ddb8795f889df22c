//! Each class as a type, a size, and the places and labels of its references.

use super::finalizers::Finalizer;
use super::first_pass::{Field, FirstPass, lineage};
use super::layout::{Fields, Gaps, Layout};
use super::records::{Class, File, Id, PRIMITIVES, REFERENCE, width};
use super::waste::Probe;
use super::{hidden, loaders};
use crate::graph::Interner;
use heapstats_format::facts::{Authorship, FoldedLabel, UserType};
use heapstats_format::{Label, LabelId, Strength, Type, TypeId};
use heapstats_notation::libraries;
use rustc_hash::FxHashMap;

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
/// The labels from an object to its class, and from a loader to a class that it has defined.
pub const TO_CLASS: u32 = 7;
pub const DEFINED: u32 = 8;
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
    /// Whether the class is freed with its loader. It is then held by its instances, and holds its static fields.
    pub is_unloadable: bool,
    /// The target and the label of each static field of such a class.
    pub statics: Vec<(Id, u32)>,
    /// The classes that each instance has defined, if this is the class of unloadable loaders.
    pub defined: FxHashMap<Id, Vec<Id>>,
    /// Where an instance says how many words of stack it has, if this is the class of virtual threads' stacks.
    pub stack_words: Option<Field>,
    /// What its instances may waste.
    pub probe: Option<Probe>,
    /// Where an instance says whether an object waits for it, if this is the class of finalizers.
    pub finalizer: Option<Finalizer>,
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
    /// Which of those types and labels are the user's.
    pub authorship: Authorship,
    /// What the fields of `java.lang.Class` need.
    class_fields: Fields,
}

/// Whether the user wrote the class that has this `name`. Only its package tells.
pub fn is_users(name: &str) -> bool {
    !name.ends_with(']') && libraries::of_name(name).is_none()
}

/// Whether a static `field` is the JVM's own, such as the constants that a class has resolved. `$VALUES` is an enum's.
pub fn is_added_by_jvm(field: &str) -> bool {
    field.starts_with(['<', '$']) && !field.starts_with("$V")
}

/// The label of a static `field` of an unloadable `class`. It names the class, which no other step of a path does.
fn static_label(class: &str, field: &str) -> Label {
    let name = format!("{}.{field}", class.rsplit('.').next().unwrap_or(class));
    Label { internal: is_added_by_jvm(field), ..Label::new(name, Strength::Owning) }
}

/// The label of the reference in a `field` of a `class`. The standard collections show as keys, values and items.
pub fn field_label(class: &str, field: &str) -> Label {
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
        let unloadable = loaders::find_unloadable(file, first_pass);
        let stated = Layout::stated(file, &first_pass.classes, first_pass.id_bits);
        let layout = Layout::infer(file, stated, &first_pass.gaps, |class| {
            by_id.get(&class).map(|_| field_totals(codes(class)))
        });
        let mut types = vec![Type::default(), Type::named("java.lang.Class")];
        types.extend(PRIMITIVES.map(|(name, ..)| Type { name: format!("{name}[]"), generic: true, shape_only: false }));
        let names = [
            "",
            "[items]",
            "[items]",
            "(superclass)",
            "(class loader)",
            "(signers)",
            "(protection domain)",
            "(class)",
            "(defined class)",
        ];
        let mut labels: Vec<Label> = names.map(|name| Label::new(name, Strength::Owning)).into();
        labels[PARTS as usize].internal = true;
        let mut field_labels = Interner::default();
        // The type code and the label of each field that a class declares itself.
        let mut own = FxHashMap::default();
        let (mut own_hidden, mut statics) = (FxHashMap::default(), FxHashMap::default());
        for class in &first_pass.classes {
            let name = file.class_name(class.id);
            let declarer = is_users(&name).then(|| name.clone());
            let mut intern = |label| (labels.len() + field_labels.insert_full((label, declarer.clone())).0) as u32;
            if unloadable.contains_key(&class.loader()) {
                let labelled = |(field, target)| (target, intern(static_label(&name, &file.text(field))));
                statics.insert(class.id, Vec::from_iter(class.static_references().map(labelled)));
            }
            if !file.is_android {
                let declares = |wanted: &str| class.fields.iter().any(|&(field, _)| file.text(field) == wanted);
                own_hidden.insert(class.id, hidden::fields(&name, declares));
            }
            let mut label = |field| intern(field_label(&name, &file.text(field)));
            let fields = class
                .fields
                .iter()
                .map(|&(field, code)| (code, if code == REFERENCE { label(field) } else { UNNAMED }));
            own.insert(class.id, Vec::from_iter(fields));
        }
        let mut authorship = Authorship::default();
        for (label, declarer) in field_labels {
            let name = if declarer.is_some() { &*label.name } else { "" };
            let folded = FoldedLabel::new(LabelId(labels.len() as u32), name, declarer.unwrap_or_default());
            authorship.labels.extend((!label.internal && !label.name.starts_with('[')).then_some(folded));
            labels.push(label);
        }
        let mut class_fields = [0, 0];
        let mut layouts = FxHashMap::default();
        for class in &first_pass.classes {
            let (name, fields) = (file.class_name(class.id), field_totals(codes(class.id)));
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
            let hidden = lineage(&by_id, class.id).filter_map(|class| own_hidden.get(&class.id));
            let hidden = hidden.fold([0, 0], |sum: Fields, own| [sum[0] + own[0], sum[1] + own[1]]);
            // The fields of a subclass start after its base's padding, and fill none of its holes.
            let is_padded = |base: &&Class| own_hidden.get(&base.id).is_some_and(|own| own[0] >= hidden::PADDING);
            let padded_base = lineage(&by_id, class.id).skip(1).find(is_padded);
            let hidden =
                [hidden[0] + padded_base.map_or(0, |base| layout.holes(field_totals(codes(base.id)))), hidden[1]];
            let is_stack = name == "jdk.internal.vm.StackChunk";
            // The gap after a stack says nothing of its fields.
            let gaps = if is_stack { &Gaps::default() } else { &first_pass.gaps };
            let class_layout = ClassLayout {
                type_id: types.len() as u32,
                size: layout.observed_instance(fields, hidden, class.id, gaps),
                references,
                elements,
                is_unloadable: unloadable.contains_key(&class.loader()),
                statics: statics.remove(&class.id).unwrap_or_default(),
                probe: Probe::of(file, &by_id, class.id, &name),
                finalizer: Finalizer::of(file, &by_id, class.id, &name),
                defined: FxHashMap::default(),
                stack_words: is_stack.then(|| Field::find(file, &by_id, class.id, "size")).flatten(),
            };
            authorship.types.extend(is_users(&name).then(|| UserType::new(TypeId(class_layout.type_id), false)));
            layouts.insert(class.id, class_layout);
            types.push(Type { generic: name.starts_with("java.") || name.ends_with(']'), name, shape_only: false });
        }
        for class in &first_pass.classes {
            let loaders_class = unloadable.get(&class.loader()).and_then(|id| layouts.get_mut(id));
            loaders_class.into_iter().for_each(|it| it.defined.entry(class.loader()).or_default().push(class.id));
        }
        Self { by_id: layouts, layout, types, labels, authorship, class_fields }
    }

    /// The size of a class's own object, which holds its static fields.
    pub fn size_of_class(&self, class: &Class) -> u64 {
        let statics = field_totals(class.statics.iter().map(|&(_, (code, _))| code));
        self.layout.instance([0, 1].map(|part| self.class_fields[part] + statics[part]))
    }
}
