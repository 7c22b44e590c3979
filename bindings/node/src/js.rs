//! The little of Node-API that the module needs, made safe.

use std::ffi::{CString, c_void};
use std::marker::PhantomData;
use std::{mem, ptr, slice};

use frit_base::{Result, error};
use napi_sys::{self as sys, napi_callback_info, napi_env, napi_value};

/// Calls a function of Node-API, and gives what that writes to its last argument.
macro_rules! napi {
    ($function:ident($($argument:expr),*)) => {{
        // SAFETY: each result is a number or a pointer. An `Env` or a `Js` proves that its handles are live, and Node
        // checks their types.
        unsafe {
            let mut result = std::mem::zeroed();
            match napi_sys::$function($($argument,)* &mut result) {
                napi_sys::Status::napi_ok => Ok(result),
                status => Err(frit_base::error!(Internal, "{} has failed with status {status}", stringify!($function))),
            }
        }
    }};
}
pub(crate) use napi;

/// A thread of JavaScript, during one call from it.
#[derive(Clone, Copy)]
pub struct Env<'e>(napi_env, PhantomData<&'e ()>);

/// A value of JavaScript, which lives as long as that call.
#[derive(Clone, Copy)]
pub struct Js<'e>(Env<'e>, napi_value);

type Function = for<'e> fn(Env<'e>, [Js<'e>; 3]) -> Result<Js<'e>>;

impl<'e> Env<'e> {
    /// Node must have passed `env` to the running function, which the result must not outlive.
    pub unsafe fn new(env: napi_env) -> Self {
        Self(env, PhantomData)
    }

    pub fn raw(self) -> napi_env {
        self.0
    }

    pub fn value(self, made: Result<napi_value>) -> Result<Js<'e>> {
        made.map(|value| Js(self, value))
    }

    pub fn undefined(self) -> Result<Js<'e>> {
        self.value(napi!(napi_get_undefined(self.0)))
    }

    pub fn bool(self, value: bool) -> Result<Js<'e>> {
        self.value(napi!(napi_get_boolean(self.0, value)))
    }

    pub fn bigint(self, value: i64) -> Result<Js<'e>> {
        self.value(napi!(napi_create_bigint_int64(self.0, value)))
    }

    pub fn float(self, value: f64) -> Result<Js<'e>> {
        self.value(napi!(napi_create_double(self.0, value)))
    }

    pub fn text(self, text: &str) -> Result<Js<'e>> {
        self.value(napi!(napi_create_string_utf8(self.0, text.as_ptr().cast(), text.len().cast_signed())))
    }

    /// A `Uint8Array` of a copy, since JavaScript may write to it.
    pub fn bytes(self, bytes: &[u8]) -> Result<Js<'e>> {
        let mut data = ptr::null_mut();
        let buffer = napi!(napi_create_arraybuffer(self.0, bytes.len(), &mut data))?;
        if !bytes.is_empty() {
            // SAFETY: Node has just allocated as many bytes there.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), data.cast(), bytes.len()) };
        }
        self.value(napi!(napi_create_typedarray(self.0, sys::TypedarrayType::uint8_array, bytes.len(), buffer, 0)))
    }

    pub fn array(self, elements: impl IntoIterator<Item = Result<Js<'e>>>) -> Result<Js<'e>> {
        let array = self.value(napi!(napi_create_array(self.0)))?;
        (0..).zip(elements).try_for_each(|(index, element)| array.set(self.float(index.into())?, element?))?;
        Ok(array)
    }

    pub fn object<const N: usize>(self, fields: [(&str, Js<'e>); N]) -> Result<Js<'e>> {
        let object = self.value(napi!(napi_create_object(self.0)))?;
        fields.into_iter().try_for_each(|(name, value)| object.set(self.text(name)?, value))?;
        Ok(object)
    }

    /// Arguments that are left out are `undefined`, and an error is thrown.
    pub fn function(self, function: Function) -> Result<Js<'e>> {
        self.value(napi!(napi_create_function(self.0, ptr::null(), 0, Some(dispatch), function as *mut c_void)))
    }

    /// Tells the collector of memory that it can free but not see.
    pub fn account(self, bytes: i64) -> Result<()> {
        napi!(napi_adjust_external_memory(self.0, bytes)).map(drop)
    }
}

unsafe extern "C" fn dispatch(raw: napi_env, info: napi_callback_info) -> napi_value {
    let (mut count, mut arguments) = (3, [ptr::null_mut(); 3]);
    let data = napi!(napi_get_cb_info(raw, info, &mut count, arguments.as_mut_ptr(), ptr::null_mut()));
    let result = data.and_then(|data| {
        // SAFETY: Node has just called, with the data that `Env::function` gave it.
        let (env, function) = unsafe { (Env::new(raw), mem::transmute::<*mut c_void, Function>(data)) };
        function(env, arguments.map(|value| Js(env, value))).map(Js::raw)
    });
    result.unwrap_or_else(|cause| {
        let message = CString::new(cause.to_string()).unwrap_or_default();
        // SAFETY: the message ends with a zero. An exception that is already on its way stays.
        unsafe { sys::napi_throw_error(raw, ptr::null(), message.as_ptr()) };
        ptr::null_mut()
    })
}

impl<'e> Js<'e> {
    pub fn raw(self) -> napi_value {
        self.1
    }

    /// One of [`sys::ValueType`].
    pub fn type_of(self) -> Result<sys::napi_valuetype> {
        napi!(napi_typeof(self.0.0, self.1))
    }

    pub fn bool(self) -> Result<bool> {
        napi!(napi_get_value_bool(self.0.0, self.1))
    }

    pub fn bigint(self) -> Result<i64> {
        let mut value = 0;
        let fits = napi!(napi_get_value_bigint_int64(self.0.0, self.1, &mut value))?;
        fits.then_some(value).ok_or_else(|| error!(Input, "a bigint does not fit in 64 bits"))
    }

    pub fn float(self) -> Result<f64> {
        napi!(napi_get_value_double(self.0.0, self.1))
    }

    pub fn text(self) -> Result<String> {
        let mut bytes = vec![0u8; napi!(napi_get_value_string_utf8(self.0.0, self.1, ptr::null_mut(), 0))? + 1];
        let len = napi!(napi_get_value_string_utf8(self.0.0, self.1, bytes.as_mut_ptr().cast(), bytes.len()))?;
        bytes.truncate(len);
        String::from_utf8(bytes).map_err(|cause| error!(Input, "not UTF-8 text: {cause}"))
    }

    /// Reads a typed array, if it is one, as a byte for each element.
    pub fn with_bytes<T>(self, read: fn(&[u8]) -> T) -> Result<Option<T>> {
        if !napi!(napi_is_typedarray(self.0.0, self.1))? {
            return Ok(None);
        }
        let (mut len, mut data) = (0, ptr::null_mut());
        napi!(napi_get_typedarray_info(self.0.0, self.1, ptr::null_mut(), &mut len, &mut data, ptr::null_mut()))?;
        // SAFETY: `len` elements lie there, and no JavaScript runs on this thread to detach them while they are read.
        Ok(Some(read(if len == 0 { &[] } else { unsafe { slice::from_raw_parts(data.cast(), len) } })))
    }

    /// The elements, if it is an array.
    pub fn elements(self) -> Result<Option<Vec<Self>>> {
        if !napi!(napi_is_array(self.0.0, self.1))? {
            return Ok(None);
        }
        let element = |index| self.0.value(napi!(napi_get_element(self.0.0, self.1, index)));
        (0..napi!(napi_get_array_length(self.0.0, self.1))?).map(element).collect::<Result<_>>().map(Some)
    }

    pub fn get(self, name: &str) -> Result<Self> {
        let name = self.0.text(name)?;
        self.0.value(napi!(napi_get_property(self.0.0, self.1, name.1)))
    }

    fn set(self, key: Self, value: Self) -> Result<()> {
        // SAFETY: all three are live.
        let status = unsafe { sys::napi_set_property(self.0.0, self.1, key.1, value.1) };
        frit_base::ensure!(status == sys::Status::napi_ok, Internal, "a property cannot be set: status {status}");
        Ok(())
    }
}
