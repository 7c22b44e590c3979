//! What is known of a graph's values before a run.

use frit_ir::{Function, Id, Op, Weight};

use crate::c::geometry::{MAX_ELEMENTS, strided};

/// A result, or what the export would need for it.
pub type Found<T> = Result<T, String>;

pub struct Facts<'f> {
    pub function: &'f Function,
    /// Whether each node is independent of the inputs.
    is_constant: Vec<bool>,
}

impl<'f> Facts<'f> {
    pub fn of(function: &'f Function) -> Self {
        let mut is_constant: Vec<bool> = Vec::new();
        for node in function.nodes() {
            is_constant.push(!matches!(node.op, Op::Input { .. }) && node.inputs.iter().all(|id| is_constant[id.node]));
        }
        Self { function, is_constant }
    }

    pub fn is_constant(&self, id: Id) -> bool {
        self.is_constant[id.node]
    }

    pub fn shape(&self, id: Id) -> Found<Vec<usize>> {
        let shape = self.function.ty(id).sizes().ok_or("a size that depends on data")?;
        match shape.iter().product() {
            0 => Err("a value with no elements".into()),
            1..=MAX_ELEMENTS => Ok(shape),
            _ => Err(format!("a value of more than {MAX_ELEMENTS} elements")),
        }
    }

    pub fn size(&self, id: Id) -> Found<usize> {
        Ok(self.shape(id)?.iter().product())
    }

    /// The elements of a constant.
    pub fn values(&self, id: Id) -> Found<Vec<f64>> {
        self.size(id)?;
        let tensor = self.evaluate(id).and_then(|weight| weight.to_tensor());
        Ok(tensor.map_err(|cause| cause.to_string())?.to_f64())
    }

    /// The elements of a constant, broadcast to `shape`.
    pub fn spread(&self, id: Id, shape: &[usize]) -> Found<Vec<f64>> {
        let (own, values) = (self.shape(id)?, self.values(id)?);
        let stride = |axis: usize| match (axis + own.len()).checked_sub(shape.len()) {
            Some(axis) if own[axis] > 1 => own[axis + 1..].iter().product(),
            _ => 0,
        };
        let places = strided(shape.iter().enumerate().map(|(axis, &size)| (size, stride(axis))));
        Ok(places.into_iter().map(|place| values[place]).collect())
    }

    /// The one number that a value is filled with, if it is such a constant.
    pub fn number(&self, id: Id) -> Option<f64> {
        let values = self.is_constant(id).then(|| self.values(id).ok())??;
        values.iter().all(|&value| value == values[0]).then(|| values[0])
    }

    /// Folding leaves what would grow, such as a broadcast or the decoding of a weight.
    fn evaluate(&self, id: Id) -> frit_base::Result<Weight> {
        if let Some(weight) = self.function.constant(id) {
            return Ok(weight.clone());
        }
        let node = self.function.node(id);
        let inputs = node.inputs.iter().map(|&input| self.evaluate(input)).collect::<frit_base::Result<Vec<_>>>()?;
        Ok(frit_ir::evaluate(node, &inputs, &mut Default::default())?.swap_remove(id.output))
    }
}
