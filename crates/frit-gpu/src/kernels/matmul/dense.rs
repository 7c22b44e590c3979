//! The product of two dense values, of any numeric type.

use std::ops::Range;

use frit_base::Result;
use frit_ir::DType;
use frit_kernel::{Kernel, Val, global_id, input, output, param, val, when};

use super::grid::{Extent, Kernels, SUM_THREADS};
use super::prelude::{Form, Prelude, Steps};
use super::projection::SPARE;
use super::tiled::{Loader, Method, Operands, Sum, quad_of};
use super::{Arguments, Call, Run, Setup, rows_of};
use crate::kernels::general::narrowed;
use crate::{KernelRef, Region};

/// With fewer tokens or rows, a tile is nearly all padding.
pub const LEAST_SIDE: usize = 4;

struct Dense {
    prelude: Prelude,
    transposed: bool,
    /// The words of an element.
    words: usize,
    plain: Kernels,
    /// Only for types of one word.
    tiled: Option<Kernels>,
    strip: KernelRef,
}

pub fn compile(setup: &mut Setup<'_>, transposed: bool, int8: bool) -> Run {
    let (dtype, axes) = (setup.ty(0).dtype, setup.node.types[0].rank() - 2);
    let prelude = Prelude::new(setup, Steps::default(), if int8 { Form::Rounded } else { Form::Exact });
    let mut declare = |method: Method| match dtype {
        DType::F32 => kernels::<f32>(setup, method, axes, |sum| sum),
        DType::F64 => kernels::<f64>(setup, method, axes, |sum| sum),
        DType::I64 | DType::U64 => kernels::<u64>(setup, method, axes, |sum| sum),
        _ if dtype.is_float() => kernels::<f32>(setup, method, axes, move |sum| narrowed(dtype, sum)),
        _ => kernels::<u32>(setup, method, axes, move |sum| narrowed(dtype, sum)),
    };
    let words = dtype.size().div_ceil(4);
    let (plain, tiled) = (declare(Method::Sums), (words == 1).then(|| declare(Method::Tiles)));
    let dense = Dense { prelude, transposed, words, plain, tiled, strip: setup.kernel(strip()) };
    Box::new(move |call| dense.run(call))
}

/// The stack has so many `axes`.
fn kernels<T: Sum>(
    setup: &mut Setup<'_>,
    method: Method,
    axes: usize,
    narrow: impl Fn(Val<T>) -> Val<T> + Copy + 'static,
) -> Kernels {
    method.kernels(setup, "matmul", |_| {
        let (columns, rows) = (param::<u32>(), param::<u32>());
        // From the last axis: its size, and each operand's step along it.
        let stack: Vec<[Val<u32>; 3]> = (0..axes).map(|_| [(); 3].map(|()| param())).collect();
        let [left, right] = [1, 2].map(|side| -> Loader<T> {
            let (from, row_step, column_step, stack) = (input(), param::<u32>(), param(), stack.clone());
            Box::new(move |product, row, quad| {
                let along = |(rest, start): (Val<u32>, Val<u32>), axis: &[Val<u32>; 3]| {
                    (rest / axis[0], start + rest % axis[0] * axis[side])
                };
                let (_, start) = stack.iter().fold((product, val(0)), along);
                quad_of(from, start + row * row_step, column_step, columns, quad)
            })
        });
        let out = output();
        Operands { left, right, put: Box::new(move |token, row, sum| out.set(token * rows + row, narrow(sum))) }
    })
}

/// Copies `width` words from each line, and leaves no gaps between them.
fn strip() -> Kernel {
    Kernel::build("strip", SUM_THREADS, || {
        let (from, to, [words, width, stride]) = (input::<u32>(), output::<u32>(), [(); 3].map(|()| param::<u32>()));
        let at = global_id();
        when(at.lt(words), || to.set(at, from.get(at / width * stride + at % width)));
    })
}

