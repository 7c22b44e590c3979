//! What the attention kernels share: a block's place in the work, its running softmax, and its results.

use std::f32::consts::LOG2_E;

use frit_kernel::{
    Input, Kernel, Output, Shared, Target, Team, Val, Var, barrier, block, input, output, param, quit, repeat,
    repeat_by, shared, thread, var, when,
};

use crate::cache::{Layout, PAGE};

/// The keys of one trip, which lie in one page.
pub const KEYS: u32 = 32;
/// The threads that share a row's softmax. Each has four neighbouring keys.
pub const LANES: u32 = 8;
/// The words from one row of scores to the next, which keep the threads of a warp to different banks.
pub const SCORE_STRIDE: u32 = KEYS + 1;
/// The words that describe a tile.
const TILE_WORDS: u32 = 6;
/// The place of a row that is past the end of its segment.
const NOWHERE: u32 = u32::MAX;

/// What a kernel is made for.
#[derive(Clone, Copy)]
pub struct Form {
    /// The rows of a tile.
    pub rows: u32,
    /// Of keys and of values.
    pub widths: [u32; 2],
    /// How those are cached, unless they are plain tensors.
    pub cache: Option<[Layout; 2]>,
    pub has_bias: bool,
}

/// Some rows of one segment and one key head.
struct Tile {
    heads: Val<u32>,
    groups: Val<u32>,
    /// How far a query sees beyond and before its own key, counting that.
    ahead: Val<u32>,
    reach: Val<u32>,
    /// Its blocks in this launch, and its splits in all launches.
    blocks: Val<u32>,
    splits: Val<u32>,
    group: Val<u32>,
    /// The heads that it has of each query.
    first_head: Val<u32>,
    members: Val<u32>,
    first_query: Val<u32>,
    queries: Val<u32>,
    keys: Val<u32>,
    first_row: Val<u32>,
    source: Val<u32>,
    corner: Val<u32>,
}

/// One head of one query. A row past the end of the segment stands in for the last.
pub struct Row {
    is_real: Val<bool>,
    query: Val<u32>,
    head: Val<u32>,
    /// Among the rows of all queries.
    index: Val<u32>,
    /// The keys that it sees.
    start: Val<u32>,
    end: Val<u32>,
}

impl Tile {
    /// Declares the first buffer and the first params. The first of those is how many blocks share a tile.
    fn new() -> Self {
        let (tiles, [blocks, heads, groups, ahead, reach, splits]) = (input::<u32>(), [(); 6].map(|()| param::<u32>()));
        let ([first_head, members, launched_groups], task) = ([(); 3].map(|()| param::<u32>()), block() / blocks);
        let (first_head, start) = (first_head + task % launched_groups * members, task / launched_groups * TILE_WORDS);
        let group = first_head / (heads / groups);
        let [first_query, queries, keys, first_row, source, corner] =
            [0, 1, 2, 3, 4, 5].map(|at| tiles.get(start + at));
        Self {
            heads,
            groups,
            ahead,
            reach,
            blocks,
            splits,
            group,
            first_head,
            members,
            first_query,
            queries,
            keys,
            first_row,
            source,
            corner,
        }
    }

    fn row(&self, row: impl Into<Val<u32>>) -> Row {
        let (members, row) = (self.members, self.first_row + row);
        let kept = row.min(self.queries * members - 1);
        let (query, head) = (kept / members, self.first_head + kept % members);
        // Queries line up with the last keys.
        let less = |a: Val<u32>, b: Val<u32>| a.max(b) - b;
        let end = less(query + self.keys + self.ahead, self.queries).min(self.keys);
        let start = less(query + self.keys + 1, self.queries + self.reach).min(end);
        Row { is_real: row.eq(kept), query, head, index: (self.first_query + query) * self.heads + head, start, end }
    }
}

