use std::collections::BTreeMap;

use frit_import::tensors::{read_npy, read_safetensors, write_safetensors};
use frit_ir::DType;

use crate::{ErrorKind, Result, TempDir, Tensor, assert_refused};

#[test]
fn every_type_round_trips_through_safetensors() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("tensors.safetensors");
    let each = DType::ALL.iter().map(|&dtype| (dtype.to_string(), Tensor::from_f64(dtype, &[1, 3], [0.0, 1.0, 7.0])));
    let mut tensors: BTreeMap<_, _> = each.collect();
    tensors.extend([("scalar".into(), Tensor::scalar(2.5f32)), ("empty".into(), Tensor::vector(Vec::<i64>::new()))]);
    write_safetensors(&path, &tensors).unwrap();
    assert_eq!(read_safetensors(&path).unwrap(), tensors);
    assert_eq!(safetensors::SafeTensors::deserialize(&std::fs::read(&path).unwrap()).unwrap().len(), tensors.len());
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Result<Tensor> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}  \n");
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("array.npy");
    std::fs::write(
        &path,
        [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat(),
    )?;
    read_npy(&path)
}

#[test]
fn npy_is_read_in_any_order() {
    let expected = Tensor::new(&[2, 3], vec![1i16, 2, 3, 4, 5, 6]).unwrap();
    assert_eq!(npy("'<i2'", "False", "(2, 3)", expected.bytes()).unwrap(), expected);
    assert_eq!(npy("'>i2'", "True", "(2, 3)", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]).unwrap(), expected);
    assert_eq!(npy("'|b1'", "False", "(2,)", &[1, 0]).unwrap(), Tensor::vector(vec![true, false]));
    assert_eq!(npy("'<f8'", "False", "()", &1.5f64.to_le_bytes()).unwrap(), Tensor::scalar(1.5f64));
}

#[test]
fn npy_that_is_short_or_not_numbers_is_refused() {
    assert_refused(npy("'<f4'", "False", "(2,)", &[0; 7]), ErrorKind::Format, "truncated");
    assert_refused(npy("'<f4'", "True", "(4294967295, 4294967295, 9)", &[]), ErrorKind::Format, "truncated");
    assert_refused(npy("'|O'", "False", "(1,)", &[0; 8]), ErrorKind::Unsupported, "'|O'");
    assert_refused(npy("[('a', '<f4')]", "False", "(1,)", &[0; 4]), ErrorKind::Format, "descr");
}
