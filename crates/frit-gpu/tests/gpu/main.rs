//! The GPU backend against the reference interpreter on each device, and its bookkeeping on none.
//!
//! `FRIT_CASE=text` narrows a suite to the cases whose name contains it.

#[cfg(feature = "cuda")]
mod cuda;
mod errors;
mod recording;
mod suites;
mod watch;

/// Declares the suites for the device that `$open` gives.
macro_rules! on_every_device {
    ($open:expr, $needs:literal) => {
        $crate::on_every_device! {
            $open, $needs;
            suites::op_cases_agree_with_the_interpreter,
            suites::op_cases_agree_without_subgroups,
            suites::op_cases_are_split_or_refused_in_tiny_bindings,
            suites::random_graphs_agree_with_the_interpreter,
            suites::tiny_decoders_agree_with_the_interpreter,
            suites::a_token_is_one_upload_and_one_batch,
            suites::a_narrowed_output_reads_only_the_largest,
            suites::kernels_and_the_host_take_turns,
            suites::a_replaced_function_keeps_the_state,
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
