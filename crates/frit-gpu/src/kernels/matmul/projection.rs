//! Matmuls by packed weights, with what comes before and after them.

use std::ops::Range;

use frit_base::Result;
use frit_ir::Member;
use frit_kernel::{Kernel, Target};
use frit_quant::{Format, GROUP, PANEL_ROWS};

use super::epilogue::{self, Destination, Ending};
use super::grid::{Extent, Size};
use super::prelude::{Form, Prelude, Steps};
use super::vector::{FEW, Vector};
use super::{Arguments, Call, Run, Setup, int8, rows_of, tiled};
use crate::{KernelRef, Matrix, Region, Shard};

/// Up to so many tokens, reading the weight once more for each few costs less than a tile.
const VECTOR_TOKENS: usize = 2 * FEW;
/// A split is whole multiples of so many columns.
const SPLIT_COLUMNS: usize = 8 * GROUP;
/// The scratch buffer for the sums of splits. Those before it hold the forms of the activations.
pub const SPARE: usize = 3;

/// The kernel for many tokens in this form, and the size of its tiles.
pub fn tile_kernel(target: &Target, form: Form, format: Format, ending: Ending, is_routed: bool) -> (Kernel, Size) {
    match form {
        Form::Int8 => (int8::kernel(target, format, ending, is_routed), int8::size(target)),
        _ => (tiled::by_panels(target, format, ending, is_routed), tiled::size(target)),
    }
}

/// One member.
struct Product {
    matrix: Matrix,
    member: Member,
    form: Form,
    /// Its weight among the inputs.
    input: usize,
    result: usize,
    /// For one token, and for a few.
    vectors: [KernelRef; 2],
    size: Size,
    whole: KernelRef,
    /// Makes the sums of splits, and adds them up.
    split: Option<[KernelRef; 2]>,
}

struct Projection {
    preludes: Vec<Prelude>,
    products: Vec<Product>,
    /// Whether the first product's vector kernels take the second too.
    is_paired: bool,
}

pub fn compile(setup: &mut Setup<'_>, steps: Steps, members: &[Member], gated: bool) -> Result<Option<Run>> {
    let (target, mut input, mut sides) = (setup.target, 1 + steps.inputs(), Vec::new());
    for &member in members {
        let Some(matrix) = setup.matrix(input)? else { return Ok(None) };
        sides.push((Form::of(&matrix.format, member.int8), matrix, member, input));
        input += 1 + usize::from(member.bias) + usize::from(member.residual);
    }
    let partner = match &sides[..] {
        [(form, first, ..), (other_form, second, member, _)] if gated && form == other_form => {
            let fits = first.shards.len() == 1 && second.shards.len() == 1 && input - steps.inputs() < target.buffers;
            fits.then_some((second.format, *member))
        }
        _ => None,
    };
    let mut projection = Projection { preludes: Vec::new(), products: Vec::new(), is_paired: partner.is_some() };
    for (index, (form, matrix, member, input)) in sides.into_iter().enumerate() {
        if projection.preludes.iter().all(|prelude| prelude.form != form) {
            projection.preludes.push(Prelude::new(setup, steps, form));
        }
        let ending = Ending { member, is_gate: gated && index == 1 };
        let vectors = match projection.products.first() {
            Some(first) if partner.is_some() => first.vectors,
            _ => [1, FEW as u32].map(|tokens| {
                let mut vector = Vector::new(&target, &matrix, form, ending);
                (vector.tokens, vector.partner) = (tokens, partner);
                setup.kernel(vector.kernel(&target))
            }),
        };
        let (whole, size) = tile_kernel(&target, form, matrix.format, ending, false);
        let whole = setup.kernel(whole);
        let split = (matrix.columns > SPLIT_COLUMNS).then(|| {
            let bare = tile_kernel(&target, form, matrix.format, Ending::default(), false).0;
            [bare, epilogue::reduction(ending)].map(|kernel| setup.kernel(kernel))
        });
        let result = if gated { 0 } else { index };
        projection.products.push(Product { matrix, member, form, input, result, vectors, size, whole, split });
    }
    Ok(Some(Box::new(move |call| projection.run(call))))
}

