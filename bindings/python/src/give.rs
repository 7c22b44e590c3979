//! Items as Python's objects.

use std::ffi::c_int;

use frit::Tensor;
use frit_api::{Item, Kind};
use frit_base::Bytes;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyList, PyTuple};
use pyo3::{IntoPyObjectExt, ffi, intern};

use crate::handle::Handle;

type Any<'py> = Bound<'py, PyAny>;

/// A class of the `frit` package.
pub fn public<'py>(py: Python<'py>, name: &str) -> PyResult<Any<'py>> {
    static PACKAGE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    PACKAGE.get_or_try_init(py, || py.import("frit").map(Bound::unbind))?.bind(py).getattr(name)
}

pub fn object<'py>(py: Python<'py>, item: Item, kind: &Kind) -> PyResult<Any<'py>> {
    if let Some(tensor) = item.object() {
        return array(py, tensor);
    }
    let part = |item, kind| object(py, item, kind);
    match (item, kind) {
        (Item::None, _) => Ok(py.None().into_bound(py)),
        (item, Kind::Optional(inner)) => part(item, inner),
        (Item::Bool(value), _) => value.into_bound_py_any(py),
        (Item::Int(value), _) => value.into_bound_py_any(py),
        (Item::Float(value), _) => value.into_bound_py_any(py),
        (Item::Text(text), _) => text.into_bound_py_any(py),
        (Item::Bytes(bytes), _) => Ok(PyBytes::new(py, &bytes).into_any()),
        (Item::Object(inner), _) => {
            public(py, inner.class())?.call_method1(intern!(py, "_adopt"), (Handle::new(inner),))
        }
        (Item::List(items), _) => {
            let list = PyList::empty(py);
            items.into_iter().try_for_each(|item| list.append(part(item, element(kind))?))?;
            Ok(list.into_any())
        }
        (Item::Map(entries), Kind::Record(record)) => {
            let fields = PyDict::new(py);
            for ((_, item), field) in entries.into_iter().zip(&record.fields) {
                fields.set_item(field.name, part(item, &field.kind)?)?;
            }
            public(py, record.name)?.call((), Some(&fields))
        }
        (Item::Map(entries), _) => {
            let dict = PyDict::new(py);
            entries.into_iter().try_for_each(|(name, item)| dict.set_item(name, part(item, element(kind))?))?;
            Ok(dict.into_any())
        }
    }
}

fn element(kind: &Kind) -> &Kind {
    if let Kind::List(inner) | Kind::Map(inner) = kind { inner } else { &Kind::Any }
}

fn array<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Any<'py>> {
    static VIEW: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let memory = Memory(tensor.shared_bytes().clone());
    VIEW.import(py, "frit._arrays", "view")?.call1((memory, tensor.dtype().name(), PyTuple::new(py, tensor.shape())?))
}

/// The bytes of a tensor. They are lent read-only, since they may be a mapped file or a weight that is in use.
#[pyclass(frozen, module = "frit._native")]
struct Memory(Bytes);

#[pymethods]
#[allow(unsafe_code)]
impl Memory {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let bytes: &[u8] = &this.get().0;
        let (start, len) = (bytes.as_ptr().cast_mut().cast(), bytes.len().cast_signed());
        // SAFETY: Python gives the view, which then holds this object. A request to write is refused.
        let status = unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, 1, flags) };
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(this.py())) }
    }
}