/// One split of one tile, which is the work of a block.
pub struct Task {
    form: Form,
    tile: Tile,
    q: Input<f32>,
    /// The keys and the values.
    pub sources: [Input<u32>; 2],
    /// The pages, or the bias.
    extra: Input<u32>,
    out: Output<f32>,
    scale: Val<f32>,
    bias_steps: [Val<u32>; 3],
    /// The splits that earlier launches have taken.
    first_split: Val<u32>,
    /// The place of the first key in the sources, and at how many places a trip of this launch may start.
    shard: [Val<u32>; 2],
    /// The threads of each row's softmax, and this thread's row.
    pub team: Team,
    pub row: Row,
    peak: Var<f32>,
    /// Of this thread's weights alone.
    total: Var<f32>,
    /// For each row, what its sums are to be multiplied by next.
    pub factors: Shared<f32>,
    places: Shared<u32>,
}

impl Task {
    /// Declares the buffers and the params, in a block of [`LANES`] threads for each of `teams` rows.
    pub fn new(target: &Target, form: Form, teams: u32) -> Self {
        let (tile, team) = (Tile::new(), Team::new(target, LANES));
        Self {
            form,
            q: input(),
            sources: [input(), input()],
            extra: input(),
            out: output(),
            scale: param(),
            bias_steps: [(); 3].map(|()| param()),
            first_split: param(),
            shard: [param(), param()],
            team,
            row: tile.row(team.index()),
            tile,
            // It is finite, so that hidden keys weigh nothing even before the first that is seen.
            peak: var(f32::MIN),
            total: var(0.0),
            factors: shared(teams),
            places: shared(teams),
        }
    }

    /// A number of this thread's row of the queries, which are padded with zeros.
    pub fn query(&self, at: Val<u32>) -> Val<f32> {
        let width = self.form.widths[0];
        at.lt(width).select(self.q.get(self.row.index * width + at.min(width - 1)), 0.0)
    }

    /// Runs `body` on each trip of this split that starts in this shard.
    pub fn each_trip(&self, body: impl FnOnce(&Trip)) {
        let Tile { blocks, keys, source, groups, group, .. } = self.tile;
        let (start, end) = (self.tile.row(0).start / KEYS * KEYS, self.tile.row(self.form.rows - 1).end);
        let share = (end - start).div_ceil(blocks * KEYS) * KEYS;
        let start = start + block() % blocks * share;
        repeat_by(start, end.min(start + share), KEYS, |first| {
            let page = PAGE as u32;
            let place = match self.form.cache {
                Some(_) => self.extra.get(source + first / page) * page + first % page,
                None => source + first,
            } - self.shard[0];
            when(place.lt(self.shard[1]), || {
                let starts = match self.form.cache {
                    Some(layouts) => layouts.map(|it| (it.row(place, group, groups), it.row_words().into())),
                    None => self.form.widths.map(|width| ((place * groups + group) * width, groups * width)),
                };
                body(&Trip { first, last: keys - first - 1, starts });
            });
        });
    }

    /// Turns the products of this thread's four keys into weights, and sets its row's factor.
    pub fn weigh(&self, trip: &Trip, product: impl Fn(Val<u32>) -> Val<f32>) -> [Val<f32>; 4] {
        let (Row { query, head, start, end, .. }, [head_step, query_step, key_step]) = (&self.row, self.bias_steps);
        let scores = [0, 1, 2, 3].map(|at| {
            let within = self.team.lane() * 4 + at;
            let (key, mut score) = (trip.first + within, product(within) * self.scale);
            if self.form.has_bias {
                let row = self.tile.corner + *head * head_step + *query * query_step;
                score = score + self.extra.cast::<f32>().get(row + key.min(self.tile.keys - 1) * key_step);
            }
            (key.ge(*start) & key.lt(*end)).select(score, f32::NEG_INFINITY)
        });
        let before = self.peak.get();
        let peak = self.team.reduce(scores.into_iter().fold(before, |a, b| a.max(b)), |a, b| a.max(b));
        let (factor, weights) = (weight(before, peak), scores.map(|score| weight(score, peak)));
        self.peak.set(peak);
        self.total.set(self.total.get().mul_add(factor, (weights[0] + weights[1]) + (weights[2] + weights[3])));
        when(self.team.lane().eq(0), || self.factors.set(self.team.index(), factor));
        weights
    }

