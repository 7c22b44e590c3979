//! Between frit's items and their form in `lib/library.ts`.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use frit::Tensor;
use frit_api::{ERRORS, Item};
use frit_base::{Buffer, Bytes, Error, Result, bail, error};
use napi_sys::ValueType;

use crate::js::{Env, Js};

thread_local! {
    /// The objects that this thread's JavaScript holds. It knows them only by numbers, which are never used again.
    static HELD: RefCell<HashMap<u64, Item>> = RefCell::default();
    static LAST_ID: Cell<u64> = const { Cell::new(0) };
}

pub fn take(value: Js<'_>) -> Result<Item> {
    Ok(match value.type_of()? {
        ValueType::napi_undefined => Item::None,
        ValueType::napi_boolean => Item::Bool(value.bool()?),
        ValueType::napi_bigint => Item::Int(value.bigint()?),
        ValueType::napi_number => Item::Float(value.float()?),
        ValueType::napi_string => Item::Text(value.text()?),
        _ => take_object(value)?,
    })
}

fn take_object(value: Js<'_>) -> Result<Item> {
    if let Some(elements) = value.elements()? {
        return elements.into_iter().map(take).collect::<Result<_>>().map(Item::List);
    }
    // JavaScript runs on during a call, and could change or detach bytes that were only borrowed.
    if let Some(copy) = value.with_bytes(Buffer::copy_of)? {
        return Ok(Item::Bytes(Bytes::new(copy?)));
    }
    if let Some(entries) = value.get("entries")?.elements()? {
        let entry = |&[name, value]: &[Js<'_>; 2]| Ok((name.text()?, take(value)?));
        return entries.as_chunks().0.iter().map(entry).collect::<Result<_>>().map(Item::Map);
    }
    let id = value.get("id")?.float()? as u64;
    let Some(object) = HELD.with_borrow(|held| held.get(&id).cloned()) else { bail!(Input, "an object is closed") };
    Ok(object)
}

pub fn give(env: Env<'_>, result: Result<Item>) -> Result<Js<'_>> {
    let given = |item| give(env, Ok(item));
    let item = match result {
        Ok(item) => item,
        Err(cause) => return failure(env, &cause),
    };
    match item {
        Item::None => env.undefined(),
        Item::Bool(value) => env.bool(value),
        Item::Int(value) => env.bigint(value),
        Item::Float(value) => env.float(value),
        Item::Text(text) => env.text(&text),
        Item::Bytes(bytes) => env.bytes(&bytes),
        Item::List(items) => env.array(items.into_iter().map(given)),
        Item::Map(entries) => {
            let entries = entries.into_iter().flat_map(|(name, item)| [Item::Text(name), item]);
            env.object([("entries", env.array(entries.map(given))?)])
        }
        Item::Object(ref object) => {
            let (id, class) = (LAST_ID.replace(LAST_ID.get() + 1), env.text(object.class())?);
            env.account(weight(&item))?;
            HELD.with_borrow_mut(|held| held.insert(id, item));
            env.object([("id", env.float(id as f64)?), ("class", class)])
        }
    }
}

fn failure<'e>(env: Env<'e>, cause: &Error) -> Result<Js<'e>> {
    let (code, _) =
        (1..).zip(ERRORS).find(|(_, row)| row.0 == cause.kind()).ok_or_else(|| error!(Internal, "{cause}"))?;
    env.object([("code", env.float(code.into())?), ("message", env.text(&cause.to_string())?)])
}

pub fn free(env: Env<'_>, id: u64) -> Result<()> {
    HELD.with_borrow_mut(|held| held.remove(&id)).map_or(Ok(()), |item| env.account(-weight(&item)))
}

/// Tensors are what a loop leaves behind, so the collector should know their size.
fn weight(item: &Item) -> i64 {
    item.object().map_or(0, |tensor: &Tensor| tensor.shared_bytes().len() as i64)
}
