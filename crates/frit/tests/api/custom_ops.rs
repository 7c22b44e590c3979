//! Ops that the user registers. The register is the process's, so each test has names of its own.

use frit::{
    Attributes, CustomOp, DType, Error, ErrorKind, ExportOptions, Graph, KernelCall, Model, ModelOptions, Result,
    Session, SessionOptions, Target, Tensor, Trainer, TrainerOptions, Type, Value, dims,
};
use frit_testing::models::onnx::Onnx;

use crate::assert_fails;

fn same(name: &str) -> CustomOp {
    CustomOp::new(name, |inputs, _| Ok(inputs[..1].to_vec()))
}

fn scale(call: &mut KernelCall<'_>) -> Result<()> {
    let (x, by) = (call.input::<f32>(0)?, call.attributes().number("by")? as f32);
    call.output::<f32>(0)?.iter_mut().zip(x).for_each(|(y, x)| *y = x * by);
    Ok(())
}

fn scaled<'g>(x: &[Value<'g>], attributes: &Attributes) -> Result<Vec<Value<'g>>> {
    Ok(vec![x[0] * attributes.number("by")? as f32])
}

fn by(number: f64) -> Attributes {
    Attributes::default().with_number("by", number)
}

fn graph(build: impl for<'g> FnOnce(&'g Graph, Value<'g>) -> Value<'g>) -> Graph {
    let graph = Graph::new();
    graph.output("y", build(&graph, graph.input("x", DType::F32, dims!["n"])));
    graph
}

fn run(build: impl for<'g> FnOnce(&'g Graph, Value<'g>) -> Value<'g>) -> Result<Vec<f32>> {
    let mut session = Session::new(&graph(build), &SessionOptions::default())?;
    session.run([("x", Tensor::vector(Vec::<f32>::new()))])?;
    Ok(session.run([("x", Tensor::vector(vec![1.0f32, 2.0]))])?["y"].values()?.to_vec())
}

#[test]
fn a_kernel_and_a_decomposition_each_run_batch_and_differentiate() {
    same("runs.parts").decomposition(scaled).register().unwrap();
    let whole = same("runs.whole").kernel(scale);
    whole
        .gradient(|call| Ok(vec![Some(call.cotangents[0] * call.attributes.number("by")? as f32)]))
        .register()
        .unwrap();
    for name in ["runs.parts", "runs.whole"] {
        assert_eq!(
            run(|graph, x| graph.custom::<1>(name, &[x], by(3.0))[0] + graph.custom::<1>(name, &[x], by(4.0))[0])
                .unwrap(),
            [7.0, 14.0]
        );
        assert_eq!(
            run(|graph, x| x * graph.custom::<1>(name, &[graph.scalar(DType::F32, 2.0)], by(3.0))[0]).unwrap(),
            [6.0, 12.0]
        );
        assert_eq!(
            run(|graph, x| (graph.custom::<1>(name, &[x], by(3.0))[0] * x).sum(0).grad(&[x])[0]).unwrap(),
            [6.0, 12.0]
        );
        let mapped =
            run(|graph, x| graph.vmap(&[x], &[], |one| one[0].graph().custom::<1>(name, one, by(5.0)).into())[0]);
        assert_eq!(mapped.unwrap(), [5.0, 10.0]);

        let graph = Graph::new();
        let y = graph.custom::<1>(name, &[graph.param("w", DType::F32, dims![])], by(2.0))[0] - 6.0;
        graph.output("loss", y * y);
        let mut trainer =
            Trainer::new(&graph, [("w", Tensor::scalar(0f32))], &TrainerOptions::default().learning_rate(0.1)).unwrap();
        (0..200).for_each(|_| drop(trainer.step(frit::Tensors::new()).unwrap()));
        assert!((trainer.params().unwrap()["w"].to_f64()[0] - 3.0).abs() < 0.01);
    }
}

#[test]
fn an_op_may_have_several_results_of_other_types_and_sizes() {
    let shapes =
        |x: &[Type], _: &_| Ok(vec![Type::new(DType::F32, [&x[0].shape[0] * 2]), Type::new(DType::Bool, &x[0].shape)]);
    let op = CustomOp::new("several.results", shapes).kernel(|call| {
        let (x, twice, is_big) = (call.input::<f32>(0)?, call.output::<f32>(0)?, call.output::<bool>(1)?);
        twice.copy_from_slice(&x.repeat(2));
        is_big.iter_mut().zip(x).for_each(|(is_big, &x)| *is_big = x > 1.0);
        Ok(())
    });
    op.register().unwrap();
    let result = |index: usize| {
        run(|graph, x| graph.custom::<2>("several.results", &[x], Attributes::default())[index].cast(DType::F32))
    };
    assert_eq!((result(0).unwrap(), result(1).unwrap()), (vec![1.0, 2.0, 1.0, 2.0], vec![0.0, 1.0]));
}

