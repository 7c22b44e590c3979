//! Ops that combine elements along one axis. A long axis is cut into chunks, whose totals are an axis in their turn.

use frit_base::{Result, ensure};
use frit_ir::{Binary, DType, Reduction, Window};
use frit_kernel::{Stored, Team, Val, Var, input, output, param, repeat, repeat_by, var, when};

use super::around;
use super::element::{Element, typed, width};
use super::indexing::reach;
use super::walk::{Grid, Walk};
use crate::kernels::{Run, Setup};
use crate::{Queue, Region};

/// The elements that one thread takes from a chunk.
const SHARE: usize = 256;

/// A running total in a thread's variables.
struct Total {
    dtype: DType,
    step: Binary,
    words: [Var<u32>; 2],
}

impl Total {
    fn new(first: Element, kind: Reduction) -> Self {
        Self { dtype: first.dtype, step: kind.step(), words: first.words.map(var) }
    }

    fn get(&self) -> Element {
        Element::from_words(self.dtype, |word| self.words[word as usize].get())
    }

    fn take(&self, element: Element) {
        let total = self.get().binary(self.step, element);
        (0..width(self.dtype)).for_each(|word| self.words[word].set(total.words[word]));
    }
}

/// A tensor as `[outer, len, inner]`, with the middle axis cut up.
#[derive(Clone, Copy)]
struct Chunks {
    shape: [usize; 3],
    words: usize,
    chunk: usize,
}

impl Chunks {
    /// Chunks of `most` entries, or as many as a binding holds.
    fn new(queue: &Queue, shape: [usize; 3], dtype: DType, most: usize) -> Self {
        let words = width(dtype);
        Self { shape, words, chunk: (queue.target().binding_words as usize / (shape[2] * words)).clamp(2, most) }
    }

    /// The same for the chunks' totals.
    fn totals(self) -> Self {
        let [outer, len, inner] = self.shape;
        Self { shape: [outer, len.div_ceil(self.chunk).max(1), inner], ..self }
    }

    fn scratch(self, queue: &mut Queue, index: usize) -> Result<Region> {
        queue.scratch(index, (self.shape.iter().product::<usize>() * self.words) as u64)
    }

    /// Starts a launch with an item for each total. It is told where its chunk starts, along the axis and in each region.
    fn start<'w>(self, walk: &'w mut Walk, regions: &[Region], totals: Region) -> &'w mut Walk {
        let Self { shape: [_, len, inner], words, chunk } = self;
        walk.over(&self.totals().shape).counter([0, chunk, 0]);
        for &region in regions {
            walk.strided(region, words, [len * inner, chunk * inner, 1], reach(chunk.min(len), inner));
        }
        walk.dense(totals, words, 1)
    }

    /// `is_last` says that the results are the op's own, and so are narrowed.
    fn params(self, is_last: bool) -> [usize; 4] {
        [self.shape[1], self.chunk, self.shape[2], is_last.into()]
    }

    /// Within a kernel: the entries of the chunk at `first`, the step between them, and whether the launch is the last.
    fn declare(first: Val<u32>) -> (Val<u32>, Val<u32>, Val<bool>) {
        ((param::<u32>() - first).min(param::<u32>()), param(), param())
    }
}

/// A kernel that totals chunks, and the threads that share one: several if its entries are neighbours.
fn totaller(setup: &mut Setup<'_>, kind: Reduction, axis: usize) -> (Walk, usize) {
    fn combined<T: Stored>(team: Team, own: Element, step: Binary) -> Element {
        let of = |value: Val<T>| Element::of(own.dtype, value);
        of(team.reduce(own.get(), |a, b| of(a).binary(step, of(b)).get()))
    }
    let (dtype, shape) = (setup.ty(0).dtype, &setup.ty(0).shape);
    let is_row = shape[axis + 1..].iter().all(|dim| dim.as_size() == Some(1));
    let grid = Grid { rank: 3, team: if is_row && shape[axis].as_size().is_none_or(|len| len > 32) { 32 } else { 1 } };
    let kernel = grid.team_kernel(&setup.target, kind.name(), |team, exists, [first, from, to]| {
        let (x, out, (len, step, is_last)) = (input(), output(), Chunks::declare(first));
        let own = Total::new(Element::identity(dtype, kind), kind);
        repeat_by(team.lane(), len, grid.team, |at| own.take(Element::load(dtype, x, from + at * step)));
        let total = typed!(dtype, T => combined::<T>(team, own.get(), kind.step()));
        when(exists & team.lane().eq(0), || Element::select(is_last, total.narrowed(), total).store(out, to));
    });
    (grid.walk(setup.kernel(kernel)), grid.team as usize)
}

