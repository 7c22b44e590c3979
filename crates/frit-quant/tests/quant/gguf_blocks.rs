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

#[test]
fn blocks_of_one_and_two_bits() {
    check("Q1_0", &[0], |b, i| SCALE * (2.0 * bits(b[2 + i / 8], i % 8, 1) - 1.0));
    check("Q2_0", &[0], |b, i| SCALE * (bits(b[2 + i / 4], i % 4 * 2, 2) - 1.0));
    check("TQ2_0", &[64], |b, i| SCALE * (bits(b[i / 128 * 32 + i % 32], i / 32 % 4 * 2, 2) - 1.0));
    check("TQ1_0", &[52], |b, i| {
        let (byte, digit) = match i {
            ..160 => (i % 32, i / 32),
            160..240 => (32 + i % 16, (i - 160) / 16),
            _ => (48 + i % 4, (i - 240) / 4),
        };
        SCALE * ((u32::from(b[byte]) * 3u32.pow(digit as u32 + 1) / 256 % 3) as f32 - 1.0)
    });
}

/// The weights of a block that is zero but for some runs of bytes.
fn sparse(name: &str, runs: &[(usize, &[u8])]) -> Vec<f32> {
    let encoding = Encoding::ALL.iter().find(|encoding| encoding.name == name).unwrap();
    let shape = [1, encoding.format.block];
    let mut block = vec![0; encoding.size(&shape).unwrap()];
    runs.iter().for_each(|&(at, run)| block[at..][..run.len()].copy_from_slice(run));
    encoding.weight(&shape, Bytes::new(block)).unwrap().to_f32().unwrap()
}

/// A leading `f16` scale of 8.
const EIGHT: (usize, &[u8]) = (0, &[0x00, 0x48]);

#[test]
fn tables_and_other_scales() {
    let q8_k = sparse("Q8_K", &[(0, &0.1f32.to_le_bytes()), (259, &[0x80, 0xff])]);
    assert_eq!(q8_k[254..], [0.0, -12.8]);
    let iq4_nl = sparse("IQ4_NL", &[EIGHT, (2, &[0xf8])]);
    assert_eq!([iq4_nl[0], iq4_nl[1], iq4_nl[16]], [8.0, 8.0 * -127.0, 8.0 * 113.0]);
    // The second sub-block's field is 0b10_0011.
    let iq4_xs = sparse("IQ4_XS", &[EIGHT, (2, &[0b1000, 0, 0x30]), (24, &[9])]);
    assert_eq!([iq4_xs[0], iq4_xs[32]], [8.0 * -32.0 * -127.0, 8.0 * 3.0 * 13.0]);
    let mxfp4 = sparse("MXFP4", &[(0, &[129, 0xf1])]);
    assert_eq!([mxfp4[0], mxfp4[16]], [4.0 * 0.5, 4.0 * -6.0]);
    let nvfp4 = sparse("NVFP4", &[(0, &[0x44, 0x7f, 0, 0, 0xd3]), (12, &[7])]);
    assert_eq!([nvfp4[0], nvfp4[8], nvfp4[16]], [3.0 * 1.5, 3.0 * -3.0, 0.0]);
}

/// In every grid, point 0 is the least level throughout, and point 1 differs from it in its first weight.
#[test]
fn points_of_grids() {
    let iq2 = [43.0, -8.0, 8.0, 8.0, 8.0, 8.0, 8.0, -8.0].map(|level| 7.0 * level);
    assert_eq!(sparse("IQ2_XXS", &[EIGHT, (2, &[1, 0, 0, 0, 2, 0, 0, 0x30])])[..8], iq2);
    assert_eq!(sparse("IQ2_XS", &[EIGHT, (6, &[1, 4]), (66, &[0x30])])[16..24], iq2);
    assert_eq!(sparse("IQ2_S", &[EIGHT, (4, &[1]), (36, &[0x82]), (74, &[0x30])])[16..24], iq2);
    let iq3_xxs = [4.0, -4.0, 4.0, 4.0, 20.0, 4.0, 4.0, -4.0].map(|level| 2.0 * 7.0 * level);
    assert_eq!(sparse("IQ3_XXS", &[EIGHT, (3, &[1]), (66, &[2, 0, 0, 0x30])])[..8], iq3_xxs);
    let iq3_s = [1.0, -1.0, 1.0, 1.0, 3.0, 1.0, 1.0, 1.0].map(|level| 8.0 * 7.0 * level);
    assert_eq!(sparse("IQ3_S", &[EIGHT, (11, &[1]), (78, &[2]), (106, &[0x30])])[32..40], iq3_s);
    let iq1_s = sparse("IQ1_S", &[EIGHT, (2, &[1]), (35, &[0xb0])]);
    assert_eq!([iq1_s[0], iq1_s[1], iq1_s[32]], [7.0 * 7.0, 7.0 * -9.0, -7.0]);
    let iq1_m = sparse("IQ1_M", &[(0, &[1]), (32, &[0x80]), (48, &[3]), (53, &[0x80, 0, 0x40])]);
    assert_eq!([iq1_m[0], iq1_m[1], iq1_m[8], iq1_m[16]], [7.0 * 9.0, 7.0 * -7.0, 7.0 * -9.0, -7.0]);
}
