//! The notation of the table.

use frit_base::{Context as _, Result, ensure, unknown};

use crate::convert::{Described, entries};
use crate::kind::prose;
use crate::method::Context;
use crate::{Field, Item, Kind};

/// Methods, each as `Pace Class.name(parameters) -> Result = body;`. The bodies know the call's context as `$cx`.
macro_rules! rows {
    ($cx:ident: $($(#[doc = $line:literal])+
        $pace:ident $owner:ident.$name:ident($($param:ident: $type:ty),*) -> $result:ty = $body:expr;
    )*) => {
        pub(super) fn rows() -> Vec<$crate::Method> {
            use $crate::convert::{Described, Give};
            vec![$($crate::Method {
                owner: stringify!($owner),
                name: stringify!($name),
                doc: concat!($($line),+).trim().into(),
                pace: $crate::Pace::$pace,
                params: vec![$($crate::Field { name: stringify!($param), doc: String::new(), kind: <$type>::kind() }),*],
                result: <$result>::kind(),
                run: |$cx, arguments| {
                    let _rest = &mut arguments.iter();
                    $(let $param: $type = $cx.argument(stringify!($param), _rest)?;)*
                    let result: $result = $body;
                    result.give($cx)
                },
            }),*]
        }
    };
}

/// Classes, each as `Name: what its objects hold`. A method borrows that, and a result gives it up.
macro_rules! classes {
    ($($class:ident: $type:ty;)*) => {$(
        impl $crate::convert::Described for $type {
            fn kind() -> $crate::Kind { $crate::Kind::Class(stringify!($class)) }
        }
        impl $crate::convert::Described for &$type {
            fn kind() -> $crate::Kind { $crate::Kind::Class(stringify!($class)) }
        }
        impl<'a> $crate::convert::Take<'a> for &'a $type {
            fn take(item: &'a $crate::Item, _: &$crate::method::Context<'a>) -> frit::Result<Self> {
                item.object().ok_or_else(|| item.is_not(concat!("an object of the class ", stringify!($class))))
            }
        }
        impl $crate::convert::Give for $type {
            fn give(self, _: &$crate::method::Context<'_>) -> frit::Result<$crate::Item> {
                Ok($crate::Item::Object($crate::Object::new(stringify!($class), self)))
            }
        }
    )*};
}

/// Arguments that are made from another, each as `Type: Source = conversion;`.
macro_rules! derived {
    ($($type:ty: $source:ty = $convert:expr;)*) => {$(
        impl $crate::convert::Described for $type {
            fn kind() -> $crate::Kind { <$source as $crate::convert::Described>::kind() }
        }
        impl<'a> $crate::convert::Take<'a> for $type {
            fn take(item: &'a $crate::Item, cx: &$crate::method::Context<'a>) -> frit::Result<Self> {
                <$source as $crate::convert::Take>::take(item, cx).and_then($convert)
            }
        }
    )*};
}

/// Results with fields, each as `Name(it: Type) { field: Type = value, }`.
macro_rules! records {
    ($($(#[doc = $about:literal])+ $name:ident($it:ident: $type:ty) {
        $($(#[doc = $line:literal])+ $field:ident: $kind:ty = $value:expr,)*
    })*) => {$(
        impl $crate::convert::Described for $type {
            fn kind() -> $crate::Kind {
                let fields = vec![$($crate::Field {
                    name: stringify!($field),
                    doc: concat!($($line),+).trim().into(),
                    kind: <$kind as $crate::convert::Described>::kind(),
                }),*];
                let doc = concat!($($about),+).trim().into();
                $crate::Kind::Record($crate::Struct { name: stringify!($name), doc, fields })
            }
        }
        impl $crate::convert::Give for $type {
            fn give(self, cx: &$crate::method::Context<'_>) -> frit::Result<$crate::Item> {
                let $it = self;
                let fields = vec![$((stringify!($field).into(), <$kind as $crate::convert::Give>::give($value, cx)?)),*];
                Ok($crate::Item::Map(fields))
            }
        }
    )*};
}

/// Structs of `frit_base::options!`, whose descriptions and types are used as they are. Each field must be listed: as
/// offered, as options that are offered `within` these, or as one that the bindings do `without`.
macro_rules! offered {
    ($($(#[doc = $about:literal])+ $name:ident: $type:ty { $($field:ident)* }
        $(within { $($inner:ident)* })? $(without { $($hidden:ident)* })?
    )*) => {$(
        const _: () = assert!(
            <$type>::FIELDS.len() == [$(stringify!($field),)* $($(stringify!($inner),)*)? $($(stringify!($hidden),)*)?].len(),
            concat!("the table does not list every field of ", stringify!($type)),
        );
        impl $crate::macros::Options for $type {
            fn fields() -> Vec<$crate::Field> {
                let own = vec![$($crate::macros::field(Self::FIELDS, stringify!($field), |it: &Self| &it.$field)),*];
                [own, $($($crate::macros::fields_of(|it: &Self| &it.$inner)),*)?].concat()
            }
            fn set(&mut self, name: &str, item: &$crate::Item, cx: &$crate::method::Context<'_>) -> frit::Result<bool> {
                match name {
                    $(stringify!($field) => self.$field = $crate::convert::Take::take(item, cx)?,)*
                    _ => return Ok($($(self.$inner.set(name, item, cx)? ||)*)? false),
                }
                Ok(true)
            }
        }
        impl $crate::convert::Described for $type {
            fn kind() -> $crate::Kind {
                let (doc, fields) = (concat!($($about),+).trim().into(), <Self as $crate::macros::Options>::fields());
                $crate::Kind::Options($crate::Struct { name: stringify!($name), doc, fields })
            }
        }
        impl $crate::convert::Take<'_> for $type {
            fn take(item: &$crate::Item, cx: &$crate::method::Context<'_>) -> frit::Result<Self> {
                $crate::macros::take_options(item, cx)
            }
        }
    )*};
}

pub(crate) use {classes, derived, offered, records, rows};

pub(crate) trait Options: Default {
    fn fields() -> Vec<Field>;

    /// Sets a field, and says whether there is one of this name.
    fn set(&mut self, name: &str, item: &Item, cx: &Context<'_>) -> Result<bool>;
}

/// The accessor only lends its type.
pub(crate) fn field<O, T: Described>(docs: &[(&str, &str)], name: &'static str, _: fn(&O) -> &T) -> Field {
    let doc = docs.iter().find(|(field, _)| *field == name).map_or("", |(_, doc)| doc);
    Field { name, doc: prose(doc), kind: Kind::required(T::kind()) }
}

pub(crate) fn fields_of<O, T: Options>(_: fn(&O) -> &T) -> Vec<Field> {
    T::fields()
}

pub(crate) fn take_options<T: Options>(item: &Item, cx: &Context<'_>) -> Result<T> {
    let (mut options, known) = (T::default(), || T::fields().into_iter().map(|field| field.name));
    for (name, value) in if let Item::None = item { &[] } else { entries(item)? } {
        let is_known = match value {
            Item::None => known().any(|known| known == name),
            _ => options.set(name, value, cx).at(|| format!("'{name}'"))?,
        };
        ensure!(is_known, Input, "{}", unknown("option", name, known()));
    }
    Ok(options)
}
