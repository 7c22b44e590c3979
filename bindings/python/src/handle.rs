//! What keeps an object of Rust's alive for Python.

use std::sync::{Mutex, MutexGuard, PoisonError};

use frit_api::Object;
use frit_base::{Result, error};
use pyo3::prelude::*;

/// One share of an object. A call has a share of its own, so closing this one cannot disturb it.
#[pyclass(frozen, module = "frit._native")]
pub struct Handle {
    class: &'static str,
    object: Mutex<Option<Object>>,
}

impl Handle {
    pub fn new(object: Object) -> Self {
        Self { class: object.class(), object: Some(object).into() }
    }

    pub fn object(&self) -> Result<Object> {
        self.lock().clone().ok_or_else(|| error!(Input, "the {} is closed", self.class))
    }

    fn lock(&self) -> MutexGuard<'_, Option<Object>> {
        self.object.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Handle {
    /// Gives up the share.
    fn close(&self, py: Python<'_>) {
        let object = self.lock().take();
        // Freeing a generation waits for the step that is under way. Values are many, and free nothing slow.
        if object.is_some() && self.class != "Value" {
            py.detach(|| drop(object));
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        Python::try_attach(|py| self.close(py));
    }
}
