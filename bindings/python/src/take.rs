//! Python's objects as items. The table judges them; a kind only says where an array or a path is meant.

use std::path::PathBuf;

use frit_api::{Item, Kind, MAX_DEPTH};
use frit_base::{Bytes, error};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyMapping, PySequence, PyString};

use crate::dlpack;
use crate::failure::Outcome;
use crate::handle::Handle;

pub fn item(object: &Bound<'_, PyAny>, kind: &Kind) -> Outcome<Item> {
    nested(object, kind, 0)
}

fn nested(object: &Bound<'_, PyAny>, kind: &Kind, depth: usize) -> Outcome<Item> {
    match kind {
        _ if object.is_none() => Ok(Item::None),
        _ if depth > MAX_DEPTH => Err(error!(Limit, "lists and maps nest more than {MAX_DEPTH} deep").into()),
        Kind::Optional(inner) => nested(object, inner, depth),
        Kind::Union(_, members) => nested(object, &members[0], depth),
        Kind::Class("Tensor") => dlpack::tensor(object).map(Item::from),
        Kind::Path => {
            let path: PathBuf = object.extract()?;
            Ok(path.to_str().ok_or_else(|| error!(Input, "the path {path:?} is not UTF-8"))?.into())
        }
        _ => by_type(object, kind, depth),
    }
}

fn by_type(object: &Bound<'_, PyAny>, kind: &Kind, depth: usize) -> Outcome<Item> {
    let py = object.py();
    Ok(if let Ok(text) = object.cast::<PyString>() {
        text.to_str()?.into()
    } else if object.is_instance_of::<PyBool>() {
        Item::Bool(object.is_truthy()?)
    } else if object.is_instance_of::<PyInt>() {
        Item::Int(object.extract()?)
    } else if object.is_instance_of::<PyFloat>() {
        Item::Float(object.extract()?)
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        Item::Bytes(Bytes::new(bytes.as_bytes().to_vec()))
    } else if let Ok(dict) = object.cast::<PyDict>() {
        // Reading a value may run Python, and another thread may then change the dict.
        map(dict.copy()?.iter(), kind, depth)?
    } else if let Some(handle) = handle(object)? {
        Item::Object(handle.get().object()?)
    } else if object.is_instance_of::<PySequence>() {
        let kind = if let Kind::List(inner) = kind { inner } else { &Kind::Any };
        Item::List(object.try_iter()?.map(|element| nested(&element?, kind, depth + 1)).collect::<Outcome<_>>()?)
    } else if let Ok(mapping) = object.cast::<PyMapping>() {
        map(mapping.items()?.extract::<Vec<_>>()?.into_iter(), kind, depth)?
    } else if let Some(to_list) = object.getattr_opt(intern!(py, "tolist"))? {
        // The arrays and the scalars of NumPy and its kin.
        nested(&to_list.call0()?, kind, depth + 1)?
    } else {
        return Err(error!(Input, "cannot be of the type {}", object.get_type().name()?).into());
    })
}

fn handle<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, Handle>>> {
    Ok(object.getattr_opt(intern!(object.py(), "_handle"))?.and_then(|handle| handle.cast_into().ok()))
}

fn map<'py>(
    entries: impl Iterator<Item = (Bound<'py, PyAny>, Bound<'py, PyAny>)>,
    kind: &Kind,
    depth: usize,
) -> Outcome<Item> {
    let entries = entries.map(|(name, value)| {
        let name = match nested(&name, &Kind::Any, depth + 1)? {
            // `with_` is the option `with`, whose name Python reserves.
            Item::Text(name) if matches!(kind, Kind::Options(_)) => name.trim_end_matches('_').into(),
            Item::Text(name) => name,
            // As in JSON, and for the ids of tokens.
            Item::Int(number) => number.to_string(),
            _ => return Err(error!(Input, "the names in a map must be text, not {name:?}").into()),
        };
        let value =
            nested(&value, entry_kind(kind, &name), depth + 1).map_err(|cause| cause.at(format!("'{name}'")))?;
        Ok((name, value))
    });
    entries.collect::<Outcome<_>>().map(Item::Map)
}

fn entry_kind<'a>(kind: &'a Kind, name: &str) -> &'a Kind {
    match kind {
        Kind::Map(inner) => inner,
        Kind::Options(options) => options.fields.iter().find(|it| it.name == name).map_or(&Kind::Any, |it| &it.kind),
        _ => &Kind::Any,
    }
}
