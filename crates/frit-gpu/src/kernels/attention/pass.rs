//! The launches of attention. There is one, and perhaps a merge, unless something is larger than a binding:
//!
//! - Keys and values are cut into *shards*. Each has a launch, whose results are further splits for the merge.
//! - Tiles are halved until their queries, results and bias fit.
//! - A bias whose heads do not fit together is taken a head at a time.

use std::ops::Range;

use frit_base::Result;
use frit_ir::Attention;
use frit_kernel::{Dialect, Target};

use super::tile::{self, Form, KEYS};
use super::{halves, plain};
use crate::kernels::rows_of;
use crate::kernels::sequence::send;
use crate::{Call, KernelRef, Region, Setup};

const MAX_SPLITS: usize = 64;
/// A split of the longest context has at least half as many keys.
const SPLIT_KEYS: usize = 128;
/// The most keys of a split under wgpu, where software Vulkan ends a thread's loops after 65,535 trips in all.
const WGSL_KEYS: usize = 16 << 10;
/// A distance that no window needs to exceed, and that positions can be added to.
const FAR: usize = 1 << 30;

/// One segment of a run.
#[derive(Clone, Copy)]
pub struct Segment {
    pub first_query: usize,
    pub queries: usize,
    pub keys: usize,
    /// Its first key, or where its pages start in their table.
    pub source: usize,
    /// Where its bias starts.
    pub corner: usize,
}

/// The keys and values of the trips that start at some places.
#[derive(Clone)]
pub struct Shard {
    pub places: Range<usize>,
    pub sources: [Region; 2],
}

/// Where keys and values are.
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    Given([Region; 2]),
    Cached { banks: &'a [Shard], pages: Region },
}

/// What all launches of a run have in common.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub options: Attention,
    pub groups: usize,
    pub q: Region,
    pub keys: Keys<'a>,
    pub bias: Option<Region>,
    /// From one head, query and key to the next in the bias.
    pub bias_steps: [usize; 3],
}

/// The heads of a launch: so many `members` of each of so many `groups`, from the `first` on.
#[derive(Clone, Copy)]
struct Heads {
    first: usize,
    members: usize,
    groups: usize,
}

/// A kernel, and the one that joins its splits.
pub struct Pass {
    form: Form,
    attend: KernelRef,
    merge: KernelRef,
    /// The segment and the first row of each.
    tiles: Vec<(Segment, usize)>,
    shards: Vec<Shard>,
    table: Vec<u32>,
    params: Vec<u32>,
}

impl Pass {
    /// For tiles that need no more than so many rows.
    pub fn new(setup: &mut Setup<'_>, form: Form, most_rows: u32) -> Self {
        let target = setup.target;
        let tiled = Form { rows: halves::ROWS, ..form };
        let kernel = (most_rows >= tiled.rows).then(|| halves::kernel(&target, tiled)).flatten();
        let form = if kernel.is_some() { tiled } else { Form { rows: plain::rows(&target, form, most_rows), ..form } };
        let kernel = kernel.unwrap_or_else(|| plain::kernel(&target, form));
        let (attend, merge) = (setup.kernel(kernel), setup.kernel(tile::merge()));
        Self { form, attend, merge, tiles: Vec::new(), shards: Vec::new(), table: Vec::new(), params: Vec::new() }
    }

