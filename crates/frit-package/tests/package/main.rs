//! The `.frit` file, written and read through the crate's interface.

mod containers;
mod damage;
mod links;
mod sample;
mod sealing;
