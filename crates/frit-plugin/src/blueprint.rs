//! The header's `frit_blueprint`: a [`Blueprint`] as C sees it.

use std::ffi::{CString, c_char, c_void};

use frit_base::{Buffer, Bytes, Context, Error, Result, bail, ensure, error};
use frit_import::{Blueprint, ClaimedModel};
use frit_ir::{DType, Tensor};
use serde_json::{Value, json};

use crate::text;

pub type Build = unsafe extern "C" fn(*mut Host<'_>, *mut c_void);
type Text = *const c_char;

/// The fields of the header's struct, and then frit's own.
#[repr(C)]
pub struct Host<'a> {
    source: Text,
    setting: unsafe extern "C" fn(&mut Self, Text) -> Text,
    shape: unsafe extern "C" fn(&mut Self, Text) -> Text,
    function: unsafe extern "C" fn(&mut Self, Text, Text),
    weight: unsafe extern "C" fn(&mut Self, Text, Text, *const usize, usize, *const u8, usize),
    discard: unsafe extern "C" fn(&mut Self, Text),
    file: unsafe extern "C" fn(&mut Self, Text, *const u8, usize),
    entry: unsafe extern "C" fn(&mut Self, Text),
    card: unsafe extern "C" fn(&mut Self, Text, Text),
    fail: unsafe extern "C" fn(&mut Self, Text),
    blueprint: &'a mut Blueprint,
    settings: Value,
    shapes: Value,
    /// The strings that the provider has been given.
    lent: Vec<CString>,
    failure: Option<Error>,
}

/// Has a provider's `build` fill a blueprint.
pub fn fill(build: Build, context: *mut c_void, model: &ClaimedModel, blueprint: &mut Blueprint) -> Result<()> {
    let source = CString::new(model.source.as_os_str().as_encoded_bytes());
    let source = source.map_err(|_| error!(Input, "its name has a zero byte"))?;
    let (settings, shapes) = (json!(model.settings), json!(model.tensors));
    let mut host = Host {
        source: source.as_ptr(),
        setting,
        shape,
        function,
        weight,
        discard,
        file,
        entry,
        card,
        fail,
        blueprint,
        settings,
        shapes,
        lent: Vec::new(),
        failure: None,
    };
    // SAFETY: the struct starts as the header's does, and outlives the call.
    unsafe { build(&raw mut host, context) };
    host.failure.map_or(Ok(()), Err)
}

impl Host<'_> {
    /// Keeps the first error.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        work(self).map_err(|error| _ = self.failure.get_or_insert(error)).ok()
    }

    fn lend(&mut self, find: impl FnOnce(&Self) -> Result<Option<&Value>>) -> Text {
        let json = self.attempt(|host| Ok(find(host)?.filter(|it| !it.is_null()).map(Value::to_string))).flatten();
        // JSON has no zero byte.
        let Some(json) = json.and_then(|json| CString::new(json).ok()) else { return std::ptr::null() };
        self.lent.push(json);
        self.lent[self.lent.len() - 1].as_ptr()
    }
}

/// # Safety
/// `first` starts `len` items, or `len` is zero.
unsafe fn slice<'a, T>(first: *const T, len: usize) -> Result<&'a [T]> {
    ensure!(len == 0 || !first.is_null(), Format, "an array of {len} items is NULL");
    // SAFETY: the caller's promise.
    Ok(if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, len) } })
}

unsafe extern "C" fn setting(host: &mut Host<'_>, key: Text) -> Text {
    // SAFETY: the arguments of each of these functions are as the header says.
    let key = unsafe { text(key) };
    host.lend(|Host { settings, .. }| {
        key.map(|key| if key.is_empty() || key.starts_with('/') { settings.pointer(key) } else { settings.get(key) })
    })
}

unsafe extern "C" fn shape(host: &mut Host<'_>, tensor: Text) -> Text {
    // SAFETY: as above.
    let tensor = unsafe { text(tensor) };
    host.lend(|Host { shapes, .. }| tensor.map(|name| if name.is_empty() { Some(shapes) } else { shapes.get(name) }))
}

unsafe extern "C" fn function(host: &mut Host<'_>, name: Text, graph: Text) {
    // SAFETY: as above.
    let (name, graph) = unsafe { (text(name), text(graph)) };
    host.attempt(|host| host.blueprint.function_from_text(name?, graph?));
}

unsafe extern "C" fn weight(
    host: &mut Host<'_>,
    name: Text,
    dtype: Text,
    shape: *const usize,
    rank: usize,
    bytes: *const u8,
    size: usize,
) {
    // SAFETY: as above.
    let (name, dtype, shape, bytes) = unsafe { (text(name), text(dtype), slice(shape, rank), slice(bytes, size)) };
    host.attempt(|host| {
        let tensor = || Tensor::from_bytes(dtype?.parse::<DType>()?, shape?, Bytes::new(Buffer::copy_of(bytes?)?));
        let name = name?;
        host.blueprint.weight(name, tensor().at(|| format!("weight '{name}'"))?)
    });
}

unsafe extern "C" fn discard(host: &mut Host<'_>, tensor: Text) {
    // SAFETY: as above.
    let tensor = unsafe { text(tensor) };
    host.attempt(|host| tensor.map(|name| host.blueprint.discard(name)));
}

unsafe extern "C" fn file(host: &mut Host<'_>, name: Text, bytes: *const u8, size: usize) {
    // SAFETY: as above.
    let (name, bytes) = unsafe { (text(name), slice(bytes, size)) };
    host.attempt(|host| name.and_then(|name| bytes.map(|bytes| host.blueprint.file(name, bytes.to_vec()))));
}

unsafe extern "C" fn entry(host: &mut Host<'_>, json: Text) {
    // SAFETY: as above.
    let json = unsafe { text(json) };
    host.attempt(|host| {
        host.blueprint.entry(serde_json::from_str(json?).map_err(|cause| error!(Format, "an entry: {cause}"))?)
    });
}

unsafe extern "C" fn card(host: &mut Host<'_>, key: Text, value: Text) {
    // SAFETY: as above.
    let (key, value) = unsafe { (text(key), text(value)) };
    host.attempt(|host| {
        let (card, value) = (host.blueprint.card(), value?.to_owned());
        match key? {
            "name" => card.name = Some(value),
            "architecture" => card.architecture = Some(value),
            "license" => card.license = Some(value),
            "author" => card.authors.push(value),
            key => _ = card.metadata.insert(key.into(), value),
        }
        Ok(())
    });
}

unsafe extern "C" fn fail(host: &mut Host<'_>, message: Text) {
    // SAFETY: as above.
    let message = unsafe { text(message) };
    host.attempt::<()>(|_| bail!(Unsupported, "{}", message?));
}