    pub fn launch<'a>(
        &mut self,
        call: &mut Call<'_>,
        work: &Work<'_>,
        segments: impl Iterator<Item = &'a Segment>,
    ) -> Result<()> {
        let heads = call.shape(0)[1];
        let is_apart = (heads * work.bias_steps[0]) as u64 > call.target().binding_words;
        let (members, groups) = if is_apart { (1, 1) } else { (heads / work.groups, work.groups) };
        self.tiles.clear();
        for &segment in segments {
            // The last rows see the most keys, so they start first.
            let first_rows = (0..segment.queries * members).step_by(self.form.rows as usize).rev();
            self.tiles.extend(first_rows.map(|first_row| (segment, first_row)));
        }
        if self.tiles.is_empty() {
            return Ok(());
        }
        let mut each = (0..heads).step_by(members * groups).map(|first| Heads { first, members, groups });
        each.try_for_each(|heads| self.launch_tiles(call, work, heads, 0..self.tiles.len()))
    }

    fn launch_tiles(&mut self, call: &mut Call<'_>, work: &Work<'_>, own: Heads, tiles: Range<usize>) -> Result<()> {
        let (Work { options, groups, bias_steps: [by_head, by_query, by_key], .. }, heads) = (*work, call.shape(0)[1]);
        let (rows, [width, out_width]) = (self.form.rows as usize, self.form.widths.map(|width| width as usize));
        let (most, reach) = (call.target().binding_words as usize, options.window.map_or(FAR, |it| it.min(FAR)));
        let [queries, keys, bias] = self.spans(work, own, tiles.clone());
        self.find_shards(work, keys, most);

        let (chosen, shards) = (&self.tiles[tiles.clone()], self.shards.len());
        let longest = chosen.iter().fold(0, |longest, (segment, _)| segment.keys.min(reach).max(longest));
        let tasks = chosen.len() * own.groups;
        let split_words = tasks * rows * (out_width + 2);
        let blocks = splits(call.target(), tasks, longest, most / (shards * split_words));
        let splits = shards * blocks;
        let words = [
            queries.len() * heads * width.max(out_width),
            bias.len(),
            if splits > 1 { splits * split_words } else { 0 },
        ];
        // Segments that are taken apart may each lie in one shard.
        let is_scattered =
            shards > 1 && self.form.cache.is_none() && chosen.iter().any(|it| it.0.source != chosen[0].0.source);
        if tiles.len() > 1 && (is_scattered || words.iter().any(|&words| words > most)) {
            let middle = tiles.start.midpoint(tiles.end);
            self.launch_tiles(call, work, own, tiles.start..middle)?;
            return self.launch_tiles(call, work, own, middle..tiles.end);
        }

        for &(Segment { first_query, queries: len, keys, source, corner }, first_row) in chosen {
            // A segment may start before what is bound. The kernel's sums wrap back into it.
            let (first_query, corner) = (first_query.wrapping_sub(queries.start), corner.wrapping_sub(bias.start));
            self.table.extend([first_query, len, keys, first_row, source, corner].map(|word| word as u32));
        }
        let (table, q) = (send(call, &mut self.table)?, rows_of(work.q, &queries, heads * width));
        let result = rows_of(call.result(0), &queries, heads * out_width);
        let parts = if splits > 1 { call.scratch(0, words[2] as u64)? } else { result };
        let extra = match work.keys {
            Keys::Cached { pages, .. } => pages,
            Keys::Given(_) => work.bias.map_or(q, |whole| rows_of(whole, &bias, 1)),
        };
        let (ahead, scale) = (if options.causal { 1 } else { reach }, options.scale.to_bits() as usize);
        let of_tile = |blocks| [blocks, heads, groups, ahead, reach, splits, own.first, own.members, own.groups];
        for (index, Shard { places, sources: [k, v] }) in self.shards.iter().enumerate() {
            let of_task = [scale, by_head, by_query, by_key, index * blocks, places.start, places.len()];
            let params = params(&mut self.params, &of_tile(blocks), &of_task);
            call.launch(self.attend, tasks * blocks, &[table, q, *k, *v, extra, parts], params)?;
        }
        if splits == 1 {
            return Ok(());
        }
        let params = params(&mut self.params, &of_tile(rows), &[rows, out_width]);
        call.launch(self.merge, tasks * rows, &[table, parts, result], params)
    }

    /// What some tiles reach of the queries, of keys that are given, and of the bias.
    fn spans(&self, work: &Work<'_>, heads: Heads, tiles: Range<usize>) -> [Range<usize>; 3] {
        let ([by_head, by_query, by_key], bias) = (work.bias_steps, work.bias.map_or(0, |bias| bias.len as usize));
        let last_head = heads.first + heads.groups * heads.members - 1;
        let spans = |&(Segment { first_query, queries, keys, source, corner }, first_row): &(Segment, usize)| {
            let rows = [first_row, first_row + self.form.rows as usize - 1];
            let [first, last] = rows.map(|row| (row / heads.members).min(queries - 1));
            let start = corner + heads.first * by_head + first * by_query;
            let end = corner + last_head * by_head + last * by_query + keys.saturating_sub(1) * by_key + 1;
            [first_query + first..first_query + last + 1, source..source + keys, start.min(bias)..end.min(bias)]
        };
        let join = |a: [Range<usize>; 3], b: [Range<usize>; 3]| {
            [0, 1, 2].map(|at| a[at].start.min(b[at].start)..a[at].end.max(b[at].end))
        };
        self.tiles[tiles].iter().map(spans).reduce(join).unwrap_or_default()
    }

    /// Lists at least one shard, each in bindings of `most` words.
    fn find_shards(&mut self, work: &Work<'_>, keys: Range<usize>, most: usize) {
        self.shards.clear();
        match work.keys {
            Keys::Cached { banks, .. } => self.shards.extend_from_slice(banks),
            Keys::Given(sources) => {
                let words = self.form.widths.map(|width| work.groups * width as usize);
                // A trip may run on past the last place of its shard.
                let (room, overlap) = (most / words[0].max(words[1]), KEYS as usize - 1);
                let step = if keys.len() <= room { room } else { room.saturating_sub(overlap) }.max(1);
                self.shards.extend(keys.clone().step_by(step).map(|start| {
                    let [places, bound] = [step, step + overlap].map(|len| start..start + len.min(keys.end - start));
                    Shard { places, sources: [0, 1].map(|at| rows_of(sources[at], &bound, words[at])) }
                }));
            }
        }
        if self.shards.is_empty() {
            self.shards.push(Shard { places: 0..0, sources: [work.q.part(0, 0); 2] });
        }
    }
}

/// Enough to give each multiprocessor a few blocks, whose reads hide each other's waits, if there is `room` for them.
fn splits(target: &Target, tasks: usize, longest: usize, room: usize) -> usize {
    let (wanted, keys) = (4 * target.multiprocessors as usize / tasks, longest.next_power_of_two());
    let fewest = if target.dialect == Dialect::Wgsl { keys / WGSL_KEYS } else { 1 };
    wanted.min(keys / SPLIT_KEYS).min(room).clamp(1, MAX_SPLITS).max(fewest)
}

/// The params of a tile, and then those of a kernel.
fn params<'a>(words: &'a mut Vec<u32>, first: &[usize], rest: &[usize]) -> &'a [u32] {
    words.clear();
    words.extend(first.iter().chain(rest).map(|&word| word as u32));
    words
}