impl Dense {
    /// From the first to the last element of a rectangle, in a matrix whose lines have `stride` elements.
    fn span(&self, matrix: Region, stride: usize, lines: &Range<usize>, places: &Range<usize>) -> Region {
        let elements = lines.start * stride + places.start..(lines.end - 1) * stride + places.end;
        rows_of(matrix, &elements, self.words)
    }

    /// A right operand with only the `wanted` of its rows. Unless it is transposed they are scattered, and so are copied.
    fn some_rows(
        &self,
        call: &mut Call<'_>,
        b: Region,
        [rows, columns]: [usize; 2],
        wanted: &Range<usize>,
    ) -> Result<Region> {
        if self.transposed || wanted.len() == rows {
            return Ok(rows_of(b, wanted, columns * self.words));
        }
        let (width, stride) = (wanted.len() * self.words, rows * self.words);
        let copy = call.scratch(SPARE, (columns * width) as u64)?;
        for lines in call.by_rows(columns, stride) {
            let (regions, words) =
                ([self.span(b, rows, &lines, wanted), rows_of(copy, &lines, width)], lines.len() * width);
            let blocks = words.div_ceil(SUM_THREADS as usize);
            Arguments::new().regions(regions).params([words, width, stride]).launch(call, self.strip, blocks)?;
        }
        Ok(copy)
    }

    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        let (shapes, shape) = ([call.shape(0), call.shape(1)], call.result_shape(0));
        let (stack, tokens, rows) = (&shape[..shape.len() - 2], shape[shape.len() - 2], shape[shape.len() - 1]);
        let (columns, products) = (shapes[0][shapes[0].len() - 1], stack.iter().product::<usize>());
        // As the kernel takes them, in elements.
        let axes = (0..stack.len()).map(|back| {
            let [a, b] = [&shapes[0], &shapes[1]].map(|shape| match shape.len().checked_sub(back + 3) {
                Some(axis) if shape[axis] != 1 => shape[axis + 1..].iter().product(),
                _ => 0,
            });
            [stack[stack.len() - 1 - back], a, b]
        });
        let multiply = |call: &mut Call<'_>, [a, b, out]: [Region; 3], [products, tokens, some]: [usize; 3]| {
            let extent =
                Extent { products, tokens, rows: some, quads: columns.div_ceil(4), steps: [0, 0, tokens * rows] };
            let kernels = self.tiled.as_ref().filter(|_| tokens.min(some) >= LEAST_SIDE).unwrap_or(&self.plain);
            let (a, mut arguments) = (self.prelude.run(call, a, columns)?, Arguments::new());
            arguments.grid(&extent).params([columns, rows]).params(axes.clone().flatten()).regions([a, b, out]);
            arguments.params([columns, 1]).params(if self.transposed { [columns, 1] } else { [1, some] });
            kernels.launch(call, &extent, &arguments)
        };
        let all @ [a, b, out] = [call.input(0)?, call.input(1)?, call.result(0)];
        if all.iter().all(|region| region.len <= call.target().binding_words) {
            return multiply(call, all, [products, tokens, rows]);
        }
        for product in 0..products {
            let along = |(rest, [a, b]): (usize, [usize; 2]), [size, a_step, b_step]: [usize; 3]| {
                (rest / size, [a + rest % size * a_step, b + rest % size * b_step])
            };
            let (_, [a_start, b_start]) = axes.clone().fold((product, [0, 0]), along);
            let b = rows_of(b, &(b_start..b_start + rows * columns), self.words);
            let [a, out] = [(a, a_start), (out, product * tokens * rows)]
                .map(|(all, start)| all.skip((start * self.words) as u64));
            for some in call.by_rows(rows, columns.max(1) * self.words) {
                let b = self.some_rows(call, b, [rows, columns], &some)?;
                for run in call.by_rows(tokens, columns.max(rows) * self.words) {
                    let regions = [rows_of(a, &run, columns * self.words), b, self.span(out, rows, &run, &some)];
                    multiply(call, regions, [1, run.len(), some.len()])?;
                }
            }
        }
        Ok(())
    }
}
