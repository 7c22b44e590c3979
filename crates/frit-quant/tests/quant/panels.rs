use frit_base::{Bytes, ErrorKind};
use frit_quant::ggml::Encoding;
use frit_quant::{Codes, Float, Format, Min, Packed, Row, Source, SubScale, SubScales};
use rand::Rng;

use crate::rng;

/// The named formats, and members of the family that use each of its other features.
fn formats() -> Vec<Format> {
    let table = |bits| Codes::Table { bits, values: std::array::from_fn(|code| (code as i8 - 7) * 9) };
    let fp8_scales = Some(SubScales { len: 16, bits: 8, kind: SubScale::E4m3 });
    let mut formats: Vec<_> = Encoding::ALL.iter().map(|encoding| encoding.format).collect();
    formats.extend((1..=8).map(|bits| Format {
        scale: Some(Float::Bf16),
        min: Min::Float,
        ..Format::int(bits, 0, 64)
    }));
    formats.extend((1..=4).map(|bits| Format { codes: table(bits), scale: Some(Float::E8m0), ..Format::Q4_0 }));
    formats.extend([
        Format { codes: table(4), scale: None, sub: fp8_scales, block: 64, exponent: -1, ..Format::Q4_0 },
        Format { scale: Some(Float::F32), min: Min::ZeroPoint, ..Format::int(8, 0, 128) },
        Format { min: Min::Scaled { bits: 8 }, ..Format::Q6_K },
        Format { scale: Some(Float::F32), block: 128, ..Format::float(Float::E4m3) },
    ]);
    formats
}

fn randomize(format: &Format, row: &mut Row, rng: &mut impl Rng) {
    let mut random = |bits: usize| (rng.random::<u64>() & ((1 << bits) - 1)) as u32;
    let ((scale, min), (sub_scale, sub_min)) = (format.header_sizes(), format.field_bits());
    row.codes.fill_with(|| random(format.codes.bits().min(8)) as u8);
    row.scales.fill_with(|| random(8 * scale));
    row.mins.fill_with(|| random(8 * min));
    row.sub_scales.fill_with(|| random(sub_scale) as u8);
    row.sub_mins.fill_with(|| random(sub_min) as u8);
}

fn rows(weight: &Packed) -> Vec<Row> {
    let read = |index| {
        let mut row = Row::default();
        weight.read(index, &mut row).map(|()| row).unwrap()
    };
    (0..weight.rows()).map(read).collect()
}

#[test]
fn every_format_reads_back_unchanged_with_ragged_rows_and_short_last_blocks() {
    let mut rng = rng();
    for format in formats() {
        for shape in [&[1, 1][..], &[16, 256], &[17, 576], &[3, 5, 45], &[33, 300]] {
            let mut written = Vec::new();
            let weight = Packed::from_rows(shape, format, |_, row| {
                randomize(&format, row, &mut rng);
                written.push(row.clone());
            });
            assert!(rows(&weight.unwrap()) == written, "{format} {shape:?}");
        }
    }
}

#[test]
fn every_encoding_keeps_its_bits_in_panels_of_the_documented_size() {
    // Bytes for 256 weights, where they are not those of the source.
    let resized = [
        ("Q8_K", 260),
        ("TQ1_0", 66),
        ("IQ1_S", 102),
        ("IQ1_M", 106),
        ("IQ2_XXS", 102),
        ("IQ2_XS", 106),
        ("IQ2_S", 106),
        ("IQ3_XXS", 134),
        ("IQ3_S", 134),
        ("IQ4_XS", 138),
    ];
    let (mut rng, shape) = (rng(), [2, 48, 512]);
    for encoding in Encoding::ALL {
        let size = encoding.size(&shape).unwrap();
        let weight = encoding.weight(&shape, Bytes::new((0..size).map(|_| rng.random()).collect::<Vec<u8>>())).unwrap();
        let before = rows(&weight);
        weight.panels(2).unwrap();
        assert!(rows(&weight) == before, "{}", encoding.name);
        let resized = resized.iter().find(|(name, _)| *name == encoding.name);
        assert_eq!(weight.size(), resized.map_or(size, |(_, size)| size * 2 * 48 * 2), "{}", encoding.name);
    }
}

#[test]
fn selected_rows_are_taken_from_each_matrix() {
    let values: Vec<f32> = (0..20u8).map(f32::from).collect();
    let weight = Packed::from_f32(&[2, 5, 2], &values).unwrap();
    let selected = weight.selected([3..5, 0..1]).unwrap();
    assert_eq!(selected.shape(), [2, 3, 2]);
    assert_eq!(selected.to_f32().unwrap(), [6., 7., 8., 9., 0., 1., 16., 17., 18., 19., 10., 11.]);
    assert!(matches!(selected.source(), Source::Selected { from, .. } if from.identity() == weight.identity()));
    assert_eq!(weight.selected([0..1, 4..6]).unwrap_err().kind(), ErrorKind::Input);
}

#[test]
fn weights_are_stacked_reshaped_and_transposed() {
    let matrix = |first: u8| Packed::from_f32(&[2, 3], &Vec::from_iter((first..first + 6).map(f32::from))).unwrap();
    let stack = Packed::stacked(&[matrix(0), matrix(10)]).unwrap();
    assert_eq!(stack.shape(), [2, 2, 3]);
    assert_eq!(
        stack.reshaped(&[4, 3]).unwrap().to_f32().unwrap(),
        [0., 1., 2., 3., 4., 5., 10., 11., 12., 13., 14., 15.]
    );
    let transposed = stack.transposed().unwrap();
    assert_eq!(transposed.shape(), [2, 3, 2]);
    assert_eq!(transposed.to_f32().unwrap(), [0., 3., 1., 4., 2., 5., 10., 13., 11., 14., 12., 15.]);
    assert!(stack.reshaped(&[3, 4]).is_err() && matrix(0).reshaped(&[4, 2]).is_err());
    assert!(Packed::stacked(&[]).is_err());
    assert!(Packed::stacked(&[matrix(0), matrix(0).converted(Format::F16).unwrap()]).is_err());
}

#[test]
fn each_matrix_takes_its_own_factor() {
    let weight = Encoding::from_id(43).unwrap().weight(&[2, 1, 2], Bytes::new([0x38, 0xc4, 0x01, 0x7e])).unwrap();
    assert_eq!(weight.with_factors(vec![3.0, 512.0]).unwrap().to_f32().unwrap(), [3.0, -9.0, 1.0, 448.0 * 512.0]);
    assert!(weight.with_factors(vec![3.0]).is_err());
}

#[test]
fn impossible_weights_are_refused() {
    let bytes = |len| Bytes::new(vec![0u8; len]);
    let q8_0 = Encoding::from_id(8).unwrap();
    assert!(q8_0.weight(&[2, 32], bytes(34)).unwrap_err().to_string().contains("needs 68"));
    assert!(q8_0.weight(&[1, 33], bytes(34)).unwrap_err().to_string().contains("multiples of 32"));
    assert_eq!(q8_0.weight(&[usize::MAX, 32], bytes(34)).unwrap_err().kind(), ErrorKind::Limit);
    assert!(q8_0.weight(&[1, 32], bytes(34)).unwrap().read(1, &mut Row::default()).is_err());
    assert!(Packed::from_panels(&[16, 32], Format::Q8_0, bytes(8 * 34)).is_err());
    assert!(Packed::from_panels(&[16, 32], Format::int(9, 0, 32), bytes(16 * 38)).is_err());
    assert!(Packed::from_f32(&[0, 4], &[]).is_err());
}
