use frit_base::{Context, Result, bail, ensure, error};

use super::{Attributes, Custom};
use crate::{DType, Element, View};

/// What the [kernel](crate::CustomOp::kernel) of a custom op reads and writes. Nothing is copied on the way.
#[derive(Debug)]
pub struct KernelCall<'a> {
    inputs: &'a [View<'a>],
    /// Those that the kernel has not taken.
    outputs: Vec<Option<(DType, &'a mut [u8])>>,
    attributes: &'a Attributes,
}

impl<'a> KernelCall<'a> {
    /// The elements of an input, in row-major order.
    pub fn input<T: Element>(&self, index: usize) -> Result<&'a [T]> {
        self.view(index)?.values().at(|| format!("input {index}"))
    }

    /// How many inputs there are.
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// The type of an input's elements.
    pub fn dtype(&self, index: usize) -> Result<DType> {
        Ok(self.view(index)?.dtype)
    }

    /// The size of each axis of an input.
    pub fn shape(&self, index: usize) -> Result<&'a [usize]> {
        Ok(self.view(index)?.shape)
    }

    /// The elements of a result, as many as the shape function says, all zero. The kernel must take each result, once.
    pub fn output<T: Element>(&mut self, index: usize) -> Result<&'a mut [T]> {
        if let Some(Some((dtype, _))) = self.outputs.get(index) {
            ensure!(*dtype == T::DTYPE, Graph, "its kernel takes result {index} as {}, but it is {dtype}", T::DTYPE);
        }
        let Some((_, bytes)) = self.outputs.get_mut(index).and_then(Option::take) else {
            bail!(Graph, "its kernel takes result {index} twice, or there is no such result");
        };
        if bytes.is_empty() {
            return Ok(&mut []);
        }
        bytes.fill(0);
        bytemuck::checked::try_cast_slice_mut(bytes).map_err(|cause| error!(Internal, "result {index}: {cause}"))
    }

    /// The node's attributes.
    pub fn attributes(&self) -> &'a Attributes {
        self.attributes
    }

    fn view(&self, index: usize) -> Result<View<'a>> {
        let missing = || error!(Graph, "its kernel reads input {index}, but there are {}", self.inputs.len());
        self.inputs.get(index).copied().ok_or_else(missing)
    }
}

impl Custom {
    /// Runs its kernel into `outputs`, which have the sizes of its results.
    pub fn run<'a>(
        self,
        inputs: &'a [View<'a>],
        outputs: impl Iterator<Item = (DType, &'a mut [u8])>,
        attributes: &'a Attributes,
    ) -> Result<()> {
        let mut call = KernelCall { inputs, outputs: outputs.map(Some).collect(), attributes };
        self.op.kernel.as_ref().ok_or_else(|| error!(Graph, "it has no kernel"))?(&mut call)?;
        let left = call.outputs.iter().position(Option::is_some);
        left.map_or(Ok(()), |index| Err(error!(Graph, "its kernel does not write result {index}")))
    }
}
