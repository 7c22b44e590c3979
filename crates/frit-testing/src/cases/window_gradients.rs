//! What training a convolutional network takes: the gradients of windows, and selects among arithmetic.

use frit_ir::{DType, Reduction, Tensor, Window};

use super::Case;
use crate::Noise;

pub(super) fn cases() -> Vec<Case> {
    let noise = &mut Noise::new(12);
    let window = |size, before: i64, after: i64| Window::new(size).padding(before, after);
    // An image, its windows, and the outputs and groups. The first three are cut into slabs, bands and chunks.
    let layers = [
        (vec![2, 290, 16], vec![window(2, 1, 0)], 3, 1),
        (vec![1, 19, 14, 18], vec![window(3, 1, 1), window(2, 0, 0)], 18, 18),
        (vec![2, 4, 5, 33], vec![window(3, 0, 0); 2], 16, 1),
        (vec![2, 9, 11, 1], vec![window(5, -1, 3).stride(2); 2], 17, 1),
        (vec![1, 3, 4, 5, 4], vec![window(2, 1, 0), window(1, 0, 0).stride(2), window(2, 0, 2).dilation(2)], 6, 2),
    ];
    let mut cases = Vec::new();
    for (image, windows, outputs, groups) in &layers {
        let (taps, channels) = (windows.iter().map(|window| window.size).product::<usize>(), image[image.len() - 1]);
        let shapes = [&image[..], &[*outputs, taps * channels / groups], &[taps * channels, outputs / groups]];
        let inputs = shapes.map(|shape| noise.floats(shape)).to_vec();
        cases.push(Case::new(format!("conv of {image:?} and back"), inputs, |_, x| {
            let y = x[0].conv(x[1], windows, *groups);
            vec![y, y.conv_transpose(x[2], windows, *groups)]
        }));
        cases.push(Case::new(format!("pools of {image:?} with ties"), vec![few_valued(noise, image)], |_, x| {
            [Reduction::Sum, Reduction::Max].map(|kind| x[0].pool(kind, windows)).to_vec()
        }));
    }
    let runs = [[2, 5, 2], [0, 4, 2]].map(|shape| vec![noise.floats(&shape), noise.floats(&[3, 4])]);
    cases.push(Case::with_runs("conv of any batch", runs.to_vec(), |_, x| vec![x[0].conv(x[1], &[Window::new(2)], 1)]));
    cases.into_iter().map(Case::gradient).chain([selects(noise)]).collect()
}

fn few_valued(noise: &mut Noise, shape: &[usize]) -> Tensor {
    Tensor::from_f64(DType::F32, shape, noise.floats(shape).to_f64().into_iter().map(|x| (x * 2.0).round()))
}

/// Conditions that are computed beside the select, that are broadcast, and that are one for all.
fn selects(noise: &mut Noise) -> Case {
    let special = Tensor::vector(vec![f32::NAN, f32::INFINITY, -0.0, 1.0, -1.0]);
    let run = |flag: f32| vec![few_valued(noise, &[211, 5]), special.clone(), Tensor::scalar(flag)];
    Case::with_runs("selects in formulas", [-1.0, 1.0].map(run).to_vec(), |_, x| {
        let (x, row, flag) = (x[0], x[1], x[2].greater(0.0));
        let ladder = (0..9).fold(x, |y, step| x.equal(step - 4).select(row, y));
        vec![
            x.greater(row).select(x * 2.0, 0.0) + x.less_equal(row).select(1.0, x),
            row.less(0.5).select(x + row, -x),
            flag.select(x * row, 0.0) - flag.select(3.0, x),
            ladder,
        ]
    })
}
