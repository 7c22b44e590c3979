//! The causal convolution and the gated delta rule, which carry a state from token to token.
//!
//! Both update the state where it lies, and go strictly in token order, so a prompt gives the same bits however it is
//! cut. In the convolution a thread takes one channel through a run of tokens. In the delta rule a few threads keep one
//! column of a head's memory in their registers for the whole segment, and the tokens pass through shared memory.

use std::ops::Range;

use frit_base::Result;
use frit_ir::step::{check_lengths, check_slots};
use frit_kernel::{
    Input, Kernel, Target, Team, Val, Var, barrier, block, either, global_id, input, output, param, quit, repeat,
    repeat_by, shared, thread, var, when,
};

use super::sequence::{Lists, send};
use super::{Run, rows_of};
use crate::{Call, Region, Setup};

const THREADS: u32 = 128;
/// The tokens that a thread of the convolution takes, unless its window is longer.
const RUN: u32 = 16;
/// The numbers of the delta rule's memory in one thread.
const REGISTERS: u32 = 32;
/// The most tokens in a launch of the delta rule, since drivers end a kernel that runs for too long.
const STINT: u32 = 4096;
/// The buffers of the delta rule. Where a device binds fewer, its table and its two gates are first joined into one.
const DELTA_BUFFERS: usize = 8;

/// Where a recurrent op finds its state.
#[derive(Clone, Copy)]
pub(super) enum Carried {
    /// In its last input but one. The new state is its second result.
    Given,
    /// In the cache. Slots, past and lengths are its last inputs.
    Cached(usize),
}

/// A segment as a kernel sees it.
struct Segment {
    first: Val<u32>,
    len: Val<u32>,
    /// Which of the states is its own.
    entry: Val<u32>,
    /// Whether that holds anything yet.
    resumes: Val<bool>,
}

impl Segment {
    fn read(table: Input<u32>, start: Val<u32>) -> Self {
        let [first, len, entry, resumes] = [0, 1, 2, 3].map(|field| table.get(start + field));
        Self { first, len, entry, resumes: resumes.ne(0) }
    }
}

/// The segments of a run, on the host.
struct Segments {
    carried: Carried,
    last_input: usize,
    lengths: Lists<1>,
    places: Lists<2>,
    /// The tokens of each, its entry, and whether that holds anything yet.
    all: Vec<(Range<usize>, usize, bool)>,
    /// The entries that lie in each binding of states.
    banks: Vec<(Range<usize>, Region)>,
    words: Vec<[u32; 4]>,
}

/// What one launch works on.
struct Share<'a> {
    tokens: &'a Range<usize>,
    states: Region,
    /// The words of each [`Segment`], counted from the first of those tokens and states.
    segments: &'a [[u32; 4]],
}

impl Share<'_> {
    /// Its tokens of an input.
    fn input(&self, call: &mut Call<'_>, input: usize) -> Result<Region> {
        Ok(rows_of(call.input(input)?, self.tokens, call.shape(input)[1..].iter().product()))
    }

    fn result(&self, call: &Call<'_>) -> Region {
        rows_of(call.result(0), self.tokens, call.result_shape(0)[1..].iter().product())
    }
}

impl Segments {
    fn new(setup: &Setup<'_>, carried: Carried) -> Self {
        let (last_input, lengths, places) = (setup.node.inputs.len() - 1, Lists::new(), Lists::new());
        Self { carried, last_input, lengths, places, all: Vec::new(), banks: Vec::new(), words: Vec::new() }
    }

