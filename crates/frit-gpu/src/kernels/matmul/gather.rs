//! Looking up rows of a packed table.

use frit_base::Result;
use frit_kernel::{Input, Kernel, Val, fail, global_id, input, output, param, when};
use frit_quant::{Format, PANEL_ROWS};

use super::panel::Panels;
use super::{Arguments, Run, Setup, rows_of};
use crate::kernels::INDEX_OUT_OF_RANGE;

const THREADS: u32 = 128;

/// An entry of `indices`, which take so many `words` each. One that is not below `len` fails, and gives `len`.
pub fn checked_index(indices: Input<u32>, words: u32, at: Val<u32>, len: Val<u32>) -> Val<u32> {
    let index = indices.get(at * words);
    let fits = if words == 2 { index.lt(len) & indices.get(at * 2 + 1).eq(0) } else { index.lt(len) };
    when(!fits, || fail(INDEX_OUT_OF_RANGE, index));
    fits.select(index, len)
}

pub fn compile(setup: &mut Setup<'_>) -> Result<Option<Run>> {
    let Some(table) = setup.matrix(0)? else { return Ok(None) };
    let (words, columns) = (setup.ty(1).dtype.size().div_ceil(4), table.columns);
    let kernel = setup.kernel(kernel(table.format, words as u32));
    Ok(Some(Box::new(move |call| {
        let (ids, out) = (call.input(1)?, call.result(0));
        for run in call.by_rows(ids.len as usize / words, columns.max(words)) {
            let blocks = (run.len() * columns.div_ceil(4)).div_ceil(THREADS as usize);
            for shard in &table.shards {
                let [first, end] =
                    [shard.panels.start, shard.panels.end].map(|panel| table.rows.min(panel * PANEL_ROWS));
                let mut arguments = Arguments::new();
                arguments.regions([rows_of(ids, &run, words), rows_of(out, &run, columns)]);
                arguments
                    .params([run.len(), table.rows, first, end])
                    .panels(&table, shard)
                    .launch(call, kernel, blocks)?;
            }
        }
        Ok(())
    })))
}

/// A thread for each quad of the result. It leaves alone the ids of other shards.
fn kernel(format: Format, words: u32) -> Kernel {
    Kernel::build(format!("look_up_{format}"), THREADS, || {
        let (ids, out, [count, rows, first, end]) = (input(), output::<f32>(), [(); 4].map(|()| param::<u32>()));
        let table = Panels::declare(format, THREADS);
        let quads = table.columns.div_ceil(4);
        let (at, quad) = (global_id() / quads, global_id() % quads);
        when(at.lt(count), || {
            let id = checked_index(ids, words, at, rows);
            when(id.ge(first) & id.lt(end), || {
                for (offset, value) in (0..).zip(table.weights::<1>(id - first, quad, true)[0]) {
                    let column = quad * 4 + offset;
                    when(column.lt(table.columns), || out.set(at * table.columns + column, value));
                }
            });
        });
    })
}
