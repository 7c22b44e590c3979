//! Calling NVIDIA's driver, which is loaded as the program runs.

use std::ffi::CStr;

use cudarc::driver::sys::{self, CUresult};
use frit_base::{Error, ErrorKind, Result, ensure};

/// Calls a function of the driver, once [`start`] has passed. cudarc alone would panic if the driver lacked it.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        static IS_THERE: std::sync::LazyLock<bool> =
            std::sync::LazyLock::new(|| $crate::cuda::api::has(stringify!($function)));
        if *IS_THERE {
            $crate::cuda::api::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
        } else {
            Err(frit_base::error!(Unsupported, "NVIDIA's driver has no {}; update it", stringify!($function)))
        }
    }};
}

/// Calls a function whose first argument is where it puts its result.
macro_rules! get {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = Default::default();
        $crate::cuda::api::call!($function(&raw mut result $(, $argument)*)).map(|()| result)
    }};
}

pub(super) use {call, get};

/// Loads and starts the driver, and gives the newest major version of CUDA that it runs.
pub fn start() -> Result<i32> {
    // SAFETY: loading the driver runs only its own start-up code.
    let is_installed = unsafe { sys::is_culib_present() };
    ensure!(is_installed, NotFound, "NVIDIA's driver (libcuda or nvcuda.dll) is not installed");
    // SAFETY: neither call has a precondition.
    let version: i32 = unsafe { call!(cuInit(0)).and_then(|()| get!(cuDriverGetVersion())) }?;
    let (major, minor) = (version / 1000, version % 1000 / 10);
    ensure!(major >= 12, Unsupported, "NVIDIA's driver runs CUDA {major}.{minor}; install release 525 or later");
    Ok(major)
}

pub fn has(function: &str) -> bool {
    // SAFETY: `start` has found the library, and the symbol is not called.
    unsafe { sys::culib().get::<unsafe extern "C" fn()>(function).is_ok() }
}

pub fn check(function: &str, status: CUresult) -> Result<()> {
    let kind = match status {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        CUresult::CUDA_ERROR_NO_DEVICE => ErrorKind::NotFound,
        _ => ErrorKind::Io,
    };
    let mut text = std::ptr::null();
    // SAFETY: on success the driver points `text` at a static string.
    let text = unsafe {
        let is_known =
            has("cuGetErrorString") && sys::cuGetErrorString(status, &raw mut text) == CUresult::CUDA_SUCCESS;
        if is_known { CStr::from_ptr(text) } else { c"unknown error" }
    };
    Err(Error::new(kind, format!("CUDA's {function} failed: {} (error {})", text.to_string_lossy(), status as u32)))
}
