//! How a batch of products is shared among blocks.

use frit_base::Result;
use frit_kernel::{Input, Kernel, Shared, Stored, Val, barrier, block, input, param, repeat, repeat_by, thread, when};

use super::{Arguments, Call, Setup};
use crate::KernelRef;

/// The threads in a block that has one for each sum.
pub const SUM_THREADS: u32 = 256;

/// The sums that one block makes, and what it makes them with.
#[derive(Clone, Copy)]
pub struct Size {
    pub tokens: u32,
    pub rows: u32,
    pub threads: u32,
    /// How many steps along the columns it stages at once.
    pub depth: u32,
}

/// The ways in which a device can make one kind of product.
pub enum Kernels {
    /// The largest tile that fits the device, and one for products that would leave most of it empty.
    Tiles([(Size, KernelRef); 2]),
    Sums(KernelRef),
}

impl Kernels {
    /// Each list of sizes is in the order of preference. If none fits, the last tells the setup what the device lacks.
    pub fn tiles(setup: &mut Setup<'_>, sizes: [&[Size]; 2], build: impl Fn(Size) -> Kernel) -> Self {
        let [large, small] = sizes;
        Self::Tiles([&[large, small].concat(), small].map(|sizes| {
            let mut built = sizes.iter().map(|&size| (size, build(size)));
            let last = || (sizes[sizes.len() - 1], build(sizes[sizes.len() - 1]));
            let (size, kernel) = built.find(|(_, kernel)| setup.lack(kernel).is_none()).unwrap_or_else(last);
            (size, setup.kernel(kernel))
        }))
    }

    /// The kernel for an extent, and its blocks.
    pub fn choose(&self, extent: &Extent) -> (KernelRef, usize) {
        let sums = extent.products * extent.tokens * extent.rows;
        match *self {
            Self::Sums(kernel) => (kernel, sums.div_ceil(SUM_THREADS as usize)),
            Self::Tiles([large, small]) => {
                let room = extent.blocks(large.0) * (large.0.tokens * large.0.rows) as usize;
                let (size, kernel) = if 4 * sums > room { large } else { small };
                (kernel, extent.blocks(size))
            }
        }
    }

    pub fn launch(&self, call: &mut Call<'_>, extent: &Extent, arguments: &Arguments) -> Result<()> {
        let (kernel, blocks) = self.choose(extent);
        arguments.launch(call, kernel, blocks)
    }
}

/// Products of one size. They are the matrices of a stack, the groups of a convolution, the experts of a layer or the
/// splits of one product, according to their steps.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub products: usize,
    pub tokens: usize,
    pub rows: usize,
    pub quads: usize,
    /// From one product to the next: the weight's rows, the quads of both operands, and the result's words.
    pub steps: [usize; 3],
}

impl Extent {
    fn blocks(&self, size: Size) -> usize {
        self.products * self.tokens.div_ceil(size.tokens as usize) * self.rows.div_ceil(size.rows as usize)
    }
}

impl Arguments {
    /// For [`Grid::declare`]. A routed grid goes on with its routes, its first expert and the choices for each token.
    pub(super) fn grid(&mut self, extent: &Extent) -> &mut Self {
        self.params([extent.products, extent.tokens, extent.rows, extent.quads]).params(extent.steps)
    }
}

/// An [`Extent`] inside a kernel.
#[derive(Clone, Copy)]
pub struct Grid {
    products: Val<u32>,
    tokens: Val<u32>,
    rows: Val<u32>,
    pub quads: Val<u32>,
    steps: [Val<u32>; 3],
    routes: Option<Routes>,
}

/// The tokens of each product are its expert's choices, and the extent's `tokens` only say how many blocks share them.
#[derive(Clone, Copy)]
struct Routes {
    /// See [`routed`](super::routed).
    list: Input<u32>,
    first_expert: Val<u32>,
    choices_a_token: Val<u32>,
}

/// The part of a product that a block or a thread is at.
#[derive(Clone, Copy)]
pub struct Tile {
    grid: Grid,
    pub product: Val<u32>,
    first_token: Val<u32>,
    end_token: Val<u32>,
    first_row: Val<u32>,
}

impl Grid {
    pub fn declare(is_routed: bool) -> Self {
        let [products, tokens, rows, quads, steps @ ..] = [(); 7].map(|()| param());
        let routes = is_routed.then(|| Routes { list: input(), first_expert: param(), choices_a_token: param() });
        Self { products, tokens, rows, quads, steps, routes }
    }

    pub fn sums(self) -> Val<u32> {
        self.products * self.tokens * self.rows
    }

    /// The tile of one sum, with rows counted fastest.
    pub fn sum(self, index: Val<u32>) -> Tile {
        let (first_row, token) = (index % self.rows, index / self.rows);
        let (product, first_token) = (token / self.tokens, token % self.tokens);
        Tile { grid: self, product, first_token, end_token: self.tokens, first_row }
    }

    /// Goes through the block's tiles. Neighbouring blocks read the same weights.
    pub fn each_tile(self, size: Size, work: impl FnOnce(Tile)) {
        let (across, down) = (self.tokens.div_ceil(size.tokens), self.rows.div_ceil(size.rows));
        let (first_token, first_row) = (block() % across * size.tokens, block() / across % down * size.rows);
        let tile =
            Tile { grid: self, product: block() / across / down, first_token, end_token: self.tokens, first_row };
        let Some(Routes { list, first_expert, .. }) = self.routes else { return work(tile) };
        let [start, end_token] = [0, 1].map(|next| list.get(first_expert + tile.product + next));
        repeat_by(start + first_token, end_token, across * size.tokens, |first_token| {
            work(Tile { first_token, end_token, ..tile });
        });
    }
}

impl Tile {
    /// The left operand's row for one of the tile's tokens. Those past the end repeat the last.
    pub fn token(self, token: Val<u32>) -> Val<u32> {
        let token = (self.first_token + token).min(self.end_token - 1);
        self.grid.routes.map_or(token, |routes| routes.list.get(token) / routes.choices_a_token)
    }

    /// Likewise for the right operand.
    pub fn row(self, row: Val<u32>) -> Val<u32> {
        (self.first_row + row).min(self.grid.rows - 1) + self.product * self.grid.steps[0]
    }

    pub fn first_quad(self) -> Val<u32> {
        self.product * self.grid.steps[1]
    }

    /// If the result has a place for this sum of the tile, tells `put` its token and how many words beyond that it is.
    pub fn place(self, token: Val<u32>, row: Val<u32>, put: impl FnOnce(Val<u32>, Val<u32>)) {
        let (token, row) = (self.first_token + token, self.first_row + row);
        when(token.lt(self.end_token) & row.lt(self.grid.rows), || {
            let token = self.grid.routes.map_or(token, |routes| routes.list.get(token));
            put(token, row + self.product * self.grid.steps[2]);
        });
    }
}

/// Gives `work` each of a thread's `sums` and its index. They pass through `memory`, which has `len` entries, so that a
/// loop can hold the one copy of `work`. The whole block must come here.
pub fn each_sum<T: Stored>(
    memory: Shared<T>,
    len: u32,
    threads: u32,
    sums: &[Val<T>],
    work: impl Fn(Val<u32>, Val<T>),
) {
    let room = len / threads;
    barrier();
    for (first, sums) in (0..).step_by(room as usize).zip(sums.chunks(room as usize)) {
        (0..).zip(sums).for_each(|(slot, &sum)| memory.set(thread() + slot * threads, sum));
        repeat(sums.len() as u32, |slot| work(slot + first, memory.get(slot * threads + thread())));
    }
}
