//! What an export to Core ML is called with, and what it refuses.

use std::fs;
use std::path::Path;

use frit_base::{Progress, Result};
use frit_export::{ExportReport, Interface, Port, Program, coreml};
use frit_ir::{DType, Graph, Tensor, dims};
use frit_testing::Noise;

fn export(graph: &Graph, dims: &[(&str, usize)], out: &Path) -> Result<ExportReport> {
    let dims = Vec::from_iter(dims.iter().map(|&(symbol, size)| (symbol.into(), size)));
    coreml::write(&Program::new(&graph.finish()?, Interface::Plain, &dims, None)?, out, false, &Progress::default())
}

fn describe(ports: &[Port]) -> Vec<String> {
    ports.iter().map(|port| format!("{}: {}{:?}", port.name, port.dtype, port.shape)).collect()
}

#[test]
fn the_interface_has_core_mls_names_and_types() {
    let (graph, folder) = (Graph::new(), tempfile::tempdir().unwrap());
    let (ids, flag) = (graph.input("0.ids", DType::I64, dims!["rows"]), graph.input("state", DType::Bool, [0; 0]));
    graph.input("unused", DType::F64, [2]);
    graph.output("0 ids", flag.select(ids, 0).equal(3));

    let report = export(&graph, &[("rows", 2), ("rows", 5)], &folder.path().join("a.mlpackage")).unwrap();
    assert_eq!(describe(&report.signatures[1].inputs), ["x0_ids: i32[5]", "state_: i32[1]"]);
    assert_eq!(describe(&report.signatures[0].outputs), ["x0_ids_: i32[2]"]);
}

#[test]
fn two_exports_are_the_same_bytes() {
    let (graph, folder) = (Graph::new(), tempfile::tempdir().unwrap());
    let weight = graph.constant(Noise::new(1).floats(&[8, 8]));
    graph.output("y", graph.input("x", DType::F32, dims!["rows", 8]).linear(weight).softmax().linear(weight));
    let [first, second] = [(); 2].map(|()| {
        let report = export(&graph, &[("rows", 1), ("rows", 3)], &folder.path().join("a.mlpackage")).unwrap();
        Vec::from_iter(report.files.iter().map(|(path, &size)| (fs::read(path).unwrap(), size)))
    });
    assert!(first == second && first.iter().all(|(bytes, size)| bytes.len() as u64 == *size));
}

#[test]
fn one_error_names_all_that_is_refused() {
    let (graph, folder) = (Graph::new(), tempfile::tempdir().unwrap());
    let (x, ids) = (graph.input("x", DType::F32, dims!["rows", 40_000]), graph.input("ids", DType::I64, [2]));
    graph.output("wide", ids + graph.constant(Tensor::vector(vec![1i64, 1 << 31])));
    graph.output("bits", ids ^ 5);
    graph.output("double", x.cast(DType::F64));
    graph.output("order", x.argsort(false));
    graph.output("deep", ids.reshape([1, 1, 1, 1, 1, 2]));
    graph.output("empty", x.slice(0, 1, x.dim(0) - 1));

    let out = folder.path().join("a.mlpackage");
    let error = export(&graph, &[("rows", 1), ("rows", 2)], &out).unwrap_err().to_string();
    let flaws = ["a constant past int32", "xor of integers", "values of f64", "argsort of more than 32768"];
    for flaw in flaws.into_iter().chain(["reshape with more than 5 axes", "slice with no elements"]) {
        assert!(error.contains(flaw), "{flaw}: {error}");
    }
    assert!(!out.exists());
}

#[test]
fn a_package_needs_an_input_and_its_extension() {
    let (graph, folder) = (Graph::new(), tempfile::tempdir().unwrap());
    graph.input("x", DType::F32, [2]);
    graph.output("y", graph.iota(3));
    for (name, cause) in [("a.mlpackage", "needs an input"), ("a.mlmodel", "ends in .mlpackage")] {
        let error = export(&graph, &[], &folder.path().join(name)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
