//! Pointers of 32 and of 64 bits.

/// The size of a program's pointers.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Width {
    /// 32 bits, as in WebAssembly.
    Narrow = 4,
    /// 64 bits.
    #[default]
    Wide = 8,
}

impl Width {
    /// The bytes in a pointer.
    #[inline]
    pub fn bytes(self) -> u64 {
        self as u64
    }

    /// The first word of `bytes`. One with every bit set reads the same at either width.
    #[inline]
    pub fn read(self, bytes: &[u8]) -> Option<u64> {
        match self {
            Self::Wide => Some(u64::from_le_bytes(*bytes.first_chunk()?)),
            Self::Narrow => match u32::from_le_bytes(*bytes.first_chunk()?) {
                u32::MAX => Some(u64::MAX),
                word => Some(word.into()),
            },
        }
    }

    /// Visits each whole word of `bytes`.
    #[inline(always)]
    pub fn for_each_word(self, bytes: &[u8], mut visit: impl FnMut(u64)) {
        match self {
            Self::Wide => {
                for &word in bytes.as_chunks().0 {
                    visit(u64::from_le_bytes(word));
                }
            }
            Self::Narrow => bytes.as_chunks().0.iter().for_each(|&word| visit(u32::from_le_bytes(word).into())),
        }
    }

    /// `address` plus a word that may be negative.
    pub fn add(self, address: u64, word: u64) -> u64 {
        address.wrapping_add(word) & u64::MAX >> (64 - 8 * self.bytes())
    }
}
