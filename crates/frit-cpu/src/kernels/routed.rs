//! Matmuls by the experts that each token has chosen. The others' weights are never read.
#![allow(unsafe_code)]

use frit_base::{Context, Result, error};
use frit_quant::Packed;

use super::{Call, GRAIN, Tuned};
use crate::Cpu;
use crate::arena::{Disjoint, Scratch};
use crate::matmul::{self, BLOCK, Form, Input, Prelude, STRIP};

pub(super) fn compile(weight: &Packed, name: String, int8: bool, cpu: &Cpu) -> Result<Tuned> {
    let (experts, weight) = (weight.shape()[0], weight.panels(cpu.threads()).at(|| &name)?.clone());
    let form = Form::of(cpu.isa(), weight.format(), int8);
    Ok(Box::new(move |call: Call<'_>| {
        let (x, chosen, isa) = (call.slice::<f32>(0), call.slice::<i64>(2), call.isa);
        let (rows, width) = (weight.rows(), weight.columns());
        if let Some(expert) = chosen.iter().find(|&&expert| !(0..experts as i64).contains(&expert)) {
            return Err(error!(Input, "index {expert} is out of range for an axis of {experts}"));
        }
        // The choices in order of their expert, and the place in that order where each block of one expert starts.
        let [order, starts, sorted] = &mut call.workspace.lists;
        let order = order.hold::<usize>(chosen.len())?;
        order.iter_mut().zip(0..).for_each(|(slot, choice)| *slot = choice);
        order.sort_unstable_by_key(|&choice| (chosen[choice], choice));
        let (order, starts, mut blocks) = (&*order, starts.hold::<usize>(chosen.len() + 1)?, 0);
        starts[0] = 0;
        for block in order.chunk_by(|&a, &b| chosen[a] == chosen[b]).flat_map(|run| run.chunks(BLOCK)) {
            (starts[blocks + 1], blocks) = (starts[blocks] + block.len(), blocks + 1);
        }

        let (sorted, choices_a_row) = (sorted.hold::<f32>(order.len() * width)?, order.len() / (x.len() / width));
        call.pool.chunks(sorted, GRAIN.next_multiple_of(width), 0, |start, out, _| {
            for (out, choice) in out.chunks_mut(width).zip(&order[start / width..]) {
                out.copy_from_slice(&x[choice / choices_a_row * width..][..width]);
            }
            Ok(())
        })?;
        let input = Input::prepare(
            isa,
            call.pool,
            &mut call.workspace.rooms,
            sorted,
            width,
            Prelude::default(),
            [form].into_iter(),
        )?;

        let (strips, starts, out) =
            (rows.div_ceil(STRIP), &*starts, Disjoint::new(call.outputs[0].values_mut::<f32>()));
        call.pool.run(blocks * strips, matmul::SCRATCH + Scratch::size::<f32>(BLOCK * STRIP), |task, mut scratch| {
            let (tokens, strip) = (starts[task / strips]..starts[task / strips + 1], task % strips);
            let (expert, sums) = (chosen[order[tokens.start]] as usize, scratch.take::<f32>(tokens.len() * STRIP));
            matmul::strip(isa, &weight, expert, strip, &input, form, tokens.clone(), scratch.0, sums).at(|| &name)?;
            let len = STRIP.min(rows - strip * STRIP);
            for (choice, sums) in order[tokens].iter().zip(sums.chunks(STRIP)) {
                // SAFETY: each task has its own choices and columns.
                unsafe { out.part(choice * rows + strip * STRIP, len) }.copy_from_slice(&sums[..len]);
            }
            Ok(())
        })
    }))
}
