//! Tensors over the memory of other libraries' arrays.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::slice;

use frit::{DType, Tensor};
use frit_base::{Buffer, Bytes, Error, ErrorKind, Result, bail, ensure, error};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCapsule;

use crate::failure::Outcome;

/// The devices whose memory is the host's: the CPU, and the pinned memory of CUDA and of ROCm.
const HOSTS: [i32; 3] = [1, 3, 11];

/// `DLTensor`, which is also how a `DLManagedTensor` starts.
#[repr(C)]
struct Array {
    data: *const u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null stands for row-major order.
    strides: *const i64,
    offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    array: Array,
}

/// The capsule is never marked as used, so it frees the array when it dies. PyO3 puts that off until a thread has the
/// GIL, which lets any thread drop a loan without waiting.
struct Loan {
    bytes: &'static [u8],
    _capsule: Py<PyCapsule>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.bytes
    }
}

/// Borrows an array that is in row-major order, and copies any other.
pub fn tensor(object: &Bound<'_, PyAny>) -> Outcome<Tensor> {
    static EXPORT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let exported = EXPORT.import(object.py(), "frit._arrays", "export")?.call1((object,))?;
    let (capsule, is_bf16): (Bound<'_, PyCapsule>, bool) = exported.extract()?;
    let array = open(&capsule)?;
    let dtype = if is_bf16 { DType::Bf16 } else { array.dtype()? };
    let bytes = array.bytes(&capsule)?;
    let shape = Vec::from_iter(array.axes(array.shape).iter().map(|&size| size as usize));
    Ok(Tensor::from_bytes(dtype, &shape, bytes).map_err(|cause| Error::new(ErrorKind::Input, cause.to_string()))?)
}

fn open<'a>(capsule: &'a Bound<'_, PyCapsule>) -> Outcome<&'a Array> {
    let Ok(versioned) = capsule.pointer_checked(Some(c"dltensor_versioned")) else {
        // SAFETY: a capsule of this name holds a `DLManagedTensor` for as long as it lives.
        return Ok(unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast().as_ref() });
    };
    // SAFETY: every version starts with its number.
    match unsafe { versioned.cast::<u32>().read() } {
        // SAFETY: this is the layout of version 1, and the capsule keeps it alive.
        1 => Ok(unsafe { &versioned.cast::<Versioned>().as_ref().array }),
        major => Err(error!(Unsupported, "the array speaks version {major} of DLPack").into()),
    }
}

impl Array {
    fn dtype(&self) -> Result<DType> {
        let Self { code, bits, lanes, .. } = *self;
        let family = ["i", "u", "f", "opaque", "bf", "complex", "bool"].get(usize::from(code)).unwrap_or(&"float");
        let is_it =
            |it: &&DType| it.size() * 8 == usize::from(bits) && it.name().trim_end_matches(char::is_numeric) == *family;
        let found = DType::ALL.iter().find(is_it).filter(|_| lanes == 1);
        found.copied().ok_or_else(|| error!(Input, "a tensor cannot hold {family}{bits}"))
    }

    /// The shape or the strides.
    fn axes(&self, list: *const i64) -> &[i64] {
        // SAFETY: each has an entry for every axis.
        if self.rank <= 0 || list.is_null() { &[] } else { unsafe { slice::from_raw_parts(list, self.rank as usize) } }
    }

    fn bytes(&self, capsule: &Bound<'_, PyCapsule>) -> Result<Bytes> {
        ensure!(HOSTS.contains(&self.device[0]), Input, "the array is on a device; move it to the CPU");
        let (shape, width) = (self.axes(self.shape), usize::from(self.bits / 8));
        let Some(len) = shape.iter().try_fold(width, |len, &size| len.checked_mul(size.try_into().ok()?)) else {
            bail!(Limit, "an array of the shape {shape:?} does not fit in memory")
        };
        if len == 0 {
            return Ok(Bytes::new(Buffer::default()));
        }
        // The last axes that are in row-major order make runs of bytes.
        let (mut outer, mut run) = (Vec::from_iter(shape.iter().zip(self.axes(self.strides))), len);
        if !outer.is_empty() {
            run = width;
            while let Some((&size, _)) = outer.pop_if(|(size, stride)| **size == 1 || **stride == (run / width) as i64)
            {
                run *= size as usize;
            }
        }
        let run_at = |mut index: i64| {
            let mut start = self.data.wrapping_add(self.offset as usize);
            for &(size, stride) in outer.iter().rev() {
                start = start.wrapping_offset((index % size * stride) as isize * width as isize);
                index /= size;
            }
            // SAFETY: the producer vouches for every element, for as long as the capsule lives.
            unsafe { slice::from_raw_parts(start, run) }
        };
        if run == len {
            return Ok(Bytes::new(Loan { bytes: run_at(0), _capsule: capsule.clone().unbind() }));
        }
        let mut copy = Buffer::zeroed(len)?;
        (0..).zip(copy.chunks_exact_mut(run)).for_each(|(index, part)| part.copy_from_slice(run_at(index)));
        Ok(Bytes::new(copy))
    }
}