    /// Lists the segments, and the states for the kernel to update.
    fn open(&mut self, call: &mut Call<'_>) -> Result<()> {
        let [lengths] = self.lengths.read(call, self.last_input)?;
        check_lengths(lengths, call.shape(0)[0])?;
        self.all.clear();
        self.banks.clear();
        let mut first = 0;
        for (index, &len) in lengths.iter().enumerate() {
            self.all.push((first..first + len as usize, index, true));
            first += len as usize;
        }
        let Carried::Cached(state) = self.carried else {
            let (given, states) = (call.input(self.last_input - 1)?, call.result(1));
            let words = call.result_shape(1)[1..].iter().product();
            self.banks
                .extend(call.by_rows(lengths.len(), words).map(|run| (run.clone(), rows_of(states, &run, words))));
            return call.copy(given, states);
        };
        let [slots, past] = self.places.read(call, self.last_input - 2)?;
        check_slots(slots)?;
        call.with_cache(|cache, call| {
            cache.prepare(call, [slots, past, lengths])?;
            for (((tokens, entry, resumes), &slot), &past) in self.all.iter_mut().zip(slots).zip(past) {
                (*entry, *resumes) = (cache.advance(call, state, slot, past, tokens.len())? as usize, past > 0);
            }
            self.banks.extend(cache.banks(state));
            Ok(())
        })
    }

    /// Gives `launch` each run of tokens of so many `words` that fits a binding, with each bank that has their states.
    fn each_share(
        &mut self,
        call: &mut Call<'_>,
        words: usize,
        mut launch: impl FnMut(&mut Call<'_>, Share<'_>) -> Result<()>,
    ) -> Result<()> {
        self.open(call)?;
        let count = call.shape(0)[0];
        for tokens in call.by_rows(count, words).chain((count == 0).then_some(0..0)) {
            for (entries, states) in &self.banks {
                self.words.clear();
                for (own, entry, resumes) in self.all.iter().filter(|(_, entry, _)| entries.contains(entry)) {
                    let [start, end] = [own.start, own.end].map(|token| token.clamp(tokens.start, tokens.end));
                    // Even a segment with no tokens may have a state to clear.
                    if start < end || own.is_empty() && tokens.start == 0 {
                        let resumes = usize::from(*resumes || start > own.start);
                        let words = [start - tokens.start, end - start, entry - entries.start, resumes];
                        self.words.push(words.map(|word| word as u32));
                    }
                }
                if !self.words.is_empty() {
                    launch(call, Share { tokens: &tokens, states: *states, segments: &self.words })?;
                }
            }
        }
        Ok(())
    }
}

pub(super) fn convolution(setup: &mut Setup<'_>, carried: Carried) -> Option<Run> {
    let taps = u32::try_from(setup.ty(1).shape[0].as_size()?).ok()?;
    let run = RUN.max(taps - 1);
    let kernel = setup.kernel(convolution_kernel(taps, run));
    let (mut segments, mut table) = (Segments::new(setup, carried), Vec::new());
    Some(Box::new(move |call| {
        let channels = call.shape(0)[1];
        segments.each_share(call, channels, |call, share| {
            for &[first, len, entry, resumes] in share.segments {
                table.extend(
                    (0..len.max(1)).step_by(run as usize).flat_map(|start| [first, len, entry, resumes, start]),
                );
            }
            let (blocks, table) = (table.len() / 5 * channels.div_ceil(THREADS as usize), send(call, &mut table)?);
            let regions = [share.input(call, 0)?, call.input(1)?, table, share.states, share.result(call)];
            call.launch(kernel, blocks, &regions, &[channels as u32])
        })
    }))
}

