//! Dims, the builder's messages, composition, the text form, derivatives, and the interpreter against values worked out by hand.

mod builder;
mod compose;
mod dims;
mod interpreter;
mod text;
mod transforms;
