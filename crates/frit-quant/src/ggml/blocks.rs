//! Where each linear block type keeps its bits.

use super::Block;
use crate::float::little_endian;

/// ORs `WIDTH`-bit pieces into `codes` at bit `to`. Each `RUN` bytes hold `RUN` codes in their
/// lowest bits, the next `RUN` codes above those, and so on.
#[inline(always)]
pub(super) fn spread<const WIDTH: usize, const RUN: usize>(bytes: &[u8], to: usize, codes: &mut [u8]) {
    let runs = codes.as_chunks_mut::<RUN>().0.chunks_mut(8 / WIDTH);
    for (bytes, runs) in bytes.as_chunks::<RUN>().0.iter().zip(runs) {
        for (level, codes) in runs.iter_mut().enumerate() {
            for (code, byte) in codes.iter_mut().zip(bytes) {
                *code |= (byte >> (level * WIDTH) & ((1 << WIDTH) - 1)) << to;
            }
        }
    }
}

/// Codes of 32 weights: a little-endian word of fifth bits, then the nibbles.
fn five_bits(bytes: &[u8], codes: &mut [u8]) {
    spread::<1, 1>(&bytes[..4], 4, codes);
    spread::<4, 16>(&bytes[4..], 0, codes);
}

/// An `f16` scale, then an `f16` minimum.
fn scale_and_min(bytes: &[u8], block: &mut Block<'_>) {
    (*block.scale, *block.min) = (little_endian(&bytes[..2]), little_endian(&bytes[2..4]));
}

/// Eight 6-bit scales and minimums in 12 bytes. The last four borrow the top bits of the first.
fn six_bit_fields(bytes: &[u8], block: &mut Block<'_>) {
    for i in 0..4 {
        let (scale, min, nibbles) = (bytes[i], bytes[4 + i], bytes[8 + i]);
        (block.sub_scales[i], block.sub_scales[4 + i]) = (scale & 63, scale >> 6 << 4 | nibbles & 15);
        (block.sub_mins[i], block.sub_mins[4 + i]) = (min & 63, min >> 6 << 4 | nibbles >> 4);
    }
}

/// Turns two's complement into codes that count from -128.
fn unsigned(bytes: &[u8], codes: &mut [u8]) {
    codes.iter_mut().zip(bytes).for_each(|(code, byte)| *code = byte ^ 0x80);
}

pub(super) fn q4_0(bytes: &[u8], block: Block<'_>) {
    *block.scale = little_endian(&bytes[..2]);
    spread::<4, 16>(&bytes[2..], 0, block.codes);
}

pub(super) fn q4_1(bytes: &[u8], mut block: Block<'_>) {
    scale_and_min(bytes, &mut block);
    spread::<4, 16>(&bytes[4..], 0, block.codes);
}

pub(super) fn q5_0(bytes: &[u8], block: Block<'_>) {
    *block.scale = little_endian(&bytes[..2]);
    five_bits(&bytes[2..], block.codes);
}

pub(super) fn q5_1(bytes: &[u8], mut block: Block<'_>) {
    scale_and_min(bytes, &mut block);
    five_bits(&bytes[4..], block.codes);
}

pub(super) fn q8_0(bytes: &[u8], block: Block<'_>) {
    *block.scale = little_endian(&bytes[..2]);
    unsigned(&bytes[2..], block.codes);
}

pub(super) fn q2_k(bytes: &[u8], mut block: Block<'_>) {
    for (sub, byte) in bytes[..16].iter().enumerate() {
        (block.sub_scales[sub], block.sub_mins[sub]) = (byte & 15, byte >> 4);
    }
    spread::<2, 32>(&bytes[16..80], 0, block.codes);
    scale_and_min(&bytes[80..], &mut block);
}

