//! The trainer, on graphs that are small enough to follow by hand.

mod trainer;
