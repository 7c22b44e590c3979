//! The ops that have bodies.

use frit_base::{Result, ensure};

use super::expect;
use crate::symbols::free_axes;
use crate::{DType, Dim, Function, Name, Type};

pub(super) fn branch(
    condition: &Type,
    arguments: &[&Type],
    then: &Function,
    otherwise: &Function,
) -> Result<Vec<Type>> {
    expect("the condition", condition, Type::of(DType::Bool, &[]))?;
    let [first, second] = [then, otherwise].map(|body| {
        let (declared, results) = signature(body)?;
        ensure!(declared.iter().eq(arguments.iter().copied()), Graph, "the body takes {declared:?}");
        Ok(results)
    });
    let (first, second) = (first?, second?);
    ensure!(first == second, Graph, "one branch gives {first:?} and the other {second:?}");
    Ok(first)
}

pub(super) fn repeat(
    condition: &Type,
    arguments: &[&Type],
    body: &Function,
    trips: Option<&Name>,
    stacked: usize,
) -> Result<Vec<Type>> {
    expect("the condition", condition, Type::of(DType::Bool, &[]))?;
    ensure!(stacked == 0 || trips.is_some(), Graph, "stacked results need a symbol for the number of trips");
    let (declared, results) = signature(body)?;
    // Whether a value can stand for an input of the body, whose free axes may have any size.
    let suits = |value: &Type, input: usize| {
        let (own, argument) = (&declared[input], arguments[input]);
        let is_free = |dim: &Dim| free_axes(own, argument).any(|name| dim.as_symbol() == Some(name));
        (own.dtype, own.rank()) == (value.dtype, value.rank())
            && own.shape.iter().zip(&value.shape).all(|(own, size)| own == size || is_free(own))
    };
    let takes = declared.len() == arguments.len() && (0..declared.len()).all(|input| suits(arguments[input], input));
    ensure!(takes, Graph, "the body takes {declared:?}");

    let (next, collected) = results.split_at(results.len().saturating_sub(stacked));
    let carries = next.first() == Some(condition)
        && next[1..].iter().enumerate().all(|(input, value)| input < declared.len() && suits(value, input));
    ensure!(carries, Graph, "the body must give a condition and then its first arguments, not {results:?}");
    let stack = |ty: &Type| ty.with_shape(trips.cloned().map(Dim::from).iter().chain(&ty.shape));
    Ok(declared[..next.len() - 1].iter().cloned().chain(collected.iter().map(stack)).collect())
}

/// The types that a body takes, and those that it gives.
fn signature(body: &Function) -> Result<(Vec<Type>, Vec<Type>)> {
    ensure!(body.states.is_empty() && body.params().is_empty(), Graph, "a body cannot declare state or params");
    let results = body.outputs.iter().map(|&(_, id)| body.ty(id).clone());
    Ok((body.inputs().into_iter().map(|(_, ty)| ty).collect(), results.collect()))
}
