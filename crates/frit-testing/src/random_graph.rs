use frit_ir::{DType, Dim, Function, Graph, Tensor, Value, Weight, dims};
use frit_quant::Format;

use crate::Noise;

const WIDTHS: [usize; 3] = [4, 20, 40];

/// A seeded graph that is rich in what passes look for, with inputs for runs of several sizes.
/// Some of its inner values are outputs too, and some of its nodes are dead.
pub fn random_graph(seed: u64) -> (Function, Vec<Vec<Tensor>>) {
    let graph = Graph::new();
    let inputs = WIDTHS.map(|width| graph.input(&format!("x{width}"), DType::F32, dims!["rows", width]));
    let mut maker = Maker { graph: &graph, noise: Noise::new(seed), values: inputs.to_vec() };
    for _ in 0..3 + maker.noise.below(12) {
        let value = maker.next();
        maker.keep(value);
    }
    let Maker { mut noise, values, .. } = maker;
    for (index, &value) in values.iter().enumerate() {
        if index + 1 == values.len() || noise.below(7) == 0 {
            graph.output(&format!("y{index}"), value);
        }
    }
    let runs = [3, 1, 0, 7].map(|rows| WIDTHS.map(|width| noise.floats(&[rows, width])).to_vec());
    (graph.finish().expect("a well-typed graph"), runs.to_vec())
}

/// Every value that it keeps is `f32[rows, width]`.
struct Maker<'g> {
    graph: &'g Graph,
    noise: Noise,
    values: Vec<Value<'g>>,
}

impl<'g> Maker<'g> {
    fn keep(&mut self, value: Value<'g>) -> Value<'g> {
        self.values.push(value);
        value
    }

    /// A recent value is likelier, so that chains form.
    fn any(&mut self) -> Value<'g> {
        let reach = if self.noise.below(2) == 0 { 2 } else { self.values.len() };
        self.values[self.values.len() - 1 - self.noise.below(reach)]
    }

    fn of_width(&mut self, width: &Dim) -> Value<'g> {
        let alike: Vec<Value<'g>> = self.values.iter().copied().filter(|value| value.dim(1) == *width).collect();
        self.noise.pick(&alike)
    }

    /// A constant, or arithmetic on constants.
    fn known(&mut self, shape: &[usize]) -> Value<'g> {
        let value = self.graph.constant(self.noise.floats(shape));
        match self.noise.below(6) {
            0 => value * 0.5 + self.known(shape).tanh() * 0.5,
            1 => self.graph.constant(self.noise.between(DType::Bf16, shape, -1.0, 1.0)).cast(DType::F32),
            _ => value,
        }
    }

    /// A matrix that is dense, packed, ternary, all zeros, or has rows and columns of zeros.
    fn weight(&mut self, rows: usize, columns: usize) -> Value<'g> {
        let (shape, noise) = ([rows, columns], &mut self.noise);
        let scaled = |tensor: Tensor, keep: &dyn Fn(usize) -> bool| {
            let values =
                tensor.to_f64().into_iter().enumerate().map(|(at, value)| if keep(at) { value / 4.0 } else { 0.0 });
            Weight::from(Tensor::from_f64(DType::F32, &shape, values))
        };
        let value = match noise.below(8) {
            0 => scaled(noise.between(DType::I8, &shape, -1.0, 2.0), &|_| true),
            1 => scaled(noise.floats(&shape), &|_| false),
            2 => scaled(noise.floats(&shape), &|at| (at / columns).is_multiple_of(2) && at % columns % 3 != 1),
            3 => {
                let dense = frit_quant::Packed::from_f32(&shape, noise.floats(&shape).values().expect("floats"));
                dense
                    .and_then(|dense| dense.converted(noise.pick(&[Format::F16, Format::Q4_0])))
                    .expect("a weight")
                    .into()
            }
            _ => return self.known(&shape) * 0.25,
        };
        self.graph.constant(value)
    }

    fn layer(&mut self, x: Value<'g>, outputs: usize) -> Value<'g> {
        let inputs = x.dim(1).as_size().expect("a fixed width");
        let mut y = match self.noise.below(3) {
            0 => x.linear(self.weight(outputs, inputs)),
            1 => x.matmul(self.weight(inputs, outputs)),
            _ => x.matmul(self.weight(outputs, inputs).transpose([1, 0])),
        };
        for stage in 0..4 {
            if self.noise.below(2) == 0 {
                self.keep(y);
                y = match stage {
                    0 => y * self.known(&[outputs]),
                    1 => y + self.known(&[outputs]),
                    2 => self.noise.pick(&[Value::silu as fn(_) -> _, Value::relu, Value::gelu, Value::tanh])(y),
                    _ => self.of_width(&outputs.into()) + y,
                };
            }
        }
        y
    }

    fn next(&mut self) -> Value<'g> {
        let (x, outputs) = (self.any(), self.noise.pick(&WIDTHS));
        let (other, width) = (self.of_width(&x.dim(1)), x.dim(1).as_size().expect("a fixed width"));
        match self.noise.below(18) {
            0..=2 => self.layer(x, outputs),
            3 | 4 => {
                let normed = x.rms_norm(self.known(&[width]), 0.01);
                let (gate, up) = (self.layer(normed, outputs), self.layer(normed, outputs));
                self.values.extend([normed, gate, up]);
                gate * up
            }
            5 => {
                let hidden = self.layer(x, 20).relu();
                self.layer(hidden, outputs)
            }
            6 => x + other,
            7 => (x * other).tanh(),
            8 => x * x.sigmoid(),
            9 => -(-x) * 1.0 + 0.0,
            10 => x.transpose([1, 0]).unsqueeze(0).transpose([2, 0, 1]).reshape(x.shape()),
            11 => x.slice(1, 0, 3).concat(&[x.slice(1, 0, 0), other.slice(1, 3, width - 3)], 1),
            12 => x.softmax() - x.mean(1),
            13 => x.layer_norm(self.known(&[width]), self.known(&[width]), 0.01),
            14 => x.tanh().maximum(other) + x.tanh(),
            15 => x.gather(1, self.graph.constant(self.noise.indices(&[outputs], width))),
            16 => x.matmul(x.transpose([1, 0])).softmax().matmul(other),
            _ => {
                let threshold = self.graph.scalar(DType::I64, 2.0);
                let condition = self.noise.pick(&[self.graph.size("rows"), threshold]).greater(threshold);
                self.graph.branch(condition, &[x, other], |v| vec![v[0] * 1.0 - v[1]], |v| vec![v[1].abs()])[0]
            }
        }
    }
}
