//! Products of operands that come from loaders, in the operands' own precision.

use frit_kernel::{
    Dialect, Input, Kernel, Number, Val, Var, barrier, global_id, input, repeat, repeat_by, shared, thread, val, var,
    when,
};
use frit_quant::Format;

use super::Setup;
use super::epilogue::{Ending, Sink};
use super::grid::{Grid, Kernels, SUM_THREADS, Size, Tile, each_sum};
use super::panel::Panels;

/// The threads along a tile's rows.
const SIDE: u32 = 16;
/// The quads that a block stages at once.
const DEPTH: u32 = 4;

/// A type that products are summed in.
pub trait Sum: Number + Default {
    /// `a * b + sum`.
    fn add_product(a: Val<Self>, b: Val<Self>, sum: Val<Self>) -> Val<Self> {
        a * b + sum
    }
}

impl Sum for f32 {
    fn add_product(a: Val<Self>, b: Val<Self>, sum: Val<Self>) -> Val<Self> {
        a.mul_add(b, sum)
    }
}

impl Sum for f64 {}
impl Sum for u32 {}
impl Sum for u64 {}

/// Gives a quad of an operand, from its product, its row and the quad's index. What lies past the row's end is zero.
pub type Loader<T> = Box<dyn Fn(Val<u32>, Val<u32>, Val<u32>) -> [Val<T>; 4]>;

/// Takes what [`Tile::place`] tells, and the sum.
pub type Storer<T> = Box<dyn Fn(Val<u32>, Val<u32>, Val<T>)>;

/// What a kernel multiplies, and where the sums go.
pub struct Operands<T> {
    pub left: Loader<T>,
    pub right: Loader<T>,
    pub put: Storer<T>,
}

/// An entry, or zero where it is not `wanted`, whatever the index then is.
pub fn get_if<T: Sum>(wanted: Val<bool>, from: Input<T>, index: Val<u32>) -> Val<T> {
    let entry = var(val(T::default()));
    when(wanted, || entry.set(from.get(index)));
    entry.get()
}

/// A quad of a row of `len` entries, which are `step` apart.
pub fn quad_of<T: Sum>(from: Input<T>, start: Val<u32>, step: Val<u32>, len: Val<u32>, quad: Val<u32>) -> [Val<T>; 4] {
    [0, 1, 2, 3].map(|at| quad * 4 + at).map(|column| get_if(column.lt(len), from, start + column * step))
}

/// How the sums are shared out.
#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Tiles,
    /// A thread for each sum, for products that would leave most of a tile empty.
    Sums,
}

impl Method {
    /// Each kernel declares its grid, and then what `declare` does for a block of so many threads.
    pub fn kernels<T: Sum>(self, setup: &mut Setup<'_>, name: &str, declare: impl Fn(u32) -> Operands<T>) -> Kernels {
        match self {
            Self::Tiles => in_tiles(setup, name, false, declare),
            Self::Sums => Kernels::Sums(setup.kernel(Kernel::build(format!("plain_{name}"), SUM_THREADS, || {
                sums(Grid::declare(false), &declare(SUM_THREADS));
            }))),
        }
    }
}

fn in_tiles<T: Sum>(
    setup: &mut Setup<'_>,
    name: &str,
    is_routed: bool,
    declare: impl Fn(u32) -> Operands<T>,
) -> Kernels {
    // Each thread stages one quad of a token.
    let sizes = [(64, 128), (64, 64), (32, 32)].map(|(tokens, rows)| Size {
        tokens,
        rows,
        threads: tokens * DEPTH,
        depth: DEPTH,
    });
    // Only CUDA promises the registers for 32 sums a thread.
    let first = usize::from(setup.target.dialect != Dialect::Cuda);
    Kernels::tiles(setup, [&sizes[first..2], &sizes[2..]], |size| {
        Kernel::build(format!("tiled_{name}"), size.threads, || {
            tiles(size, Grid::declare(is_routed), &declare(size.threads))
        })
    })
}

