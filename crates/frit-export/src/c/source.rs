//! The `.c` file: the kernels that are used, the constants of each layer, and the calls.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::Model;
use super::arena::Place;
use super::geometry::{Axis, Filter, Lanes};
use super::interface::{ARGMAX_PROTOTYPE, Buffer, Interface, OPENING, escaped};
use super::layer::Ending;
use super::numbers::{Range, Ratio};
use super::step::{Kernel, Step};

/// Each file, after those that it needs, with the kernels that need it.
const FILES: [(&str, &[&str]); 9] = [
    (include_str!("kernels/requantize.c"), &["conv", "dense", "pool", "add"]),
    (include_str!("kernels/axis.c"), &["conv", "pool"]),
    (include_str!("kernels/dot.c"), &["conv", "dense"]),
    (include_str!("kernels/conv.c"), &["conv"]),
    (include_str!("kernels/dense.c"), &["dense"]),
    (include_str!("kernels/pool.c"), &["pool"]),
    (include_str!("kernels/add.c"), &["add"]),
    (include_str!("kernels/copy.c"), &["copy"]),
    (include_str!("kernels/argmax.c"), &["argmax"]),
];

/// The sizes in C of `struct ratio` and `struct channel`.
const RATIO_BYTES: usize = 4;
const CHANNEL_BYTES: usize = 8;

#[derive(Default)]
pub struct Source {
    kernels: BTreeSet<&'static str>,
    constants: String,
    calls: String,
    /// The bytes in the tables.
    pub flash: usize,
}

/// The initializer of a struct, a field to a line.
macro_rules! fields {
    ($($name:ident: $value:expr),* $(,)?) => {
        [$(format!("    .{} = {},\n", stringify!($name), $value)),*].concat()
    };
}

impl Source {
    pub fn new(Model { network, steps, arena, .. }: &Model, interface: &Interface) -> Self {
        let pointer = |layer: usize| match arena.places[layer] {
            Place::Input(index) => interface.inputs[index].parameter.clone(),
            Place::Output(index) => interface.outputs[index].parameter.clone(),
            Place::Arena(offset) => format!("arena + {offset}"),
        };
        let mut source = Self::default();
        for (index, (layer, step)) in network.layers.iter().zip(steps).enumerate() {
            if !layer.inputs.is_empty() {
                source.constants += &format!("/* {} */\n", escaped(&layer.title));
            }
            let Some((kernel, fields)) = source.layer(index, step, layer.size) else { continue };
            source.constants += &format!("static const struct {kernel} layer{index} = {{\n{fields}}};\n\n");
            let pointers = layer.inputs.iter().chain([&index]).map(|&layer| pointer(layer));
            source.call(kernel, format!("&layer{index}, {}", Vec::from_iter(pointers).join(", ")));
        }
        for (output, Buffer { parameter, .. }) in network.outputs.iter().zip(&interface.outputs) {
            if let Ending::ArgMax(Lanes { outer, length, inner }) = output.ending {
                source.call("argmax", format!("{}, {outer}, {length}, {inner}, {parameter}", pointer(output.layer)));
            }
        }
        source.kernels.extend(interface.gives_scores().then_some("argmax"));
        source
    }

    fn call(&mut self, kernel: &'static str, arguments: String) {
        self.kernels.insert(kernel);
        self.calls += &format!("    {kernel}({arguments});\n");
    }

