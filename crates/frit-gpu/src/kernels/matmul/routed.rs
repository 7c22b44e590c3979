//! Matmuls by the experts that each token has chosen. The host never learns which.
//!
//! With few choices, each is a matrix-vector product of its own. With many they are first sorted into *routes*, so that
//! an expert is read once for a tile of tokens. The routes are a list of where each expert's choices start in that same
//! list, then where the last one's end, and then the choices.

use frit_base::Result;
use frit_kernel::{Kernel, barrier, block, input, output, param, repeat, repeat_by, shared, thread, var, when};
use frit_quant::PANEL_ROWS;

use super::epilogue::{Destination, Ending};
use super::gather::checked_index;
use super::grid::Extent;
use super::prelude::{Form, Prelude, Steps};
use super::projection::{SPARE, tile_kernels};
use super::vector::Vector;
use super::{Arguments, Run, Setup, rows_of};

const SORT_THREADS: u32 = 128;

pub fn compile(setup: &mut Setup<'_>, int8: bool) -> Result<Option<Run>> {
    let Some(matrix) = setup.matrix(1)? else { return Ok(None) };
    let (target, form) = (setup.target, Form::of(&matrix.format, int8));
    let prelude = Prelude::new(setup, Steps::default(), form);
    let mut vector = Vector::new(&target, &matrix, form, Ending::default());
    vector.is_routed = true;
    let tiles = tile_kernels(setup, form, matrix.format, Ending::default(), true);
    let [vector, sort] = [vector.kernel(&target), sort()].map(|kernel| setup.kernel(kernel));
    let (experts, rows, columns) = (matrix.matrices, matrix.rows, matrix.columns);
    let panels = rows.div_ceil(PANEL_ROWS);
    Ok(Some(Box::new(move |call| {
        let (shape, each) = (call.shape(0), call.shape(2)[1]);
        let (sharing, width) = (each / shape[1], columns.max(form.words(columns)));
        for tokens in call.by_rows(shape[0], (shape[1] * width).max(each * rows.max(2))) {
            let x = rows_of(call.input(0)?, &tokens, shape[1] * prelude.given_words(columns));
            let (x, chosen) = (prelude.run(call, x, columns)?, rows_of(call.input(2)?, &tokens, 2 * each));
            let to = Destination::bare(rows_of(call.result(0), &tokens, each * rows), rows);
            let choices = tokens.len() * each;
            let routes =
                (choices > 2 * experts).then(|| call.scratch(SPARE, (experts + 1 + choices) as u64)).transpose()?;
            if let Some(routes) = routes {
                Arguments::new().regions([chosen, routes]).params([choices, experts]).launch(call, sort, experts)?;
            }
            for shard in &matrix.shards {
                // Only a lone expert is ever cut.
                let (first, skipped) = (shard.panels.start / panels, shard.panels.start % panels * PANEL_ROWS);
                let (count, rows) =
                    (shard.panels.len().div_ceil(panels), (rows - skipped).min(shard.panels.len() * PANEL_ROWS));
                let mut arguments = Arguments::new();
                if let Some(routes) = routes {
                    let (tokens, steps) = (2 * choices / experts, [panels * PANEL_ROWS, 0, 0]);
                    let extent = Extent { products: count, tokens, rows, quads: columns.div_ceil(4), steps };
                    arguments.grid(&extent).regions([routes, x]).params([first, sharing]);
                    tiles.launch(call, &extent, arguments.panels(&matrix, shard).sink(to.skip(skipped)))?;
                } else {
                    arguments.regions([x]).params([choices, rows]).panels(&matrix, shard).sink(to.skip(skipped));
                    arguments.regions([chosen]).params([experts, first, count, sharing]);
                    arguments.launch(call, vector, choices * rows.div_ceil(PANEL_ROWS))?;
                }
            }
        }
        Ok(())
    })))
}

/// Makes the routes, with a block for each expert. Each thread counts and then places its own run of the choices.
fn sort() -> Kernel {
    Kernel::build("route", SORT_THREADS, || {
        let (chosen, routes, choices, experts) = (input::<u32>(), output::<u32>(), param::<u32>(), param::<u32>());
        let (share, expert) = (choices.div_ceil(SORT_THREADS), block());
        let (first, end) = (thread() * share, (thread() * share + share).min(choices));
        let (lower, own) = (var(0u32), var(0u32));
        repeat_by(first, end, 1, |choice| {
            let found = checked_index(chosen, 2, choice, experts);
            lower.increase(found.lt(expert).select(1, 0));
            own.increase(found.eq(expert).select(1, 0));
        });
        let [all_lower, all_own] = [lower, own].map(|count| {
            let all = shared::<u32>(SORT_THREADS);
            all.set(thread(), count.get());
            all
        });
        barrier();
        let next = var(experts + 1);
        repeat(SORT_THREADS, |other| {
            next.increase(all_lower.get(other) + other.lt(thread()).select(all_own.get(other), 0))
        });
        when(thread().eq(0), || routes.set(expert, next.get()));
        repeat_by(first, end, 1, |choice| {
            when(checked_index(chosen, 2, choice, experts).eq(expert), || {
                routes.set(next.get(), choice);
                next.increase(1);
            });
        });
        when(thread().eq(SORT_THREADS - 1) & expert.eq(experts - 1), || routes.set(experts, next.get()));
    })
}
