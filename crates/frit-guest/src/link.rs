//! The two functions that a program imports, and the handles that they give it.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::protocol::{Call, Handle};

/// Makes a call with some `data` beside it, and reads the reply into the room that `hold` gives for its size.
#[cfg(target_family = "wasm")]
#[allow(unsafe_code)]
pub fn exchange<'a>(call: &Call, data: &[u8], hold: impl FnOnce(usize) -> &'a mut [u8]) {
    #[link(wasm_import_module = "frit")]
    unsafe extern "C" {
        #[link_name = "call"]
        fn send(json: *const u8, json_size: usize, data: *const u8, data_size: usize) -> usize;
        fn reply(room: *mut u8);
    }
    let json = serde_json::to_vec(call).expect("a call is JSON");
    // SAFETY: frit only reads the two slices.
    let size = unsafe { send(json.as_ptr(), json.len(), data.as_ptr(), data.len()) };
    let room = &mut hold(size)[..size];
    // SAFETY: frit writes as many bytes as it has just announced.
    unsafe { reply(room.as_mut_ptr()) }
}

#[cfg(not(target_family = "wasm"))]
pub fn exchange<'a>(_: &Call, _: &[u8], _: impl FnOnce(usize) -> &'a mut [u8]) {
    panic!("a program runs only inside frit; build it for the target wasm32-unknown-unknown")
}

pub fn call<T: DeserializeOwned>(call: &Call) -> T {
    call_with(call, &[])
}

pub fn call_with<T: DeserializeOwned>(call: &Call, data: &[u8]) -> T {
    let mut reply = Vec::new();
    let room = &mut reply;
    exchange(call, data, |size| {
        room.resize(size, 0);
        room
    });
    serde_json::from_slice(&reply).unwrap_or_else(|cause| panic!("the reply to {call:?}: {cause}"))
}

/// A handle that is freed when it is dropped.
#[derive(Debug, Deserialize)]
pub struct Held(pub Handle);

impl Drop for Held {
    fn drop(&mut self) {
        call(&Call::Free(self.0))
    }
}
