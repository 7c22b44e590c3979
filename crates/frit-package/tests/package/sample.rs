//! A small package with one of everything, and ways to look at it. The files in `format1` hold it too.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use frit_base::{Bytes, ErrorKind, Progress, Result};
use frit_ir::step::Step;
use frit_ir::{Attention, DType, Dim, Graph, Tensor, dims};
use frit_package::{Container, Entry, Package, Password, WriteOptions};
use frit_quant::Packed;
use frit_quant::ggml::Encoding;

pub const CONTAINERS: [Container; 3] = [Container::Flat, Container::Zip, Container::Dir];

/// Bytes that are finite in every float type.
pub fn bytes(len: usize) -> Bytes {
    Bytes::new((0..len).map(|at| (at * 37 % 61) as u8).collect::<Vec<_>>())
}

pub fn packed(encoding: &str, shape: &[usize]) -> Packed {
    let encoding = Encoding::ALL.iter().find(|known| known.name == encoding).unwrap();
    encoding.weight(shape, bytes(encoding.size(shape).unwrap())).unwrap()
}

pub fn package() -> Package {
    let mut package = Package::default();
    let graph = Graph::new();
    let step = Step::new(&graph);
    let x = graph.param("table", DType::F32, [3, 32]).gather(0, step.tokens);
    let x = x.reshape([x.dim(0), Dim::from(1), Dim::from(32)]);
    graph.output("mixed", graph.cache("memory", 1, 32, 32).attend(x, x, x, step.segments, Attention::causal(0.5)));
    package.functions.insert("step".into(), graph.finish().unwrap());
    let graph = Graph::new();
    let x = graph.input("x", DType::F32, dims!["rows", 2]);
    graph.output("y", x * graph.constant(packed("F16", &[1, 2])) + graph.param("bias", DType::F32, [2]));
    package.functions.insert("scale".into(), graph.finish().unwrap());
    package.entries.insert("generate".into(), Entry::Generate { function: "step".into(), context: 64 });
    package.entries.insert("run".into(), Entry::Run { function: "scale".into() });

    let table = packed("Q8_0", &[3, 32]);
    package.weights.extend([
        ("table".into(), table.clone().into()),
        ("head".into(), table.into()),
        ("k-quant".into(), packed("Q4_K", &[2, 256]).into()),
        ("stack".into(), packed("BF16", &[2, 1, 3]).into()),
        ("bias".into(), Tensor::vector(vec![1.5f32, -0.0]).into()),
        ("../Bias é".into(), Tensor::scalar(i64::MIN).into()),
        ("Empty".into(), Tensor::vector(vec![true, false]).into()),
        ("empty".into(), Tensor::vector(Vec::<u8>::new()).into()),
    ]);
    package.files.insert("tokenizer.json".into(), Bytes::from("{}".to_owned()).into());
    package.card.name = Some("sample".into());
    package.card.license = Some("MIT".into());
    package.card.metadata.insert("purpose".into(), "tests".into());
    package
}

/// All that a user can get from a package, but for its functions.
pub fn contents(package: &Package) -> Result<impl PartialEq + Debug + use<>> {
    let weights = package.weights.iter().map(|(name, weight)| Ok((name.clone(), weight.to_tensor()?)));
    let files = package.files.iter().map(|(name, file)| Ok((name.clone(), file.get()?)));
    let (weights, files) = (weights.collect::<Result<Vec<_>>>()?, files.collect::<Result<Vec<_>>>()?);
    Ok((weights, files, package.entries.clone(), package.card.clone()))
}

/// Each function's text, and the values of the constants that it names.
pub fn graphs(package: &Package) -> Result<impl PartialEq + Debug + use<>> {
    let mut constants = Default::default();
    let texts: Vec<_> = package.functions.values().map(|it| frit_ir::text::print(it, &mut constants)).collect();
    Ok((texts, constants.values().map(|constant| constant.to_tensor()).collect::<Result<Vec<_>>>()?))
}

/// A password that takes no time to try.
pub fn password() -> Password {
    Password::from("sesame").with_cost(8, 1, 1)
}

pub fn options(container: Container, sealed: bool) -> WriteOptions {
    WriteOptions { container, password: sealed.then(password), ..WriteOptions::default() }
}

pub fn write(package: &Package, folder: &Path, options: &WriteOptions) -> PathBuf {
    let path = folder.join("model.frit");
    frit_package::write(package, &path, options).unwrap();
    path
}

pub fn open(path: &Path) -> Result<Package> {
    frit_package::open(path, Some(&password()))
}

pub fn verify(path: &Path) -> Result<()> {
    frit_package::verify(path, Some(&password()), &Progress::default()).map(drop)
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, part: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(part), "{error:?}");
}
