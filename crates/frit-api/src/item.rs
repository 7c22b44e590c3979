use std::any::Any;
use std::sync::Arc;

use frit_base::{Bytes, Error, error};

/// An argument or a result, in any language.
#[derive(Clone, Default)]
pub enum Item {
    /// Nothing. An optional argument or field then has its default.
    #[default]
    None,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// Any number.
    Float(f64),
    /// Text.
    Text(String),
    /// Bytes, which either side may lend to the other.
    Bytes(Bytes),
    /// Items in order.
    List(Vec<Item>),
    /// Items by name: a map, a record or some options.
    Map(Vec<(String, Item)>),
    /// Something that stays in Rust.
    Object(Object),
}

/// An instance of one of the [classes](crate::CLASSES). Clones share it, and threads may.
#[derive(Clone)]
pub struct Object {
    class: &'static str,
    inner: Arc<dyn Any + Send + Sync>,
}

impl Object {
    pub(crate) fn new(class: &'static str, inner: impl Any + Send + Sync) -> Self {
        Self { class, inner: Arc::new(inner) }
    }

    /// The name of its class.
    pub fn class(&self) -> &'static str {
        self.class
    }
}

impl Item {
    /// What an object holds. That of a `Tensor` or a `Cancel` is frit's own type.
    pub fn object<T: Any>(&self) -> Option<&T> {
        if let Self::Object(object) = self { object.inner.downcast_ref() } else { None }
    }

    /// The complaint that this is not what was `wanted`.
    pub(crate) fn is_not(&self, wanted: &str) -> Error {
        let found = match self {
            Self::None => return error!(Input, "{wanted} is missing"),
            Self::Bool(value) => value.to_string(),
            Self::Int(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Text(_) => "text".into(),
            Self::Bytes(_) => "bytes".into(),
            Self::List(_) => "a list".into(),
            Self::Map(_) => "a map".into(),
            Self::Object(object) => format!("an object of the class {}", object.class),
        };
        error!(Input, "must be {wanted}, not {found}")
    }
}

impl From<&str> for Item {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<frit::Tensor> for Item {
    fn from(tensor: frit::Tensor) -> Self {
        Self::Object(Object::new("Tensor", tensor))
    }
}
