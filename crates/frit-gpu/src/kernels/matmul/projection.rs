//! Matmuls by packed weights, with what comes before and after them.

use std::ops::Range;

use frit_base::Result;
use frit_ir::{Binary, Member, Op};
use frit_quant::{Format, GROUP, PANEL_ROWS};

use super::epilogue::{self, Destination, Ending};
use super::grid::{Extent, Kernels};
use super::prelude::{Form, Formula, Prelude, Steps};
use super::vector::{FEW, Vector};
use super::{Arguments, Call, Run, Setup, int8, rows_of, tiled};
use crate::{KernelRef, Matrix, Region, Shard};

/// Up to so many tokens, reading the weight once more for each few costs less than a tile.
const VECTOR_TOKENS: usize = 2 * FEW;
/// A split is whole multiples of so many columns.
const SPLIT_COLUMNS: usize = 8 * GROUP;
/// The scratch buffer for the sums of splits. Those before it hold the forms of the activations.
pub const SPARE: usize = 3;
/// Those for the sides of a gate whose product is rounded.
const SIDES: [usize; 2] = [SPARE + 1, SPARE + 2];

/// The kernels for many tokens in this form.
pub fn tile_kernels(setup: &mut Setup<'_>, form: Form, format: Format, ending: Ending, is_routed: bool) -> Kernels {
    match form {
        Form::Int8 => int8::kernels(setup, format, ending, is_routed),
        _ => tiled::by_panels(setup, format, ending, is_routed),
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
    /// The panels in one of their blocks.
    vector_panels: usize,
    whole: Kernels,
    /// Makes the sums of splits, and adds them up.
    split: Option<(Kernels, KernelRef)>,
}

struct Projection {
    preludes: Vec<Prelude>,
    products: Vec<Product>,
    /// Whether the first product's vector kernels take the second too.
    is_paired: bool,
    /// If a gate gives int8: multiplies its sides and rounds, where no paired kernel has.
    rounding: Option<Prelude>,
}

pub fn compile(setup: &mut Setup<'_>, steps: Steps, members: &[Member], gated: bool) -> Result<Option<Run>> {
    let (target, mut input, mut sides) = (setup.target, 1 + steps.inputs(), Vec::new());
    for &member in members {
        let Some(matrix) = setup.matrix(input)? else { return Ok(None) };
        sides.push((Form::of(&matrix.format, member.int8), matrix, member, input));
        input += member.inputs();
    }
    let partner = match &sides[..] {
        [(form, first, ..), (other_form, second, member, _)] if gated && form == other_form => {
            let fits = first.shards.len() == 1 && second.shards.len() == 1 && input - steps.inputs() < target.buffers;
            fits.then_some((second.format, *member))
        }
        _ => None,
    };
    let (rounds, is_paired) = (setup.link.gives_int8, partner.is_some());
    let product = Formula { op: &Op::Binary { kind: Binary::Mul }, operands: 2, heads: None };
    let rounding = rounds.then(|| Prelude::of_formula(setup, product, None));
    let mut projection = Projection { preludes: Vec::new(), products: Vec::new(), is_paired, rounding };
    for (index, (form, matrix, member, input)) in sides.into_iter().enumerate() {
        if projection.preludes.iter().all(|prelude| prelude.form != form) {
            projection.preludes.push(Prelude::new(setup, steps, form));
        }
        let ending = Ending { member, is_gate: gated && !rounds && index == 1 };
        let vectors = match projection.products.first() {
            Some(first) if is_paired => first.vectors,
            _ => [1, FEW as u32].map(|tokens| {
                let mut vector = Vector::new(&target, &matrix, form, ending);
                (vector.tokens, vector.partner) = (tokens, partner);
                setup.kernel(if rounds && is_paired { vector.rounding(&target) } else { vector }.kernel(&target))
            }),
        };
        let vector_panels = if rounds && is_paired { GROUP / PANEL_ROWS } else { 1 };
        let whole = tile_kernels(setup, form, matrix.format, ending, false);
        let split = (matrix.columns > SPLIT_COLUMNS).then(|| {
            (
                tile_kernels(setup, form, matrix.format, Ending::default(), false),
                setup.kernel(epilogue::reduction(ending)),
            )
        });
        let result = if gated { 0 } else { index };
        projection.products.push(Product { matrix, member, form, input, result, vectors, vector_panels, whole, split });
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
                forms[prelude.form as usize] =
                    prelude.run(call, rows_of(x, &tokens, prelude.given_words(columns)), columns)?;
            }
            self.multiply(call, forms, &tokens)?;
        }
        Ok(())
    }

    fn multiply(&self, call: &mut Call<'_>, forms: [Region; SPARE], tokens: &Range<usize>) -> Result<()> {
        let (first, rows) = (&self.products[0], self.products[0].matrix.rows);
        let records = self.rounding.as_ref().map(|_| rows_of(call.result(0), tokens, Form::Int8.words(rows)));
        if self.is_paired && tokens.len() <= VECTOR_TOKENS {
            return first.run(call, forms, tokens, records, self.products.get(1));
        }
        let Some(rounding) = &self.rounding else {
            return self.products.iter().try_for_each(|product| product.run(call, forms, tokens, None, None));
        };
        let mut arguments = Arguments::new();
        arguments.regions(records);
        for (product, scratch) in self.products.iter().zip(SIDES) {
            let side = call.scratch(scratch, (tokens.len() * rows) as u64)?;
            product.run(call, forms, tokens, Some(side), None)?;
            arguments.regions([side]);
        }
        rounding.launch(call, &mut arguments, tokens.len(), rows)
    }
}

