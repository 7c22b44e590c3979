//! Choosing what runs each node.

mod attention;
pub(crate) mod general;
pub(crate) mod matmul;
mod recurrent;
pub(crate) mod sequence;
mod state;

use std::ops::Range;

use frit_base::{Error, Result, error};
use frit_ir::{Node, Storage};

use crate::Region;
pub(crate) use crate::{Call, Setup};

/// Why a kernel [fails](frit_kernel::fail). The value is the index, as an `i32`.
pub(crate) const INDEX_OUT_OF_RANGE: u32 = 1;
pub(crate) const DIVIDED_BY_ZERO: u32 = 2;
/// The value is the bits of the `f32`.
pub(crate) const NOT_FINITE_IN_CACHE: u32 = 3;

/// Records a node's launches. It allocates nothing once it is warm.
pub(crate) type Run = Box<dyn FnMut(&mut Call<'_>) -> Result<()> + Send>;

/// Whether a composite stays whole.
pub(crate) fn covers(node: &Node) -> bool {
    matmul::covers(node) || sequence::covers(node) || general::covers(node)
}

/// `None` leaves the node to the host.
pub(crate) fn choose(setup: &mut Setup<'_>) -> Result<Option<Run>> {
    [matmul::choose, sequence::choose, general::choose].iter().find_map(|choose| choose(setup).transpose()).transpose()
}

/// What a kernel's failure means.
pub(crate) fn failure(reason: u32, value: u32) -> Error {
    match reason {
        INDEX_OUT_OF_RANGE => error!(Input, "index {} is out of range", value as i32),
        DIVIDED_BY_ZERO => error!(Input, "an integer is divided by zero"),
        NOT_FINITE_IN_CACHE => {
            let refusal = Storage::F16.check(&[f32::from_bits(value)]).err();
            refusal.unwrap_or_else(|| error!(Numeric, "a key or value is too large for the cache"))
        }
        _ => error!(Io, "the device reports the unknown failure {reason}"),
    }
}

/// Some of a region's rows, of so many `words` each.
fn rows_of(region: Region, rows: &Range<usize>, words: usize) -> Region {
    region.part(rows.start as u64 * words as u64, rows.len() as u64 * words as u64)
}
