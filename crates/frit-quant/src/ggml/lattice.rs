//! The block types that store a few weights at a time as one point of a grid.
//!
//! Panels need a code for each weight, so these types grow as they are laid out.

use super::blocks::spread;
use super::{Block, grids};
use crate::float::little_endian;

/// Gives each `width`-bit digit of every point a byte of its own.
const fn widened<const N: usize>(points: [u16; N], width: usize) -> [u64; N] {
    let (mut wide, mut at) = ([0; N], 0);
    while at < 8 * N {
        wide[at / 8] |= (points[at / 8] as u64 >> (at % 8 * width) & ((1 << width) - 1)) << (at % 8 * 8);
        at += 1;
    }
    wide
}

static IQ1: [u64; 2048] = widened(grids::IQ1, 2);
static IQ2_XXS: [u64; 256] = widened(grids::IQ2_XXS, 2);
static IQ2_XS: [u64; 512] = widened(grids::IQ2_XS, 2);
static IQ2_S: [u64; 1024] = widened(grids::IQ2_S, 2);
static IQ3_XXS: [u64; 256] = widened(grids::IQ3_XXS, 3);
static IQ3_S: [u64; 512] = widened(grids::IQ3_S, 3);

const EACH_BYTE: u64 = 0x0101_0101_0101_0101;

/// Moves bit `i` to the bottom of byte `i`.
#[inline(always)]
fn bit_a_byte(bits: u8) -> u64 {
    (((u64::from(bits) * EACH_BYTE) & 0x8040_2010_0804_0201) + 0x7f * EACH_BYTE) >> 7 & EACH_BYTE
}

/// Eight signs from the low seven bits: the last makes the number of negative weights even.
#[inline(always)]
fn even_signs(bits: u32) -> u64 {
    let seven = bits as u8 & 0x7f;
    bit_a_byte(seven | (seven.count_ones() as u8) << 7)
}

/// Fills a block from `eight(index)`, which gives the codes of eight weights, a byte each.
#[inline(always)]
fn by_eights(codes: &mut [u8], eight: impl Fn(usize) -> u64) {
    for (index, codes) in codes.as_chunks_mut().0[..32].iter_mut().enumerate() {
        *codes = eight(index).to_le_bytes();
    }
}

/// The little-endian number `index` among those of `N` bytes.
#[inline(always)]
fn word<const N: usize>(bytes: &[u8], index: usize) -> u32 {
    little_endian(&bytes.as_chunks::<N>().0[index])
}

/// An IQ1 point, moved an eighth down or up.
#[inline(always)]
fn shifted_point(low: u8, high: u32, down: bool) -> u64 {
    IQ1[usize::from(low) | (high as usize & 7) << 8] << 1 | if down { 0 } else { EACH_BYTE }
}

pub(super) fn iq1_s(bytes: &[u8], block: Block<'_>) {
    *block.scale = word::<2>(bytes, 0);
    let high = |sub| word::<2>(&bytes[34..], sub);
    (0..8).for_each(|sub| block.sub_scales[sub] = (high(sub) >> 12 & 7) as u8);
    by_eights(block.codes, |i| shifted_point(bytes[2 + i], high(i / 4) >> (i % 4 * 3), high(i / 4) >> 15 == 1));
}

pub(super) fn iq1_m(bytes: &[u8], block: Block<'_>) {
    // Each of four words holds four sub-scales, and above them a nibble of the scale.
    let fields = |index| word::<2>(&bytes[48..], index);
    *block.scale = (0..4).map(|index| fields(index) >> 12 << (4 * index)).sum();
    (0..16).for_each(|sub| block.sub_scales[sub] = (fields(sub / 4) >> (sub % 4 * 3) & 7) as u8);
    by_eights(block.codes, |i| {
        let high = bytes[32 + i / 2] >> (i % 2 * 4);
        shifted_point(bytes[i], high.into(), high & 8 != 0)
    });
}

pub(super) fn iq2_xxs(bytes: &[u8], block: Block<'_>) {
    *block.scale = word::<2>(bytes, 0);
    let signs = |sub: usize| word::<4>(&bytes[2..], 2 * sub + 1);
    (0..8).for_each(|sub| block.sub_scales[sub] = (signs(sub) >> 28) as u8);
    by_eights(block.codes, |i| {
        IQ2_XXS[usize::from(bytes[2 + i / 4 * 8 + i % 4])] | even_signs(signs(i / 4) >> (i % 4 * 7)) << 2
    });
}

pub(super) fn iq2_xs(bytes: &[u8], block: Block<'_>) {
    *block.scale = word::<2>(bytes, 0);
    spread::<4, 1>(&bytes[66..], 0, block.sub_scales);
    by_eights(block.codes, |i| {
        let stored = word::<2>(bytes, 1 + i);
        IQ2_XS[stored as usize & 511] | even_signs(stored >> 9) << 2
    });
}

pub(super) fn iq2_s(bytes: &[u8], block: Block<'_>) {
    *block.scale = word::<2>(bytes, 0);
    spread::<4, 1>(&bytes[74..], 0, block.sub_scales);
    by_eights(block.codes, |i| {
        let high = bytes[66 + i / 4] >> (i % 4 * 2) & 3;
        IQ2_S[usize::from(bytes[2 + i]) | usize::from(high) << 8] | bit_a_byte(bytes[34 + i]) << 2
    });
}

pub(super) fn iq3_xxs(bytes: &[u8], block: Block<'_>) {
    *block.scale = word::<2>(bytes, 0);
    let (point, signs) = (|i: usize| IQ3_XXS[usize::from(bytes[2 + i])], |sub| word::<4>(&bytes[66..], sub));
    (0..8).for_each(|sub| block.sub_scales[sub] = (signs(sub) >> 28) as u8);
    by_eights(block.codes, |i| point(2 * i) | point(2 * i + 1) << 32 | even_signs(signs(i / 4) >> (i % 4 * 7)) << 3);
}

pub(super) fn iq3_s(bytes: &[u8], block: Block<'_>) {
    *block.scale = word::<2>(bytes, 0);
    spread::<4, 1>(&bytes[106..], 0, block.sub_scales);
    let point = |i: usize| IQ3_S[usize::from(bytes[2 + i]) | usize::from(bytes[66 + i / 8] >> (i % 8) & 1) << 8];
    by_eights(block.codes, |i| point(2 * i) | point(2 * i + 1) << 32 | bit_a_byte(bytes[74 + i]) << 3);
}
