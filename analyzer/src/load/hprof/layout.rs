//! How large objects really are. The file does not say, but the constants of its class `Unsafe` tell the JVM's
//! settings. Ids are addresses too, and in a compacted heap the gap to the next object is that object's size.

use super::records::{Class, File, Id, width};
use rustc_hash::FxHashMap;

/// The number of arrays whose gaps each task keeps.
const SAMPLES: usize = 2000;
/// So many bytes more than its fields need are surely a part of an instance, if they follow several.
///
/// A dump leaves out the objects of classes, but those are larger.
const SURELY_HIDDEN: u64 = 32;
/// How much padding the JVM adds to an instance against false sharing, if it adds any.
const PADDINGS: std::ops::RangeInclusive<u64> = 256..=1024;

/// What decides the size of an object.
#[derive(Clone, Copy)]
pub enum Shape {
    /// An instance of this class.
    Instance(Id),
    /// An array of so many references.
    References(u64),
    /// An array of primitives: the bytes of all elements, and of one.
    Primitives(u64, u64),
}

impl Shape {
    /// The shape of an array of `length` primitives with the type `code`.
    #[inline]
    pub fn primitives(code: u8, length: u32) -> Self {
        let width = width(code, 0).unwrap_or(0) as u64;
        Self::Primitives(u64::from(length) * width, width)
    }
}

/// What an instance's fields need: the bytes of the primitives, and the number of references.
pub type Fields = [u64; 2];

/// The distances from objects' addresses to those of the next objects.
#[derive(Default)]
pub struct Gaps {
    /// The shapes and gaps of a sample of the arrays.
    arrays: Vec<(Shape, u64)>,
    /// For each class: the least gap after an instance, how often it was seen, and how many gaps there were.
    instances: FxHashMap<Id, [u64; 3]>,
}

impl Gaps {
    /// Records the `gap` after an object of that `shape`.
    #[inline]
    pub fn record(&mut self, shape: Shape, gap: u64) {
        match shape {
            Shape::Instance(class) => self.add(class, [gap, 1, 1]),
            _ if self.arrays.len() < SAMPLES => self.arrays.push((shape, gap)),
            _ => {}
        }
    }

    #[inline]
    fn add(&mut self, class: Id, [gap, times, all]: [u64; 3]) {
        let known = self.instances.entry(class).or_insert([gap, 0, 0]);
        let kept = if known[0] <= gap { known[1] } else { 0 };
        *known = [gap.min(known[0]), kept + if gap <= known[0] { times } else { 0 }, known[2] + all];
    }

    /// Whether the dump has any instance of `class`.
    pub fn has_instances(&self, class: Id) -> bool {
        self.instances.contains_key(&class)
    }

    /// Adds the gaps that another task has seen.
    pub fn merge(&mut self, other: Self) {
        self.arrays.extend(other.arrays.into_iter().take((4 * SAMPLES).saturating_sub(self.arrays.len())));
        other.instances.into_iter().for_each(|(class, gaps)| self.add(class, gaps));
    }
}

/// The JVM's settings that decide the size of an object, all in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    header: u64,
    /// Where an array's elements may start.
    array_header: u64,
    reference: u64,
    alignment: u64,
    /// Whether the dump shows these settings. If not, they are the usual ones.
    pub is_known: bool,
    /// Whether nearly all gaps are sizes. ZGC and Shenandoah leave holes, and do not dump in order of address.
    is_packed: bool,
}

impl Layout {
    /// The layout that the constants of `Unsafe` state, if they are among the `classes`. `id_bits` are those that are
    /// set in any address.
    pub fn stated(file: &File, classes: &[Class], id_bits: Id) -> Option<Self> {
        let of_class = |class: &Class| {
            let constant = |wanted: &str| class.statics.iter().find(|it| file.text(it.0) == wanted).map(|it| it.1.1);
            let reference = constant("ARRAY_OBJECT_INDEX_SCALE").filter(|scale| [4, 8].contains(scale))?;
            let array_header = constant("ARRAY_BYTE_BASE_OFFSET").filter(|offset| [12, 16, 20, 24].contains(offset))?;
            // An array's length follows the header. Before JDK 22, its elements started at a whole word.
            let header = (array_header - 4).min(16);
            let alignment = 1 << id_bits.trailing_zeros().clamp(3, 8);
            Some(Self { header, array_header, reference, alignment, is_known: true, is_packed: false })
        };
        let is_unsafe =
            |class: &&Class| ["jdk.internal.misc.Unsafe", "sun.misc.Unsafe"].contains(&&*file.class_name(class.id));
        classes.iter().filter(|class| !file.is_android && class.loader() == 0).filter(is_unsafe).find_map(of_class)
    }

