use crate::{Codes, Format, GROUP, Min};

/// One row of a weight with its bits unpacked but not yet multiplied out.
///
/// It is the meeting point of all layouts: readers and the quantizer fill one, and it is either
/// laid into a panel or decoded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    /// A byte for each integer code, padded to whole groups, or the bytes of each float.
    pub codes: Vec<u8>,
    /// The bits of each block's scale.
    pub scales: Vec<u32>,
    /// The bits of each block's minimum or zero point.
    pub mins: Vec<u32>,
    /// Each sub-block's scale field, padded to whole blocks.
    pub sub_scales: Vec<u8>,
    /// Each sub-block's minimum field, padded to whole blocks.
    pub sub_mins: Vec<u8>,
    /// Room for sources that go through the row's values.
    pub(crate) values: Vec<f32>,
}

impl Row {
    /// Sizes the row for `columns` weights in `format`, and zeroes it.
    pub fn prepare(&mut self, format: &Format, columns: usize) {
        fn reset<T: Clone + Default>(list: &mut Vec<T>, len: usize) {
            list.clear();
            list.resize(len, T::default());
        }
        let blocks = columns.div_ceil(format.block);
        let subs = blocks * (format.block / format.sub_len());
        let codes = if let Codes::Float(float) = format.codes {
            columns * float.size()
        } else {
            columns.next_multiple_of(GROUP)
        };
        reset(&mut self.codes, codes);
        reset(&mut self.scales, blocks);
        reset(&mut self.mins, blocks);
        reset(&mut self.sub_scales, subs);
        reset(&mut self.sub_mins, subs);
    }

    /// The scale and the minimum of sub-block `sub`.
    #[inline]
    pub fn scale_and_min(&self, format: &Format, sub: usize) -> (f32, f32) {
        let block = sub * format.sub_len() / format.block;
        let widen = |bits: u32| format.scale.map_or(1.0, |float| float.decode(bits));
        let sub_scale = format.sub.map_or(1.0, |scales| scales.kind.decode(self.sub_scales[sub]));
        let min = match format.min {
            // Adding a negative zero changes nothing, not even the sign of a zero.
            Min::None | Min::ZeroPoint => -0.0,
            Min::Float => widen(self.mins[block]),
            Min::Scaled { .. } => -(widen(self.mins[block]) * f32::from(self.sub_mins[sub])),
        };
        (widen(self.scales[block]) * format.unit() * sub_scale, min)
    }

    /// Multiplies the row out. This is the definition of what a [`Format`] means.
    pub fn decode(&self, format: &Format, out: &mut [f32]) {
        if let Some(float) = format.plain() {
            return float.decode_all(&self.codes, out);
        }
        let len = format.sub_len();
        for (sub, out) in out.chunks_mut(len).enumerate() {
            match format.codes {
                Codes::Float(float) => float.decode_all(&self.codes[sub * len * float.size()..], out),
                Codes::Int { zero, .. } => {
                    let zero = if format.min == Min::ZeroPoint {
                        self.mins[sub * len / format.block] as i32
                    } else {
                        zero.into()
                    };
                    for (value, &code) in out.iter_mut().zip(&self.codes[sub * len..]) {
                        *value = (i32::from(code) - zero) as f32;
                    }
                }
                Codes::Table { values, .. } => {
                    for (value, &code) in out.iter_mut().zip(&self.codes[sub * len..]) {
                        *value = values[usize::from(code & 15)].into();
                    }
                }
            }
            let (scale, min) = self.scale_and_min(format, sub);
            out.iter_mut().for_each(|value| *value = *value * scale + min);
        }
    }
}
