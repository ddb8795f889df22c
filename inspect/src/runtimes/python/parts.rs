//! The blocks that belong to an object, and are none themselves: its tables and its buffers.

use crate::allocators::BlockId;
use std::num::NonZeroU32;

/// What a part is for.
#[derive(Clone, Copy, PartialEq)]
pub enum PartKind {
    AttributeValues,
    ByteArrayData,
    DequeBlock,
    DictTable,
    ListItems,
    ModuleState,
    NumpyNumbers,
    NumpyObjects,
    NumpyShape,
    OrderedDictNode,
    OrderedDictTable,
    SetTable,
    StrCharacters,
    StrUtf8,
}

impl PartKind {
    /// Each kind, at the position of its number, with the name of its type.
    pub const ALL: [(Self, &str); 14] = [
        (Self::AttributeValues, "attribute values"),
        (Self::ByteArrayData, "bytearray data"),
        (Self::DequeBlock, "deque block"),
        (Self::DictTable, "dict table"),
        (Self::ListItems, "list items"),
        (Self::ModuleState, "module state"),
        (Self::NumpyNumbers, "numpy.ndarray data"),
        (Self::NumpyObjects, "numpy.ndarray data"),
        (Self::NumpyShape, "numpy.ndarray shape"),
        (Self::OrderedDictNode, "OrderedDict node"),
        (Self::OrderedDictTable, "OrderedDict table"),
        (Self::SetTable, "set table"),
        (Self::StrCharacters, "str characters"),
        (Self::StrUtf8, "str as UTF-8"),
    ];

    /// Whether such a part is plain data.
    #[inline]
    pub fn is_bytes(self) -> bool {
        matches!(self, Self::ByteArrayData | Self::NumpyNumbers)
    }
}

const _: () = {
    let mut position = 0;
    while position < PartKind::ALL.len() {
        assert!(PartKind::ALL[position].0 as usize == position);
        position += 1;
    }
};

/// A block that its owner has said is a part of it.
#[derive(Clone, Copy)]
pub struct Part {
    pub block: BlockId,
    pub owner: BlockId,
    pub kind: PartKind,
    /// The bytes that were asked for, if they can be told.
    pub size: Option<NonZeroU32>,
}
