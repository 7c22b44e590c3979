//! The C export, and its code under the host's compiler.

use std::collections::BTreeMap;
use std::path::Path;

use frit_base::{Progress, Result};
use frit_export::c::Model;
use frit_export::{ExportReport, Interface, Program};
use frit_ir::{DType, Graph, Reduction, Reference, Tensor, Value, Window};
use frit_testing::Noise;

const SAMPLES: usize = 12;

type Samples = BTreeMap<String, Tensor>;

/// Makes the weights of a graph.
struct Net<'g>(&'g Graph, Noise);

impl<'g> Net<'g> {
    fn input(&self, shape: &[usize]) -> Value<'g> {
        self.0.input("x", DType::F32, shape.iter().copied())
    }

    fn floats(&mut self, shape: &[usize]) -> Value<'g> {
        self.0.constant(self.1.floats(shape))
    }

    fn dense(&mut self, x: Value<'g>, outputs: usize) -> Value<'g> {
        x.linear(self.floats(&[outputs, channels(x)])) + self.floats(&[outputs])
    }

    fn conv(&mut self, x: Value<'g>, outputs: usize, windows: &[Window], groups: usize) -> Value<'g> {
        let taps: usize = windows.iter().map(|window| window.size).product();
        x.conv(self.floats(&[outputs, taps * channels(x) / groups]), windows, groups) + self.floats(&[outputs])
    }
}

fn channels(x: Value<'_>) -> usize {
    x.dim(-1).as_size().unwrap()
}

fn square(size: usize, stride: usize, padding: usize) -> Vec<Window> {
    vec![Window::new(size).stride(stride).padding(padding, padding); 2]
}

/// Builds a graph, and gives its outputs.
type Build = for<'g> fn(&mut Net<'g>) -> Vec<Value<'g>>;

const NETS: &[(&str, Build)] = &[
    ("dense", |net| {
        let x = (net.input(&[1, 9]) - net.floats(&[9])) * net.floats(&[9]);
        let x = net.dense(x, 12).relu();
        vec![x.matmul(net.floats(&[12, 4])).softmax()]
    }),
    ("windows", |net| {
        let windows = [Window::new(3).stride(2).padding(2, 0), Window::new(2).dilation(3).padding(-1, 2)];
        let x = net.conv(net.input(&[1, 9, 8, 4]), 6, &windows, 2).maximum(-1.0).minimum(2.0);
        vec![net.conv(x, 12, &square(3, 1, 1), 6)]
    }),
    ("pixels", |net| {
        let x = net.0.input("x", DType::U8, [1, 3, 7, 6]).cast(DType::F32) / 255.0 - net.floats(&[3, 1, 1]);
        let x = net.conv(x.transpose([0, 2, 3, 1]), 4, &square(3, 1, 1), 1).pool(Reduction::Max, &square(2, 2, 1));
        let x = (x * net.floats(&[4])).relu().transpose([0, 3, 1, 2]);
        vec![net.dense(x.reshape([1, -1]), 5), x]
    }),
    ("pools", |net| {
        let (x, windows) = (net.input(&[1, 7, 7, 3]).pool(Reduction::Max, &square(3, 1, 1)), square(3, 2, 1));
        let counts = net.0.scalar(DType::F32, 1.0).broadcast([1, 7, 7, 1]).pool(Reduction::Sum, &windows);
        let x = x.pool(Reduction::Sum, &windows) / counts;
        vec![x, x.mean(2).mean(1), x.max(1).max(2), x.sum(3)]
    }),
    ("residual", |net| {
        let (x, other) = (net.input(&[1, 10, 4]), net.0.input("other", DType::I8, [1, 4, 10]).cast(DType::F32));
        let y = net.conv(x, 4, &[Window::new(3).padding(1, 1)], 1);
        let z = net.dense(y.relu(), 4);
        let sum = ((z + y).relu() - x * 3.0) + other.transpose([0, 2, 1]) / 64.0;
        vec![sum, sum, x]
    }),
    ("argmax", |net| {
        let scores = net.dense(net.input(&[3, 6]), 5);
        vec![scores.softmax().argsort(true).slice(1, 0, 1), scores.sigmoid()]
    }),
    ("pruned", |net| {
        let picks = |entries: &[i64]| net.0.constant(Tensor::vector(entries.to_vec()));
        let (columns, rows) = (picks(&[0, 2, 5]), picks(&[1, 0, 0, 2, 0]));
        let x = net.input(&[2, 6]).gather(1, columns).linear(net.floats(&[3, 3]));
        vec![x.gather(1, rows).relu()]
    }),
    ("extremes", |net| {
        // At the weights' own scale, this bias is far past 32 bits.
        let x = net.input(&[1, 8]).linear(net.floats(&[4, 8]) * 1e-12) + net.floats(&[4]);
        let (scale, zero) = (net.0.scalar(DType::F32, 0.002), net.0.scalar(DType::I8, -100.0));
        vec![x.fake_quantize(scale, zero, 0)]
    }),
];

