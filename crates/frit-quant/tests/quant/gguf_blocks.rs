//! Each block type against a formula for its weight `i`, written with plain index arithmetic.

use frit_base::Bytes;
use frit_quant::ggml::Encoding;
use half::f16;
use rand::Rng;

use crate::rng;

const SCALE: f32 = 0.375;
const MIN: f32 = 1.25;

/// Checks a random block whose `f16` scale, and then minimum, are at the given offsets.
fn check(name: &str, floats: &[usize], weight: impl Fn(&[u8], usize) -> f32) {
    let encoding = Encoding::ALL.iter().find(|encoding| encoding.name == name).unwrap();
    let (mut rng, shape) = (rng(), [1, encoding.format.block]);
    let mut block: Vec<u8> = (0..encoding.size(&shape).unwrap()).map(|_| rng.random()).collect();
    for (&at, value) in floats.iter().zip([SCALE, MIN]) {
        block[at..at + 2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
    }
    let expected: Vec<f32> = (0..shape[1]).map(|i| weight(&block, i)).collect();
    assert_eq!(encoding.weight(&shape, Bytes::new(block)).unwrap().to_f32().unwrap(), expected, "{name}");
}

fn bits(byte: u8, from: usize, count: usize) -> f32 {
    f32::from(byte >> from & ((1 << count) - 1))
}

#[test]
fn blocks_of_32() {
    let nibble = |codes: &[u8], i: usize| bits(codes[i % 16], i / 16 * 4, 4);
    let five = |codes: &[u8], i: usize| nibble(&codes[4..], i) + 16.0 * bits(codes[i / 8], i % 8, 1);
    check("Q8_0", &[0], |b, i| SCALE * f32::from(b[2 + i] as i8));
    check("Q4_0", &[0], |b, i| SCALE * (nibble(&b[2..], i) - 8.0));
    check("Q4_1", &[0, 2], |b, i| SCALE * nibble(&b[4..], i) + MIN);
    check("Q5_0", &[0], |b, i| SCALE * (five(&b[2..], i) - 16.0));
    check("Q5_1", &[0, 2], |b, i| SCALE * five(&b[4..], i) + MIN);
}

#[test]
fn blocks_of_256() {
    let one = |codes: &[u8], i: usize| bits(codes[i % 32], i / 32, 1);
    let two = |codes: &[u8], i: usize| bits(codes[i / 128 * 32 + i % 32], i / 32 % 4 * 2, 2);
    let four = |codes: &[u8], i: usize| bits(codes[i / 64 * 32 + i % 32], i / 32 % 2 * 4, 4);
    let six_bit_fields = |b: &[u8], i: usize, code: f32| {
        let (scale, min) = match i / 32 {
            sub @ ..4 => (bits(b[4 + sub], 0, 6), bits(b[8 + sub], 0, 6)),
            sub => (
                bits(b[8 + sub], 0, 4) + 16.0 * bits(b[sub], 6, 2),
                bits(b[8 + sub], 4, 4) + 16.0 * bits(b[4 + sub], 6, 2),
            ),
        };
        SCALE * scale * code - MIN * min
    };
    check("Q2_K", &[80, 82], |b, i| SCALE * bits(b[i / 16], 0, 4) * two(&b[16..], i) - MIN * bits(b[i / 16], 4, 4));
    check("Q3_K", &[108], |b, i| {
        let sub = i / 16;
        let scale = bits(b[96 + sub % 8], sub / 8 * 4, 4) + 16.0 * bits(b[104 + sub % 4], sub / 4 * 2, 2);
        SCALE * (scale - 32.0) * (two(&b[32..], i) + 4.0 * one(b, i) - 4.0)
    });
    check("Q4_K", &[0, 2], |b, i| six_bit_fields(b, i, four(&b[16..], i)));
    check("Q5_K", &[0, 2], |b, i| six_bit_fields(b, i, four(&b[48..], i) + 16.0 * one(&b[16..], i)));
    check("Q6_K", &[208], |b, i| {
        let low = bits(b[i / 128 * 64 + i % 64], i / 64 % 2 * 4, 4);
        SCALE * f32::from(b[192 + i / 16] as i8) * (low + 16.0 * two(&b[128..], i) - 32.0)
    });
}
