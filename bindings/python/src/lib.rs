//! `frit._native`: one function that calls any row of [`frit_api`]'s table, and the `frit` command.

mod dlpack;
mod failure;
mod give;
mod handle;
mod pace;
mod take;

use std::ffi::OsString;
use std::panic::catch_unwind;

use frit::Cancel;
use frit_api::Kind;
use frit_base::error;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::failure::Outcome;

/// The exit status of a Rust program that panics.
const PANICKED: u8 = 101;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{call, handle::Handle, run_command};
}

/// Calls the row with this path, such as `Model.chat`.
#[pyfunction]
#[pyo3(signature = (path, /, *arguments, cancel = None))]
fn call<'py>(
    path: &str,
    arguments: &Bound<'py, PyTuple>,
    cancel: Option<&Bound<'py, PyAny>>,
) -> Outcome<Bound<'py, PyAny>> {
    let (py, method) = (arguments.py(), frit_api::method(path)?);
    let mut items = Vec::with_capacity(arguments.len());
    for (argument, param) in arguments.iter().zip(&method.params) {
        items.push(take::item(&argument, &param.kind).map_err(|cause| cause.at(format!("argument '{}'", param.name)))?);
    }
    let cancel = cancel.map(canceller).transpose()?;
    let result = pace::run(py, method, items, cancel.as_ref())?;
    Ok(give::object(py, result, &method.result)?)
}

fn canceller(object: &Bound<'_, PyAny>) -> Outcome<Cancel> {
    let item = take::item(object, &Kind::Any)?;
    Ok(item.object().cloned().ok_or_else(|| error!(Input, "argument 'cancel': must be a Cancel"))?)
}

/// Runs a command line as all that the process does, and gives the exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| catch_unwind(|| frit_cli::run(arguments)).unwrap_or(PANICKED))
}