    /// The `stated` layout, or else the one that explains most of the `gaps`, or else the usual one. `fields` gives what
    /// a class's fields need.
    pub fn infer(file: &File, stated: Option<Self>, gaps: &Gaps, fields: impl Fn(Id) -> Option<Fields>) -> Self {
        // Android lists the header as fields of `Object`.
        let (header, array_header) = if file.is_android {
            (0, 12)
        } else if file.id_size == 4 {
            (8, 12)
        } else {
            (12, 16)
        };
        let usual = Self {
            header,
            array_header,
            reference: 4,
            alignment: 8,
            is_known: file.is_android || file.id_size == 4,
            is_packed: false,
        };
        let mut candidates = vec![usual];
        for (header, array_header) in [(12, 16), (16, 24), (16, 20), (8, 12)].into_iter().filter(|_| file.id_size == 8)
        {
            for (reference, alignment) in [(4, 8), (8, 8), (4, 16), (8, 16), (4, 32), (4, 64)] {
                candidates.push(Self { header, array_header, reference, alignment, ..usual });
            }
        }
        let instances: Vec<_> =
            gaps.instances.iter().filter_map(|(&class, &[gap, ..])| Some((fields(class)?, gap))).collect();
        let score = |layout: &Self| {
            let arrays = gaps.arrays.iter().filter(|&&(shape, gap)| layout.array(shape) == gap).count();
            arrays + instances.iter().filter(|&&(fields, gap)| layout.instance(fields) == gap).count()
        };
        let samples = gaps.arrays.len() + instances.len();
        let is_convincing = |best: &Self| score(best) >= 20.max(samples / 2);
        let best = stated.or_else(|| candidates.into_iter().rev().max_by_key(score).filter(is_convincing));
        let layout =
            best.map_or(usual, |best| Self { is_known: true, is_packed: score(&best) >= samples / 10 * 9, ..best });
        log::debug!("objects are sized by {layout:?}");
        layout
    }

    /// The size of an instance with these fields.
    pub fn instance(&self, [primitives, references]: Fields) -> u64 {
        (self.header + primitives + references * self.reference).max(8).next_multiple_of(self.alignment)
    }

    /// The bytes that an instance with these fields leaves unused, up to a whole word.
    pub fn holes(&self, [primitives, references]: Fields) -> u64 {
        (self.header + primitives + references * self.reference).wrapping_neg() % 8
    }

    /// The size of an instance of `class`, which has the `listed` fields and is believed to have the `hidden` ones.
    pub fn observed_instance(&self, listed: Fields, hidden: Fields, class: Id, gaps: &Gaps) -> u64 {
        let (least, expected) = (self.instance(listed), self.instance([0, 1].map(|part| listed[part] + hidden[part])));
        match gaps.instances.get(&class).copied().filter(|&[gap, ..]| gap >= least) {
            // No object reaches into the next.
            Some([gap, ..]) if gap <= expected => gap,
            _ if !self.is_packed => expected,
            // One gap may be a hole.
            Some([gap, (2..), _]) if gap <= expected + SURELY_HIDDEN => gap,
            Some([gap, times @ (2..), all]) if PADDINGS.contains(&(gap - least)) && 2 * times > all => gap,
            _ => expected,
        }
    }

    /// The size of a virtual thread's `StackChunk`, whose fields take `instance` bytes. So many `words` of stack follow
    /// them, and then a bit for each place that could have a reference.
    pub fn stack_chunk(&self, instance: u64, words: u64) -> u64 {
        let bitmap_words = (words * 8 / self.reference).div_ceil(64);
        (instance + 8 * (words + bitmap_words)).next_multiple_of(self.alignment)
    }

    /// The number of references that fit into an array of `size` bytes.
    pub fn slots(&self, size: u64) -> u32 {
        (size.saturating_sub(self.array_header) / self.reference) as u32
    }

    /// The size of an array of that `shape`.
    #[inline]
    pub fn array(&self, shape: Shape) -> u64 {
        let (bytes, width) = match shape {
            Shape::References(length) => (length * self.reference, self.reference),
            Shape::Primitives(bytes, width) => (bytes, width),
            Shape::Instance(_) => (0, 1),
        };
        let start = if width == 8 { self.array_header.next_multiple_of(8) } else { self.array_header };
        (start + bytes + self.alignment - 1) & !(self.alignment - 1)
    }
}

#[test]
fn a_hole_after_a_single_instance_is_no_part_of_it() {
    let layout = Layout { header: 12, array_header: 16, reference: 4, alignment: 16, is_known: true, is_packed: true };
    let mut gaps = Gaps::default();
    let sizes = [(); 2].map(|()| {
        gaps.record(Shape::Instance(1), 48);
        layout.observed_instance([0, 4], [0, 0], 1, &gaps)
    });
    assert_eq!(sizes, [32, 48]);
}
