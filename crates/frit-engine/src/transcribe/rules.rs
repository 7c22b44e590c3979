//! Which tokens may follow which.

use std::ops::Range;

use frit_package::hearing::Hearing;

/// A phrase is a loop once it comes so many times in a row, and its copies have so many tokens together.
const LOOP_COPIES: usize = 4;
const LOOP_TOKENS: usize = 32;

/// A token and its log-probability.
pub(super) type Choice = (u32, f32);

#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub hearing: &'a Hearing,
    /// Whether text comes in segments, each between two timestamps.
    pub timestamps: bool,
}

impl Rules<'_> {
    pub fn is_text(&self, token: u32) -> bool {
        token < self.hearing.controls.end
    }

    /// The sample of the window that a token stands for, if it is a timestamp.
    pub fn time(&self, token: u32) -> Option<usize> {
        let ticks = token.checked_sub(self.hearing.controls.no_timestamps + 1)?;
        Some((ticks as usize).saturating_mul(self.hearing.tick))
    }

    /// The `count` likeliest tokens that may follow those `written`, the best first.
    pub fn choices(&self, written: &[u32], logprobs: &[f32], count: usize) -> Vec<Choice> {
        let [others, stamps] = self.allowed(written, logprobs.len() as u32);
        let mut choices = self.best(written, logprobs, others, count);
        // If the timestamps together are likelier than any other token, one of them follows.
        let together = || logprobs[stamps.start as usize..stamps.end as usize].iter().map(|it| it.exp()).sum::<f32>();
        if self.timestamps && choices.first().is_some_and(|best| together().ln() > best.1) {
            choices.clear();
        }
        choices.extend(self.best(written, logprobs, stamps, count));
        choices.sort_by(|a, b| b.1.total_cmp(&a.1));
        choices.truncate(count);
        choices
    }

    /// The likeliest timestamp to follow.
    pub fn closing(&self, written: &[u32], logprobs: &[f32]) -> Option<u32> {
        let [_, stamps] = self.allowed(written, logprobs.len() as u32);
        self.best(written, logprobs, stamps, 1).first().map(|choice| choice.0)
    }

    /// The tokens that may follow, of those before the timestamps and of the timestamps.
    fn allowed(&self, written: &[u32], vocab: u32) -> [Range<u32>; 2] {
        let Hearing { controls, max_first_timestamp, .. } = self.hearing;
        let (zero, is_stamp) = (controls.no_timestamps + 1, |token: u32| token > controls.no_timestamps);
        let later = written.iter().rfind(|&&token| is_stamp(token)).map_or(zero, |last| last + 1);
        match *written {
            _ if !self.timestamps => [0..zero, zero..vocab],
            [] => [0..0, zero..max_first_timestamp.map_or(vocab, |most| (zero + 1).saturating_add(most).min(vocab))],
            // A segment has closed. The next may open at the same time.
            [.., before, last] if is_stamp(last) && !is_stamp(before) => {
                [controls.end..controls.no_timestamps, last..vocab]
            }
            [.., last] if is_stamp(last) => [0..controls.no_timestamps, vocab..vocab],
            _ => [0..controls.no_timestamps, later..vocab],
        }
    }

    fn best(&self, written: &[u32], logprobs: &[f32], among: Range<u32>, count: usize) -> Vec<Choice> {
        let Hearing { suppressed, suppressed_first, .. } = self.hearing;
        let is_suppressed =
            |token| suppressed.contains(&token) || written.is_empty() && suppressed_first.contains(&token);
        let (mut best, mut bar) = (Vec::<Choice>::new(), f32::NEG_INFINITY);
        for (token, &logprob) in logprobs[..among.end as usize].iter().enumerate().skip(among.start as usize) {
            if logprob > bar && !is_suppressed(token as u32) {
                best.insert(best.partition_point(|other| other.1 >= logprob), (token as u32, logprob));
                best.truncate(count);
                bar = best.get(count - 1).map_or(bar, |last| last.1);
            }
        }
        best
    }

    /// If the text ends in a loop, how many of the tokens come before the phrase's second copy.
    pub fn before_loop(&self, written: &[u32]) -> Option<usize> {
        let (places, text): (Vec<usize>, Vec<u32>) =
            written.iter().copied().enumerate().filter(|&(_, token)| self.is_text(token)).unzip();
        (1..=text.len() / LOOP_COPIES).find_map(|period| {
            let repeated = text.iter().rev().zip(text.iter().rev().skip(period)).take_while(|(a, b)| a == b).count();
            (repeated + period >= LOOP_TOKENS.max(LOOP_COPIES * period)).then(|| places[text.len() - repeated])
        })
    }
}
