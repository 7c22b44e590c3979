//! Where each layer's result is kept.

use std::cmp::Reverse;
use std::ops::Range;

use super::layer::{Ending, Network};

#[derive(Clone, Copy)]
pub enum Place {
    /// The caller's buffer for an input.
    Input(usize),
    /// The caller's buffer for an output.
    Output(usize),
    /// An offset.
    Arena(usize),
}

pub struct Arena {
    /// For each layer.
    pub places: Vec<Place>,
    pub size: usize,
}

impl Arena {
    /// From the largest result down, each takes the lowest bytes that are free for as long as it is needed.
    pub fn plan(Network { layers, inputs, outputs }: &Network) -> Self {
        let (mut places, mut last_use) = (vec![Place::Arena(0); layers.len()], Vec::from_iter(0..layers.len()));
        for (index, layer) in layers.iter().enumerate() {
            layer.inputs.iter().for_each(|&input| last_use[input] = index);
        }
        inputs.iter().enumerate().for_each(|(index, input)| places[input.layer] = Place::Input(index));
        for (index, output) in outputs.iter().enumerate() {
            match output.ending {
                Ending::ArgMax(_) => last_use[output.layer] = layers.len(),
                _ => places[output.layer] = Place::Output(index),
            }
        }

        let mut waiting = Vec::from_iter((0..layers.len()).filter(|&layer| matches!(places[layer], Place::Arena(_))));
        waiting.sort_by_key(|&layer| Reverse(layers[layer].size));
        // In the order of their bytes.
        let mut placed: Vec<(Range<usize>, usize)> = Vec::new();
        for layer in waiting {
            let size = layers[layer].size;
            let rivals = placed.iter().filter(|&&(_, other)| other <= last_use[layer] && layer <= last_use[other]);
            let start = rivals
                .fold(0, |start, (bytes, _)| if start + size <= bytes.start { start } else { start.max(bytes.end) });
            placed.insert(placed.partition_point(|(bytes, _)| bytes.start < start), (start..start + size, layer));
            places[layer] = Place::Arena(start);
        }
        Self { places, size: placed.iter().map(|(bytes, _)| bytes.end).max().unwrap_or(0) }
    }
}
