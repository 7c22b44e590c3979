use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use frit_base::Result;
use frit_ir::{Function, Op, Weight};
use frit_quant::{Packed, Row};

use crate::rewrite::{rewrite, with_bodies};

/// Rows or elements that a weight's fingerprint looks at.
const SAMPLES: usize = 4;

/// Finds the weights that are equal bit for bit, across any number of functions.
#[derive(Default)]
pub struct Equals {
    hasher: RandomState,
    seen: HashMap<u64, Vec<Weight>>,
}

impl Equals {
    /// Makes each constant a clone of the first equal one, so that it is stored and laid out once.
    pub fn share(&mut self, function: &Function) -> Result<Function> {
        let cell = std::cell::RefCell::new(self);
        crate::share(&rewrite(function, |out, _, node| {
            let mut node = with_bodies(node, &|body| cell.borrow_mut().share(body))?;
            if let Op::Constant { value } = &mut node.op {
                *value = cell.borrow_mut().first(value)?;
            }
            out.add(node)
        })?)
    }

    fn first(&mut self, value: &Weight) -> Result<Weight> {
        // The fingerprint only narrows the search; the comparison reads everything.
        let fingerprint = match value {
            Weight::Dense(tensor) => self.hasher.hash_one((tensor.shape(), tensor.bytes())),
            Weight::Packed(packed) => {
                let sample = |part| row(packed, (packed.rows() - 1) * part / (SAMPLES - 1)).map(|row| row.codes);
                self.hasher.hash_one((packed.shape(), (0..SAMPLES).map(sample).collect::<Result<Vec<_>>>()?))
            }
        };
        let alike = self.seen.entry(fingerprint).or_default();
        for other in alike.iter() {
            if other == value || matches!((other, value), (Weight::Packed(a), Weight::Packed(b)) if same_rows(a, b)?) {
                return Ok(other.clone());
            }
        }
        alike.push(value.clone());
        Ok(value.clone())
    }
}

fn row(packed: &Packed, index: usize) -> Result<Row> {
    let mut row = Row::default();
    packed.read(index, &mut row).map(|()| row)
}

fn same_rows(a: &Packed, b: &Packed) -> Result<bool> {
    if (a.shape(), a.format()) != (b.shape(), b.format()) {
        return Ok(false);
    }
    for index in 0..a.rows() {
        if row(a, index)? != row(b, index)? {
            return Ok(false);
        }
    }
    Ok(true)
}
