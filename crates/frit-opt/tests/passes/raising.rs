use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use frit_ir::{DType, Dim, Graph, Op, Value, dims};

use crate::{imported, weight};

type Formula = for<'g> fn(Value<'g>) -> Value<'g>;

fn ops(formula: Formula) -> String {
    imported(&[dims!["b", "t", 6]], |_, x| formula(x[0])).1
}

fn row(x: Value<'_>, seed: u64) -> Value<'_> {
    weight(x.graph(), seed, &[6])
}

fn standardized(x: Value<'_>) -> Value<'_> {
    let centred = x - x.mean(-1);
    centred / (centred.pow(2.0).mean(-1) + 0.01).sqrt()
}

#[test]
fn formulas_are_found_in_any_order() {
    let formulas: [(Formula, &str); 15] = [
        (|x| x * ((x / SQRT_2).erf() + 1.0) * 0.5, "gelu"),
        (|x| (1.0 + (FRAC_1_SQRT_2 * x).erf()) * (x / 2.0), "gelu"),
        (|x| (0.5 + 0.5 * (x / SQRT_2).erf()) * x, "gelu"),
        (|x| 3.0 * x * (0.5 * ((3.0 * x / SQRT_2).erf() + 1.0)), "mul gelu"),
        (|x| 0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044715 * x.pow(3.0))).tanh()), "gelu_tanh"),
        (|x| 0.5 * x * (1.0 + (x * 0.797_884_6 * (1.0 + 0.044715 * x * x)).tanh()), "gelu_tanh"),
        (|x| x / (1.0 + (-x).exp()), "silu"),
        (|x| (x - x.max(-1)).exp() / (x - x.max(-1)).exp().sum(-1), "softmax"),
        (|x| x.exp() * (1.0 / x.exp().sum(-1)), "softmax"),
        (|x| row(x, 1) * (x * (1.0 / (x.pow(2.0).mean(-1) + 0.01).sqrt())), "rms_norm"),
        (|x| x * (0.01 + (x * x).mean(-1)).pow(-0.5), "rms_norm"),
        (standardized, "layer_norm"),
        (|x| row(x, 2) + standardized(x) * row(x, 1).unsqueeze(0), "layer_norm"),
        (|x| (standardized(x) + row(x, 2)) * row(x, 1), "layer_norm mul"),
        (|x| standardized(x) * row(x, 1) * row(x, 2), "layer_norm mul"),
    ];
    for (index, (formula, wanted)) in formulas.into_iter().enumerate() {
        assert_eq!(ops(formula), wanted, "formula {index}");
    }
}

#[test]
fn near_misses_are_left_alone() {
    let formulas: [(Formula, &str); 5] = [
        (|x| x * ((x / 1.41).erf() + 1.0) * 0.5, "div erf add mul mul"),
        (|x| x * ((x.sin() / SQRT_2).erf() + 1.0) * 0.5, "sin div erf add mul mul"),
        (|x| x.exp() / x.exp().sum(1), "exp reduce div"),
        (|x| x / ((x * x).sum(-1) / 5.0 + 0.01).sqrt(), "mul reduce div add sqrt div"),
        (|x| x / ((x * x).mean(-1) + row(x, 1).abs()).sqrt(), "mul reduce div add sqrt div"),
    ];
    for (formula, wanted) in formulas {
        assert_eq!(ops(formula), wanted);
    }
}

#[test]
fn an_inner_value_that_is_an_output_stays_right() {
    let shown = |x: Value<'_>| {
        x.graph().output("centred", x - x.mean(-1));
        x.graph().output("plain", standardized(x));
    };
    let (_, ops) = imported(&[dims!["t", 6]], |_, x| {
        shown(x[0]);
        standardized(x[0]) * row(x[0], 1)
    });
    assert_eq!(ops, "reduce div sub layer_norm layer_norm");
}

