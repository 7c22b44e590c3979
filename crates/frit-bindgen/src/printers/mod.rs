//! One printer for each language.

mod c;
mod cpp;
mod csharp;
mod go;
mod java;
mod javascript;
mod julia;
mod python;
mod ruby;

use crate::api::Api;
use crate::code::Code;

pub const ALL: &[fn(&Api) -> Vec<Code>] = &[
    c::print,
    cpp::print,
    csharp::print,
    go::print,
    java::print,
    javascript::print,
    julia::print,
    python::print,
    ruby::print,
];