pub(super) fn q3_k(bytes: &[u8], block: Block<'_>) {
    spread::<1, 32>(&bytes[..32], 2, block.codes);
    spread::<2, 32>(&bytes[32..96], 0, block.codes);
    spread::<4, 8>(&bytes[96..104], 0, block.sub_scales);
    spread::<2, 4>(&bytes[104..108], 4, block.sub_scales);
    *block.scale = little_endian(&bytes[108..]);
}

pub(super) fn q4_k(bytes: &[u8], mut block: Block<'_>) {
    scale_and_min(bytes, &mut block);
    six_bit_fields(&bytes[4..16], &mut block);
    spread::<4, 32>(&bytes[16..], 0, block.codes);
}

pub(super) fn q5_k(bytes: &[u8], mut block: Block<'_>) {
    scale_and_min(bytes, &mut block);
    six_bit_fields(&bytes[4..16], &mut block);
    spread::<1, 32>(&bytes[16..48], 4, block.codes);
    spread::<4, 32>(&bytes[48..], 0, block.codes);
}

pub(super) fn q6_k(bytes: &[u8], block: Block<'_>) {
    spread::<4, 64>(&bytes[..128], 0, block.codes);
    spread::<2, 32>(&bytes[128..192], 4, block.codes);
    unsigned(&bytes[192..208], block.sub_scales);
    *block.scale = little_endian(&bytes[208..]);
}

pub(super) fn q8_k(bytes: &[u8], block: Block<'_>) {
    // The sums that follow the codes only serve ggml's kernels.
    *block.scale = little_endian(&bytes[..4]);
    unsigned(&bytes[4..], block.codes);
}

pub(super) fn q1_0(bytes: &[u8], block: Block<'_>) {
    *block.scale = little_endian(&bytes[..2]);
    spread::<1, 1>(&bytes[2..], 0, block.codes);
}

pub(super) fn q2_0(bytes: &[u8], block: Block<'_>) {
    *block.scale = little_endian(&bytes[..2]);
    spread::<2, 1>(&bytes[2..], 0, block.codes);
}

/// Each byte is a fraction of 256 whose digits in base three go to successive runs of codes.
#[inline(always)]
fn ternary_digits(bytes: &[u8], codes: &mut [u8]) {
    for (codes, power) in codes.chunks_exact_mut(bytes.len()).zip([1, 3, 9, 27, 81]) {
        for (code, byte) in codes.iter_mut().zip(bytes) {
            *code = ((u16::from(byte.wrapping_mul(power)) * 3) >> 8) as u8;
        }
    }
}

pub(super) fn tq1_0(bytes: &[u8], block: Block<'_>) {
    ternary_digits(&bytes[..32], &mut block.codes[..160]);
    ternary_digits(&bytes[32..48], &mut block.codes[160..240]);
    ternary_digits(&bytes[48..52], &mut block.codes[240..]);
    *block.scale = little_endian(&bytes[52..]);
}

pub(super) fn tq2_0(bytes: &[u8], block: Block<'_>) {
    spread::<2, 32>(&bytes[..64], 0, block.codes);
    *block.scale = little_endian(&bytes[64..]);
}

pub(super) fn iq4_xs(bytes: &[u8], block: Block<'_>) {
    *block.scale = little_endian(&bytes[..2]);
    spread::<2, 1>(&bytes[2..4], 4, block.sub_scales);
    spread::<4, 1>(&bytes[4..8], 0, block.sub_scales);
    spread::<4, 16>(&bytes[8..], 0, block.codes);
}

pub(super) fn mxfp4(bytes: &[u8], block: Block<'_>) {
    *block.scale = bytes[0].into();
    spread::<4, 16>(&bytes[1..], 0, block.codes);
}

pub(super) fn nvfp4(bytes: &[u8], block: Block<'_>) {
    for (scale, &byte) in block.sub_scales.iter_mut().zip(bytes) {
        // ggml takes no notice of a scale's sign, and reads NaN as zero.
        *scale = if byte == 0x7f { 0 } else { byte & 0x7f };
    }
    spread::<4, 8>(&bytes[4..], 0, block.codes);
}
