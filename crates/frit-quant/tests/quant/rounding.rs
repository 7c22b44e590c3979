use frit_base::ErrorKind;
use frit_quant::{Format, Packed, activations};
use rand::Rng;

use crate::rng;

fn rounded(columns: usize, values: &[f32], format: Format) -> frit_base::Result<Vec<f32>> {
    Packed::from_f32(&[values.len() / columns, columns], values)?.converted(format)?.to_f32()
}

#[test]
fn the_error_is_that_of_a_uniform_quantizer_of_the_same_bits() {
    let mut rng = rng();
    for columns in [256, 576, 45] {
        let values: Vec<f32> = (0..40 * columns).map(|_| rng.random_range(-1.0..1.0)).collect();
        for (name, format) in Format::writable() {
            let rounded = rounded(columns, &values, format).unwrap();
            let error: f32 = values.iter().zip(&rounded).map(|(value, rounded)| (value - rounded).powi(2)).sum();
            let relative = (error / values.iter().map(|value| value * value).sum::<f32>()).sqrt();
            // Evenly spread values on 2^bits even steps are off by 2^-bits of their size. Signed
            // codes have one level more on one side than on the other, hence one step fewer.
            let bound = match name {
                "f32" => 0.0,
                "f16" => 0.5f32.powi(11),
                "bf16" => 0.5f32.powi(8),
                _ => 1.0 / ((1 << format.codes.bits()) - 1) as f32,
            };
            assert!(relative <= bound, "{name}, {columns} columns: {relative} > {bound}");
        }
    }
}

#[test]
fn zeros_and_constants_survive() {
    for (name, format) in Format::writable() {
        assert_eq!(rounded(64, &[0.0; 64], format).unwrap(), [0.0; 64], "{name}");
        for constant in [0.75, -0.75] {
            let rounded = rounded(64, &[constant; 64], format).unwrap();
            assert!(rounded.iter().all(|value| (value - constant).abs() < 2e-3), "{name}: {rounded:?}");
        }
    }
}

#[test]
fn values_that_a_format_cannot_hold_are_errors() {
    for (value, format) in
        [(f32::NAN, Format::Q4_K), (f32::INFINITY, Format::BF16), (1e9, Format::Q8_0), (1e5, Format::F16)]
    {
        assert_eq!(rounded(32, &[value; 32], format).unwrap_err().kind(), ErrorKind::Numeric, "{value} as {format}");
    }
}

#[test]
fn activations_have_one_scale_a_group() {
    let mut row = [0.0; 35];
    row[..4].copy_from_slice(&[-127.0, 2.5, 3.5, 0.4]);
    row[32..].copy_from_slice(&[127.0 / 64.0, 0.4, f32::MIN_POSITIVE]);
    activations::round_trip(&mut row);
    assert_eq!(row[..4], [-127.0, 2.0, 4.0, 0.0]);
    assert_eq!(row[32..], [127.0 / 64.0, 26.0 / 64.0, 0.0]);
    row[1] = f32::NAN;
    activations::round_trip(&mut row);
    assert!(row[0].is_nan() && row[32].is_finite());
}
