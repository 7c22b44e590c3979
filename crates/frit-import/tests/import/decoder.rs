use frit_ir::{Op, Weight};
use frit_package::Entry;
use frit_quant::Format;
use frit_testing::models::Parameter;
use serde_json::json;

use crate::*;

/// The last token's logits by the textbook, in loops over `f64`.
fn textbook(model: &Llama) -> Vec<f64> {
    let (parameters, dim) = (model.parameters(), model.head_dim);
    let get = |name: String| {
        parameters.get(&name).map(|it| it.values.iter().map(|&value| f64::from(value)).collect::<Vec<_>>())
    };
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let add = |a: &[f64], b: Vec<f64>| a.iter().zip(b).map(|(a, b)| a + b).collect::<Vec<_>>();
    let linear = |x: &[f64], name: &str| {
        let y: Vec<_> = get(format!("{name}.weight")).unwrap().chunks(x.len()).map(|row| dot(row, x)).collect();
        get(format!("{name}.bias")).map_or(y.clone(), |bias| add(&y, bias))
    };
    let norm = |x: &[f64], name: &str| {
        let root = (dot(x, x) / x.len() as f64 + Llama::EPSILON).sqrt();
        x.iter().zip(get(format!("{name}.weight")).unwrap()).map(|(x, gain)| x / root * gain).collect::<Vec<_>>()
    };
    let rotate = |mut x: Vec<f64>, position: usize| {
        for (head, i) in (0..x.len()).step_by(dim).flat_map(|head| (0..dim / 2).map(move |i| (head, i))) {
            let (sin, cos) = (position as f64 / Llama::ROPE_THETA.powf(2.0 * i as f64 / dim as f64)).sin_cos();
            let (a, b) = (head + i, head + i + dim / 2);
            (x[a], x[b]) = (x[a] * cos - x[b] * sin, x[b] * cos + x[a] * sin);
        }
        x
    };
    let table = get("model.embed_tokens.weight".into()).unwrap();
    let mut stream = TOKENS.map(|token| table[token as usize * model.width..][..model.width].to_vec());
    for layer in 0..model.layers {
        let name = |part: &str| format!("model.layers.{layer}.{part}");
        let mut cache = Vec::new();
        for (position, x) in stream.iter_mut().enumerate() {
            let h = norm(x, &name("input_layernorm"));
            let [q, k, v] = ["q", "k", "v"].map(|part| linear(&h, &name(&format!("self_attn.{part}_proj"))));
            cache.push((rotate(k, position), v));
            let seen = &cache[cache.len().saturating_sub(model.window.unwrap_or(usize::MAX))..];
            let mut mixed = Vec::new();
            for (head, q) in rotate(q, position).chunks(dim).enumerate() {
                let group = head / (model.heads / model.kv_heads) * dim;
                let weights: Vec<_> =
                    seen.iter().map(|(k, _)| (dot(q, &k[group..]) / (dim as f64).sqrt()).exp()).collect();
                let column = |i| seen.iter().map(|(_, v)| v[group + i]).collect::<Vec<_>>();
                mixed.extend((0..dim).map(|i| dot(&weights, &column(i)) / weights.iter().sum::<f64>()));
            }
            *x = add(x, linear(&mixed, &name("self_attn.o_proj")));
            let h = norm(x, &name("post_attention_layernorm"));
            let (gate, up) = (linear(&h, &name("mlp.gate_proj")), linear(&h, &name("mlp.up_proj")));
            let inner: Vec<_> = gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
            *x = add(x, linear(&inner, &name("mlp.down_proj")));
        }
    }
    linear(&norm(&stream[TOKENS.len() - 1], "model.norm"), if model.tied { "model.embed_tokens" } else { "lm_head" })
}

