//! Errors of either side, and frit's as exceptions.

use frit_api::ERRORS;
use frit_base::{Error, error};
use pyo3::exceptions::{PyBufferError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::give::public;

pub type Outcome<T> = Result<T, Failure>;

pub enum Failure {
    Frit(Error),
    Python(PyErr),
}

impl Failure {
    /// Names the argument, or the part of one, that could not be read. Python's complaints about it become frit's.
    pub fn at(self, place: String) -> Self {
        match self {
            Self::Frit(cause) => Error::new(cause.kind(), format!("{place}: {cause}")).into(),
            Self::Python(cause) => Python::attach(|py| {
                let complaints = (
                    py.get_type::<PyBufferError>(),
                    py.get_type::<PyOverflowError>(),
                    py.get_type::<PyTypeError>(),
                    py.get_type::<PyValueError>(),
                );
                match cause.matches(py, complaints) {
                    Ok(true) => error!(Input, "{place}: {}", cause.value(py)).into(),
                    _ => cause.into(),
                }
            }),
        }
    }
}

impl From<Error> for Failure {
    fn from(cause: Error) -> Self {
        Self::Frit(cause)
    }
}

impl From<PyErr> for Failure {
    fn from(cause: PyErr) -> Self {
        Self::Python(cause)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Python(cause) => cause,
            Failure::Frit(cause) => Python::attach(|py| {
                let kind = ERRORS.iter().find(|row| row.0 == cause.kind()).map_or("", |row| row.1);
                let exception = public(py, &format!("{kind}Error")).and_then(|class| class.call1((cause.to_string(),)));
                exception.map_or_else(|other| other, Self::from_value)
            }),
        }
    }
}
