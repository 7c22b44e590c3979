//! Between Rust's types and items.

use std::collections::BTreeMap;
use std::path::PathBuf;

use frit_base::{Bytes, Context as _, Result, ensure, error};
use serde_json::Value as Json;

use crate::method::Context;
use crate::{Item, Kind};

/// A type that has a place in the table.
pub(crate) trait Described {
    fn kind() -> Kind;
}

/// The type of an argument.
pub(crate) trait Take<'a>: Described + Sized {
    fn take(item: &'a Item, cx: &Context<'a>) -> Result<Self>;
}

/// The type of a result.
pub(crate) trait Give: Described {
    fn give(self, cx: &Context<'_>) -> Result<Item>;
}

/// Types that are one variant of an item. Each row has the kind, what else is taken for it, and how it is given.
macro_rules! scalars {
    ($($type:ty: $kind:ident $wanted:literal { $($item:pat => $taken:expr),* } $give:expr;)*) => {$(
        impl Described for $type {
            fn kind() -> Kind { Kind::$kind }
        }
        impl Take<'_> for $type {
            fn take(item: &Item, _: &Context<'_>) -> Result<Self> {
                match item { $($item => $taken,)* _ => None }.ok_or_else(|| item.is_not($wanted))
            }
        }
        impl Give for $type {
            fn give(self, _: &Context<'_>) -> Result<Item> { Ok($give(self)) }
        }
    )*};
}

scalars! {
    (): None "nothing" { Item::None => Some(()) } |()| Item::None;
    bool: Bool "true or false" { &Item::Bool(it) => Some(it) } Item::Bool;
    isize: Int "a whole number" { &Item::Int(it) => it.try_into().ok() } |it| Item::Int(it as i64);
    usize: Int "a whole number from 0" { &Item::Int(it) => it.try_into().ok() } |it| Item::Int(it as i64);
    u64: Int "a whole number from 0" { &Item::Int(it) => it.try_into().ok() } |it| Item::Int(it as i64);
    u32: Int "a whole number from 0 to 2^32 - 1" { &Item::Int(it) => it.try_into().ok() } |it| Item::Int(i64::from(it));
    f64: Float "a number" { &Item::Float(it) => Some(it), &Item::Int(it) => Some(it as f64) } Item::Float;
    f32: Float "a number" { &Item::Float(it) => Some(it as f32), &Item::Int(it) => Some(it as f32) } |it| Item::Float(f64::from(it));
    String: Text "text" { Item::Text(it) => Some(it.clone()) } Item::Text;
    PathBuf: Path "a path" { Item::Text(it) => Some(it.into()) } |it: Self| Item::Text(it.display().to_string());
    Bytes: Bytes "bytes" { Item::Bytes(it) => Some(it.clone()) } Item::Bytes;
}

impl Described for &str {
    fn kind() -> Kind {
        Kind::Text
    }
}

impl<'a> Take<'a> for &'a str {
    fn take(item: &'a Item, _: &Context<'a>) -> Result<Self> {
        if let Item::Text(text) = item { Ok(text) } else { Err(item.is_not("text")) }
    }
}

impl Give for &str {
    fn give(self, _: &Context<'_>) -> Result<Item> {
        Ok(self.into())
    }
}

impl<T: Described> Described for Option<T> {
    fn kind() -> Kind {
        Kind::Optional(T::kind().into())
    }
}

impl<'a, T: Take<'a>> Take<'a> for Option<T> {
    fn take(item: &'a Item, cx: &Context<'a>) -> Result<Self> {
        if let Item::None = item { Ok(None) } else { T::take(item, cx).map(Some) }
    }
}

impl<T: Give> Give for Option<T> {
    fn give(self, cx: &Context<'_>) -> Result<Item> {
        self.map_or(Ok(Item::None), |inner| inner.give(cx))
    }
}

impl<T: Described> Described for Vec<T> {
    fn kind() -> Kind {
        Kind::List(T::kind().into())
    }
}

impl<'a, T: Take<'a>> Take<'a> for Vec<T> {
    fn take(item: &'a Item, cx: &Context<'a>) -> Result<Self> {
        let Item::List(items) = item else { return Err(item.is_not("a list")) };
        items.iter().enumerate().map(|(index, item)| T::take(item, cx).at(|| format!("at index {index}"))).collect()
    }
}

impl<T: Give> Give for Vec<T> {
    fn give(self, cx: &Context<'_>) -> Result<Item> {
        self.into_iter().map(|inner| inner.give(cx)).collect::<Result<_>>().map(Item::List)
    }
}

/// The entries of a map. A language with one type for both may give an empty list.
pub(crate) fn entries(item: &Item) -> Result<&[(String, Item)]> {
    match item {
        Item::Map(entries) => Ok(entries),
        Item::List(items) if items.is_empty() => Ok(&[]),
        _ => Err(item.is_not("a map from names")),
    }
}

impl<T: Described> Described for BTreeMap<String, T> {
    fn kind() -> Kind {
        Kind::Map(T::kind().into())
    }
}

impl<'a, T: Take<'a>> Take<'a> for BTreeMap<String, T> {
    fn take(item: &'a Item, cx: &Context<'a>) -> Result<Self> {
        let mut map = Self::new();
        for (name, item) in entries(item)? {
            let value = T::take(item, cx).at(|| format!("'{name}'"))?;
            ensure!(map.insert(name.clone(), value).is_none(), Input, "'{name}' is given twice");
        }
        Ok(map)
    }
}

impl<T: Give> Give for BTreeMap<String, T> {
    fn give(self, cx: &Context<'_>) -> Result<Item> {
        self.into_iter().map(|(name, inner)| Ok((name, inner.give(cx)?))).collect::<Result<_>>().map(Item::Map)
    }
}

impl Described for Json {
    fn kind() -> Kind {
        Kind::Union("Json", vec![Kind::Text, Kind::Any])
    }
}

/// JSON's text, or the lists and maps that it stands for.
impl Take<'_> for Json {
    fn take(item: &Item, _: &Context<'_>) -> Result<Self> {
        let Item::Text(text) = item else { return json(item) };
        serde_json::from_str(text).map_err(|cause| error!(Input, "not JSON: {cause}"))
    }
}

pub(crate) fn json(item: &Item) -> Result<Json> {
    Ok(match item {
        Item::None => Json::Null,
        &Item::Bool(value) => value.into(),
        &Item::Int(value) => value.into(),
        &Item::Float(value) if value.is_finite() => value.into(),
        Item::Text(text) => text.as_str().into(),
        Item::List(items) => items.iter().map(json).collect::<Result<_>>()?,
        Item::Map(entries) => {
            entries.iter().map(|(name, item)| Ok((name.clone(), json(item)?))).collect::<Result<_>>()?
        }
        _ => return Err(item.is_not("what JSON can hold")),
    })
}
