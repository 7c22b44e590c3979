//! Every operation of every instruction set here, against the portable one.

use std::array::from_fn;

use half::f16;

use crate::portable::Portable;
use crate::{Floats, Ints, Isa, Simd, vectorized, with_dots};

/// The bits of each result, with every NaN made the same.
#[inline(always)]
fn results<S: Simd>(s: S) -> Vec<[i32; 16]> {
    let bytes: [u8; 64] = from_fn(|at| (at * 89 + 31) as u8);
    let (words, halves, few) = (s.load_words(&bytes), &bytes.as_chunks().0[1], &bytes.as_chunks().0[2]);
    let (a, b) =
        (s.load(&from_fn(|lane| lane as f32 * 15.5 - 120.0)), s.load(&from_fn(|lane| (lane * 7 % 16) as f32 - 6.5)));
    let (nan, nibbles) = (s.splat(f32::NAN), words & s.splat_int(0x0f0f_0f0f));
    let floats = [
        a + b,
        a - b,
        a * b,
        a / b,
        a.mul_add(b, a),
        a.at_least(b),
        a.at_most(b),
        nan.at_least(b),
        nan.at_most(b),
        a.if_less(b, a * a, b),
        nan.if_less(b, a, b),
        a.sqrt(),
        words.to_floats(),
        s.load_f16(halves),
        s.load_f16(&(a / b * s.splat(1e-4)).to_f16()),
        s.load_part(&[1.0, 2.0, 3.0], 9.0),
        s.splat(a.sum() + b.largest()),
    ];
    let integers = [
        words + s.load_u16(halves),
        words ^ s.load_i8(few),
        words << 5 | words >> 27,
        words.max(nibbles),
        a.round(),
        s.load_i8(&a.round().to_i8().map(i8::cast_unsigned)),
        nibbles.look_up(few),
        s.widen(
            s.dot(s.dot(s.splat_int(0), nibbles, words | s.splat_int(0x0101_0101)), nibbles, nibbles),
            s.splat_int(0x0001_0001),
        ),
        s.splat_int(words.largest()),
    ];
    let mut flipped = [[0.0; 16]; 16];
    s.transpose(&from_fn(|row| from_fn(|column| (16 * row + column) as f32)), &mut flipped);
    let floats = floats.into_iter().chain(flipped.map(|row| s.load(&row)));
    let canonical =
        |lanes: S::F| lanes.to_array().map(|lane| if lane.is_nan() { -1 } else { lane.to_bits().cast_signed() });
    floats.map(canonical).chain(integers.into_iter().map(Ints::to_array)).collect()
}

#[test]
fn every_operation_gives_the_portable_result() {
    for isa in Isa::available() {
        for (index, (found, wanted)) in
            with_dots!(isa, |s| s.enter(|| results(s))).iter().zip(results(Portable)).enumerate()
        {
            assert_eq!(*found, wanted, "operation {index} on {}", isa.name());
        }
    }
}

#[test]
fn every_f16_widens_exactly_and_the_floats_around_it_round_to_the_nearest() {
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    for (isa, first) in Isa::available().into_iter().flat_map(|isa| (0..=u16::MAX).step_by(16).map(move |at| (isa, at)))
    {
        let halves: [f16; 16] = from_fn(|lane| f16::from_bits(first + lane as u16));
        let floats = vectorized!(isa, |s| s.load_f16(bytemuck::cast_ref(&halves)).to_array());
        assert!((0..16).all(|lane| same(floats[lane], halves[lane].to_f32())), "from {first:#x} on {}", isa.name());

        let ties: [f32; 16] =
            from_fn(|lane| floats[lane].midpoint(f16::from_bits(halves[lane].to_bits().wrapping_add(1)).to_f32()));
        for given in [floats, ties, ties.map(f32::next_up), ties.map(f32::next_down), floats.map(|it| it * 4.001)] {
            let found: [f16; 16] = bytemuck::cast(vectorized!(isa, |s| s.load(&given).to_f16()));
            let is_right = |lane: usize| same(found[lane].to_f32(), f16::from_f32(given[lane]).to_f32());
            assert!((0..16).all(is_right), "{given:?} on {}", isa.name());
        }
    }
}
