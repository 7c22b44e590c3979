//! CTC prefix beam search.
//!
//! A path picks one symbol in each frame. It spells a text once repeats are merged and blanks dropped. Many paths spell
//! the same text, so the likeliest path need not spell the likeliest text. The search adds the paths up, text by text.

use std::collections::BTreeMap;

/// A symbol that is this much less likely than its frame's best, in nats, is not tried.
const CUTOFF: f32 = 10.0;
/// The prefix with no symbols.
const EMPTY: usize = 0;

/// How likely the paths so far are that spell a prefix, relative to the best prefix.
#[derive(Clone, Copy, Default)]
struct Odds {
    /// Those that end in a blank.
    closed: f64,
    /// Those that end in the prefix's last symbol, with which a repeat merges.
    open: f64,
}

impl Odds {
    fn total(self) -> f64 {
        self.closed + self.open
    }
}

/// The prefixes as a tree, so that growing one takes the same time however long it is.
struct Prefixes {
    /// Each one's parent and last symbol.
    links: Vec<(usize, usize)>,
    children: BTreeMap<(usize, usize), usize>,
}

impl Prefixes {
    fn grown(&mut self, prefix: usize, symbol: usize) -> usize {
        *self.children.entry((prefix, symbol)).or_insert_with(|| {
            self.links.push((prefix, symbol));
            self.links.len() - 1
        })
    }
}

/// The likeliest text for `logprobs`, a row of `symbols` for each frame. With one beam it is that of the likeliest path.
pub fn likeliest(logprobs: &[f32], symbols: usize, blank: usize, beams: usize) -> Vec<usize> {
    let mut prefixes = Prefixes { links: vec![(EMPTY, blank)], children: BTreeMap::new() };
    let mut kept = vec![(EMPTY, Odds { closed: 1.0, open: 0.0 })];
    for frame in logprobs.chunks_exact(symbols) {
        let mut next = BTreeMap::<usize, Odds>::new();
        for (symbol, chance) in candidates(frame, beams) {
            for &(prefix, odds) in &kept {
                if symbol == blank {
                    next.entry(prefix).or_default().closed += odds.total() * chance;
                    continue;
                }
                let repeats = symbol == prefixes.links[prefix].1;
                if repeats {
                    next.entry(prefix).or_default().open += odds.open * chance;
                }
                let before = if repeats { odds.closed } else { odds.total() };
                next.entry(prefixes.grown(prefix, symbol)).or_default().open += before * chance;
            }
        }
        kept = Vec::from_iter(next);
        kept.sort_by(|(_, a), (_, b)| b.total().total_cmp(&a.total()));
        kept.truncate(beams);
        let best = kept[0].1.total();
        kept.iter_mut().for_each(|(_, odds)| *odds = Odds { closed: odds.closed / best, open: odds.open / best });
    }
    let lineage = std::iter::successors(Some(kept[0].0), |&prefix| Some(prefixes.links[prefix].0));
    let mut text = Vec::from_iter(lineage.take_while(|&it| it != EMPTY).map(|prefix| prefixes.links[prefix].1));
    text.reverse();
    text
}

/// Up to `most` of a frame's symbols, each with its chance relative to the best.
fn candidates(frame: &[f32], most: usize) -> Vec<(usize, f64)> {
    let best = frame.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    assert!(best.is_finite() && !frame.iter().any(|it| it.is_nan()), "the model gave a score that is not a number");
    let near = frame.iter().enumerate().filter(|&(_, &logprob)| logprob >= best - CUTOFF);
    let mut near = Vec::from_iter(near.map(|(symbol, &logprob)| (symbol, f64::from(logprob - best).exp())));
    near.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    near.truncate(most);
    near
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(mut path: Vec<usize>) -> Vec<usize> {
        path.dedup();
        path.retain(|&symbol| symbol != 0);
        path
    }

    #[test]
    fn a_wide_search_finds_the_text_that_all_paths_add_up_to_and_one_beam_the_best_path() {
        let (mut state, mut differ) = (1u32, 0);
        for _ in 0..40 {
            let logprobs = [(); 18].map(|()| {
                state = state.wrapping_mul(747_796_405).wrapping_add(1);
                (state >> 16) as f32 / -30_000.0
            });
            let (mut texts, mut paths) = (BTreeMap::<_, f64>::new(), Vec::new());
            for number in 0..3usize.pow(6) {
                let path = Vec::from_iter((0..6).map(|frame| number / 3usize.pow(frame) % 3));
                let chance = path.iter().zip(logprobs.chunks(3)).map(|(&at, row)| f64::from(row[at]).exp()).product();
                *texts.entry(spelled(path.clone())).or_default() += chance;
                paths.push((spelled(path), chance));
            }
            let best = |all: Vec<(Vec<usize>, f64)>| all.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0;
            let (text, path) = (best(Vec::from_iter(texts)), best(paths));
            assert_eq!((&likeliest(&logprobs, 3, 0, 200), &likeliest(&logprobs, 3, 0, 1)), (&text, &path));
            differ += usize::from(text != path);
        }
        assert!(differ > 10, "{differ}");
    }
}