    /// Ends the softmax, so that sums can be [written](Self::write). One of several splits leaves its sums as they
    /// are, followed by its peak and its total.
    pub fn finish(&self) {
        let (total, row, width) =
            (self.team.reduce(self.total.get(), |a, b| a + b), self.team.index(), self.form.widths[1]);
        let (is_whole, is_real) = (self.tile.splits.eq(1), self.row.is_real & row.lt(self.form.rows));
        let Tile { blocks, splits, .. } = self.tile;
        let split = block() / blocks * splits + self.first_split + block() % blocks;
        let place = is_whole.select(self.row.index * width, (split * self.form.rows + row) * (width + 2));
        barrier();
        when(self.team.lane().eq(0), || {
            self.factors.set(row, is_whole.select(self.row.factor(total), 1.0));
            self.places.set(row, is_real.select(place, NOWHERE));
            when(is_real & !is_whole, || {
                self.out.set(place + width, self.peak.get());
                self.out.set(place + width + 1, total);
            });
        });
        barrier();
    }

    pub fn write(&self, row: Val<u32>, column: Val<u32>, sum: Val<f32>) {
        let (place, factor) = (self.places.get(row), self.factors.get(row));
        when(place.ne(NOWHERE) & column.lt(self.form.widths[1]), || self.out.set(place + column, scaled(sum, factor)));
    }
}

/// [`KEYS`] neighbouring keys.
pub struct Trip {
    first: Val<u32>,
    /// The segment's last key, counted from the first of these.
    last: Val<u32>,
    /// For keys and for values: where the first starts, and the words from one to the next.
    starts: [(Val<u32>, Val<u32>); 2],
}

impl Trip {
    /// Where a key starts, and where its value does. Past the end of the segment lies anything, so the last stands in.
    pub fn rows(&self, key: Val<u32>) -> [Val<u32>; 2] {
        self.starts.map(|(start, stride)| start + key.min(self.last) * stride)
    }
}

impl Row {
    fn factor(&self, total: Val<f32>) -> Val<f32> {
        self.start.lt(self.end).select(Val::from(1.0) / total, 0.0)
    }
}

/// Runs `body` on this lane's share of the numbers below `count`. All lanes make equally many trips, so a compiler can
/// unroll them and start their reads together.
pub fn share_out(lane: Val<u32>, lanes: u32, count: u32, body: impl FnOnce(Val<u32>)) {
    repeat_by(0, count, lanes, |first| {
        let at = first + lane;
        if count.is_multiple_of(lanes) { body(at) } else { when(at.lt(count), || body(at)) }
    });
}

fn weight(score: Val<f32>, peak: Val<f32>) -> Val<f32> {
    ((score - peak) * LOG2_E).exp2()
}

/// A query that sees no key gives zeros, whatever the values are.
fn scaled(sum: Val<f32>, factor: Val<f32>) -> Val<f32> {
    factor.reinterpret::<u32>().eq(0).select(0.0, sum * factor)
}

/// Joins the splits of a row in each block.
pub fn merge() -> Kernel {
    const THREADS: u32 = 128;
    Kernel::build("attention_merge", THREADS, || {
        let (tile, parts, out) = (Tile::new(), input::<f32>(), output::<f32>());
        let (rows, width) = (param::<u32>(), param::<u32>());
        let row = tile.row(block() % rows);
        when(!row.is_real, quit);
        let part = |split: Val<u32>| ((block() / rows * tile.splits + split) * rows + block() % rows) * (width + 2);
        let peak = var(f32::MIN);
        repeat(tile.splits, |split| peak.set(peak.get().max(parts.get(part(split) + width))));
        repeat_by(thread(), width, THREADS, |column| {
            let (sum, total) = (var(0.0), var(0.0));
            repeat(tile.splits, |split| {
                let part = part(split);
                let weight = weight(parts.get(part + width), peak.get());
                sum.set(parts.get(part + column).mul_add(weight, sum.get()));
                total.set(parts.get(part + width + 1).mul_add(weight, total.get()));
            });
            out.set(row.index * width + column, scaled(sum.get(), row.factor(total.get())));
        });
    })
}