    /// Writes a step's tables, and gives its kernel and the fields of its struct.
    fn layer(&mut self, index: usize, step: &Step, size: usize) -> Option<(&'static str, String)> {
        let Range { coding, low, high } = step.range;
        let (range, zero) = (braced([coding.zero, low.into(), high.into()]), step.zeros.first()?);
        Some(match &step.kernel {
            Kernel::Input => return None,
            Kernel::Conv { filter, weights, channels } => {
                let Filter { grid, pool, groups, inputs, outputs } = *filter;
                let channels = channels.iter().map(|channel| braced([channel.bias.to_string(), ratio(&channel.ratio)]));
                let shared = fields! {
                    input_zero: zero,
                    range: range,
                    weights: self.table("int8_t", format!("weights{index}"), 1, weights.iter()),
                    channels: self.table("struct channel", format!("channels{index}"), CHANNEL_BYTES, channels),
                };
                if grid.is_plain() && pool.is_plain() && groups == 1 {
                    return Some((
                        "dense",
                        fields! { rows: grid.places(), inputs: inputs, outputs: outputs } + &shared,
                    ));
                }
                let shape = fields! {
                    y: axis(grid.y),
                    x: axis(grid.x),
                    pool_y: axis(pool.y),
                    pool_x: axis(pool.x),
                    groups: groups,
                    group_inputs: inputs / groups,
                    group_outputs: outputs / groups,
                };
                ("conv", shape + &shared)
            }
            Kernel::Pool { grid, channels, is_max, ratios } => {
                let fields = fields! {
                    y: axis(grid.y),
                    x: axis(grid.x),
                    channels: channels,
                    is_max: u8::from(*is_max),
                    input_zero: zero,
                    ratio_step: u8::from(ratios.len() > 1),
                    range: range,
                    ratios: self.table("struct ratio", format!("ratios{index}"), RATIO_BYTES, ratios.iter().map(ratio)),
                };
                ("pool", fields)
            }
            Kernel::Add { weights, ratio: own } => {
                let (zeros, weights) = (braced(&step.zeros), braced(weights));
                ("add", fields! { count: size, zeros: zeros, weights: weights, ratio: ratio(own), range: range })
            }
            Kernel::Copy { strides, is_signed } => {
                let (sizes, strides) = (braced(strides.map(|axis| axis.0)), braced(strides.map(|axis| axis.1)));
                ("copy", fields! { sizes: sizes, strides: strides, is_signed: u8::from(*is_signed) })
            }
        })
    }

    /// Writes an array whose entries are so many `bytes` each, and gives its name.
    fn table(
        &mut self,
        ty: &str,
        name: String,
        bytes: usize,
        entries: impl ExactSizeIterator<Item: Display>,
    ) -> String {
        self.flash += bytes * entries.len();
        self.constants += &format!("static const {ty} {name}[{}] = {{", entries.len());
        for (index, entry) in entries.enumerate() {
            let starts_line = (index * bytes).is_multiple_of(if bytes == 1 { 16 } else { 24 });
            self.constants += &format!("{}{entry:4},", if starts_line { "\n    " } else { " " });
        }
        self.constants += "\n};\n";
        name
    }

    /// The file, as a template.
    pub fn text(&self, stem: &str, interface: &Interface, has_arena: bool) -> String {
        let mut text = format!("{OPENING} */\n#include \"{stem}.h\"\n\n");
        for (file, users) in FILES {
            if users.iter().any(|user| self.kernels.contains(user)) {
                text += &format!("{file}\n");
            }
        }
        text += &self.constants;
        if has_arena {
            text += "static int8_t arena[@MODEL_ARENA_SIZE];\n\n";
        }
        let sized = |test, buffer: &Buffer| format!("{}_size {test} {}", buffer.parameter, buffer.constant("SIZE"));
        let Interface { inputs, outputs } = interface;
        let nulls = Vec::from_iter(inputs.iter().chain(outputs).map(|buffer| format!("!{}", buffer.parameter)));
        let sizes = inputs.iter().map(|it| sized("!=", it)).chain(outputs.iter().map(|it| sized("<", it)));
        let sizes = Vec::from_iter(sizes).join(" || ");
        text += &function(&interface.run_prototype(), &nulls.join(" || "), &sizes, &self.calls);
        if interface.gives_scores() {
            let call = "    argmax(output, 1, @MODEL_OUTPUT_SIZE, 1, place);\n";
            text += "\n";
            text += &function(ARGMAX_PROTOTYPE, "!output || !place", &sized("<", &outputs[0]), call);
        }
        text
    }
}

fn function(prototype: &str, is_null: &str, is_wrong_size: &str, calls: &str) -> String {
    let check = |condition, status| format!("    if ({condition})\n        return @MODEL_{status};\n");
    let checks = check(is_null, "NULL_POINTER") + &check(is_wrong_size, "WRONG_SIZE");
    format!("{prototype}\n{{\n{checks}{calls}    return @MODEL_OK;\n}}\n")
}

fn braced(values: impl IntoIterator<Item: Display>) -> String {
    format!("{{{}}}", Vec::from_iter(values.into_iter().map(|value| value.to_string())).join(", "))
}

fn ratio(ratio: &Ratio) -> String {
    braced([ratio.multiplier, ratio.shift.into()])
}

fn axis(Axis { length, places, taps, stride, dilation, before }: Axis) -> String {
    format!(
        "{{.length = {length}, .places = {places}, .taps = {taps}, .stride = {stride}, .dilation = {dilation}, \
         .before = {before}}}"
    )
}
