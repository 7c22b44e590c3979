//! Sound and images that the tests make themselves. `oracles/test_media.py` has the files of real encoders.

mod images;
mod sound;

use std::fmt::Debug;

use frit_base::{ErrorKind, Result};

#[track_caller]
fn refused<T: Debug>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}
