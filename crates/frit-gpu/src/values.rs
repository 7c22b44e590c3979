//! The values of a run.

use frit_base::{Context, Result};
use frit_ir::{Bindings, Tensor, Type, View, Weight};

use crate::slot::{SMALL, Slot, words_of};
use crate::weights::{self, Upload};
use crate::{Queue, Region};

#[derive(Clone, Copy)]
pub enum Place {
    Slot(usize),
    Constant(usize),
}

/// A value that a step reads. Its type is an index, so that a run works each shape out once.
#[derive(Clone, Copy)]
pub struct Operand {
    pub place: Place,
    pub ty: usize,
}

/// A value that a step writes.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub slot: usize,
    pub ty: usize,
}

/// A constant, in the forms that have been asked for.
pub struct Constant {
    weight: Weight,
    name: String,
    decoded: Option<Tensor>,
    upload: Option<Upload>,
}

impl Constant {
    pub fn new(weight: Weight, name: String) -> Self {
        Self { weight, name, decoded: None, upload: None }
    }
}

struct Sizes {
    ty: Type,
    shape: Vec<usize>,
    /// `None` until the shape has been worked out.
    bytes: Option<usize>,
}

#[derive(Default)]
pub struct Values {
    pub slots: Vec<Slot>,
    pub bindings: Bindings,
    constants: Vec<Constant>,
    sizes: Vec<Sizes>,
}

impl Values {
    pub fn new(slots: usize, types: Vec<Type>, constants: Vec<Constant>) -> Self {
        let sizes = |ty: Type| Sizes { shape: ty.sizes().unwrap_or_default(), ty, bytes: None };
        let slots = (0..slots).map(|_| Slot::default()).collect();
        Self { slots, bindings: Bindings::default(), constants, sizes: types.into_iter().map(sizes).collect() }
    }

    /// Starts a run, whose sizes may be other than the last one's.
    pub fn forget_shapes(&mut self) {
        self.sizes.iter_mut().for_each(|sizes| sizes.bytes = None);
    }

    /// Works out a type's shape, and returns its words.
    pub fn measure(&mut self, ty: usize) -> Result<u64> {
        let Sizes { ty, shape, bytes } = &mut self.sizes[ty];
        let known = bytes.map_or_else(|| self.bindings.shape(ty, shape), Ok)?;
        Ok(words_of(ty.dtype, *bytes.insert(known)))
    }

    /// Checks a value's shape against its type, whose new symbols it gives.
    pub fn meet(&mut self, ty: usize, shape: &[usize]) -> Result<()> {
        self.bindings.meet(&self.sizes[ty].ty, shape)?;
        self.measure(ty).map(drop)
    }

    pub fn shape(&self, ty: usize) -> &[usize] {
        &self.sizes[ty].shape
    }

    /// Makes room on the device for a result.
    pub fn hold(&mut self, queue: &mut Queue, result: Outcome) -> Result<Region> {
        let words = self.measure(result.ty)?;
        self.slots[result.slot].hold(queue, words).and_then(|region| queue.spoil(region))
    }

    /// Takes a result from the host.
    pub fn store(&mut self, result: Outcome, value: View<'_>) -> Result<()> {
        self.meet(result.ty, value.shape)?;
        self.slots[result.slot].set(value.bytes)
    }

    /// A value on the device.
    pub fn region(&mut self, queue: &mut Queue, operand: Operand) -> Result<Region> {
        match operand.place {
            Place::Slot(slot) => self.slots[slot].upload(queue, self.sizes[operand.ty].ty.dtype),
            Place::Constant(index) => match &mut self.constants[index] {
                Constant { upload: Some(upload), .. } => Ok(upload[0]),
                Constant { weight, name, upload, .. } => {
                    Ok(upload.insert(weights::dense(queue, weight).at(|| &name)?)[0])
                }
            },
        }
    }

    /// A value on the host.
    pub fn fetch(&mut self, queue: &mut Queue, operand: Operand) -> Result<View<'_>> {
        match operand.place {
            Place::Slot(slot) => self.slots[slot].download(queue, self.sizes[operand.ty].ty.dtype)?,
            Place::Constant(index) => {
                if let Constant { weight, name, decoded: decoded @ None, .. } = &mut self.constants[index] {
                    *decoded = Some(weight.to_tensor().at(|| &name)?);
                }
            }
        }
        Ok(self.view(operand))
    }

    /// A value that has been fetched.
    pub fn view(&self, operand: Operand) -> View<'_> {
        let bytes = match operand.place {
            Place::Slot(slot) => self.slots[slot].bytes(),
            Place::Constant(index) => self.constants[index].decoded.as_ref().map_or(&[][..], Tensor::bytes),
        };
        View { dtype: self.sizes[operand.ty].ty.dtype, shape: self.shape(operand.ty), bytes }
    }

    /// A value as the interpreter takes it.
    pub fn weight(&mut self, queue: &mut Queue, operand: Operand) -> Result<Weight> {
        match operand.place {
            Place::Constant(index) => Ok(self.constants[index].weight.clone()),
            Place::Slot(_) => self.fetch(queue, operand)?.to_tensor().map(Weight::from),
        }
    }

    /// Copies a value to a slot that is not among these.
    pub fn copy(&mut self, queue: &mut Queue, operand: Operand, to: &mut Slot) -> Result<()> {
        match operand.place {
            Place::Slot(slot) => to.assign(queue, &self.slots[slot]),
            Place::Constant(index) if self.constants[index].weight.size() <= SMALL => {
                to.set(self.fetch(queue, operand)?.bytes)
            }
            Place::Constant(_) => self.region(queue, operand).and_then(|from| to.fill(queue, from)),
        }
    }
}
