//! What a `frit_item *` points to.

use std::sync::Arc;

use frit_api::{ERRORS, Item, MAX_DEPTH, Object};
use frit_base::{Bytes, Error, Result, error};

/// An item in the form that C reads. `None` stands for nothing, as a null pointer does.
pub type Shared = Option<Arc<Handle>>;

/// An item, or an error.
pub enum Handle {
    /// A bool or a number.
    Scalar(Item),
    /// It ends with a zero.
    Text(String),
    /// Owned or borrowed.
    Bytes(Bytes),
    /// With how deep it nests.
    List(Vec<Shared>, usize),
    /// Names and values in turn.
    Map(Vec<Shared>, usize),
    /// With the name of its class and a zero.
    Object(Object, String),
    /// With its message and a zero.
    Error(Error, String),
}

impl Handle {
    pub(crate) fn of(result: Result<Item>) -> Shared {
        let all = |items: &mut dyn Iterator<Item = Item>| items.map(|item| Self::of(Ok(item))).collect();
        Some(Arc::new(match result {
            Ok(Item::None) => return None,
            Ok(Item::Text(text)) => Self::Text(text + "\0"),
            Ok(Item::Bytes(bytes)) => Self::Bytes(bytes),
            Ok(Item::List(items)) => return Self::nest(all(&mut items.into_iter()), Self::List),
            Ok(Item::Map(entries)) => {
                let items = all(&mut entries.into_iter().flat_map(|(name, item)| [Item::Text(name), item]));
                return Self::nest(items, Self::Map);
            }
            Ok(Item::Object(object)) => Self::Object(object.clone(), format!("{}\0", object.class())),
            Ok(scalar) => Self::Scalar(scalar),
            Err(cause) => Self::Error(cause.clone(), format!("{cause}\0")),
        }))
    }

    /// A list or a map, unless it would be too deep to read and to free by recursion.
    pub(crate) fn nest(items: Vec<Shared>, make: fn(Vec<Shared>, usize) -> Self) -> Shared {
        let depth = |item: &Arc<Self>| if let Self::List(_, depth) | Self::Map(_, depth) = **item { depth } else { 0 };
        match items.iter().flatten().map(depth).max().unwrap_or(0) {
            MAX_DEPTH => Self::of(Err(error!(Limit, "lists and maps nest more than {MAX_DEPTH} deep"))),
            depth => Some(Arc::new(make(items, depth + 1))),
        }
    }

    pub(crate) fn to_item(handle: Option<&Self>) -> Result<Item> {
        let item = |shared: &Shared| Self::to_item(shared.as_deref());
        Ok(match handle {
            None => Item::None,
            Some(Self::Scalar(scalar)) => scalar.clone(),
            Some(Self::Text(text)) => text[..text.len() - 1].into(),
            Some(Self::Bytes(bytes)) => Item::Bytes(bytes.clone()),
            Some(Self::List(items, _)) => Item::List(items.iter().map(item).collect::<Result<_>>()?),
            Some(Self::Map(items, _)) => {
                let entry = |[name, value]: &[Shared; 2]| match item(name)? {
                    Item::Text(name) => Ok((name, item(value)?)),
                    _ => Err(error!(Input, "the names in a map must be text")),
                };
                Item::Map(items.as_chunks().0.iter().map(entry).collect::<Result<_>>()?)
            }
            Some(Self::Object(object, _)) => Item::Object(object.clone()),
            Some(Self::Error(cause, _)) => return Err(cause.clone()),
        })
    }

    pub(crate) fn tag(&self) -> i32 {
        match self {
            Self::Scalar(Item::Bool(_)) => 1,
            Self::Scalar(Item::Int(_)) => 2,
            Self::Scalar(_) => 3,
            Self::Text(_) => 4,
            Self::Bytes(_) => 5,
            Self::List(..) => 6,
            Self::Map(..) => 7,
            Self::Object(..) => 8,
            Self::Error(..) => 9,
        }
    }

    pub(crate) fn to_int(&self) -> i64 {
        match self {
            &Self::Scalar(Item::Bool(value)) => value.into(),
            &Self::Scalar(Item::Int(value)) => value,
            Self::Error(cause, _) => {
                (1..).zip(ERRORS).find(|(_, row)| row.0 == cause.kind()).map_or(0, |(code, _)| code)
            }
            _ => 0,
        }
    }

    pub(crate) fn data(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) | Self::Object(_, text) | Self::Error(_, text) => Some(&text.as_bytes()[..text.len() - 1]),
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}
