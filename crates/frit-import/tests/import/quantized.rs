use frit_base::ErrorKind::{Format, Unsupported};
use frit_base::Result;
use frit_ir::Weight;
use frit_package::Package;
use frit_testing::models::Llama;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde_json::{Value, json};

use crate::{assert_refused, changed, folder_with, import};

const LAYER: &str = "model.layers.0.mlp.up_proj";

/// The ending of a tensor's name, its type, its shape, and the bytes of every element.
type Part<'a> = (&'a str, Dtype, [usize; 2], &'a [u8]);

fn model() -> Llama {
    Llama { width: 64, mlp_width: 8, ..Llama::default() }
}

/// The model, with `parts` in place of one layer's weight.
fn import_with(quantization: Value, parts: &[Part<'_>]) -> Result<Package> {
    let mut parameters = model().parameters();
    parameters.remove(&format!("{LAYER}.weight"));
    let folder = folder_with(&changed(model().config(), json!({"quantization_config": quantization})), &parameters);
    let path = folder.path().join("model.safetensors");
    let floats = std::fs::read(&path).unwrap();
    let data: Vec<_> = parts.iter().map(|(_, _, shape, element)| element.repeat(shape[0] * shape[1])).collect();
    let mut tensors = SafeTensors::deserialize(&floats).unwrap().tensors();
    for (&(ending, dtype, shape, _), data) in parts.iter().zip(&data) {
        tensors.push((format!("{LAYER}.{ending}"), TensorView::new(dtype, shape.into(), data).unwrap()));
    }
    std::fs::write(path, safetensors::serialize(tensors, None).unwrap()).unwrap();
    import(folder.path())
}

#[track_caller]
fn assert_reads(quantization: Value, parts: &[Part<'_>], bits: usize, first: [f32; 2]) {
    let package = import_with(quantization, parts).unwrap();
    let Weight::Packed(weight) = &package.weights[&format!("{LAYER}.weight")] else { panic!("not packed") };
    assert_eq!((weight.format().codes.bits(), &weight.to_f32().unwrap()[..2]), (bits, &first[..]));
}

fn compressed(bits: usize, symmetric: bool) -> Value {
    let weights = json!({"num_bits": bits, "symmetric": symmetric, "strategy": "channel"});
    json!({"quant_method": "compressed-tensors", "config_groups": {"all": {"weights": weights}}})
}

const TWO: &[u8] = &2f32.to_le_bytes();
const NIBBLES: &[u8] = &0x7654_3210u32.to_le_bytes();
const MLX: [Part<'_>; 3] =
    [("weight", Dtype::U32, [8, 8], NIBBLES), ("scales", Dtype::F32, [8, 1], TWO), ("biases", Dtype::F32, [8, 1], TWO)];
const INT8: [Part<'_>; 3] = [
    ("weight", Dtype::I8, [8, 64], &[0xfd]),
    ("weight_scale", Dtype::F32, [8, 1], TWO),
    ("weight_zero_point", Dtype::I8, [8, 1], &[2]),
];
const GPTQ: [Part<'_>; 4] = [
    ("qweight", Dtype::I32, [8, 8], NIBBLES),
    ("scales", Dtype::F32, [2, 8], TWO),
    ("qzeros", Dtype::I32, [2, 1], &[0x77; 4]),
    ("g_idx", Dtype::I32, [1, 64], &[0; 4]),
];

#[test]
fn a_layer_becomes_one_packed_weight() {
    assert_reads(json!({"bits": 8, "group_size": 32, LAYER: {"bits": 4, "group_size": 64}}), &MLX, 4, [2.0, 4.0]);
    assert_reads(compressed(8, true), &INT8[..2], 8, [-6.0; 2]);
    assert_reads(compressed(8, false), &INT8, 8, [-10.0; 2]);
    assert_reads(json!({"quant_method": "gptq", "bits": 4, "group_size": 32}), &GPTQ[..3], 4, [-16.0, -14.0]);
    let fp8: [Part<'_>; 2] =
        [("weight", Dtype::F8_E4M3, [8, 64], &[0x44]), ("weight_scale_inv", Dtype::F32, [1, 1], TWO)];
    assert_reads(json!({"quant_method": "fp8", "weight_block_size": [128, 128]}), &fp8, 8, [6.0; 2]);
}

#[test]
fn what_is_wrong_or_not_implemented_is_named() {
    let gptq = |bits| json!({"quant_method": "gptq", "bits": bits, "group_size": 32});
    let with = |key: &str, value| changed(compressed(8, true), json!({key: value}));
    for (quantization, parts, kind, words) in [
        (json!({"quant_method": "bitsandbytes"}), &[][..], Unsupported, "'bitsandbytes'"),
        (json!({"bits": 4, "mode": "lattice"}), &[], Unsupported, "'lattice'"),
        (json!({"bits": 4}), &MLX[..2], Format, "up_proj.biases' is missing"),
        (json!({"bits": 4, "group_size": 32}), &MLX, Format, "need [8, 2]"),
        (json!({"bits": 3}), &MLX, Format, "by 3 bits"),
        (json!({"quant_method": "fp8", "weight_block_size": [0, 128]}), &[], Format, "weight_block_size"),
        (json!({"quant_method": "awq", "bits": 4, "version": "gemv"}), &[], Unsupported, "'gemv'"),
        (gptq(3), &[], Unsupported, "'bits' is 3"),
        (gptq(4), &GPTQ, Unsupported, "activation reordering"),
        (compressed(8, false), &INT8[..2], Format, "weight_zero_point' is missing"),
        (compressed(8, true), &INT8[..1], Unsupported, "without scales"),
        (with("format", json!("nvfp4-pack-quantized")), &[], Unsupported, "'nvfp4-pack-quantized'"),
        (with("transform_config", json!({"config_groups": {}})), &[], Unsupported, "transform_config"),
    ] {
        assert_refused(import_with(quantization, parts), kind, words);
    }
}