/// A run is no shorter than the window, so only a segment's first one reads that, and the same thread can replace it.
fn convolution_kernel(taps: u32, run: u32) -> Kernel {
    Kernel::build(format!("causal_conv_{taps}"), THREADS, || {
        let (x, weights, table) = (input::<f32>(), input::<f32>(), input::<u32>());
        let (windows, out, channels, kept) = (output::<f32>(), output::<f32>(), param::<u32>(), taps - 1);
        let strips = channels.div_ceil(THREADS);
        let (place, channel) = (block() / strips * 5, block() % strips * THREADS + thread());
        when(channel.ge(channels), quit);
        let (Segment { first, len, entry, resumes }, start) = (Segment::read(table, place), table.get(place + 4));
        let in_window = |at: Val<u32>| (entry * kept + at) * channels + channel;
        // The window, followed by the segment.
        let joined = |at: Val<u32>| {
            let number = var(0.0);
            either(
                at.ge(kept),
                || number.set(x.get((first + at - kept) * channels + channel)),
                || when(resumes, || number.set(windows.get(in_window(at)))),
            );
            number.get()
        };
        repeat_by(start, len.min(start + run), 1, |token| {
            let sum = var(0.0);
            repeat(taps, |tap| sum.set(joined(token + tap).mul_add(weights.get(tap * channels + channel), sum.get())));
            out.set((first + token) * channels + channel, sum.get());
        });
        when(start.eq(0), || repeat(kept, |at| windows.set(in_window(at), joined(len + at))));
    })
}

pub(super) fn delta_rule(setup: &mut Setup<'_>, carried: Carried, tiled: bool) -> Option<Run> {
    let height = setup.ty(0).shape[2].as_size().filter(|height| (1..=1024).contains(height))? as u32;
    let lanes = height.div_ceil(REGISTERS).next_power_of_two();
    let kernel = setup.kernel(delta_kernel(&setup.target, height, lanes));
    let join = (setup.target.buffers < DELTA_BUFFERS).then(|| setup.kernel(join_kernel()));
    let (mut segments, mut table) = (Segments::new(setup, carried), Vec::new());
    Some(Box::new(move |call| {
        let [groups, heads, width] = [call.shape(0)[1], call.shape(2)[1], call.shape(2)[2]].map(|size| size as u32);
        // Joined, the gates and the table share a binding.
        let words = (groups * height).max(heads * width.max(4));
        segments.each_share(call, words as usize, |call, share| {
            table.extend(share.segments.as_flattened());
            let small = [send(call, &mut table)?, share.input(call, 3)?, share.input(call, 4)?];
            let [q, k, v] = [share.input(call, 0)?, share.input(call, 1)?, share.input(call, 2)?];
            let mut regions = [q, k, v, share.states, share.result(call), small[0], small[1], small[2]];
            let mut starts = [0; 2];
            if let Some(join) = join {
                let lens = small.map(|region| region.len as u32);
                let joined = call.scratch(0, small.iter().map(|region| region.len).sum())?;
                let blocks = joined.len.div_ceil(THREADS.into()) as usize;
                call.launch(join, blocks, &[small[0], small[1], small[2], joined], &lens)?;
                (regions[5], starts) = (joined, [lens[0], lens[0] + lens[1]]);
            }
            let regions = &regions[..if join.is_some() { DELTA_BUFFERS - 2 } else { DELTA_BUFFERS }];
            let blocks = share.segments.len() * (heads * width.div_ceil(THREADS / lanes)) as usize;
            let longest = share.segments.iter().fold(1, |longest, &[_, len, ..]| len.max(longest));
            (0..longest).step_by(STINT as usize).try_for_each(|from| {
                call.launch(kernel, blocks, regions, &[groups, heads, width, tiled.into(), from, starts[0], starts[1]])
            })
        })
    }))
}

/// Lays three buffers end to end.
fn join_kernel() -> Kernel {
    Kernel::build("join", THREADS, || {
        let (parts, out) = ([(); 3].map(|()| (input::<u32>(), param::<u32>())), output::<u32>());
        let mut at = global_id();
        for (part, len) in parts {
            when(at.lt(len), || {
                out.set(global_id(), part.get(at));
                quit();
            });
            at = at - len;
        }
    })
}