#[test]
fn checkpoint_and_gguf_both_compute_the_textbook_model() {
    let plain = Llama::default();
    let odd = Llama { width: 50, mlp_width: 70, heads: 3, kv_heads: 3, head_dim: 10, layers: 1, ..plain };
    for model in [plain, odd, Llama { tied: true, biases: true, window: Some(3), ..plain }] {
        for package in [import_checkpoint(&model.config(), &model.parameters()), import_bytes(&model.gguf().to_bytes())]
        {
            let error = distance(&logits(&package), &textbook(&model));
            assert!(error < 1e-5, "{model:?}: {error}");
            assert_eq!(
                package.unwrap().entries["generate"],
                Entry::Generate { function: "step".into(), context: 1024 }
            );
        }
    }
}

#[test]
fn the_last_projections_run_only_on_the_wanted_rows() {
    let package = import_bytes(&Llama::default().gguf().to_bytes()).unwrap();
    let all = logits_of(&package, &[0, 1, 2, 3, 4, 5]);
    let all: Vec<_> = all.chunks(Llama::VOCAB).collect();
    assert_eq!(logits_of(&package, &[4, 1]), [all[4], all[1]].concat());

    let nodes = package.function("step").unwrap().nodes().iter();
    let narrowed =
        nodes.filter(|node| matches!(node.op, Op::MatMul { .. }) && node.types[0].shape[0] == "wanted".into());
    let names: Vec<_> = narrowed.filter_map(|node| node.name.as_deref()).collect();
    assert_eq!(names, ["blk.1.attn_output", "blk.1.ffn_gate", "blk.1.ffn_up", "blk.1.ffn_down", "output"]);
}

#[test]
fn weights_keep_their_encoding_and_only_integers_meet_int8() {
    let model = Llama::default();
    for (format, tolerance) in [(Format::F16, 2e-3), (Format::BF16, 2e-2), (Format::Q8_0, 4e-2)] {
        let package = import_bytes(&Gguf { format, ..model.gguf() }.to_bytes());
        let error = distance(&logits(&package), &textbook(&model));
        assert!(error < tolerance, "{format}: {error}");
        let package = package.unwrap();
        assert!(matches!(&package.weights["output.weight"], Weight::Packed(packed) if *packed.format() == format));
        let expected = Op::MatMul { transposed: true, int8: format == Format::Q8_0 };
        assert_eq!(package.function("step").unwrap().nodes().iter().filter(|node| node.op == expected).count(), 15);
    }
}

#[test]
fn rope_scaling_is_the_same_in_every_layout() {
    let model = Llama::default();
    let checkpoint = |changes| logits(&import_checkpoint(&changed(model.config(), changes), &model.parameters()));
    let with_divisors = |divisor: &dyn Fn(f64) -> f64| {
        let wavelength = |pair| std::f64::consts::TAU * Llama::ROPE_THETA.powf(f64::from(pair) / 16.0);
        let (mut gguf, values) = (model.gguf(), (0..16).map(|pair| divisor(wavelength(pair)) as f32).collect());
        gguf.tensors.insert("rope_freqs.weight".into(), Parameter { shape: vec![16], values });
        logits(&import_bytes(&gguf.to_bytes()))
    };
    let linear = json!({"type": "linear", "factor": 4.0});
    let llama3 = json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    });
    let llama3_divisor = |wavelength: f64| match (64.0 / wavelength - 1.0) / 3.0 {
        _ if wavelength < 16.0 => 1.0,
        _ if wavelength > 64.0 => 8.0,
        smooth => 1.0 / ((1.0 - smooth) / 8.0 + smooth),
    };
    for (scaling, expected) in [(linear, with_divisors(&|_| 4.0)), (llama3, with_divisors(&llama3_divisor))] {
        assert!(distance(&textbook(&model), &expected) > 1e-2);
        let parameters = changed(scaling.clone(), json!({"rope_theta": Llama::ROPE_THETA}));
        assert!(distance(&checkpoint(json!({"rope_scaling": scaling})), &expected) < 1e-5);
        assert!(distance(&checkpoint(json!({"rope_theta": null, "rope_parameters": parameters})), &expected) < 1e-5);
    }
    let gguf = gguf_with(json!({"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 4.0}));
    assert!(distance(&logits(&import_bytes(&gguf.to_bytes())), &with_divisors(&|_| 4.0)) < 1e-5);
}