impl Projection {
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        let (x, columns) = (call.input(0)?, self.products[0].matrix.columns);
        let widths = self.products.iter().flat_map(|product| [product.matrix.rows, product.form.words(columns)]);
        for tokens in call.by_rows(x.len as usize / columns, widths.fold(columns, usize::max)) {
            let mut forms = [x; SPARE];
            for prelude in &self.preludes {
                forms[prelude.form as usize] = prelude.run(call, rows_of(x, &tokens, columns), columns)?;
            }
            match &self.products[..] {
                [first, second] if self.is_paired && tokens.len() <= VECTOR_TOKENS => {
                    first.run(call, forms[first.form as usize], &tokens, Some(second))?;
                }
                all => {
                    all.iter().try_for_each(|product| product.run(call, forms[product.form as usize], &tokens, None))?
                }
            }
        }
        Ok(())
    }
}

impl Product {
    fn destination(&self, call: &mut Call<'_>, tokens: &Range<usize>) -> Result<Destination> {
        Ok(Destination::of(call, self.member, self.input, self.result)?.tokens(tokens))
    }

    fn run(&self, call: &mut Call<'_>, x: Region, tokens: &Range<usize>, partner: Option<&Self>) -> Result<()> {
        for shard in &self.matrix.shards {
            let first = shard.panels.start * PANEL_ROWS;
            let rows = self.matrix.rows.min(shard.panels.end * PANEL_ROWS) - first;
            let to = self.destination(call, tokens)?.skip(first);
            if tokens.len() > VECTOR_TOKENS {
                self.run_tiles(call, x, shard, (tokens.len(), rows), to)?;
                continue;
            }
            let mut arguments = Arguments::new();
            arguments.regions([x]).params([tokens.len(), rows]).panels(&self.matrix, shard).sink(to);
            if let Some(partner @ Self { matrix, .. }) = partner {
                arguments.panels(matrix, &matrix.shards[0]).epilogue(partner.destination(call, tokens)?);
            }
            let kernel = self.vectors[usize::from(tokens.len() > 1)];
            arguments.launch(call, kernel, shard.panels.len() * tokens.len().div_ceil(FEW))?;
        }
        Ok(())
    }

    fn run_tiles(
        &self,
        call: &mut Call<'_>,
        x: Region,
        shard: &Shard,
        (tokens, rows): (usize, usize),
        to: Destination,
    ) -> Result<()> {
        let multiply = |call: &mut Call<'_>, kernel: KernelRef, extent: Extent, to: Destination| {
            let blocks = extent.blocks(self.size);
            Arguments::new()
                .grid(&extent)
                .regions([x])
                .panels(&self.matrix, shard)
                .sink(to)
                .launch(call, kernel, blocks)
        };
        let (columns, sums, target) = (self.matrix.columns, tokens * rows, *call.target());
        let whole = Extent { products: 1, tokens, rows, quads: columns.div_ceil(4), steps: [0; 3] };
        let wanted = (target.multiprocessors as usize).div_ceil(whole.blocks(self.size));
        let most = wanted.min(target.binding_words as usize / sums).max(1);
        let share = columns.div_ceil(most).next_multiple_of(SPLIT_COLUMNS);
        let Some([part, reduction]) = self.split.filter(|_| share < columns) else {
            return multiply(call, self.whole, whole, to);
        };
        let (splits, quads) = (columns.div_ceil(share), share / 4);
        let parts = call.scratch(SPARE, (splits * sums) as u64)?;
        let extent = Extent { products: splits, quads, steps: [0, quads, sums], ..whole };
        multiply(call, part, extent, Destination::bare(parts, rows))?;
        let blocks = sums.div_ceil(epilogue::THREADS);
        Arguments::new().regions([parts]).params([splits, tokens, rows]).sink(to).launch(call, reduction, blocks)
    }
}
