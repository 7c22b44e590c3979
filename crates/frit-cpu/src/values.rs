//! The values of a run, and their shapes.

use frit_base::Result;
use frit_ir::{Bindings, Type, View};

use crate::arena::Room;
use crate::program::{Operand, Place, Program};

/// One type's sizes in the current run.
#[derive(Clone, Default)]
struct Shape {
    sizes: Vec<usize>,
    /// `None` until it has been worked out.
    bytes: Option<usize>,
}

#[derive(Default)]
pub struct Values {
    pub slots: Vec<Room>,
    types: Vec<Type>,
    shapes: Vec<Shape>,
    pub bindings: Bindings,
}

impl Values {
    pub fn new(program: &Program) -> Self {
        Self {
            slots: (0..program.slots).map(|_| Room::default()).collect(),
            types: program.types.clone(),
            shapes: vec![Shape::default(); program.types.len()],
            bindings: Bindings::default(),
        }
    }

    /// Works out a type's shape, and returns its size in bytes.
    pub fn measure(&mut self, ty: usize) -> Result<usize> {
        let shape = &mut self.shapes[ty];
        let bytes = shape.bytes.map_or_else(|| self.bindings.shape(&self.types[ty], &mut shape.sizes), Ok)?;
        Ok(*shape.bytes.insert(bytes))
    }

    /// Starts a run, whose sizes may be other than the last one's.
    pub fn forget_shapes(&mut self) {
        self.shapes.iter_mut().for_each(|shape| shape.bytes = None);
    }

    /// Checks a value's shape against its type, whose new symbols it gives.
    pub fn meet(&mut self, ty: usize, shape: &[usize]) -> Result<()> {
        self.bindings.meet(&self.types[ty], shape)?;
        self.measure(ty).map(drop)
    }

    pub fn store(&mut self, (slot, ty): (usize, usize), value: View<'_>) -> Result<()> {
        self.meet(ty, value.shape).and_then(|()| self.fill((slot, ty), value.bytes))
    }

    /// Gives a result of known shape its `bytes`.
    pub fn fill(&mut self, (slot, ty): (usize, usize), bytes: &[u8]) -> Result<()> {
        let size = self.measure(ty)?;
        self.slots[slot].hold(size)?.copy_from_slice(bytes);
        Ok(())
    }

    #[inline]
    pub fn shape(&self, ty: usize) -> &[usize] {
        &self.shapes[ty].sizes
    }

    #[inline]
    pub fn view<'a>(&'a self, operand: &'a Operand) -> View<'a> {
        let (dtype, shape) = (self.types[operand.ty].dtype, self.shape(operand.ty));
        match &operand.place {
            Place::Slot(slot) => View { dtype, shape, bytes: self.slots[*slot].values() },
            Place::Constant(tensor) => tensor.view(),
            Place::Packed => View { dtype, shape, bytes: &[] },
        }
    }
}