pub(super) fn reduce(setup: &mut Setup<'_>, kind: Reduction, axis: usize) -> Run {
    let (dtype, (mut walk, team)) = (setup.ty(0).dtype, totaller(setup, kind, axis));
    Box::new(move |call| {
        let mut chunks = Chunks::new(call, around(&call.shape(0), axis), dtype, team * SHARE);
        let (mut from, mut spare) = (call.input(0)?, 0);
        while chunks.totals().shape[1] > 1 {
            let totals = chunks.totals().scratch(call, spare)?;
            chunks.start(&mut walk, &[from], totals).launch(call, &chunks.params(false))?;
            (chunks, from, spare) = (chunks.totals(), totals, 1 - spare);
        }
        chunks.start(&mut walk, &[from], call.result(0)).launch(call, &chunks.params(true))
    })
}

/// Running sums: of each chunk, from the sum of the chunks before it.
struct Scan {
    totaller: Walk,
    runner: Walk,
}

impl Scan {
    /// Below the top `level`, a sum leaves its own element out.
    fn run(&mut self, queue: &mut Queue, chunks: Chunks, [from, to]: [Region; 2], level: usize) -> Result<()> {
        // A lone chunk ignores what it is given to start from.
        let (above, mut starts) = (chunks.totals(), from);
        if above.shape[1] > 1 {
            ensure!(level < 4, Limit, "the entries of this axis are too far apart for this device to sum them");
            let totals = above.scratch(queue, 2 * level)?;
            starts = above.scratch(queue, 2 * level + 1)?;
            chunks.start(&mut self.totaller, &[from], totals).launch(queue, &chunks.params(false))?;
            self.run(queue, above, [totals, starts], level + 1)?;
        }
        chunks.start(&mut self.runner, &[from, to], starts).launch(queue, &chunks.params(level == 0))
    }
}

pub(super) fn cumsum(setup: &mut Setup<'_>, axis: usize) -> Run {
    let dtype = setup.ty(0).dtype;
    let runner = Walk::new(setup, "cumsum", 3, |[first, from, to, start]| {
        let (x, out, starts, (len, step, is_last)) = (input(), output(), input(), Chunks::declare(first));
        let (zero, start) = (Element::identity(dtype, Reduction::Sum), Element::load(dtype, starts, start));
        let total = Total::new(Element::select(first.eq(0), zero, start), Reduction::Sum);
        repeat(len, |at| {
            let before = total.get();
            total.take(Element::load(dtype, x, from + at * step));
            Element::select(is_last, total.get().narrowed(), before).store(out, to + at * step);
        });
    });
    let mut scan = Scan { totaller: totaller(setup, Reduction::Sum, axis).0, runner };
    Box::new(move |call| {
        let chunks = Chunks::new(call, around(&call.shape(0), axis), dtype, SHARE);
        let regions = [call.input(0)?, call.result(0)];
        scan.run(call, chunks, regions, 0)
    })
}

/// One spatial axis at a time, from the last.
pub(super) fn pool(setup: &mut Setup<'_>, kind: Reduction, windows: Vec<Window>) -> Run {
    let dtype = setup.ty(0).dtype;
    let mut walk = Walk::new(setup, "pool", 3, |[place, from, to]| {
        let (x, out, [len, step, taps, dilation, before]) = (input(), output(), [(); 5].map(|()| param::<u32>()));
        let total = Total::new(Element::identity(dtype, kind), kind);
        repeat(taps, |tap| {
            // An entry in the padding before the axis wraps around to beyond it.
            let at = place + tap * dilation - before;
            when(at.lt(len), || total.take(Element::load(dtype, x, from + at * step)));
        });
        total.get().narrowed().store(out, to);
    });
    Box::new(move |call| {
        let (mut shape, mut from, words) = (call.shape(0), call.input(0)?, width(dtype));
        for (index, window) in windows.iter().enumerate().rev() {
            let ([outer, len, inner], places) = (around(&shape, index + 1), call.result_shape(0)[index + 1]);
            let before = call.bindings().number(&window.before)? as usize;
            let to = if index == 0 {
                call.result(0)
            } else {
                call.scratch(index % 2, (outer * places * inner * words) as u64)?
            };
            walk.over(&[outer, places, inner]).counter([0, window.stride, 0]);
            walk.strided(from, words, [len * inner, 0, 1], reach(len, inner)).dense(to, words, 1);
            walk.launch(call, &[len, inner, window.size, window.dilation, before])?;
            (shape[index + 1], from) = (places, to);
        }
        Ok(())
    })
}
