use frit_ir::{DType, Tensor};
use frit_quant::{Codes, Float, Format, Min, Packed, SubScale};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Seeded random values.
pub struct Noise(ChaCha8Rng);

impl Noise {
    /// The same seed gives the same values.
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    /// A number below `bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound as u64) as usize
    }

    /// One of `choices`.
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Values of any type, from `low` up to `high`.
    pub fn between(&mut self, dtype: DType, shape: &[usize], low: f64, high: f64) -> Tensor {
        let values = (0..shape.iter().product()).map(|_| self.0.random_range(low..high));
        Tensor::from_f64(dtype, shape, values.map(|value| if dtype.is_float() { value } else { value.floor() }))
    }

    /// `f32`s between -1 and 1.
    pub fn floats(&mut self, shape: &[usize]) -> Tensor {
        self.between(DType::F32, shape, -1.0, 1.0)
    }

    /// `i64`s below `bound`.
    pub fn indices(&mut self, shape: &[usize], bound: usize) -> Tensor {
        self.between(DType::I64, shape, 0.0, bound as f64)
    }

    /// The bits of a finite number, positive or not, of about 1.
    fn number(&mut self, float: Float) -> u32 {
        match float {
            Float::E4m3 => self.0.random_range(0..0x48) | self.0.random_range(0..2) << 7,
            Float::E8m0 => self.0.random_range(124..129),
            _ => float.encode(self.0.random_range(-1.0..1.0)).unwrap_or_default(),
        }
    }

    /// A weight in any format, with every field random.
    pub fn packed(&mut self, shape: &[usize], format: Format) -> Packed {
        let seed: u64 = self.0.random();
        let filled = Packed::from_rows(shape, format, move |index, row| {
            let mut noise = Self::new(seed ^ index as u64);
            match format.codes {
                Codes::Float(float) => row.codes.chunks_mut(float.size()).for_each(|code| {
                    code.copy_from_slice(&noise.number(float).to_le_bytes()[..float.size()]);
                }),
                codes => row.codes.fill_with(|| noise.below(1 << codes.bits()) as u8),
            }
            let (float, (scale_bits, min_bits)) = (format.scale.unwrap_or(Float::F32), format.field_bits());
            row.scales.fill_with(|| noise.number(float));
            row.mins.fill_with(|| {
                if format.min == Min::ZeroPoint {
                    noise.below(1 << format.codes.bits()) as u32
                } else {
                    noise.number(float)
                }
            });
            let is_float = format.sub.is_some_and(|sub| sub.kind == SubScale::E4m3);
            row.sub_scales.fill_with(|| {
                if is_float { noise.number(Float::E4m3) as u8 } else { noise.below(1 << scale_bits) as u8 }
            });
            row.sub_mins.fill_with(|| noise.below(1 << min_bits) as u8);
        });
        filled.expect("a valid format and shape")
    }
}
