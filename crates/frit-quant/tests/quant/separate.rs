use frit_base::Bytes;
use frit_quant::separate::{Order, Separate, Table};
use frit_quant::{Float, Format, Min};

/// Fields of `bits` bits, set one bit at a time.
fn table(fields: impl IntoIterator<Item = u32>, bits: usize, order: Order, tile: [usize; 2]) -> Table {
    let stream: Vec<u8> =
        fields.into_iter().flat_map(|field| (0..bits).map(move |bit| (field >> bit & 1) as u8)).collect();
    let bytes: Vec<u8> = stream.chunks(8).map(|bits| bits.iter().rev().fold(0, |byte, bit| 2 * byte + bit)).collect();
    Table { bytes: Bytes::new(bytes), bits, order, offset: 0, tile }
}

/// A weight with `f32` scales of 1, 2, 3 and so on.
fn parts(codes: Table, scales: u8, tile: [usize; 2]) -> Separate {
    let format = Format { scale: Some(Float::F32), ..Format::int(codes.bits as u8, 0, 32) };
    let scales = table((1..=scales).map(|scale| f32::from(scale).to_bits()), 32, Order::Rows, tile);
    Separate { format, codes, scales, mins: None }
}

#[test]
fn stacks_of_every_width_take_the_scale_of_their_tile() {
    for bits in 1..=8 {
        let code = |i: u32| (i * 37 + i / 5) % (1 << bits);
        let codes = table((0..2 * 3 * 96).map(code), bits, Order::Rows, [1, 1]);
        let weight = parts(codes, 8, [2, 64]).weight(&[2, 3, 96]).unwrap();
        let scale = |i: u32| 1 + i / 288 * 4 + i / 96 % 3 / 2 * 2 + i % 96 / 64;
        assert_eq!(weight.to_f32().unwrap(), Vec::from_iter((0..576).map(|i| (code(i) * scale(i)) as f32)), "{bits}");
        assert_eq!(weight.format().block, 64);
    }
}

#[test]
fn every_order_gives_the_same_matrix() {
    let code = |row: u32, column: u32| (row * 7 + column * 3 + row * column / 5) % 16;
    let read = |order, place: fn(u32) -> (u32, u32)| {
        let codes = table((0..16 * 24).map(place).map(|(row, column)| code(row, column)), 4, order, [1, 1]);
        parts(codes, 1, [16, 24]).weight(&[16, 24]).unwrap().to_f32().unwrap()
    };
    let expected = Vec::from_iter((0..16 * 24).map(|i| code(i / 24, i % 24) as f32));
    assert_eq!(read(Order::Rows, |i| (i / 24, i % 24)), expected);
    assert_eq!(read(Order::Columns, |i| (i % 16, i / 16)), expected);
    assert_eq!(
        read(Order::ShuffledColumns, |i| (i % 16 / 8 * 8 + [0, 2, 4, 6, 1, 3, 5, 7][i as usize % 8], i / 16)),
        expected
    );
    assert_eq!(read(Order::RowWords, |i| (i / 8 % 16, i / 128 * 8 + i % 8)), expected);
    assert_eq!(read(Order::ColumnWords, |i| (i / 192 * 8 + i % 8, i / 8 % 24)), expected);
}

#[test]
fn signed_bytes_count_from_their_zero_points() {
    let signed = |fields: &[i8], tile| Table {
        offset: 128,
        ..table(fields.iter().map(|&field| field as u32), 8, Order::Rows, tile)
    };
    let mut parts = parts(signed(&[-128, 0, 127, 5, -6, 7], [1, 1]), 2, [1, 3]);
    (parts.format.min, parts.mins) = (Min::ZeroPoint, Some(signed(&[-3, 7], [1, 3])));
    assert_eq!(parts.weight(&[2, 3]).unwrap().to_f32().unwrap(), [-125.0, 3.0, 130.0, -4.0, -26.0, 0.0]);
}

#[test]
fn tables_that_do_not_fit_are_named() {
    let error = |scales, tile, shape: &[usize]| {
        parts(table([1; 128], 4, Order::Rows, [1, 1]), scales, tile).weight(shape).unwrap_err().to_string()
    };
    assert!(error(4, [1, 64], &[4, 64]).contains("its codes"));
    assert!(error(3, [1, 32], &[2, 64]).contains("its scales"));
    assert!(error(8, [1, 16], &[2, 64]).contains("a multiple of 32"));
    assert!(error(2, [0, 64], &[2, 64]).contains("its scales"));
    assert!(error(2, [1, 64], &[usize::MAX, 64]).contains("do not fit in memory"));
}
