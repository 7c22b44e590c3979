//! Convolutions and pools.

use frit_ir::{DType, Dim, Reduction, Window};

use super::Case;
use crate::Noise;

fn window(size: usize, stride: usize, dilation: usize, before: i64, after: i64) -> Window {
    Window::new(size).stride(stride).dilation(dilation).padding(before, after)
}

/// An image, the windows over it, and a convolution's outputs and groups.
type Layer = (Vec<usize>, Vec<Window>, usize, usize);

/// Layers that are tried as convolutions, as transposed ones and as pools.
fn layers() -> Vec<Layer> {
    vec![
        (vec![2, 19, 5], vec![window(3, 1, 1, 1, 1)], 7, 1),
        (vec![1, 23, 6], vec![window(4, 3, 2, 3, 0)], 18, 3),
        (vec![1, 12, 11, 3], vec![window(7, 2, 1, 3, 3); 2], 20, 1),
        (vec![2, 7, 9, 8], vec![window(2, 2, 1, 0, 1), window(3, 1, 2, 2, 1)], 6, 2),
        (vec![2, 5, 6, 19], vec![window(1, 1, 1, 0, 0); 2], 33, 1),
        (vec![1, 7, 7, 17], vec![window(1, 2, 1, 0, 0); 2], 16, 1),
        (vec![1, 8, 12, 3], vec![window(4, 4, 1, 0, 0); 2], 9, 1),
        (vec![2, 6, 7, 21], vec![window(3, 1, 1, 1, 1); 2], 21, 21),
        (vec![1, 9, 8, 16], vec![window(5, 2, 1, 2, 1); 2], 32, 16),
        (vec![1, 4, 5, 6, 4], vec![window(2, 1, 1, 1, 0), window(3, 2, 1, 1, 1), window(2, 2, 2, 0, 2)], 6, 2),
    ]
}

pub(super) fn cases() -> Vec<Case> {
    let (noise, mut cases) = (&mut Noise::new(8), Vec::new());
    for layer in layers() {
        cases.extend([conv(noise, &layer), conv_transpose(noise, &layer), pool(noise, &layer)]);
    }
    let wide = [
        (vec![1, 7, 10, 32], vec![window(3, 1, 1, 1, 1); 2], 32, 1),
        (vec![2, 5, 6, 35], vec![window(3, 1, 1, 0, 0), window(3, 1, 1, 2, 1)], 41, 1),
        (vec![2, 275, 3], vec![window(5, 1, 2, 4, 4)], 70, 1),
        (vec![1, 401, 9], vec![window(3, 2, 1, 1, 0)], 1, 1),
        (vec![1, 90, 40], vec![window(7, 3, 3, 20, 2)], 17, 1),
        (vec![1, 13, 9, 48], vec![window(3, 1, 1, 1, 1); 2], 33, 1),
    ];
    cases.extend(wide.iter().map(|layer| conv(noise, layer)));
    cases.push(conv_transpose(noise, &(vec![1, 3, 4, 5], vec![window(3, 2, 1, 1, -2), window(2, 3, 1, 0, -1)], 4, 1)));
    cases.push(any_size(noise));
    cases
}

fn taps(windows: &[Window]) -> usize {
    windows.iter().map(|window| window.size).product()
}

/// With constant weights, alone and before what follows in a residual network; and with weights that are an input.
fn conv(noise: &mut Noise, (image, windows, outputs, groups): &Layer) -> Case {
    let shape = [*outputs, taps(windows) * image[image.len() - 1] / groups];
    let space = windows.iter().zip(&image[1..]).filter_map(|(window, &len)| window.places(&len.into()).as_size());
    let result: Vec<usize> = [image[0]].into_iter().chain(space).chain([*outputs]).collect();
    let inputs = vec![noise.floats(image), noise.floats(&result), noise.floats(&shape)];
    Case::new(format!("conv of {image:?} to {outputs}"), inputs, |g, x| {
        let bias = g.constant(noise.floats(&[*outputs]));
        let [a, b, c] = [(); 3].map(|()| x[0].conv(g.constant(noise.floats(&shape)), windows, *groups));
        vec![a, (b + bias).relu(), (c + bias + x[1]).relu(), x[0].conv(x[2], windows, *groups)]
    })
}

fn conv_transpose(noise: &mut Noise, (image, windows, outputs, groups): &Layer) -> Case {
    let shape = [taps(windows) * outputs, image[image.len() - 1] / groups];
    let inputs = vec![noise.floats(image), noise.floats(&shape)];
    Case::new(format!("transposed conv of {image:?} to {outputs}"), inputs, |g, x| {
        let [weights, bias] = [&shape[..], &[*outputs]].map(|shape| g.constant(noise.floats(shape)));
        let [fixed, given] = [weights, x[1]].map(|weights| x[0].conv_transpose(weights, windows, *groups));
        vec![(fixed + bias).relu(), given]
    })
}

fn pool(noise: &mut Noise, (image, windows, ..): &Layer) -> Case {
    let inputs = vec![noise.between(DType::F32, image, -2.0, 1.0), noise.between(DType::I8, image, -99.0, 9.0)];
    Case::new(format!("pool of {image:?}"), inputs, |_, x| {
        x.iter().flat_map(|x| [Reduction::Sum, Reduction::Max].map(|kind| x.pool(kind, windows))).collect()
    })
}

/// One program for images of any size, with the padding that keeps half of it.
fn any_size(noise: &mut Noise) -> Case {
    let runs = [[1, 9, 6, 4], [2, 4, 7, 4], [0, 3, 3, 4]].map(|shape| vec![noise.floats(&shape)]);
    Case::with_runs("windows of any size", runs.to_vec(), |g, x| {
        let halving = |len: Dim| Window::new(3).stride(2).padding(len % 2, 1);
        let (windows, weights) = ([1, 2].map(|axis| halving(x[0].dim(axis))), g.constant(noise.floats(&[9, 36])));
        let half = x[0].conv(weights, &windows, 1);
        vec![half, half.conv_transpose(weights.reshape([36, 9]), &windows, 1), x[0].pool(Reduction::Max, &windows)]
    })
}
