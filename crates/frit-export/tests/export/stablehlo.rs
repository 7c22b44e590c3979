use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use frit_base::{Progress, Result};
use frit_export::{ExportReport, Interface, Program, stablehlo};
use frit_ir::{DType, Graph, dims};
use frit_quant::Format;
use frit_testing::Noise;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

fn export(graph: &Graph, dims: &[(&str, usize)], out: &Path, parameters: bool) -> Result<ExportReport> {
    let dims = Vec::from_iter(dims.iter().map(|&(symbol, size)| (symbol.into(), size)));
    let program = Program::new(&graph.finish()?, Interface::Plain, &dims, None)?;
    stablehlo::write(&program, out, parameters, &Progress::default())
}

#[test]
fn all_sizes_share_their_weights_in_the_stored_types() -> Result<()> {
    let (graph, mut noise, out) = (Graph::new(), Noise::new(1), tempfile::tempdir()?);
    let table = graph.constant(noise.packed(&[9, 64], Format::Q8_0)).named("table");
    let mixing = graph.constant(noise.packed(&[64, 64], Format::BF16)).named("mixing");
    let rows = table.gather(0, graph.input("ids", DType::I64, ["tokens"]));
    graph.output("logits", rows.linear(mixing).linear(table) + graph.constant(noise.floats(&[9])).named("bias"));

    export(&graph, &[("tokens", 4), ("tokens", 1)], out.path(), true)?;
    let bytes = fs::read(out.path().join("parameters.safetensors"))?;
    let mut stored = SafeTensors::deserialize(&bytes).unwrap().tensors();
    stored.sort_by(|a, b| a.0.cmp(&b.0));
    let types = Vec::from_iter(stored.iter().map(|(name, tensor)| (&**name, tensor.dtype())));
    assert_eq!(
        types,
        [("bias", Dtype::F32), ("mixing", Dtype::BF16), ("table", Dtype::I8), ("table.scales", Dtype::F16)]
    );
    let signature: Value = serde_json::from_slice(&fs::read(out.path().join("signature.json"))?).unwrap();
    let functions = &signature["functions"];
    assert_eq!([&functions[0]["function"], &functions[1]["function"]], ["main", "tokens_1"]);
    assert_eq!(functions[1]["outputs"], json!([{ "name": "logits", "dtype": "f32", "shape": [1, 9] }]));

    let report = export(&graph, &[("tokens", 4), ("tokens", 1)], out.path(), false)?;
    assert_eq!(fs::read_to_string(out.path().join("model.mlir"))?.matches("dense<\"0x").count(), 4);
    assert_eq!((report.files.len(), out.path().read_dir()?.count()), (2, 2));
    Ok(())
}

#[test]
fn any_names_become_distinct_symbols() -> Result<()> {
    let (graph, mut noise, out) = (Graph::new(), Noise::new(2), tempfile::tempdir()?);
    let x = graph.input("x\"\n", DType::F32, dims!["2 × n", 3]);
    let names = ["a\"b", "a b", "a_b_1", "__metadata__"];
    graph.output("y}", names.iter().fold(x, |x, name| x.tanh() * graph.constant(noise.floats(&[3])).named(name)));
    export(&graph, &[("2 × n", 1), ("2 × n", 2)], out.path(), true)?;

    let module = fs::read_to_string(out.path().join("model.mlir"))?;
    let functions = module.lines().filter(|line| line.starts_with("func.func"));
    let symbols = BTreeSet::from_iter(functions.filter_map(|line| line.split(['@', '(']).nth(1)));
    let wanted = ["_2___n_2", "main", "weight.a_b", "weight.a_b_1", "weight.a_b_1_2", "weight.constant_3"];
    assert_eq!(symbols, wanted.into());
    Ok(())
}

#[test]
fn sizes_that_depend_on_data_are_refused_at_once() -> Result<()> {
    let (graph, folder) = (Graph::new(), tempfile::tempdir()?);
    let count = graph.input("count", DType::I64, [0; 0]);
    graph.output("range", graph.iota(count.measure("len")));
    let countdown = graph.scan(count.greater(0), &[count], "trips", 1, |x| vec![x[0].greater(1), x[0] - 1, x[0]]);
    graph.output("countdown", countdown[1]);

    let message = export(&graph, &[], &folder.path().join("out"), false).unwrap_err().to_string();
    assert!(["measure", "while"].iter().all(|op| message.contains(&format!("{op} to a size that depends on data"))));
    assert_eq!(folder.path().read_dir()?.count(), 0);
    Ok(())
}