#[test]
fn a_stored_op_keeps_its_attributes_and_is_refused_by_name_where_it_is_unknown() {
    same("stored.scale").kernel(scale).register().unwrap();
    let attributes = by(0.1).with_numbers("a list", [f64::INFINITY, -0.0]).with_text("mode", "a \"b\"");
    let (graph, folder) =
        (graph(|graph, x| graph.custom::<1>("stored.scale", &[x], attributes)[0]), tempfile::tempdir().unwrap());
    let (baked, text) = (folder.path().join("op.frit"), folder.path().join("op.txt"));
    frit::bake_graph(&graph, frit::Tensors::new(), &baked, &Default::default()).unwrap();
    let outputs = Model::open(&baked, &ModelOptions::default()).unwrap().run([("x", Tensor::vector(vec![10f32]))]);
    assert_eq!(outputs.unwrap()["y"].values::<f32>().unwrap(), [1.0]);

    let inspection = frit::inspect(&baked, &ModelOptions::default()).unwrap();
    let printed = inspection.graph("main").unwrap();
    assert_eq!(inspection.file.unwrap().features, ["custom_ops"]);
    assert!(
        printed.contains(r#"op=stored.scale, attributes={"a list"=[inf, -0.0], by=[0.1], mode="a \"b\""})"#),
        "{printed}"
    );
    std::fs::write(&text, printed.replace("stored.scale", "stored.lost")).unwrap();
    assert_fails(
        Model::open(&text, &ModelOptions::default()),
        ErrorKind::Unsupported,
        "custom op 'stored.lost' is not registered",
    );
}

#[test]
fn an_onnx_op_of_that_name_is_imported_and_only_a_decomposition_is_exported() {
    same("local.Whole").kernel(scale).register().unwrap();
    same("local.Parts").kernel(scale).decomposition(scaled).register().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let [whole, parts] = ["Whole", "Parts"].map(|op| {
        let model =
            Onnx::new().input("x", DType::F32, "2").nodes(&format!("y = local.{op} x")).int("by", 4).outputs("y");
        let path = folder.path().join(format!("{op}.onnx"));
        std::fs::write(&path, model.to_bytes(20)).unwrap();
        let outputs =
            Model::open(&path, &ModelOptions::default()).unwrap().run([("x", Tensor::vector(vec![1f32, 2.0]))]);
        assert_eq!(outputs.unwrap()["y"].values::<f32>().unwrap(), [4.0, 8.0]);
        [Target::StableHlo, Target::CoreMl].map(|to| {
            frit::export(&path, to, folder.path().join(format!("{op}{to:?}.mlpackage")), &ExportOptions::default())
        })
    });
    parts.into_iter().for_each(|result| drop(result.unwrap()));
    whole
        .into_iter()
        .for_each(|result| assert_fails(result, ErrorKind::Unsupported, "'local.Whole', which has no decomposition"));
}

#[test]
fn debug_finds_a_kernel_that_departs_from_its_decomposition() {
    same("debugged.scale").kernel(scale).decomposition(|x, _| Ok(vec![x[0] + 1.0])).register().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let (graph, baked) =
        (graph(|graph, x| graph.custom::<1>("debugged.scale", &[x], by(9.0))[0]), folder.path().join("op.frit"));
    frit::bake_graph(&graph, frit::Tensors::new(), &baked, &Default::default()).unwrap();
    let options = frit::DebugOptions::default().inputs([("x".to_owned(), Tensor::vector(vec![1f32, 2.0]))]);
    let fault = frit::debug(&baked, &ModelOptions::default(), &options).unwrap().fault;
    assert!(format!("{fault:?}").contains("debugged.scale"), "{fault:?}");
}

#[test]
fn mistakes_in_an_op_are_errors_that_name_it() {
    for (op, cause) in
        [(same("plain").kernel(scale), "like acme.swish"), (same("bad.empty"), "a decomposition or a kernel")]
    {
        assert_fails(op.register(), ErrorKind::Input, cause);
    }
    let refuse = |_: &[Type], _: &Attributes| Err(Error::new(ErrorKind::Graph, "it takes matrices"));
    let ops = [
        (CustomOp::new("bad.0", refuse).kernel(scale), "bad.0 of f32[n]: it takes matrices"),
        (
            CustomOp::new("bad.1", |_, _| Ok(vec![Type::new(DType::F32, ["m"])])).kernel(scale),
            "a size that no input has",
        ),
        (same("bad.2").kernel(|_| Ok(())), "bad.2: its kernel does not write result 0"),
        (same("bad.3").kernel(|call| call.output::<i32>(0).map(drop)), "takes result 0 as i32, but it is f32"),
        (same("bad.4").kernel(|call| call.attributes().number("bye").map(drop)), "did you mean 'by'"),
        (
            same("bad.5").decomposition(|x, _| Ok(vec![x[0].sum(0)])),
            "'bad.5' gives [f32[1]], but its shape function [f32[n]]",
        ),
        (
            same("bad.6").decomposition(|x, _| Ok(x[0].graph().custom::<1>("bad.6", x, by(1.0)).into())),
            "not registered before it",
        ),
        (
            same("bad.7").decomposition(|x, _| Ok(vec![x[0] * x[0].graph().param("w", DType::F32, [1])])),
            "cannot declare",
        ),
    ];
    for (index, (op, cause)) in ops.into_iter().enumerate() {
        op.register().unwrap();
        assert_fails(
            run(|graph, x| graph.custom::<1>(&format!("bad.{index}"), &[x], by(1.0))[0]),
            ErrorKind::Graph,
            cause,
        );
    }
    assert_fails(run(|graph, x| graph.custom::<2>("bad.2", &[x], by(1.0))[1]), ErrorKind::Graph, "1 results, not 2");
    assert_fails(run(|graph, _| graph.custom::<1>("bad.2", &[], by(1.0))[0]), ErrorKind::Graph, "needs an input");
    assert_fails(same("bad.0").kernel(scale).register(), ErrorKind::Input, "registered already");
    assert_fails(run(|graph, x| graph.custom::<2>("bad.lost", &[x], by(1.0))[1]), ErrorKind::Unsupported, "'bad.lost'");

    same("bad.gradient").kernel(scale).gradient(|call| Ok(vec![Some(call.inputs[0].sum(0))])).register().unwrap();
    for (name, cause) in [("bad.2", "neither a gradient nor"), ("bad.gradient", "by input 0 is f32[1], not f32[n]")] {
        assert_fails(
            run(|graph, x| graph.custom::<1>(name, &[x], by(1.0))[0].sum(0).grad(&[x])[0]),
            ErrorKind::Graph,
            cause,
        );
    }
}
