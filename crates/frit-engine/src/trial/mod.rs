//! Trying a function on one backend beside another: which is faster, and where they part.

mod distance;
mod examine;
mod race;
mod recording;
mod sample;

pub use self::examine::{Examiner, Fault, FaultKind};
pub use self::race::{Choice, Rival, choose_device};
pub use self::sample::Sample;
