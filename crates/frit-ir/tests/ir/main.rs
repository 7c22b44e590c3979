//! Dims, the builder's messages, and the interpreter against values worked out by hand.

mod builder;
mod dims;
mod interpreter;