/// A block has some columns of one head, and `lanes` threads take the rows of a column in turn.
fn delta_kernel(target: &Target, height: u32, lanes: u32) -> Kernel {
    let (padded, columns) = (height.next_multiple_of(lanes), THREADS / lanes);
    let staged = (1024 / padded).min(8);
    Kernel::build(format!("delta_rule_{height}"), THREADS, || {
        let [q, k, v] = [(); 3].map(|()| input::<f32>());
        let (memory, out, table) = (output::<f32>(), output::<f32>(), input::<u32>());
        let [decay, beta] =
            [(); 2].map(|()| if target.buffers < DELTA_BUFFERS { table.cast() } else { input::<f32>() });
        let [groups, heads, width, tiled, from, decay_start, beta_start] = [(); 7].map(|()| param::<u32>());
        let [queries, keys, values, decays, betas] =
            [padded, padded, columns, 1, 1].map(|len| shared::<f32>(staged * len));

        let (team, strips) = (Team::new(target, lanes), width.div_ceil(columns));
        let (left, head) = (block() % strips * columns, block() / strips % heads);
        let Segment { first, len, entry, resumes } = Segment::read(table, block() / strips / heads * 4);
        let (group, column) = (tiled.ne(0).select(head % groups, head / (heads / groups)), left + team.index());
        let rows: Vec<_> = (0..padded).step_by(lanes as usize).map(|row| team.lane() + row).collect();
        let cells: Vec<_> = rows.iter().map(|_| var(0.0)).collect();
        let each_stored = |work: &dyn Fn(Var<f32>, Val<u32>)| {
            let corner = (entry * heads + head) * height * width + column;
            for ((&row, &cell), end) in rows.iter().zip(&cells).zip((1..).map(|count| count * lanes)) {
                let work = || work(cell, corner + row * width);
                if end > height { when(row.lt(height), work) } else { work() }
            }
        };
        when(column.lt(width) & (resumes | from.gt(0)), || each_stored(&|cell, at| cell.set(memory.get(at))));

        let end = len.min(from + STINT);
        repeat_by(from, end, staged, |start| {
            let (token, count) = (first + start, (end - start).min(staged));
            barrier();
            repeat_by(thread(), count * padded, THREADS, |at| {
                let row = at % padded;
                let source = ((token + at / padded) * groups + group) * height + row.min(height - 1);
                queries.set(at, row.lt(height).select(q.get(source), 0.0));
                keys.set(at, row.lt(height).select(k.get(source), 0.0));
            });
            repeat_by(thread(), count * columns, THREADS, |at| {
                let column = (left + at % columns).min(width - 1);
                values.set(at, v.get(((token + at / columns) * heads + head) * width + column));
            });
            when(thread().lt(count), || {
                let gate = (token + thread()) * heads + head;
                decays.set(thread(), decay.get(decay_start + gate));
                betas.set(thread(), beta.get(beta_start + gate));
            });
            barrier();
            repeat(count, |at| {
                let recall = |factors: &[Val<f32>]| team.reduce(dot(&cells, factors), |a, b| a + b);
                let (base, decay) = (at * padded, decays.get(at));
                let key: Vec<_> = rows.iter().map(|&row| keys.get(base + row)).collect();
                let change = (values.get(at * columns + team.index()) - decay * recall(&key)) * betas.get(at);
                cells.iter().zip(key).for_each(|(cell, key)| cell.set(change.mul_add(key, cell.get() * decay)));
                let recalled = recall(&rows.iter().map(|&row| queries.get(base + row)).collect::<Vec<_>>());
                let place = ((token + at) * heads + head) * width + column;
                when(team.lane().eq(0) & column.lt(width), || out.set(place, recalled));
            });
        });
        when(column.lt(width), || each_stored(&|cell, at| memory.set(at, cell.get())));
    })
}

/// Four sums run side by side, since each token waits for this.
fn dot(cells: &[Var<f32>], factors: &[Val<f32>]) -> Val<f32> {
    let mut sums = [Val::from(0.0); 4];
    for (at, (cell, &factor)) in cells.iter().zip(factors).enumerate() {
        sums[at % 4] = cell.get().mul_add(factor, sums[at % 4]);
    }
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}