impl Product {
    fn destination(&self, call: &mut Call<'_>, tokens: &Range<usize>) -> Result<Destination> {
        Ok(Destination::of(call, self.member, self.input, self.result)?.tokens(tokens))
    }

    /// Writes to `out` if there is one, and else to its result.
    fn run(
        &self,
        call: &mut Call<'_>,
        forms: [Region; SPARE],
        tokens: &Range<usize>,
        out: Option<Region>,
        partner: Option<&Self>,
    ) -> Result<()> {
        let (x, own) = (forms[self.form as usize], self.destination(call, tokens)?);
        for shard in &self.matrix.shards {
            let first = shard.panels.start * PANEL_ROWS;
            let rows = self.matrix.rows.min(shard.panels.end * PANEL_ROWS) - first;
            let to = Destination { out: out.unwrap_or(own.out), ..own }.skip(first);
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
            arguments.launch(call, kernel, shard.panels.len() / self.vector_panels * tokens.len().div_ceil(FEW))?;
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
        let multiply = |call: &mut Call<'_>, kernels: &Kernels, extent: Extent, to: Destination| {
            kernels.launch(
                call,
                &extent,
                Arguments::new().grid(&extent).regions([x]).panels(&self.matrix, shard).sink(to),
            )
        };
        let (columns, sums, target) = (self.matrix.columns, tokens * rows, *call.target());
        let whole = Extent { products: 1, tokens, rows, quads: columns.div_ceil(4), steps: [0; 3] };
        let wanted = (target.multiprocessors as usize).div_ceil(self.whole.choose(&whole).1);
        let most = wanted.min(target.binding_words as usize / sums).max(1);
        let share = columns.div_ceil(most).next_multiple_of(SPLIT_COLUMNS);
        let Some(&(ref part, reduction)) = self.split.as_ref().filter(|_| share < columns) else {
            return multiply(call, &self.whole, whole, to);
        };
        let (splits, quads) = (columns.div_ceil(share), share / 4);
        let parts = call.scratch(SPARE, (splits * sums) as u64)?;
        let extent = Extent { products: splits, quads, steps: [0, quads, sums], ..whole };
        multiply(call, part, extent, Destination::bare(parts, rows))?;
        let blocks = sums.div_ceil(epilogue::THREADS);
        Arguments::new().regions([parts]).params([splits, tokens, rows]).sink(to).launch(call, reduction, blocks)
    }
}
