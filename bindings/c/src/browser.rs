//! What the WebAssembly module has beside the ABI. `bindings/web/lib/module.ts` is the other side.

use std::panic;

use frit_api::Item;
use frit_base::{Buffer, Bytes};

use crate::{Owned, made};

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn fill_random(start: *mut u8, size: usize);
    fn panicked(message: *const u8, size: usize);
}

/// A panic is a trap here, which has no message, so that is sent ahead.
#[unsafe(no_mangle)]
pub extern "C" fn frit_start() {
    panic::set_hook(Box::new(|panic| {
        let message = panic.to_string();
        // SAFETY: it only reads these bytes.
        unsafe { panicked(message.as_ptr(), message.len()) }
    }));
}

/// Bytes for the caller to fill before it passes them on, since JavaScript has no memory that the module can read.
#[unsafe(no_mangle)]
pub extern "C" fn frit_item_zeroed(size: usize) -> Owned {
    made(Buffer::zeroed(size).map(|buffer| Item::Bytes(Bytes::new(buffer))))
}

/// The `custom` backend of `getrandom`. Its own for browsers would need `wasm-bindgen` to rewrite the module.
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(start: *mut u8, size: usize) -> Result<(), getrandom::Error> {
    // SAFETY: `getrandom` has room for `size` bytes there.
    unsafe { fill_random(start, size) };
    Ok(())
}
