//! State, kept in plain lists.

use std::collections::HashMap;

use frit_base::{Result, bail};

use crate::step::{check_held, check_lengths, check_resumes, check_slots, total};
use crate::{Op, State, StateKind, Tensor, Weight};

/// What each state holds in each slot.
#[derive(Default)]
pub(super) struct Memory {
    /// The numbers of each token.
    rows: HashMap<(usize, i64), Vec<Vec<f32>>>,
    /// How many tokens a recurrent state has seen, and its numbers.
    recurrent: HashMap<(usize, i64), (usize, Vec<f32>)>,
}

impl Memory {
    pub(super) fn apply(&mut self, op: &Op, states: &[State], inputs: &[Tensor]) -> Result<Vec<Weight>> {
        let result = match (op, inputs) {
            (&Op::Append { state }, [rows, slots, past, lengths]) => {
                let (slots, past, lengths) = (slots.values::<i64>()?, past.values::<i64>()?, lengths.values::<i64>()?);
                check_slots(slots).and(check_lengths(lengths, rows.shape()[0]))?;
                let (State { shape, storage, .. }, mut values) = (&states[state], rows.values::<f32>()?.to_vec());
                storage.check(&values)?;
                values.chunks_mut(shape[1]).for_each(|head| storage.round_trip(head));
                let mut rows = values.chunks(shape[0] * shape[1]).map(<[f32]>::to_vec);
                let mut totals = Vec::new();
                for ((&slot, &past), &length) in slots.iter().zip(past).zip(lengths) {
                    let held = self.rows.entry((state, slot)).or_default();
                    held.truncate(check_held(slot, past, held.len())?);
                    held.extend(rows.by_ref().take(length as usize));
                    totals.push(past + length);
                }
                Tensor::vector(totals)
            }
            (&Op::Read { state, .. }, [slots, totals]) => {
                check_slots(slots.values()?)?;
                let mut rows = Vec::new();
                for (&slot, &total) in slots.values()?.iter().zip(totals.values()?) {
                    let held = self.rows.entry((state, slot)).or_default();
                    rows.extend_from_slice(&held[..check_held(slot, total, held.len())?]);
                }
                Tensor::new(&[&[rows.len()], states[state].shape.as_slice()].concat(), rows.concat())?
            }
            (&Op::Load { state }, [slots, past]) => {
                check_slots(slots.values()?)?;
                let (shape, mut values) = (&states[state].shape, Vec::new());
                for (&slot, &past) in slots.values()?.iter().zip(past.values()?) {
                    let (held, stored) = self.recurrent.entry((state, slot)).or_default();
                    check_resumes(slot, past, *held)?;
                    values.extend(if past == 0 { vec![0.0; shape.iter().product()] } else { stored.clone() });
                }
                Tensor::new(&[slots.shape(), shape].concat(), values)?
            }
            (&Op::Store { state }, [value, slots, past, lengths]) => {
                check_slots(slots.values()?)?;
                for (segment, value) in value.values::<f32>()?.chunks(states[state].shape.iter().product()).enumerate()
                {
                    let total = total(past.values()?[segment], lengths.values()?[segment])?;
                    self.recurrent.insert((state, slots.values()?[segment]), (total, value.to_vec()));
                }
                return Ok(Vec::new());
            }
            _ => bail!(Graph, "it uses no state"),
        };
        Ok(vec![result.into()])
    }

    pub(super) fn fork(&mut self, states: usize, from: usize, to: usize) {
        for (from, to) in (0..states).map(|state| ((state, from as i64), (state, to as i64))) {
            self.rows.insert(to, self.rows.get(&from).cloned().unwrap_or_default());
            self.recurrent.insert(to, self.recurrent.get(&from).cloned().unwrap_or_default());
        }
    }

    pub(super) fn truncate(&mut self, states: &[State], slot: usize, len: usize) -> usize {
        let is_cut = self.recurrent.iter().any(|(&(_, other), &(held, _))| other == slot as i64 && held > len);
        let len = if is_cut { 0 } else { len };
        let kept = (0..states.len()).map(|state| {
            if states[state].kind == StateKind::Recurrent {
                let (held, _) = self.recurrent.entry((state, slot as i64)).or_default();
                *held = len.min(*held);
                return *held;
            }
            let held = self.rows.entry((state, slot as i64)).or_default();
            held.truncate(len);
            held.len()
        });
        kept.min().unwrap_or(0)
    }
}
