//! NVIDIA's cards. The driver and the compiler are loaded as the program runs, so building needs no toolkit.
#![allow(unsafe_code)]

mod api;
mod driver;
mod nvrtc;
mod stream;

use std::ffi::CStr;

use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::*;
use frit_base::{Result, ensure, error};
use frit_kernel::{Dialect, Target};

use self::api::{call, get};
pub use self::nvrtc::{Compiled, Compiler};
use crate::device::{Adapter, Device};

/// The cards, in the driver's order, which puts the fastest first. It is an error if none of them can be used.
pub fn list() -> Result<Vec<Adapter>> {
    let (cards, newest) = cards()?;
    let compilers: Vec<_> = cards.iter().map(|card| Compiler::find(card.sm, newest)).collect();
    if let [Err(cause), ..] = &compilers[..]
        && compilers.iter().all(Result::is_err)
    {
        return Err(error!(Unsupported, "{} cannot be used: {cause}", cards[0].name));
    }
    let describe = |(Card { name, sm, bytes, target, .. }, compiler): (Card, Result<Compiler>)| {
        let compiler = compiler.map_or_else(|cause| cause.to_string(), |compiler| compiler.to_string());
        let detail = format!("sm_{sm}, {} multiprocessors, {} MiB, {compiler}", target.multiprocessors, bytes >> 20);
        Adapter { name, detail, is_software: false }
    };
    Ok(cards.into_iter().zip(compilers).map(describe).collect())
}

/// Opens one of the [`list`], or else its first.
pub fn open(index: Option<usize>) -> Result<Box<dyn Device>> {
    let ((mut cards, newest), index) = (cards()?, index.unwrap_or(0));
    ensure!(index < cards.len(), NotFound, "there is no device cuda:{index}; the last is cuda:{}", cards.len() - 1);
    let card = cards.swap_remove(index);
    let compiler = Compiler::find(card.sm, newest)?;
    Ok(Box::new(driver::Driver::new(card, compiler)?))
}

/// What a card of the architecture `sm` allows, given the limits that it reports.
pub fn target(sm: i32, multiprocessors: u32, threads: u32, shared_bytes: u32) -> Target {
    Target {
        dialect: Dialect::Cuda,
        threads,
        shared_words: shared_bytes / 4,
        subgroup: 32,
        has_mma: sm >= 80,
        has_int64: true,
        has_float64: true,
        multiprocessors,
        // Each is a pointer among a launch's 4 KiB of arguments.
        buffers: 64,
        binding_words: u32::MAX.into(),
    }
}

struct Card {
    handle: CUdevice,
    name: String,
    sm: i32,
    bytes: usize,
    target: Target,
}

/// At least one card, and the newest major version of CUDA that their driver runs.
fn cards() -> Result<(Vec<Card>, i32)> {
    let newest = api::start()?;
    // SAFETY: the driver has started.
    let count: i32 = unsafe { get!(cuDeviceGetCount()) }?;
    ensure!(count > 0, NotFound, "NVIDIA's driver finds no card");
    Ok(((0..count).map(card).collect::<Result<_>>()?, newest))
}

fn card(ordinal: i32) -> Result<Card> {
    // SAFETY: the driver has started. It is told the room for the name, whose last byte stays zero.
    unsafe {
        let (handle, mut name) = (get!(cuDeviceGet(ordinal))?, [0; 257]);
        call!(cuDeviceGetName(name.as_mut_ptr(), 256, handle))?;
        let ask = |attribute| -> Result<i32> { get!(cuDeviceGetAttribute(attribute, handle)) };
        let sm = ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
            + ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let target = target(
            sm,
            ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32,
            ask(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u32,
            ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)? as u32,
        );
        let name = CStr::from_ptr(name.as_ptr()).to_string_lossy().into();
        Ok(Card { handle, name, sm, bytes: get!(cuDeviceTotalMem_v2(handle))?, target })
    }
}
