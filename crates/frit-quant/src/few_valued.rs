//! Packing floats that are exactly binary or ternary, without loss.

use frit_base::Result;

use crate::{Codes, Float, Format, Packed, Row};

const BLOCK: usize = 256;
const SIGNS: Codes = Codes::Table { bits: 1, values: [-1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] };

/// What a scan of a weight has met.
#[derive(Default)]
struct Seen {
    negative: bool,
    zero: bool,
    scaled: bool,
}

impl Seen {
    /// Takes in a row, and says whether each of its blocks has one finite magnitude besides zero.
    fn add(&mut self, float: Float, bytes: &[u8]) -> bool {
        bytes.chunks(BLOCK * float.size()).all(|block| {
            let mut magnitude = None;
            float.values(block).all(|value| {
                self.negative |= value < 0.0;
                self.zero |= value == 0.0;
                self.scaled |= value != 0.0 && value.abs() != 1.0;
                // Kernels double the magnitude on the way, which must not overflow.
                value == 0.0 || (*magnitude.get_or_insert(value.abs()) == value.abs() && (2.0 * value).is_finite())
            })
        })
    }
}

impl Packed {
    /// The same values in one or two bits each, if every 256 of a row take only `-s`, `0` and `s`
    /// for an `s` of their own. The scan stops at the first value that does not fit.
    pub fn few_valued(&self) -> Result<Option<Self>> {
        let Some(float) = self.format().plain().filter(|float| float.encode(0.0).is_some()) else { return Ok(None) };
        let (mut seen, room) = (Seen::default(), &mut Row::default());
        for index in 0..self.rows() {
            if !self.with_bytes(index, room, |bytes| seen.add(float, bytes))? {
                return Ok(None);
            }
        }
        // The codes of a negative value, of zero and of a positive value.
        let (codes, code_of) = match (seen.negative, seen.zero) {
            (false, _) => (Codes::Int { bits: 1, zero: 0 }, [0, 0, 1]),
            (true, false) => (SIGNS, [0, 0, 1]),
            (true, true) => (Codes::Int { bits: 2, zero: 1 }, [0, 1, 2]),
        };
        let (source, format) =
            (self.clone(), Format { codes, block: BLOCK, scale: seen.scaled.then_some(float), ..Format::F32 });
        let packed = Self::derived(self.shape(), format, move |index, row| {
            let values: Vec<f32> = source.with_bytes(index, row, |bytes| float.values(bytes).collect())?;
            row.prepare(&format, values.len());
            for (scale, block) in row.scales.iter_mut().zip(values.chunks(BLOCK)) {
                *scale = float.encode(block.iter().fold(0.0, |most, value| value.abs().max(most))).unwrap_or_default();
            }
            for (code, &value) in row.codes.iter_mut().zip(&values) {
                *code = code_of[usize::from(value >= 0.0) + usize::from(value > 0.0)];
            }
            Ok(())
        })?;
        Ok((packed.size() < self.size()).then_some(packed))
    }
}
