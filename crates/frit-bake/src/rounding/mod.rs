//! Rounding a weight so that its errors do the least harm to the activations that it meets.
//!
//! The error of a row, `e`, costs `e H eᵀ`, where `H` holds the second moments of the activations
//! ([`Moments`]). A [`Basis`] evens out the columns, and factors `H`; [`round`] then takes the columns one by
//! one, and lets those that are left make up for each error. This is Frantar and others' GPTQ, with the rotation of
//! Chee and others' QuIP.

mod basis;
mod feedback;
mod symmetric;

pub(crate) use basis::{Basis, Moments, blank_rotation};
pub(crate) use feedback::round;
