//! Launches over a grid of items, each of which has a place in every operand.
//!
//! An operand moves by a step of its own along each axis. Axes that all operands cross as one are merged, so equal shapes
//! take no division, and a grid that reaches further than a binding is halved until it does not.

use frit_base::Result;
use frit_kernel::{Kernel, Target, Team, Val, Var, block, param, thread, var, when};

use crate::{KernelRef, Queue, Region, Setup};

pub(super) const THREADS: u32 = 256;
const MAX_RANK: usize = frit_ir::Type::MAX_RANK;

/// What a kernel walks over.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    /// The most axes.
    pub rank: usize,
    /// The threads that share an item.
    pub team: u32,
}

/// A buffer, or with no region a count that the items are told.
struct Operand {
    region: Option<Region>,
    /// The words in an element. All else is in elements.
    width: usize,
    start: usize,
    steps: [usize; MAX_RANK],
    /// How far an item reaches from its place.
    reach: usize,
}

/// A kernel, and the operands of its next launch.
pub(super) struct Walk {
    kernel: KernelRef,
    grid: Grid,
    lens: Vec<usize>,
    operands: Vec<Operand>,
    regions: Vec<Region>,
    params: Vec<u32>,
}

impl Grid {
    /// A kernel whose `body` is told whether its item exists, and the places of that item or else of the last one.
    pub fn kernel(self, name: &str, operands: usize, body: impl FnOnce(Val<bool>, &[Val<u32>])) -> Kernel {
        Kernel::build(name, THREADS, || {
            let (item, last) = (block() * (THREADS / self.team) + thread() / self.team, param::<u32>());
            let places: Vec<_> = (0..operands).map(|_| var(param::<u32>())).collect();
            advance(&places, item.min(last), self.rank);
            body(item.le(last), &places.iter().map(|place| place.get()).collect::<Vec<_>>());
        })
    }

    /// As [`kernel`](Self::kernel), for a team that shares its item.
    pub fn team_kernel<const N: usize>(
        self,
        target: &Target,
        name: &str,
        body: impl FnOnce(Team, Val<bool>, [Val<u32>; N]),
    ) -> Kernel {
        self.kernel(name, N, |exists, at| body(Team::new(target, self.team), exists, std::array::from_fn(|n| at[n])))
    }

    pub fn walk(self, kernel: KernelRef) -> Walk {
        Walk { kernel, grid: self, lens: Vec::new(), operands: Vec::new(), regions: Vec::new(), params: Vec::new() }
    }
}

/// Moves each place to an item, from the innermost of so many axes outward.
fn advance(places: &[Var<u32>], item: Val<u32>, axes: usize) {
    let (len, position) = (param::<u32>(), var(item));
    let steps: Vec<_> = places.iter().map(|_| param::<u32>()).collect();
    if axes > 1 {
        when(item.ge(len), || {
            let outer = item / len;
            position.set(item - outer * len);
            advance(places, outer, axes - 1);
        });
    }
    places.iter().zip(steps).for_each(|(place, step)| place.increase(position.get() * step));
}

/// The distance between neighbours along each axis of a dense tensor.
pub(super) fn strides(shape: &[usize]) -> impl Iterator<Item = usize> {
    (1..=shape.len()).map(|next| shape[next..].iter().product())
}

impl Walk {
    /// A kernel with a thread for each item.
    pub fn new<const N: usize>(
        setup: &mut Setup<'_>,
        name: &str,
        rank: usize,
        body: impl FnOnce([Val<u32>; N]),
    ) -> Self {
        let grid = Grid { rank, team: 1 };
        let kernel = grid.kernel(name, N, |exists, at| when(exists, || body(std::array::from_fn(|n| at[n]))));
        grid.walk(setup.kernel(kernel))
    }

    /// Starts a launch. Its operands follow in the order of the kernel's places, which is also that of its buffers.
    pub fn over(&mut self, shape: &[usize]) -> &mut Self {
        shape.clone_into(&mut self.lens);
        self.operands.clear();
        self
    }

    /// A buffer whose elements have `width` words, of which an item touches `reach` from its place.
    pub fn strided(
        &mut self,
        region: Region,
        width: usize,
        steps: impl IntoIterator<Item = usize>,
        reach: usize,
    ) -> &mut Self {
        self.push(Some(region), width, steps, reach)
    }

