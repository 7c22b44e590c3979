//! The native module of the npm package. It is the `Library` that `lib/library.ts` describes.
#![allow(unsafe_code)]

mod items;
mod js;
mod task;

use std::sync::Once;
use std::{mem, ptr};

use frit_api::{Caller, Item, Method};
use frit_base::{Result, bail};
use napi_sys::{napi_env, napi_value};

use crate::js::{Env, Js};

/// What Node calls for each thread that loads the module.
///
/// # Safety
/// Only Node may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn napi_register_module_v1(env: napi_env, _exports: napi_value) -> napi_value {
    static LOOK_UP: Once = Once::new();
    // SAFETY: no other thread uses Node's functions before this is done, and the library stays open.
    LOOK_UP.call_once(|| mem::forget(unsafe { napi_sys::setup() }));
    // SAFETY: Node has just called.
    let env = unsafe { Env::new(env) };
    let exports =
        || env.object([("call", env.function(call)?), ("start", env.function(start)?), ("free", env.function(free)?)]);
    exports().map_or(ptr::null_mut(), Js::raw)
}

fn call<'e>(env: Env<'e>, [path, arguments, _]: [Js<'e>; 3]) -> Result<Js<'e>> {
    let result = request(path, arguments).and_then(|(method, arguments)| method.call(&arguments, &Caller::default()));
    items::give(env, result)
}

fn start<'e>(env: Env<'e>, [path, arguments, cancel]: [Js<'e>; 3]) -> Result<Js<'e>> {
    let promise = || {
        let ((method, arguments), cancel) = (request(path, arguments)?, items::take(cancel)?);
        task::start(env, method, arguments, cancel.object().cloned().unwrap_or_default())
    };
    promise().or_else(|cause| items::give(env, Err(cause)))
}

fn free<'e>(env: Env<'e>, [id, ..]: [Js<'e>; 3]) -> Result<Js<'e>> {
    items::free(env, id.float()? as u64)?;
    env.undefined()
}

fn request(path: Js<'_>, arguments: Js<'_>) -> Result<(&'static Method, Vec<Item>)> {
    let Item::List(arguments) = items::take(arguments)? else { bail!(Input, "the arguments must be a list") };
    Ok((frit_api::method(&path.text()?)?, arguments))
}
