//! What the families refuse and leave out. `oracles/test_families.py` checks their arithmetic.

use frit_base::ErrorKind::{Format, Limit, Unsupported};
use frit_ir::Weight;
use frit_testing::models::Variant::{self, Experts, Gemma, Gpt2, Hybrid};
use serde_json::json;

use crate::*;

#[test]
fn settings_that_are_wrong_or_not_implemented_are_named() {
    for (variant, changes, kind, words) in [
        (Experts, json!({"num_experts_per_tok": 6}), Format, "6 of 5 experts"),
        (Experts, json!({"num_experts": 4}), Format, "gate_up_proj' has the shape [5, 128, 96]"),
        (Experts, json!({"partial_rotary_factor": 0.5}), Unsupported, "partial_rotary_factor"),
        (Hybrid, json!({"layer_types": ["mamba", "full_attention"]}), Unsupported, "layer type 'mamba'"),
        (Hybrid, json!({"layer_types": ["linear_attention"]}), Format, "'layer_types' has 1 entries"),
        (Hybrid, json!({"attn_output_gate": false}), Unsupported, "attn_output_gate"),
        (Hybrid, json!({"hidden_act": "gelu"}), Unsupported, "hidden_act"),
        (Hybrid, json!({"linear_num_key_heads": 3}), Format, "cannot share"),
        (Hybrid, json!({"linear_key_head_dim": 1 << 24}), Limit, "limit"),
        (Hybrid, json!({"partial_rotary_factor": 0.1}), Format, "cannot rotate"),
        (Hybrid, json!({"partial_rotary_factor": 1e30}), Format, "cannot rotate"),
        (Gemma, json!({"attn_logit_softcapping": 50.0}), Unsupported, "attn_logit_softcapping"),
        (Gemma, json!({"use_bidirectional_attention": true}), Unsupported, "use_bidirectional_attention"),
        (Gemma, json!({"hidden_activation": "relu"}), Unsupported, "hidden_activation"),
        (Gemma, json!({"rope_parameters": {"sliding_attention": {"rope_type": "dynamic"}}}), Unsupported, "'dynamic'"),
        (Gpt2, json!({"scale_attn_by_inverse_layer_idx": true}), Unsupported, "scale_attn_by_inverse_layer_idx"),
        (Gpt2, json!({"scale_attn_weights": false}), Unsupported, "scale_attn_weights"),
        (Gpt2, json!({"n_positions": 401}), Format, "'wpe.weight' has the shape [400, 96]"),
    ] {
        assert_refused(import_checkpoint(&changed(variant.config(), changes), &variant.parameters()), kind, words);
    }
}

#[test]
fn a_missing_expert_and_an_unused_fused_bias_are_named() {
    let mut parameters = Experts.parameters();
    parameters.remove("model.layers.1.mlp.experts.3.down_proj.weight");
    assert_refused(import_checkpoint(&Experts.config(), &parameters), Format, "experts.3.down_proj.weight' is missing");

    let mut parameters = Hybrid.parameters();
    let bias = Gpt2.parameters()["h.0.mlp.c_fc.bias"].clone();
    parameters.insert("model.layers.1.self_attn.q_proj.bias".into(), bias);
    assert_refused(import_checkpoint(&Hybrid.config(), &parameters), Unsupported, "_proj.bias'");
}

#[test]
fn fused_and_stacked_weights_stay_packed_and_are_stored_once() {
    for variant in Variant::ALL {
        let (parameters, package) = (variant.parameters(), import_checkpoint(&variant.config(), &variant.parameters()));
        let weights = package.unwrap().weights;
        let count: usize = weights.values().map(|weight| weight.shape().iter().product::<usize>()).sum();
        assert_eq!(count, parameters.values().map(|parameter| parameter.values.len()).sum::<usize>());
        for (name, weight) in weights.iter().filter(|(name, _)| !name.contains("conv1d")) {
            assert_eq!(matches!(weight, Weight::Packed(_)), weight.shape().len() > 1, "{name}");
        }
    }
}

#[test]
fn saved_masks_and_layers_that_only_draft_are_left_out() {
    for (variant, spare) in [(Gpt2, "h.0.attn.bias"), (Hybrid, "mtp.fc.weight")] {
        let mut parameters = variant.parameters();
        parameters.insert(spare.into(), parameters.values().next().unwrap().clone());
        assert!(!import_checkpoint(&variant.config(), &parameters).unwrap().weights.contains_key(spare));
    }
    let weights = import_bytes(&gguf_with(json!({"llama.nextn_predict_layers": 1})).to_bytes()).unwrap().weights;
    assert!(weights.contains_key("blk.0.attn_q.weight") && !weights.contains_key("blk.1.attn_q.weight"));
}
