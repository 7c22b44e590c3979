//! The table. A new method is one row in one of these files; `cargo run -p frit-bindgen` then prints the bindings.

mod files;
mod graph;
mod model;
mod options;
mod session;
mod tensor;
mod text;
mod value;

use frit::ErrorKind;

use crate::Method;

/// The name and the description of each class.
pub const CLASSES: &[(&str, &str)] = &[
    ("Model", "A trained model, compiled and ready to run. Threads can share one."),
    ("Generation", "Text that a model is writing, a piece at a time."),
    ("Speech", "The sound of a text, a sentence at a time."),
    ("Tensor", "An array of numbers in row-major order, which frit never changes."),
    ("Graph", "A computation under construction. Shapes are inferred as ops are added."),
    ("Value", "A tensor in a graph. Axes count from 0, or from the end: -1 is the last."),
    ("Session", "A compiled graph, with the values of its params and its caches. It serves every size of input."),
    ("Trainer", "Moves the params of a graph so that its output `loss` falls."),
    ("Cancel", "Ends the calls that it is given to, from any thread."),
];

/// Each kind of error with its name and its meaning. Its code is its place, counted from 1, so new ones go last.
pub const ERRORS: &[(ErrorKind, &str, &str)] = &[
    (ErrorKind::Graph, "Graph", "A graph is ill-formed: its shapes or types do not fit together."),
    (ErrorKind::Input, "Input", "An input, argument or option is missing, unknown, mis-shaped or out of range."),
    (ErrorKind::Format, "Format", "A file is damaged, incomplete or not what it should be."),
    (ErrorKind::Unsupported, "Unsupported", "The request needs something that frit does not implement."),
    (ErrorKind::NotFound, "NotFound", "A file or model does not exist."),
    (ErrorKind::Io, "Io", "The operating system refused to read or write."),
    (ErrorKind::Network, "Network", "The model hub could not be reached, or refused the request."),
    (ErrorKind::Limit, "Limit", "Something is larger than a stated limit."),
    (ErrorKind::Numeric, "Numeric", "A computation gave a value that is not finite."),
    (ErrorKind::Password, "Password", "A file is sealed, and the password is missing or wrong."),
    (ErrorKind::Cancelled, "Cancelled", "The caller ended the work early."),
    (ErrorKind::Internal, "Internal", "A fault in frit itself."),
    (ErrorKind::OutOfMemory, "OutOfMemory", "The system or a device refused memory."),
    (ErrorKind::ContextFull, "ContextFull", "A prompt is longer than the model's context."),
    (ErrorKind::Program, "Program", "A package's program has trapped, or broken the rules of its calls or its task."),
];

pub(crate) fn rows() -> Vec<Method> {
    let parts = [files::rows, model::rows, text::rows, tensor::rows, graph::rows, value::rows, session::rows];
    let mut rows = Vec::from_iter(parts.into_iter().flat_map(|rows| rows()));
    rows.sort_by_key(|method| CLASSES.iter().position(|(class, _)| *class == method.owner));
    rows
}