fn program(build: Build) -> Program {
    let graph = Graph::new();
    for (index, value) in build(&mut Net(&graph, Noise::new(1))).into_iter().enumerate() {
        graph.output(&format!("y{index} */ ??/ @model\n"), value);
    }
    Program::new(&graph.finish().unwrap(), Interface::Plain, &[], None).unwrap()
}

fn samples(program: &Program) -> Samples {
    let mut noise = Noise::new(2);
    let samples = program.function.inputs().into_iter().map(|(name, ty)| {
        let (low, high) = match ty.dtype {
            DType::U8 => (0.0, 256.0),
            DType::I8 => (-128.0, 128.0),
            _ => (-1.0, 2.0),
        };
        (name.to_string(), noise.between(ty.dtype, &[vec![SAMPLES], ty.sizes().unwrap()].concat(), low, high))
    });
    samples.collect()
}

fn calibrated(program: &Program, samples: Samples) -> Result<Model> {
    Model::new(program, &[samples], &Reference, &Progress::default())
}

fn export(build: Build, out: &Path) -> Result<(Model, ExportReport)> {
    let program = program(build);
    let model = calibrated(&program, samples(&program))?;
    model.write(out).map(|report| (model, report))
}

#[test]
fn little_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    for &(name, build) in NETS {
        let footprint = export(build, &folder.path().join(name)).unwrap().1.footprint.unwrap();
        assert!(footprint.relative_error < 0.025 && footprint.samples == SAMPLES, "{name}: {footprint:?}");
    }
}

/// All models are linked into one program, which traps on undefined behaviour.
#[cfg(unix)]
#[test]
fn the_code_gives_the_integer_models_bytes() {
    use std::process::Command;

    let (folder, mut noise) = (tempfile::tempdir().unwrap(), Noise::new(3));
    let (mut includes, mut body, mut wanted) = (String::new(), String::new(), String::new());
    for &(name, build) in NETS {
        let (model, report) = export(build, &folder.path().join(name)).unwrap();
        let (signature, ok) = (&report.signatures[0], format!("{}_OK", name.to_uppercase()));
        includes += &format!("#include \"{name}.h\"\n");
        // The last inputs are the most extreme.
        for (low, high) in [(-128, 127), (-128, 127), (-40, 40), (-128, -128), (127, 127)] {
            let (mut inputs, mut arguments, mut prints) = (Vec::new(), Vec::new(), String::new());
            body += "{\n";
            for (index, port) in signature.inputs.iter().enumerate() {
                let codes = noise.between(DType::I8, &port.shape, low.into(), f64::from(high + 1));
                let codes = codes.values::<i8>().unwrap().to_vec();
                body += &format!(
                    "const int8_t x{index}[] = {};\n",
                    format!("{codes:?}").replace('[', "{").replace(']', "}")
                );
                arguments.push(format!("(const void *)x{index}, {}", codes.len()));
                inputs.push(codes);
            }
            for (index, (port, codes)) in signature.outputs.iter().zip(model.run(inputs).unwrap()).enumerate() {
                body += &format!("int{}_t y{index}[{}];\n", &port.dtype[1..], codes.len());
                arguments.push(format!("y{index}, {}", codes.len()));
                prints +=
                    &format!("for (int i = 0; i < {}; i++) printf(\"{name} %d\\n\", y{index}[i]);\n", codes.len());
                wanted.extend(codes.iter().map(|code| format!("{name} {code}\n")));
            }
            body += &format!("if ({name}_run({}) != {ok}) return 1;\n{prints}}}\n", arguments.join(", "));
        }
    }
    let main = format!("#include <stdio.h>\n{includes}int main(void) {{\n{body}return 0;\n}}\n");
    std::fs::write(folder.path().join("main.c"), main).unwrap();

    let flags = "-std=c99 -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror -fsanitize=undefined \
                 -fsanitize-undefined-trap-on-error -o main main.c";
    let sources = NETS.iter().map(|(name, _)| format!("{name}.c"));
    let compiled = Command::new("cc").args(flags.split(' ')).args(sources).current_dir(&folder).output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
    let run = Command::new(folder.path().join("main")).output().unwrap();
    assert!(run.status.success(), "{}", run.status);
    let found = String::from_utf8(run.stdout).unwrap();
    assert_eq!(found.lines().zip(wanted.lines()).find(|(found, wanted)| found != wanted), None);
    assert_eq!(found.len(), wanted.len());
}

