//! frit's C ABI. `include/frit/abi.h` describes each function, and what its caller must see to.
#![allow(unsafe_code, missing_docs, clippy::missing_safety_doc)]

#[cfg(target_family = "wasm")]
mod browser;
mod handle;

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;
use std::{ptr, slice};

use frit_api::{Caller, Item};
use frit_base::{Buffer, Bytes, Result, ensure, error};

use crate::handle::{Handle, Shared};

/// Null, or one count of an [`Arc`].
type Owned = *const Handle;

fn hand_out(shared: Shared) -> Owned {
    shared.map_or(ptr::null(), Arc::into_raw)
}

fn made(result: Result<Item>) -> Owned {
    hand_out(Handle::of(result))
}

/// `len` values must lie at `start`, and outlive the slice.
unsafe fn array<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    ensure!(len == 0 || !start.is_null(), Input, "a pointer to {len} elements is null");
    ensure!(len <= isize::MAX as usize / size_of::<T>(), Limit, "{len} elements do not fit in memory");
    // SAFETY: the caller's promise.
    Ok(if len == 0 { &[] } else { unsafe { slice::from_raw_parts(start, len) } })
}

/// The caller must own `count` items at `items`, and gives them up.
unsafe fn take(items: *const Owned, count: usize) -> Result<Vec<Shared>> {
    // SAFETY: the caller's promise, and each item that is not null came from `hand_out`.
    unsafe { Ok(array(items, count)?.iter().map(|&item| (!item.is_null()).then(|| Arc::from_raw(item))).collect()) }
}

/// Bytes that the caller lends.
struct Loan {
    bytes: &'static [u8],
    release: unsafe extern "C" fn(*mut c_void),
    owner: usize,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.bytes
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: the lender asked for this one call, on any thread.
        unsafe { (self.release)(ptr::with_exposed_provenance_mut(self.owner)) }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn frit_item_bool(value: i32) -> Owned {
    made(Ok(Item::Bool(value != 0)))
}

#[unsafe(no_mangle)]
pub extern "C" fn frit_item_int(value: i64) -> Owned {
    made(Ok(Item::Int(value)))
}

#[unsafe(no_mangle)]
pub extern "C" fn frit_item_float(value: f64) -> Owned {
    made(Ok(Item::Float(value)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn frit_item_text(text: *const u8, size: usize) -> Owned {
    let read = |bytes| str::from_utf8(bytes).map(Item::from).map_err(|cause| error!(Input, "not UTF-8 text: {cause}"));
    // SAFETY: the caller has `size` bytes there.
    made(unsafe { array(text, size) }.and_then(read))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn frit_item_bytes(
    data: *const u8,
    size: usize,
    release: Option<unsafe extern "C" fn(*mut c_void)>,
    owner: *mut c_void,
) -> Owned {
    let loan = release.map(|release| Loan { bytes: &[], release, owner: owner.expose_provenance() });
    // SAFETY: the caller has `size` bytes there, and keeps them until they are released.
    made(unsafe { array(data, size) }.and_then(|bytes| {
        let Some(mut loan) = loan else { return Ok(Item::Bytes(Bytes::new(Buffer::copy_of(bytes)?))) };
        loan.bytes = bytes;
        Ok(Item::Bytes(Bytes::new(loan)))
    }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn frit_item_list(items: *const Owned, count: usize) -> Owned {
    // SAFETY: the caller gives them up.
    unsafe { take(items, count) }.map_or_else(|cause| made(Err(cause)), |all| hand_out(Handle::nest(all, Handle::List)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn frit_item_map(items: *const Owned, count: usize) -> Owned {
    // SAFETY: the caller gives them up.
    let items = unsafe { take(items, count.saturating_mul(2)) };
    items.map_or_else(|cause| made(Err(cause)), |all| hand_out(Handle::nest(all, Handle::Map)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn frit_item_share(item: Owned) -> Owned {
    if !item.is_null() {
        // SAFETY: every item is in an `Arc`, and the caller keeps this one alive.
        unsafe { Arc::increment_strong_count(item) };
    }
    item
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn frit_item_free(item: Owned) {
    // SAFETY: the caller gives it up.
    let item = unsafe { take(&item, 1) };
    // Freeing a generation takes it out of its scheduler.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(item)));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn frit_call(
    method: *const c_char,
    arguments: *const Owned,
    count: usize,
    cancel: Option<&Handle>,
) -> Owned {
    // SAFETY: the caller gives them up.
    made(unsafe { take(arguments, count) }.and_then(|arguments| {
        ensure!(!method.is_null(), Input, "the name of the method is null");
        // SAFETY: the name ends with a zero.
        let method = frit_api::method(&unsafe { CStr::from_ptr(method) }.to_string_lossy())?;
        let arguments = arguments.iter().map(|item| Handle::to_item(item.as_deref())).collect::<Result<Vec<_>>>()?;
        let given = Handle::to_item(cancel)?;
        ensure!(cancel.is_none() || given.object::<frit::Cancel>().is_some(), Input, "what cancels must be a Cancel");
        method.call(&arguments, &Caller { cancel: given.object(), heed: None })
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn frit_item_tag(item: Option<&Handle>) -> i32 {
    item.map_or(0, Handle::tag)
}

#[unsafe(no_mangle)]
pub extern "C" fn frit_item_to_int(item: Option<&Handle>) -> i64 {
    item.map_or(0, Handle::to_int)
}

#[unsafe(no_mangle)]
pub extern "C" fn frit_item_to_float(item: Option<&Handle>) -> f64 {
    if let Some(&Handle::Scalar(Item::Float(value))) = item { value } else { 0.0 }
}

#[unsafe(no_mangle)]
pub extern "C" fn frit_item_data(item: Option<&Handle>) -> *const u8 {
    item.and_then(Handle::data).map_or(ptr::null(), <[u8]>::as_ptr)
}

#[unsafe(no_mangle)]
pub extern "C" fn frit_item_size(item: Option<&Handle>) -> usize {
    match item {
        Some(Handle::List(items, _)) => items.len(),
        Some(Handle::Map(items, _)) => items.len() / 2,
        _ => item.and_then(Handle::data).map_or(0, <[u8]>::len),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn frit_item_at(item: Option<&Handle>, index: usize) -> Owned {
    lend(match item {
        Some(Handle::List(items, _)) => items.get(index),
        _ => entry(item, index).map(|[_, value]| value),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn frit_item_name_at(item: Option<&Handle>, index: usize) -> Owned {
    lend(entry(item, index).map(|[name, _]| name))
}

fn entry(map: Option<&Handle>, index: usize) -> Option<&[Shared; 2]> {
    let Some(Handle::Map(items, _)) = map else { return None };
    items.as_chunks().0.get(index)
}

fn lend(item: Option<&Shared>) -> Owned {
    item.and_then(Option::as_ref).map_or(ptr::null(), Arc::as_ptr)
}