/// One layer of three heads. `weigh` gets queries `[b, 3, t, 4]`, keys `[b, 3, 4, t]` and a mask `[b, 1, 1, t]`.
/// It gives the ops between the projections, and the shape of the bias.
fn layer(batch: Dim, weigh: for<'g> fn(Value<'g>, Value<'g>, Value<'g>) -> Value<'g>) -> (String, Option<Vec<Dim>>) {
    let (function, ops) = imported(&[dims![&batch, "t", 12], dims![&batch, 1, 1, "t"]], |g: &Graph, x| {
        let project = |seed| x[0].linear(weight(g, seed, &[12, 12])).reshape(dims![&batch, "t", 3, 4]);
        let [q, k, v] = [1, 2, 3].map(project).map(|x| x.transpose([0, 2, 1, 3]));
        let k = k.reshape(dims![-1, "t", 4]).transpose([0, 2, 1]).reshape(dims![&batch, 3, 4, "t"]);
        let weights = weigh(q, k, x[1]);
        let v = v.reshape([&weights.shape()[..weights.shape().len() - 1], &dims![4]].concat());
        let mixed = weights.matmul(v).reshape(dims![&batch, 3, "t", 4]).transpose([0, 2, 1, 3]);
        mixed.reshape(dims![&batch, "t", 12]).linear(weight(g, 4, &[12, 12]))
    });
    let attention = function.nodes().iter().find(|node| matches!(node.op, Op::Attention { .. }));
    let bias = attention.and_then(|node| node.inputs.get(5)).map(|&bias| function.ty(bias).shape.clone());
    (ops.trim_start_matches("matmul ").trim_end_matches(" matmul").into(), bias)
}

fn guarded(x: Value<'_>) -> Value<'_> {
    (!x.equal(x)).select(0.0, x)
}

#[test]
fn only_reshapes_stand_between_attention_and_its_projections() {
    for batch in [Dim::from("b"), Dim::from(1)] {
        let bias = Some(dims![&batch, 1, 1, "t"]);
        assert_eq!(layer(batch.clone(), |q, k, _| guarded((q * 0.3).matmul(k).softmax())), ("attention".into(), None));
        let added = layer(batch.clone(), |q, k, mask| (mask + q.matmul(k) / 2.0).softmax());
        assert_eq!(added, ("attention".into(), bias.clone()));

        let rooted = layer(batch.clone(), |q, k, mask| {
            let root = (1.0 / q.graph().size(q.dim(3)).cast(DType::F32).sqrt()).sqrt();
            let seen = mask.less(0.0).broadcast(dims![q.dim(0), 1, "t", "t"]);
            guarded(((q * root).matmul(k * root) + seen.select(0.0, f32::MIN)).softmax())
        });
        assert_eq!(rooted, ("less select attention".into(), bias.clone()));

        let selected = layer(batch.clone(), |q, k, mask| mask.less(0.0).select(-1e9, q.matmul(k) + mask).softmax());
        assert_eq!(selected, ("less select attention".into(), bias.clone()));

        let stacked = layer(batch, |q, k, mask| {
            let scores = q.reshape(dims![-1, "t", 4]).matmul(k.reshape(dims![-1, 4, "t"]));
            (scores.reshape(dims![-1, 3, "t", "t"]) + mask).reshape(scores.shape()).softmax()
        });
        assert_eq!(stacked, ("attention".into(), bias));
    }
}

#[test]
fn a_guarded_query_that_sees_no_key_gives_zeros() {
    let (ops, _) = layer("b".into(), |q, k, _| {
        let places = q.graph().iota("t");
        guarded(places.less(places.unsqueeze(1)).select(q.matmul(k), f32::NEG_INFINITY).softmax())
    });
    assert_eq!(ops, "less select attention reduce equal select");
}

#[test]
fn masks_that_no_bias_can_stand_for_are_left_alone() {
    let mild = layer("b".into(), |q, k, mask| mask.less(0.0).select(q.matmul(k), -1.0).softmax());
    let scaled = layer("b".into(), |q, k, mask| ((q.matmul(k) + mask) * 0.5).softmax());
    assert!(mild.0.contains("softmax") && scaled.0.contains("softmax"));
}

#[test]
fn attention_across_sequences_keeps_weights_that_are_an_output() {
    let (_, ops) = imported(&[dims!["b", "t", 4], dims!["b", 7, 4], dims!["b", 7, 3], dims!["b", 1, 7]], |g, x| {
        let weights = (x[0].linear(x[1]) + x[3]).softmax();
        g.output("weights", weights);
        weights.matmul(x[2])
    });
    assert_eq!(ops, "matmul add softmax attention");
}