    /// A buffer with `len` elements for each item, in their order.
    pub fn dense(&mut self, region: Region, width: usize, len: usize) -> &mut Self {
        let mut steps = [0; MAX_RANK];
        steps.iter_mut().zip(strides(&self.lens)).for_each(|(step, stride)| *step = stride * len);
        self.strided(region, width, steps, len)
    }

    /// A place that is only a number.
    pub fn counter(&mut self, steps: impl IntoIterator<Item = usize>) -> &mut Self {
        self.push(None, 0, steps, 0)
    }

    fn push(
        &mut self,
        region: Option<Region>,
        width: usize,
        along: impl IntoIterator<Item = usize>,
        reach: usize,
    ) -> &mut Self {
        let mut steps = [0; MAX_RANK];
        steps.iter_mut().zip(along).for_each(|(step, given)| *step = given);
        self.operands.push(Operand { region, width, start: 0, steps, reach });
        self
    }

    /// Covers the grid. `params` are those that the kernel's body declares.
    pub fn launch(&mut self, queue: &mut Queue, params: &[usize]) -> Result<()> {
        if self.lens.contains(&0) {
            return Ok(());
        }
        let mut kept = 0;
        for axis in 0..self.lens.len() {
            let len = self.lens[axis];
            if len == 1 {
                continue;
            }
            if kept > 0 && self.operands.iter().all(|operand| operand.steps[kept - 1] == len * operand.steps[axis]) {
                self.lens[kept - 1] *= len;
            } else {
                self.lens[kept] = len;
                kept += 1;
            }
            self.operands.iter_mut().for_each(|operand| operand.steps[kept - 1] = operand.steps[axis]);
        }
        self.lens.truncate(kept);
        self.cover(queue, params)
    }

    fn cover(&mut self, queue: &mut Queue, params: &[usize]) -> Result<()> {
        let is_too_long = |region: Region| region.len > queue.target().binding_words;
        let too_long = self.operands.iter().find(|operand| operand.touched(&self.lens).is_some_and(is_too_long));
        let outermost = too_long.and_then(|Operand { steps, .. }| {
            (0..self.lens.len()).filter(|&axis| self.lens[axis] > 1 && steps[axis] > 0).max_by_key(|&axis| steps[axis])
        });
        let Some(axis) = outermost else { return self.record(queue, params) };
        let (len, half) = (self.lens[axis], self.lens[axis] / 2);
        self.lens[axis] = half;
        self.cover(queue, params)?;
        self.lens[axis] = len - half;
        self.operands.iter_mut().for_each(|operand| operand.start += half * operand.steps[axis]);
        self.cover(queue, params)?;
        self.operands.iter_mut().for_each(|operand| operand.start -= half * operand.steps[axis]);
        self.lens[axis] = len;
        Ok(())
    }

    fn record(&mut self, queue: &mut Queue, own: &[usize]) -> Result<()> {
        let Self { kernel, grid, lens, operands, regions, params } = self;
        let items: usize = lens.iter().product();
        let starts = operands.iter().map(|operand| if operand.region.is_some() { 0 } else { operand.start });
        let axes = (0..lens.len())
            .rev()
            .flat_map(|axis| [lens[axis]].into_iter().chain(operands.iter().map(move |operand| operand.steps[axis])));
        // No item gets as far as the axes that are missing, unless all are.
        let missing = std::iter::repeat_n(1, (grid.rank - lens.len()) * (1 + operands.len()));
        let numbers = [items - 1].into_iter().chain(starts).chain(axes).chain(missing).chain(own.iter().copied());
        params.clear();
        params.extend(numbers.map(|number| number as u32));
        regions.clear();
        regions.extend(operands.iter().filter_map(|operand| operand.touched(lens)));
        queue.launch(*kernel, items.div_ceil((THREADS / grid.team) as usize), regions, params)
    }
}

impl Operand {
    /// The part of the buffer that a grid reaches. The last item may stop short of its reach.
    fn touched(&self, lens: &[usize]) -> Option<Region> {
        let (region, last) =
            (self.region?, lens.iter().zip(self.steps).map(|(len, step)| (len - 1) * step).sum::<usize>());
        let [start, end] = [0, last + self.reach].map(|at| region.len.min(((self.start + at) * self.width) as u64));
        Some(region.part(start, end - start))
    }
}
