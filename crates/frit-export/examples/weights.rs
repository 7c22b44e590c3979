//! Exports a weight of every encoding to Core ML, for the oracles to decode: `weights FOLDER`.
//!
//! Each case gets a folder of its name, with `f32.mlpackage` and `f16.mlpackage` (or why one was `.refused`), the
//! weight's `size` in frit, and `expected.safetensors`: an input `x`, the output `y`, and the `weight`'s values.

use std::fs;
use std::path::Path;

use frit_base::{Progress, Result, bail};
use frit_export::{Interface, Program, coreml};
use frit_import::tensors::write_safetensors;
use frit_ir::{DType, Graph, Interpreter, Op, Tensor, Weight, Window};
use frit_quant::ggml::Encoding;
use frit_quant::{Float, Format, Min, Packed};
use frit_testing::{Noise, cases};

const LINEAR: Op = Op::MatMul { transposed: true, int8: false };

/// Exports `op(x, weight)`. A routed matmul chooses its experts by the signs of `x`.
fn export(folder: &Path, op: Op, x: Tensor, weight: Packed) -> Result<()> {
    let graph = Graph::new();
    let mut inputs = vec![graph.input("x", DType::F32, x.shape().iter().copied()), graph.constant(weight.clone())];
    if let (Op::RoutedMatMul { .. }, &[experts, ..]) = (&op, weight.shape()) {
        inputs
            .push(inputs[0].slice(2, 0, experts).squeeze(1).greater_equal(0.0).cast(DType::I64) * graph.iota(experts));
    }
    graph.output("y", graph.apply(op, &inputs));
    let function = graph.finish()?;

    fs::create_dir_all(folder)?;
    fs::write(folder.join("size"), weight.size().to_string())?;
    let y = Interpreter::default().run(&function, std::slice::from_ref(&x))?.remove(0);
    let expected = [("x", x), ("y", y), ("weight", Weight::from(weight).to_tensor()?)];
    write_safetensors(folder.join("expected.safetensors"), &expected.map(|(name, it)| (name.into(), it)).into())?;
    let program = Program::new(&function, Interface::Plain, &[], None)?;
    for (precision, half) in [("f32", false), ("f16", true)] {
        let package = folder.join(precision).with_extension("mlpackage");
        if let Err(cause) = coreml::write(&program, &package, half, &Progress::default()) {
            fs::write(package.with_extension("refused"), cause.to_string())?;
        }
    }
    Ok(())
}

/// The formats in the documentation's table.
fn encodings() -> Vec<(String, Format)> {
    let mlx = |bits| Format { scale: Some(Float::Bf16), min: Min::Float, ..Format::int(bits, 0, 64) };
    let others = [
        ("MLX 4-bit", mlx(4)),
        ("MLX 8-bit", mlx(8)),
        ("int4 with zero points", Format { min: Min::ZeroPoint, ..Format::int(4, 0, 128) }),
        ("FP8 with block scales", Format { scale: Some(Float::F32), block: 128, ..Format::F8_E4M3 }),
        ("MXFP8", Format::MXFP8),
    ];
    let named = Encoding::ALL.iter().map(|encoding| (encoding.name, encoding.format)).chain(others);
    let rungs = (2..=8).map(|bits| (format!("r{bits}"), Format::rung(bits)));
    named.map(|(name, format)| (name.into(), format)).chain(rungs).collect()
}

/// Weights whose first row has a scale or a minimum that is hard on `f16`, or on an offset.
fn extremes(noise: &mut Noise) -> Result<Vec<(&'static str, Packed)>> {
    let wide = |format| Format { scale: Some(Float::F32), ..format };
    let table = [
        ("tiny scale", wide(Format::Q8_0), 1.5e-7, 0.0),
        ("tiny scale of a table", wide(Format::MXFP8), 1.5e-7, 0.0),
        ("only a minimum", wide(Format::Q4_1), 0.0, 0.5),
        ("only a minimum of a table", wide(Format::Q5_1), 0.0, -0.5),
        ("far minimum", wide(Format::Q4_1), 1e-6, 0.5),
        ("huge scale", wide(Format::Q8_0), 1e5_f32, 0.0_f32),
    ];
    let weights = table.into_iter().map(|(name, format, scale, min)| {
        let usual = noise.packed(&[16, 64], format);
        let weight = Packed::derived(usual.clone().shape(), format, move |index, row| {
            usual.read(index, row)?;
            if index == 0 {
                row.scales.fill(scale.to_bits());
                row.mins.fill(min.to_bits());
            }
            Ok(())
        });
        Ok((name, weight?))
    });
    weights.collect()
}

fn main() -> Result<()> {
    let [_, folder] = &Vec::from_iter(std::env::args())[..] else { bail!(Input, "give a folder") };
    let noise = &mut Noise::new(1);
    let mut matrices = Vec::new();
    for (name, format) in encodings() {
        matrices.push((format!("encodings/{name}"), noise.packed(&[64, 1024], format)));
    }
    for (number, format) in cases::formats().into_iter().chain([Format::Q1_0]).enumerate() {
        // No row ends where a byte does.
        matrices.push((format!("short/{number} {format}"), noise.packed(&[63, 1059], format)));
    }
    matrices.push(("short/whole q1_0".into(), noise.packed(&[64, 576], Format::Q1_0)));
    matrices.extend(extremes(noise)?.into_iter().map(|(name, weight)| (format!("extremes/{name}"), weight)));
    for (name, weight) in matrices {
        export(&Path::new(folder).join(name), LINEAR, noise.floats(&[2, weight.columns()]), weight)?;
    }

    for format in [Format::F16, Format::Q4_0, Format::Q2_K] {
        let (windows, groups) = (vec![Window::new(3), Window::new(2)], 2);
        let layers: [(_, _, &[usize], &[usize]); 4] = [
            ("experts", Op::RoutedMatMul { int8: false }, &[2, 1, 256], &[3, 16, 256]),
            ("conv", Op::Conv { windows: windows.clone(), groups }, &[1, 4, 4, 128], &[16, 6 * 64]),
            ("conv across blocks", Op::Conv { windows: windows.clone(), groups }, &[1, 4, 4, 48], &[16, 6 * 24]),
            ("conv_transpose", Op::ConvTranspose { windows, groups }, &[1, 3, 3, 128], &[6 * 8, 64]),
        ];
        for (name, op, x, shape) in layers {
            let folder = Path::new(folder).join(format!("layers/{name} {format}"));
            export(&folder, op, noise.floats(x), noise.packed(shape, format))?;
        }
    }
    Ok(())
}