/// Float tokens by any panels. They take the same arguments as [`int8::kernels`](super::int8::kernels).
pub fn by_panels(setup: &mut Setup<'_>, format: Format, ending: Ending, is_routed: bool) -> Kernels {
    in_tiles(setup, &format.to_string(), is_routed, |threads| {
        let (x, panels, sink) = (input::<f32>(), Panels::declare(format, threads), Sink::declare(ending));
        Operands {
            left: Box::new(move |_, token, quad| quad_of(x, token * panels.columns, val(1), panels.columns, quad)),
            right: Box::new(move |_, row, quad| panels.weights::<1>(row, quad, true)[0]),
            put: Box::new(move |token, row, sum| sink.put(token, row, sum)),
        }
    })
}

fn sums<T: Sum>(grid: Grid, Operands { left, right, put }: &Operands<T>) {
    when(global_id().lt(grid.sums()), || {
        let (tile, zero, sum) = (grid.sum(global_id()), val(0), var(val(T::default())));
        let (token, row) = (tile.token(zero), tile.row(zero));
        repeat(grid.quads, |quad| {
            let (a, b) = (left(tile.product, token, quad), right(tile.product, row, quad));
            sum.set((0..4).fold(sum.get(), |sum, at| T::add_product(a[at], b[at], sum)));
        });
        tile.place(zero, zero, |token, row| put(token, row, sum.get()));
    });
}

/// Shared memory holds a line for each staged column: its tokens, and then its rows. A thread's sums are spread
/// out both ways, so that neighbours read neighbouring words.
fn tiles<T: Sum>(size: Size, grid: Grid, Operands { left, right, put }: &Operands<T>) {
    let (Size { threads, depth, .. }, apart) = (size, size.threads / SIDE);
    // The two spare words put the lines of different quads in different banks.
    let (line, rows) = (size.tokens + size.rows + 2, size.rows / SIDE);
    let (memory, own_token, own_row) = (shared::<T>(4 * depth * line), thread() / SIDE, thread() % SIDE);
    let stage = |tile: Tile, load: &Loader<T>, source: Val<u32>, first: Val<u32>, quad: Val<u32>, place: Val<u32>| {
        let values = load(tile.product, source, first + quad);
        (0..).zip(values).for_each(|(at, value)| memory.set((quad * 4 + at) * line + place, value));
    };
    grid.each_tile(size, |tile| {
        let sums: Vec<Var<T>> = (0..size.tokens / apart * rows).map(|_| var(val(T::default()))).collect();
        let (token, row) = (thread() / depth, thread() % size.rows);
        let (source_token, source_row) = (tile.token(token), tile.row(row));
        repeat_by(tile.first_quad(), tile.first_quad() + grid.quads, depth, |first| {
            barrier();
            stage(tile, left, source_token, first, thread() % depth, token);
            repeat(depth * size.rows / threads, |trip| {
                stage(tile, right, source_row, first, (trip * threads + thread()) / size.rows, row + size.tokens);
            });
            barrier();
            repeat(4 * depth, |column| {
                let (tokens, weights) = (column * line + own_token, column * line + own_row + size.tokens);
                let weights: Vec<_> = (0..rows).map(|row| memory.get(weights + row * SIDE)).collect();
                for (token, sums) in (0..).zip(sums.chunks(rows as usize)) {
                    let value = memory.get(tokens + token * apart);
                    sums.iter()
                        .zip(&weights)
                        .for_each(|(sum, &weight)| sum.set(T::add_product(value, weight, sum.get())));
                }
            });
        });
        let sums: Vec<_> = sums.iter().map(|sum| sum.get()).collect();
        each_sum(memory, 4 * depth * line, threads, &sums, |index, sum| {
            let (token, row) = (index / rows * apart + own_token, index % rows * SIDE + own_row);
            tile.place(token, row, |token, row| put(token, row, sum));
        });
    });
}
