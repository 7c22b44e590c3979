use frit_ir::{DType, Dim, Function, Op, Reduction, Value, Window, dims};
use frit_testing::Noise;

use crate::{imported, weight};

fn windows(size: usize) -> [Window; 2] {
    [(); 2].map(|()| Window::new(size).padding(size / 2, size / 2))
}

/// An op on channels-last images, applied to channels-first ones.
fn wrapped<'g>(x: Value<'g>, op: impl Fn(Value<'g>) -> Value<'g>) -> Value<'g> {
    op(x.transpose([0, 2, 3, 1])).transpose([0, 3, 1, 2])
}

fn per_channel(x: Value<'_>, seed: u64) -> Value<'_> {
    weight(x.graph(), seed, &[x.dim(1).as_size().unwrap(), 1, 1])
}

fn conv(x: Value<'_>, seed: u64, size: usize, outputs: usize) -> Value<'_> {
    let weights = weight(x.graph(), seed, &[outputs, size * size * x.dim(1).as_size().unwrap()]);
    let y = wrapped(x, |x| x.conv(weights, &windows(size), 1));
    y + per_channel(y, seed + 1)
}

fn batch_norm(x: Value<'_>) -> Value<'_> {
    (x - per_channel(x, 20)) / (per_channel(x, 21).abs() + 0.1).sqrt() * per_channel(x, 22) + per_channel(x, 23)
}

/// Whether every sum with a constant adds a vector straight to a product, as fusion wants.
fn biases_touch_products(function: &Function) -> bool {
    let sums = function.nodes().iter().filter(|node| node.op.label() == "add");
    sums.filter(|node| function.constant(node.inputs[1]).is_some()).all(|node| {
        let product = &function.node(node.inputs[0]).op;
        matches!(product, Op::Conv { .. } | Op::MatMul { .. }) && function.ty(node.inputs[1]).rank() == 1
    })
}

#[test]
fn a_residual_network_transposes_only_its_input() {
    for image in [dims!["b", 3, "t", 4], dims![1, 3, 5, 4]] {
        let (function, ops) = imported(&[image], |g, x| {
            let x = batch_norm(conv(x[0], 1, 3, 4)).relu();
            let x = wrapped(x, |x| x.pool(Reduction::Max, &windows(2)));
            let x = (batch_norm(conv(x, 3, 1, 4)) + x).relu();
            let x = x * conv(x.sum(2).sum(3), 5, 1, 4).sigmoid();
            x.reshape(dims![x.dim(0), 4, x.dim(2) * x.dim(3)]).max(2).squeeze(2).linear(weight(g, 7, &[2, 4]))
        });
        let wanted =
            "transpose conv add relu pool matmul add add relu reduce reduce matmul add sigmoid mul reduce matmul";
        assert_eq!(ops, wanted);
        assert!(biases_touch_products(&function));
    }
}

#[test]
fn transposes_sink_through_slices_padding_and_gathers() {
    let (_, ops) = imported(&[dims!["b", 3, 5, 4]], |g, x| {
        let y = conv(x[0], 1, 3, 4).slice(1, 1, 2).concat(&[x[0]], 1);
        let y = y.concat(&[g.scalar(DType::F32, 0.0).broadcast(dims!["b", 5, 1, 4])], 2);
        conv(y.gather(3, g.iota(8) / 2), 3, 3, 2)
    });
    assert_eq!(ops, "transpose conv add slice transpose concat broadcast concat gather conv add transpose");
}

#[test]
fn zeros_around_an_image_become_padding_and_a_clip_starts_with_relu() {
    for (fill, wanted) in [(0.0, "conv"), (1.0, "concat concat conv")] {
        let (_, ops) = imported(&[dims![2, 3, 5, 4]], |g, x| {
            let border = |shape| g.scalar(DType::F32, fill).broadcast(shape);
            let y = conv(x[0], 1, 3, 2).maximum(0.0).minimum(0.6).concat(&[border(dims![2, 2, 5, 1])], 3);
            conv(border(dims![2, 2, 2, 5]).concat(&[y], 2), 3, 3, 2)
        });
        assert_eq!(ops, format!("transpose conv add relu min {wanted} add transpose"));
    }
}

#[test]
fn zeros_around_an_input_become_padding_too() {
    let (_, ops) = imported(&[dims!["b", 3, "t", 4]], |g, x| {
        conv(x[0].concat(&[g.scalar(DType::F32, 0.0).broadcast(dims!["b", 3, "t", 2])], 3), 1, 3, 2)
    });
    assert_eq!(ops, "transpose conv add transpose");
}

#[test]
fn patches_become_tokens_without_a_transpose() {
    let (_, ops) =
        imported(&[dims!["b", 3, "t", 4]], |_, x| conv(x[0], 1, 3, 6).reshape(dims!["b", 6, -1]).transpose([0, 2, 1]));
    assert_eq!(ops, "transpose conv add");
}

#[test]
fn a_transpose_is_not_multiplied() {
    let (_, ops) = imported(&[dims![3, 4]], |g, x| {
        g.output("sines", x[0].transpose([1, 0]).sin());
        x[0].transpose([1, 0]).cos()
    });
    assert_eq!(ops, "transpose sin cos");
}

#[test]
fn flattened_rows_leave_no_reshape_between_a_matmul_and_what_follows() {
    let (function, _) = imported(&[dims!["b", "t", 4]], |g, x| {
        let flat = x[0].reshape([-1, 4]).linear(weight(g, 1, &[4, 4])) + weight(g, 2, &[1, 4]);
        flat.reshape(x[0].shape()).gelu() + x[0]
    });
    assert!(function.nodes().iter().all(|node| node.op.label() != "reshape") && biases_touch_products(&function));
}

#[test]
fn any_run_of_reshapes_and_transposes_keeps_its_elements() {
    for seed in 0..300 {
        imported(&[dims!["b", 6, 4, "t"]], |_, x| {
            let mut noise = Noise::new(seed);
            (0..4).fold(x[0].sin(), |x, _| {
                let (mut shape, mut axes) = (vec![Dim::from(1); 2 + noise.below(4)], Vec::new());
                for factor in dims!["b", "t", 2, 2, 2, 3] {
                    let axis = noise.below(shape.len());
                    shape[axis] = &shape[axis] * factor;
                }
                let x = if noise.below(2) == 0 { x.reshape(shape) } else { x };
                (0..x.shape().len()).for_each(|axis| axes.insert(noise.below(axis + 1), axis));
                let x = x.transpose(axes);
                if noise.below(3) == 0 { x - x.max(noise.below(2) as isize) } else { x }
            })
        });
    }
}

#[test]
fn a_batch_norm_folds_into_every_tap_of_a_transposed_convolution() {
    let (_, ops) = imported(&[dims!["b", 4, 3, 3]], |g, x| {
        batch_norm(wrapped(x[0], |x| x.conv_transpose(weight(g, 1, &[9 * 6, 2]), &windows(3), 2)))
    });
    assert_eq!(ops, "transpose conv_transpose add transpose");
}

#[test]
fn factors_stay_out_of_shared_weights_and_of_values_that_are_outputs() {
    let (_, ops) = imported(&[dims!["t", 4]], |g, x| {
        let (shared, row) = (weight(g, 1, &[4, 4]), weight(g, 2, &[4]));
        let shown = ((x[0].linear(shared) + row - 1.0) * row).linear(shared).linear(weight(g, 3, &[4, 4])) + row;
        g.output("shown", shown);
        shown * row + 1.0
    });
    assert_eq!(ops, "matmul add mul matmul matmul add mul add");
}

#[test]
fn checks_that_cannot_fail_and_needless_broadcasts_and_casts_go() {
    let (_, ops) = imported(&[dims!["b", 4], dims![1, 4]], |_, x| {
        let same = x[0].conform(dims![4, "b"]).conform(dims!["b", 4]).cast(DType::F64).cast(DType::F32);
        same + x[1].stretch(dims!["b", 4]).sin()
    });
    assert_eq!(ops, "sin add");
    let (_, ops) = imported(&[dims!["b", 4]], |_, x| {
        x[0].stretch([2, 4]).conform(dims!["b", 4]).cast(DType::F16).cast(DType::F32)
    });
    assert_eq!(ops, "stretch conform cast cast");
}
