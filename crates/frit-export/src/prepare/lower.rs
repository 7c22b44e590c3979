//! Taking composites apart.

use std::sync::Arc;

use frit_base::Result;
use frit_ir::{Function, Node, Op, Type};
use frit_opt::optimize;

use super::attention;
use super::replay::revised;
use super::settle::settle;

pub(super) fn lower(function: &Function, keeps: &dyn Fn(&Node) -> bool) -> Result<Function> {
    let function = frit_opt::sink_constants(&settle(optimize(function)?)?)?;
    settle(optimize(&decomposed(&stacked(&function)?, keeps)?)?)
}

fn stacked(function: &Function) -> Result<Function> {
    revised(function, |_, node, inputs, _| Ok(attention::stacked(function, node, inputs).map(|mixed| vec![mixed])))
}

fn decomposed(function: &Function, keeps: &dyn Fn(&Node) -> bool) -> Result<Function> {
    let inner = |body: &Function| decomposed(&stacked(body)?, keeps).map(Arc::new);
    revised(function, |graph, node, inputs, _| {
        let op = match node.op.clone() {
            Op::StopGradient => return Ok(Some(inputs.to_vec())),
            Op::MatMul { transposed, int8: true } => Op::MatMul { transposed, int8: false },
            Op::RoutedMatMul { int8: true } if keeps(node) => Op::RoutedMatMul { int8: false },
            Op::If { then, otherwise } => Op::If { then: inner(&then)?, otherwise: inner(&otherwise)? },
            Op::While { body, trips, stacked } => Op::While { body: inner(&body)?, trips, stacked },
            op if op.is_composite() && !matches!(op, Op::Attention { .. }) && keeps(node) => return Ok(None),
            op => {
                let types = Vec::from_iter(inputs.iter().map(|input| input.ty()));
                let Some(mut parts) = op.decomposition(&Vec::<&Type>::from_iter(&types), &[])? else { return Ok(None) };
                if matches!(op, Op::DeltaRule { .. }) && inputs[0].dim(0) == 1.into() {
                    parts = with_one_trip(&parts)?;
                }
                return graph.inline(&decomposed(&parts, keeps)?, inputs).map(Some);
            }
        };
        Ok(Some(graph.apply_many(op, inputs, node.types.len())))
    })
}

/// A function whose loops are known to run once, without them.
fn with_one_trip(function: &Function) -> Result<Function> {
    revised(function, |graph, node, inputs, _| match &node.op {
        Op::While { body, .. } => Ok(Some(graph.inline(body, &inputs[1..])?.split_off(1))),
        _ => Ok(None),
    })
}
