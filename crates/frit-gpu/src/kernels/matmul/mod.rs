use frit_base::Result;
use frit_ir::Node;

use super::{Run, Setup};

pub(crate) fn covers(_: &Node) -> bool {
    false
}

pub(crate) fn choose(_: &mut Setup<'_>) -> Result<Option<Run>> {
    Ok(None)
}
