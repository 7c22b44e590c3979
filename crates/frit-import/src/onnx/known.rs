//! The values and sizes that a rule needs while it builds.

use frit_base::{Result, bail, ensure, error};
use frit_ir::{DType, Dim, Tensor, Value};

use super::facts::{MAX_ELEMENTS, integers};
use super::node::{Node, scalar};

/// The most elements in a value that a graph is specialized for.
const MAX_ANSWER: usize = 1 << 16;

impl<'g> Node<'g> {
    /// The value of `x`, if it is the same in every run.
    pub fn known(&self, x: Value<'g>) -> Option<Tensor> {
        self.scope.site.known(x)
    }

    /// The value of `x`. If it differs between runs, the graph is specialized for each.
    pub fn constant(&self, x: Value<'g>) -> Result<Tensor> {
        let (site, number) = (self.scope.site, self.asked.replace(self.asked.get() + 1));
        let id = site.id(x)?;
        let question = format!("{} at {}.{number}", self.proto.op, self.place);
        let answer = site.translation.answers.get(&question).filter(|_| site.every_run).cloned();
        let Some(value) = answer.or_else(|| self.known(x)) else {
            if site.every_run {
                site.translation.question.replace(Some((question, id)));
            }
            bail!(Unsupported, "it needs a value that is not known before the run");
        };
        let count = value.shape().iter().product::<usize>();
        ensure!(count <= MAX_ANSWER, Limit, "a setting has {count} elements; the limit is {MAX_ANSWER}");
        Ok(value)
    }

    pub fn ints(&self, x: Value<'g>) -> Result<Vec<i64>> {
        let numbers: Option<_> = integers(&self.constant(x)?).into_iter().collect();
        numbers.ok_or_else(|| error!(Input, "it needs whole numbers where it has {}", x.ty()))
    }

    pub fn floats(&self, x: Value<'g>) -> Result<Vec<f64>> {
        Ok(self.constant(x)?.to_f64())
    }

    /// The one element of `x`, as a [constant](Self::constant).
    pub fn int(&self, x: Value<'g>) -> Result<i64> {
        let numbers = self.ints(x)?;
        if let [number] = numbers[..] { Ok(number) } else { bail!(Input, "it needs one number, not {}", numbers.len()) }
    }

    /// A size that has to be a number.
    pub fn fixed(&self, dim: &Dim) -> Result<usize> {
        let number = self.int(self.graph.size(dim))?;
        self.require_equal(dim, &number.into());
        usize::try_from(number).map_err(|_| error!(Input, "the size {dim} comes to {number}"))
    }

    /// Each element of a short list of integers, as a scalar.
    pub fn split_up(&self, x: Value<'g>) -> Result<Vec<Value<'g>>> {
        let count = self.fixed(&x.ty().count())?;
        ensure!(count <= MAX_ANSWER, Limit, "a list has {count} entries; the limit is {MAX_ANSWER}");
        let list = self.reshape(x.cast(DType::I64), &[count.into()]);
        let known = self.known(list).filter(|_| count > MAX_ELEMENTS).map(|list| integers(&list)).unwrap_or_default();
        let element = |index: usize| match known.get(index) {
            Some(&Some(number)) => self.graph.constant(Tensor::scalar(number)),
            _ => scalar(list.slice(0, index, 1)),
        };
        Ok((0..count).map(element).collect())
    }

    /// The one element of `x` in terms of symbols, if it is known.
    pub fn symbolic(&self, x: Value<'g>) -> Option<Dim> {
        if let [dim] = &*self.scope.site.elements(x)? { dim.clone() } else { None }
    }

    /// The one element of `x`, which must not be negative, as a size.
    pub fn measure(&self, x: Value<'g>) -> Dim {
        let x = scalar(x).cast(DType::I64);
        self.symbolic(x).unwrap_or_else(|| {
            let name = self.scope.site.symbols().fresh(&self.proto.op.to_lowercase());
            x.measure(&name)
        })
    }

    /// The elements of `x`, which must not be negative, as sizes.
    pub fn sizes(&self, x: Value<'g>) -> Result<Vec<Dim>> {
        Ok(self.split_up(x)?.into_iter().map(|x| self.measure(x)).collect())
    }

    /// The elements of `x`, of either sign.
    pub fn offsets(&self, x: Value<'g>) -> Result<Vec<Dim>> {
        let signed = |x: Value<'g>| self.measure(x.maximum(0)) - self.measure((-x).maximum(0));
        Ok(self.split_up(x)?.into_iter().map(|x| self.symbolic(x).unwrap_or_else(|| signed(x))).collect())
    }

    /// Whether `dim` is known not to be negative.
    pub fn is_size(&self, dim: &Dim) -> bool {
        self.scope.site.symbols().is_size(dim)
    }

    /// `dim`, or zero if it is negative.
    pub fn positive_part(&self, dim: &Dim) -> Dim {
        let part = if self.is_size(dim) { dim.clone() } else { dim.at_least(0) };
        self.scope.site.symbols().note_size(&part);
        part
    }

    /// The ONNX type of `x`, if it is held in a wider one.
    pub fn narrow(&self, x: Value<'g>) -> Option<i32> {
        self.scope.site.narrow(x)
    }

    pub fn mark_narrow(&self, x: Value<'g>, code: i32) -> Value<'g> {
        self.scope.site.mark_narrow(x, code)
    }
}
