//! The ops that move windows over channels-last images.

use frit_base::{Result, ensure};

use super::{axes, expect, numeric};
use crate::{Dim, Type, Window};

/// The decompositions have two axes for each spatial one.
const MAX_SPATIAL_AXES: usize = 6;

pub(super) fn conv(x: &Type, weights: &Type, windows: &[Window], groups: usize) -> Result<Type> {
    let (channels, [outputs, _]) = (channels(x, windows)?, axes("the weights", weights)?);
    let inputs = share(channels, groups, "channels")?;
    share(outputs, groups, "outputs")?;
    expect("the weights", weights, x.with_shape([outputs, &(taps(windows) * inputs)]))?;
    Ok(image(x, windows, Window::places, outputs))
}

pub(super) fn conv_transpose(x: &Type, weights: &Type, windows: &[Window], groups: usize) -> Result<Type> {
    let (channels, [rows, _]) = (channels(x, windows)?, axes("the weights", weights)?);
    let (inputs, outputs) = (share(channels, groups, "channels")?, rows / taps(windows));
    share(&outputs, groups, "outputs")?;
    expect("the weights", weights, x.with_shape([taps(windows) * &outputs, inputs]))?;
    Ok(image(x, windows, Window::spread, &outputs))
}

pub(super) fn pool(x: &Type, windows: &[Window]) -> Result<Type> {
    Ok(image(x, windows, Window::places, channels(x, windows)?))
}

/// The channels of an image that suits the windows.
fn channels<'a>(x: &'a Type, windows: &[Window]) -> Result<&'a Dim> {
    let count = windows.len();
    ensure!((1..=MAX_SPATIAL_AXES).contains(&count), Graph, "it needs 1 to {MAX_SPATIAL_AXES} windows, not {count}");
    ensure!(x.rank() == count + 2, Graph, "x must have {} axes for {count} windows", count + 2);
    let sound = |window: &Window| ![window.size, window.stride, window.dilation].contains(&0);
    ensure!(windows.iter().all(sound), Graph, "a window's size, stride and dilation must be at least 1");
    numeric(x).map(|()| &x.shape[count + 1])
}

/// One group's share of `count`.
fn share(count: &Dim, groups: usize, what: &str) -> Result<Dim> {
    ensure!((count % groups).as_number() == Some(0), Graph, "{count} {what} do not make {groups} groups");
    Ok(count / groups)
}

fn taps(windows: &[Window]) -> Dim {
    windows.iter().fold(1.into(), |taps, window| taps * window.size)
}

fn image(x: &Type, windows: &[Window], size: fn(&Window, &Dim) -> Dim, channels: &Dim) -> Type {
    let space = windows.iter().zip(&x.shape[1..]).map(|(window, len)| size(window, len));
    x.with_shape([x.shape[0].clone()].into_iter().chain(space).chain([channels.clone()]))
}
