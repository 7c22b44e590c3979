//! The GPU backend against the reference interpreter on each device, and its bookkeeping on none.
//!
//! `FRIT_CASE=text` narrows a suite to the cases whose name contains it.

mod banks;
#[cfg(feature = "cuda")]
mod cuda;
mod drivers;
mod errors;
mod general;
mod matmul;
#[cfg(feature = "cuda")]
mod nvrtc;
mod recording;
mod sequence;
#[cfg(feature = "cuda")]
mod shim;
mod suites;
mod watch;

/// Declares the suites for the device that `$open` gives.
macro_rules! on_every_device {
    ($open:expr, $needs:literal) => {
        $crate::on_every_device! {
            $open, $needs;
            drivers::work_takes_effect_in_order_on_any_thread,
            drivers::long_grids_and_transfers_are_whole,
            drivers::misuse_is_an_error_that_leaves_the_device_working,
            drivers::teams_add_up_and_keep_what_is_not_finite,
            suites::op_cases_agree_with_the_interpreter,
            suites::op_cases_agree_without_subgroups,
            suites::op_cases_are_split_or_refused_in_tiny_bindings,
            suites::random_graphs_agree_with_the_interpreter,
            suites::tiny_decoders_agree_with_the_interpreter,
            suites::a_token_is_one_upload_and_one_batch,
            suites::a_narrowed_output_reads_only_the_largest,
            suites::kernels_and_the_host_take_turns,
            suites::a_replaced_function_keeps_the_state,
            general::functions_are_accurate_over_their_range,
            general::powers_and_remainders_have_their_special_cases,
            general::casts_round_to_even_and_saturate,
            general::long_axes_agree_with_the_interpreter,
            general::the_largest_of_a_vocabulary_put_nan_first_and_ties_in_order,
            sequence::forks_share_memory_until_they_write,
            sequence::saved_states_pass_between_the_device_and_the_cpu,
            sequence::caches_round_as_the_cpu_does,
            sequence::long_contexts_are_split,
            sequence::a_context_outlasts_the_loops_of_software_vulkan,
            sequence::wide_heads_agree_with_the_cpu,
            sequence::a_long_prompt_passes_through_a_recurrent_state,
            sequence::the_delta_rule_makes_do_with_six_buffers,
            sequence::a_nan_spoils_only_the_queries_that_see_it,
            banks::states_span_bindings,
            banks::attention_spans_bindings,
            banks::a_step_that_does_not_fit_leaves_the_state_as_it_was,
            suites::large_values_stay_on_the_device_through_a_loop,
            suites::a_batch_may_outgrow_its_first_buffer_of_words,
            matmul::long_rows_are_split_to_fill_a_large_card,
            matmul::projections_span_tiles_shards_and_bindings,
            matmul::experts_span_shards,
            matmul::gates_that_round_agree_with_the_interpreter,
            matmul::every_tile_agrees_with_the_interpreter,
            matmul::products_of_computed_values_span_bindings,
            matmul::convolutions_span_bindings,
            matmul::activations_are_rounded_to_the_bit,
            errors::what_the_interpreter_refuses_is_an_error,
            errors::a_failure_does_not_outlast_its_run,
            errors::rounding_to_int8_does_not_hide_a_nan,
        }
    };
    ($open:expr, $needs:literal; $($module:ident::$suite:ident,)*) => {$(
        #[test]
        #[ignore = $needs]
        fn $suite() {
            $crate::$module::$suite(|| $open);
        }
    )*};
}
use on_every_device;

#[cfg(feature = "wgpu")]
mod wgpu {
    crate::on_every_device!(frit_gpu::wgpu::open(None).unwrap(), "needs a Vulkan, Metal or Direct3D device");
}
