//! Timing the steps of runs, with the work that each did.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use frit_ir::{Op, Span, Weight};

use crate::arena::cast;
use crate::cache::{Cache, PAGE};
use crate::program::Program;
use crate::values::Values;

pub struct Trace {
    began: Instant,
    /// Each step's index, start, time, multiply-adds and bytes. Words are added afterwards, off the clock.
    steps: Vec<(usize, Duration, Duration, u64, u64)>,
}

impl Trace {
    pub fn new() -> Self {
        Self { began: Instant::now(), steps: Vec::new() }
    }

    /// Notes a step that began at `start` and has just ended.
    pub fn add(&mut self, index: usize, start: Instant, program: &Program, values: &Values, cache: &Cache) {
        let (time, (multiply_adds, bytes)) = (start.elapsed(), work(index, program, values, cache));
        self.steps.push((index, start - self.began, time, multiply_adds, bytes));
    }

    pub fn finish(self, program: &Program) -> Vec<Span> {
        let span = |(index, start, time, multiply_adds, bytes): (usize, _, _, _, _)| {
            let (node, mut span) = (&program.function.nodes()[program.steps[index].node], Span::default());
            let formats: BTreeSet<String> = weights(index, program).map(|weight| weight.format().to_string()).collect();
            span.kind = match node.op {
                Op::Project { .. } => format!("matmul {}", Vec::from_iter(formats).join("+")),
                Op::Convolve { ref windows, .. } => {
                    format!("conv {}", Vec::from_iter(windows.iter().map(|it| it.size.to_string())).join("x"))
                }
                Op::Gradient { ref of, .. } => format!("{} gradient", of.label()),
                _ => node.op.label().trim_start_matches("cached_").into(),
            };
            (span.name, span.start, span.time, span.multiply_adds, span.bytes) =
                (node.describe(), start, time, multiply_adds, bytes);
            span
        };
        self.steps.into_iter().map(span).collect()
    }
}

fn weights(index: usize, program: &Program) -> impl Iterator<Item = &frit_quant::Packed> {
    let inputs = program.function.nodes()[program.steps[index].node].inputs.iter();
    inputs
        .filter_map(|&id| if let Weight::Packed(packed) = program.function.constant(id)? { Some(packed) } else { None })
}

fn work(index: usize, program: &Program, values: &Values, cache: &Cache) -> (u64, u64) {
    let (step, input) = (&program.steps[index], |at: usize| values.view(&program.steps[index].inputs[at]));
    let count = |shape: &[usize]| shape.iter().map(|&size| size as u64).product::<u64>();
    let results: u64 = step.outputs.iter().map(|&(_, ty)| count(values.shape(ty))).sum();
    let inputs: u64 = (0..step.inputs.len()).map(|at| input(at).bytes.len() as u64).sum();
    let (weight_bytes, lists) =
        (weights(index, program).map(|weight| weight.size() as u64).sum::<u64>(), |at| cast::<i64>(input(at).bytes));
    // A run never works out the shape of a packed weight.
    let fixed = |at: usize, axis: usize| program.types[step.inputs[at].ty].shape[axis].as_size().unwrap_or(0) as u64;
    let (multiply_adds, kept) = match program.function.nodes()[step.node].op {
        _ if results == 0 => return (0, 0),
        Op::Reshape { .. } | Op::Conform { .. } | Op::StopGradient => return (0, 0),
        Op::Gather { .. } | Op::Slice { .. } => return (0, 8 * results),
        Op::Project { .. } => {
            (weights(index, program).map(|weight| count(input(0).shape) * weight.rows() as u64).sum(), weight_bytes)
        }
        Op::Convolve { .. } => (results * fixed(1, 1), weight_bytes),
        Op::ConvTranspose { groups, .. } => (count(input(0).shape) * fixed(1, 0) / groups as u64, weight_bytes),
        Op::Attention { .. } => {
            let pairs: u64 = lists(3).iter().zip(lists(4)).map(|(&queries, &keys)| queries as u64 * keys as u64).sum();
            (pairs * (input(0).shape[1] * (input(1).shape[2] + input(2).shape[2])) as u64, 0)
        }
        Op::MatMul { .. } => (results * input(0).shape.last().map_or(0, |&inner| inner as u64), 0),
        Op::RoutedMatMul { .. } => {
            (results * fixed(1, 2), weight_bytes / fixed(1, 0).max(1) * BTreeSet::from_iter(lists(2)).len() as u64)
        }
        Op::CachedDeltaRule { .. } => {
            let height = input(0).shape[2] as u64;
            (3 * results * height, 8 * height * count(&input(2).shape[1..]) * lists(5).len() as u64)
        }
        Op::CachedAttention { options, keys, values } => {
            let (keys, values, window) =
                (cache.region(keys), cache.region(values), options.window.unwrap_or(usize::MAX) as u64);
            let segments = lists(2).iter().zip(lists(3)).map(|(&len, &total)| (len as u64, total as u64));
            let pairs = segments.clone().map(|(len, total)| {
                len * window.min(if options.causal { total.saturating_sub(len / 2) } else { total })
            });
            let seen: u64 = segments.map(|(len, total)| total.min(window.saturating_add(len))).sum();
            (
                pairs.sum::<u64>() * (input(0).shape[1] * (keys.width + values.width)) as u64,
                seen * ((keys.size() + values.size()) / PAGE) as u64,
            )
        }
        _ => (0, 0),
    };
    (multiply_adds, kept + inputs + 4 * results)
}
