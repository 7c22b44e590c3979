//! A call on a thread of its own.
//!
//! Node's pool has four threads, which files and DNS need too, and `process.exit` waits for them.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::thread::{self, JoinHandle};

use frit::Cancel;
use frit_api::{Caller, Item, Method};
use frit_base::{Result, error};
use napi_sys::{self as sys, napi_deferred, napi_env, napi_threadsafe_function__, napi_value};

use crate::items;
use crate::js::{Env, Js, napi};

/// That of a main thread, on which frit runs elsewhere.
const STACK: usize = 8 << 20;

struct Task {
    promise: napi_deferred,
    cancel: Cancel,
    thread: Result<JoinHandle<Result<Item>>>,
}

/// A thread-safe function that is never called. It keeps Node running, and dropping it has Node call [`finish`].
struct Bell(AtomicPtr<napi_threadsafe_function__>);

impl Drop for Bell {
    fn drop(&mut self) {
        // SAFETY: Node frees the function only after `finish`, which waits for the thread that holds this.
        unsafe {
            sys::napi_release_threadsafe_function(*self.0.get_mut(), sys::ThreadsafeFunctionReleaseMode::release)
        };
    }
}

/// The promise of the call's result, or of its failure.
pub fn start<'e>(env: Env<'e>, method: &'static Method, arguments: Vec<Item>, cancel: Cancel) -> Result<Js<'e>> {
    let (mut deferred, name, none) = (ptr::null_mut(), env.text("frit")?.raw(), ptr::null_mut());
    let promise = env.value(napi!(napi_create_promise(env.raw(), &mut deferred)))?;
    let task =
        Task { promise: deferred, cancel: cancel.clone(), thread: Err(error!(Internal, "no thread was started")) };
    let task = Box::into_raw(Box::new(task));
    let (data, context) = (task.cast(), ptr::null_mut());
    let bell = napi!(napi_create_threadsafe_function(
        env.raw(),
        none,
        none,
        name,
        0,
        1,
        data,
        Some(finish),
        context,
        Some(ignore)
    ));
    let bell = Bell(bell?.into());
    let thread = thread::Builder::new().name("frit".into()).stack_size(STACK).spawn(move || {
        let (_bell, arguments) = (bell, arguments);
        method.call(&arguments, &Caller { cancel: Some(&cancel), heed: None })
    });
    // SAFETY: `finish` runs on this thread, so it has not yet.
    unsafe { (*task).thread = thread.map_err(|cause| error!(Limit, "no thread for {}: {cause}", method.path())) };
    Ok(promise)
}

/// Runs when the call has ended, or earlier if the worker that made it is being terminated.
unsafe extern "C" fn finish(env: napi_env, task: *mut c_void, _: *mut c_void) {
    // SAFETY: Node calls this once, with the task that `start` gave it.
    let (env, Task { promise, cancel, thread }) = unsafe { (Env::new(env), *Box::from_raw(task.cast())) };
    cancel.cancel();
    let result =
        thread.and_then(|thread| thread.join().unwrap_or_else(|_| Err(error!(Internal, "a call has panicked"))));
    if let Ok(value) = items::give(env, result).or_else(|cause| items::give(env, Err(cause))) {
        // SAFETY: nothing else settles the promise.
        unsafe { sys::napi_resolve_deferred(env.raw(), promise, value.raw()) };
    }
}

extern "C" fn ignore(_: napi_env, _: napi_value, _: *mut c_void, _: *mut c_void) {}
