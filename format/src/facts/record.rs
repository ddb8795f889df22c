//! The self-describing form in which an image stores a note.

/// A note as an image stores it: a kind and named fields. A reader can show one whose kind it does not know.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The keyword of the note's kind, such as `unreadable-memory`.
    pub kind: String,
    /// Whether the note says that a part of the heap is missing.
    pub incomplete: bool,
    /// The note's figures and names.
    pub fields: Vec<(String, Value)>,
}

/// The value of one field of a [`Record`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A count, a size, an address, or 0 and 1 for no and yes.
    Number(u64),
    /// A name.
    Text(String),
    /// A list of names.
    Texts(Vec<String>),
}

impl Record {
    /// The field called `name`, if the record has it with the type `T`.
    pub(super) fn field<T: Field>(&self, name: &str) -> Option<T> {
        let (_, value) = self.fields.iter().find(|(key, _)| key == name)?;
        T::from_value(value)
    }
}

/// A type that a field of a note may have.
pub(super) trait Field: Sized {
    fn to_value(&self) -> Value;
    fn from_value(value: &Value) -> Option<Self>;
}

impl Field for u64 {
    fn to_value(&self) -> Value {
        Value::Number(*self)
    }

    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Number(number) = value { Some(*number) } else { None }
    }
}

impl Field for bool {
    fn to_value(&self) -> Value {
        Value::Number(u64::from(*self))
    }

    fn from_value(value: &Value) -> Option<Self> {
        u64::from_value(value).map(|number| number != 0)
    }
}

impl Field for String {
    fn to_value(&self) -> Value {
        Value::Text(self.clone())
    }

    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Text(text) = value { Some(text.clone()) } else { None }
    }
}

impl Field for Vec<String> {
    fn to_value(&self) -> Value {
        Value::Texts(self.clone())
    }

    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Texts(texts) = value { Some(texts.clone()) } else { None }
    }
}
