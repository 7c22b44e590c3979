//! Einstein's summation, as transposes and matmuls.

use frit_base::{Result, ensure};
use frit_ir::{Dim, Value};

use super::Rule::{self, One};
use super::common::{dims_before, flatten_before, flatten_from, rank, transposed, widen};
use crate::onnx::node::{Node, move_axis};

pub const OPS: &[(&str, Rule)] = &[("Einsum", One(einsum))];

/// What an axis is called. Those of an ellipsis are counted from its end, so that they line up as in broadcasting.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Dot(isize),
    Letter(char),
}

struct Term<'g> {
    value: Value<'g>,
    labels: Vec<Label>,
}

const MAX_EQUATION: usize = 1024;

fn einsum<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (equation, inputs) = (n.need::<&str>("equation")?.replace(' ', ""), n.all_inputs()?);
    ensure!(equation.len() <= MAX_EQUATION, Limit, "the equation is longer than {MAX_EQUATION} characters");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    ensure!(left.split(',').count() == inputs.len(), Graph, "'{equation}' is not for {} inputs", inputs.len());
    let mut terms = Vec::new();
    for (text, &value) in left.split(',').zip(&inputs) {
        let labels = labels(text, rank(value).saturating_sub(text.replace("...", "").len()))?;
        ensure!(labels.len() == rank(value), Graph, "'{text}' does not name the axes of {}", value.ty());
        terms.push(Term { value: widen(value), labels });
    }
    let wanted = output(right, terms.iter().flat_map(|term| term.labels.clone()).collect())?;

    let mut product: Option<Term<'g>> = None;
    while !terms.is_empty() {
        let next = terms.remove(0).diagonal(n);
        let later: Vec<Label> = terms.iter().flat_map(|term| &term.labels).chain(&wanted).copied().collect();
        product = Some(match product {
            Some(so_far) => so_far.times(n, next, &later),
            None => next.summed(&later),
        });
    }
    let first = n.input(0)?;
    Ok(product.map_or(first, |product| product.arranged(&wanted)).cast(first.dtype()))
}

/// The labels of a term whose ellipsis, if it has one, stands for `dots` axes.
fn labels(text: &str, dots: usize) -> Result<Vec<Label>> {
    let (before, after, dots) = text.split_once("...").map_or((text, "", 0), |(before, after)| (before, after, dots));
    let is_plain = before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic());
    ensure!(is_plain, Graph, "'{text}' must be letters and at most one ellipsis");
    let letters = |text: &str| text.chars().map(Label::Letter).collect::<Vec<_>>();
    Ok([letters(before), (-(dots as isize)..0).map(Label::Dot).collect(), letters(after)].concat())
}

/// The result's labels. If the equation gives none, they are the ellipsis and the letters that occur once, in order.
fn output(text: Option<&str>, all: Vec<Label>) -> Result<Vec<Label>> {
    let count = |labels: &[Label], label: &Label| labels.iter().filter(|&other| other == label).count();
    let mut distinct = all.clone();
    distinct.sort();
    distinct.dedup();
    let is_dot = |label: &Label| matches!(label, Label::Dot(_));
    let Some(text) = text else {
        return Ok(distinct.into_iter().filter(|label| is_dot(label) || count(&all, label) == 1).collect());
    };
    let wanted = labels(text, distinct.into_iter().filter(is_dot).count())?;
    let is_valid = wanted.iter().all(|label| all.contains(label) && count(&wanted, label) == 1);
    ensure!(is_valid, Graph, "each label of '{text}' must occur once in it, and in an input");
    Ok(wanted)
}

impl<'g> Term<'g> {
    fn axis(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|own| own == label)
    }

    fn dims(&self, labels: &[Label]) -> Vec<Dim> {
        labels.iter().filter_map(|label| self.axis(label)).map(|axis| self.value.dim(axis as isize)).collect()
    }

    fn arranged(&self, order: &[Label]) -> Value<'g> {
        self.value.transpose(order.iter().filter_map(|label| self.axis(label)))
    }

    /// One axis for each label that is repeated.
    fn diagonal(mut self, n: &Node<'g>) -> Self {
        for second in (0..self.labels.len()).rev() {
            let Some(first) = self.axis(&self.labels[second]).filter(|&first| first < second) else { continue };
            let size = self.value.dim(first as isize);
            let square = n.conform_axis(move_axis(move_axis(self.value, first, 0), second, 1), 1, &size);
            let diagonal = flatten_before(square, 2).gather(0, n.graph.iota(&size) * (&size + 1));
            self.value = move_axis(diagonal, 0, first);
            self.labels.remove(second);
        }
        self
    }

    /// Summed over the labels that are not `kept`.
    fn summed(mut self, kept: &[Label]) -> Self {
        for axis in (0..self.labels.len()).rev() {
            if !kept.contains(&self.labels[axis]) {
                self.value = self.value.sum(axis as isize).squeeze(axis as isize);
                self.labels.remove(axis);
            }
        }
        self
    }

    /// The product of two terms, summed over the labels that are not `kept`.
    fn times(self, n: &Node<'g>, other: Self, kept: &[Label]) -> Self {
        let other = other.summed(&[kept, &self.labels].concat());
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            self.labels.iter().partition(|&label| other.axis(label).is_some());
        let (stack, inner): (Vec<Label>, Vec<Label>) = shared.iter().partition(|&label| kept.contains(label));
        let columns: Vec<Label> = other.labels.iter().copied().filter(|label| !shared.contains(label)).collect();

        let sides = [(&self, &rows), (&other, &columns)]
            .map(|(term, own)| flatten_from(term.arranged(&[&stack[..], &inner, own].concat()), shared.len()));
        let sides = n.broadcast_leading(sides, 1);
        let summed: Vec<Dim> = (stack.len()..shared.len())
            .map(|axis| sides.map(|side| side.dim(axis as isize)))
            .map(|[a, b]| if a.as_number() == Some(1) { b } else { a })
            .collect();
        let [left, right] = sides.map(|side| {
            let outer = dims_before(side, stack.len());
            let whole = side.broadcast([&outer[..], &summed, &[side.dim(-1)]].concat());
            whole.reshape([outer, vec![Dim::product(&summed), side.dim(-1)]].concat())
        });
        let product = transposed(left).matmul(right);
        let outer = dims_before(product, stack.len());
        let value = product.reshape([outer, self.dims(&rows), other.dims(&columns)].concat());
        Self { value, labels: [stack, rows, columns].concat() }
    }
}