#[test]
fn the_arena_is_reused_and_only_used_kernels_are_written() {
    let folder = tempfile::tempdir().unwrap();
    let build: Build = |net| {
        let x = net.conv(net.input(&[1, 10, 10, 1]), 4, &square(3, 1, 0), 1).relu();
        let x = x.pool(Reduction::Max, &square(2, 2, 0)).reshape([1, 64]);
        vec![[32, 64, 16, 2].into_iter().fold(x, |x, outputs| net.dense(x, outputs).relu())]
    };
    let (_, report) = export(build, &folder.path().join("my-net.v2.h")).unwrap();
    let footprint = report.footprint.unwrap();
    assert_eq!(footprint.ram, 64 + 32);
    assert_eq!(footprint.flash, 4 * 9 + 64 * 32 + 32 * 64 + 64 * 16 + 16 * 2 + 8 * (4 + 32 + 64 + 16 + 2));
    assert_eq!(report.signatures[0].function, "my_net_v2_run");
    let code = std::fs::read_to_string(folder.path().join("my-net.v2.c")).unwrap();
    assert!(code.contains("struct conv {") && !code.contains("struct pool {") && !code.contains("struct add {"));
}

#[test]
fn all_that_is_lacking_is_in_one_error_and_nothing_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let build: Build = |net| {
        let x = net.conv(net.input(&[2, 4, 4, 2]), 2, &square(3, 1, 1), 1).tanh().softmax();
        vec![(x * x).concat(&[x + x.sum(1)], 3).tanh(), net.floats(&[2])]
    };
    let message = export(build, &folder.path().join("net")).err().unwrap().to_string();
    for lack in ["batch of 2", "tanh: tanh, and 1 more", "softmax", "mul of two", "concat", "broadcasts", "a constant"]
    {
        assert!(message.contains(lack), "{lack}: {message}");
    }
    for name in ["2fast", "a b", "out/"] {
        let message = export(NETS[0].1, &folder.path().join(name)).err().unwrap().to_string();
        assert!(message.contains("cannot name C symbols"), "{message}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn bad_samples_are_explained() {
    let (program, mut noise) = (program(NETS[0].1), Noise::new(4));
    let (x, labels) = (noise.floats(&[2, 9]), |labels: &[i64]| Tensor::vector(labels.to_vec()));
    let cases = [
        (vec![], "input 'x' is missing"),
        (vec![("xx", x.clone())], "input 'xx'"),
        (vec![("x", noise.floats(&[2, 8]))], "must be f32[samples, 9], but it is f32[2, 8]"),
        (vec![("x", noise.indices(&[2, 9], 3))], "but it is i64[2, 9]"),
        (vec![("x", noise.floats(&[0, 9]))], "there are none"),
        (vec![("x", Tensor::new(&[1, 9], vec![f32::NAN; 9]).unwrap())], "sample 0: input 'x' holds NaN"),
        (vec![("x", x.clone()), ("labels", labels(&[1]))], "there must be 2 'labels', not 1"),
        (vec![("x", x.clone()), ("labels", labels(&[1, 4]))], "the label 4"),
        (vec![("x", x), ("labels", noise.floats(&[2]))], "must be integers"),
    ];
    for (tensors, wanted) in cases {
        let samples = tensors.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect();
        let message = calibrated(&program, samples).err().unwrap().to_string();
        assert!(message.contains(wanted), "{wanted}: {message}");
    }
}

#[test]
fn one_score_is_a_choice_only_under_a_sigmoid() {
    let out = tempfile::tempdir().unwrap();
    let (binary, plain): (Build, Build) =
        (|net| vec![(net.input(&[1, 1]) * 3.0).sigmoid()], |net| vec![net.input(&[1, 1]) * 3.0]);
    let x = Tensor::new(&[4, 1], vec![-1.0f32, -0.5, 0.5, 1.0]).unwrap();
    let labelled = [("x".into(), x), ("labels".into(), Tensor::vector(vec![0i64, 1, 1, 1]))];
    let report = calibrated(&program(binary), labelled.into()).unwrap().write(&out.path().join("model")).unwrap();
    assert_eq!(report.footprint.map(|it| (it.top1_agreement, it.accuracy)), Some((Some(1.0), Some(0.75))));
    assert_eq!(export(plain, &out.path().join("model")).unwrap().1.footprint.unwrap().top1_agreement, None);

    // An earlier export is replaced, and someone's own header is not.
    std::fs::write(out.path().join("app.h"), "int mine;").unwrap();
    assert!(export(plain, &out.path().join("app.c")).is_err_and(|cause| cause.to_string().contains("app.h")));
}
