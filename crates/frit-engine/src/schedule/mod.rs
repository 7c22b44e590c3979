//! Continuous batching: which sequences take part in each step.
//!
//! Jobs are served in the order in which they came. Since a token's logits never depend on its company, a job may be
//! paused, or lose its state and compute it again, and nothing shows but the time.

mod job;
mod memory;

use frit_base::{ErrorKind, Result};

pub(crate) use self::job::{Chooser, Job};
pub(crate) use self::memory::Decoders;
use crate::decoder::{CHUNK, common_prefix};
use crate::speculate::Price;

/// The most tokens of prompts in a step that replies are waiting for.
const CHUNK_BESIDE_REPLIES: usize = 64;
/// A prompt waits for another that is being read, if that saves it so many tokens.
const WORTH_WAITING: usize = 16;

/// What a language model is doing, and has done since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The generations that took part in the last step, and go on.
    pub running: usize,
    /// Those that wait for room, for a prefix, or for their reader.
    pub waiting: usize,
    /// The bytes of state, of both generations and cached prefixes.
    pub cache_bytes: u64,
    /// The steps so far.
    pub steps: u64,
    /// The tokens of all prompts.
    pub prompt_tokens: u64,
    /// Those of them that came from the cache.
    pub cached_tokens: u64,
    /// The tokens that were generated.
    pub generated_tokens: u64,
    /// The tokens that were guessed ahead.
    pub drafted_tokens: u64,
    /// Those of them that were right.
    pub accepted_tokens: u64,
    /// How often a generation had to give up its state for an older one.
    pub preemptions: u64,
}

pub(crate) struct Scheduler {
    pub decoders: Decoders,
    /// The oldest first.
    pub jobs: Vec<Job>,
    max_batch: usize,
    totals: Activity,
    /// The jobs that read in this step, kept for its memory.
    readers: Vec<usize>,
}

impl Scheduler {
    pub fn new(decoders: Decoders, max_batch: usize) -> Self {
        Self { decoders, jobs: Vec::new(), max_batch, totals: Activity::default(), readers: Vec::new() }
    }

    pub fn activity(&self) -> Activity {
        let running = self.jobs.iter().filter(|job| job.is_seated).count();
        Activity {
            running,
            waiting: self.jobs.len() - running,
            cache_bytes: self.decoders.used() as u64,
            ..self.totals
        }
    }

    /// Lets go of the jobs that have ended or were cancelled.
    pub fn retire(&mut self) {
        self.jobs.retain_mut(|job| !job.retire(&mut self.decoders));
    }

    pub fn step(&mut self) {
        self.retire();
        self.seat();
        if let Err(cause) = self.plan().and_then(|()| self.run()) {
            let is_shared = self.jobs.iter().filter(|job| job.is_seated).count() > 1;
            // A device may run out of memory before the limit is reached.
            let may_pass = cause.kind() == ErrorKind::Limit && self.decoders.evict_all();
            for job in self.jobs.iter_mut().filter(|job| job.is_seated) {
                job.vacate(&mut self.decoders);
                let tries_again = is_shared || may_pass && !job.is_suspect;
                (job.is_suspect, job.end) = (true, (!tries_again).then(|| Err(cause.clone())));
            }
        }
        self.retire();
    }

    /// Chooses the jobs of this step, and makes room for what they will add.
    fn seat(&mut self) {
        self.jobs.iter_mut().for_each(|job| job.is_seated = false);
        let suspect = self.jobs.iter().position(|job| job.is_suspect && !job.is_paused());
        let (mut lanes, mut reserved) = (0, 0);
        for index in suspect.map_or(0..self.jobs.len(), |index| index..index + 1) {
            // However wide a search is, it leaves seats for others.
            let width = self.jobs[index].width().min(self.max_batch.div_ceil(2));
            if lanes + width > self.max_batch {
                break;
            }
            if self.jobs[index].is_paused() || self.follows_another(index) {
                continue;
            }
            let job = &mut self.jobs[index];
            if let Err(cause) = job.take_slots(&mut self.decoders.main) {
                job.end = Some(Err(cause));
                continue;
            }
            let growth = job.growth(&self.decoders);
            let (fits, job) = (self.make_room(index, reserved + growth), &mut self.jobs[index]);
            if !fits {
                // It keeps what it has until an older job needs that.
                if lanes == 0 {
                    job.starve(self.decoders.limit.unwrap_or(0), &mut self.totals);
                }
                break;
            }
            job.seat(&mut self.totals);
            (lanes, reserved) = (lanes + width, reserved + growth);
        }
    }

    /// Whether a job had better wait until one that is seated has read the tokens that they share.
    fn follows_another(&mut self, index: usize) -> bool {
        let (decoder, (older, rest)) = (&self.decoders.main, self.jobs.split_at_mut(index));
        if rest[0].holds_state() {
            return false;
        }
        let prefix = rest[0].prefix();
        let readers = older.iter_mut().filter(|job| job.is_seated && job.unread().is_some());
        let shares = readers.map(|job| (common_prefix(job.prefix(), prefix), job));
        let Some((shared, leader)) = shares.filter(|(shared, job)| *shared > job.held()).max_by_key(|share| share.0)
        else {
            return false;
        };
        let waits = shared >= decoder.longest(prefix).map_or(0, |(len, _)| len) + WORTH_WAITING;
        if waits && decoder.is_recurrent {
            leader.copy_state_at(shared);
        }
        waits
    }

    /// Frees `bytes` for a job: from the cache, and then from the jobs without a seat, the youngest first.
    fn make_room(&mut self, index: usize, bytes: usize) -> bool {
        while !self.decoders.make_room(bytes) {
            let is_victim = |(other, job): &(usize, &mut Job)| *other != index && !job.is_seated && job.holds_state();
            let Some((_, victim)) = self.jobs.iter_mut().enumerate().rfind(is_victim) else { return false };
            self.totals.preemptions += u64::from(victim.vacate(&mut self.decoders));
        }
        true
    }

    /// Deals out the tokens of the step.
    fn plan(&mut self) -> Result<()> {
        let Self { decoders, jobs, readers, .. } = self;
        let seated = jobs.iter().filter(|job| job.is_seated);
        let chunk = if seated.clone().any(Job::is_streaming) { CHUNK_BESIDE_REPLIES } else { CHUNK };
        let price = Price::new(seated.map(Job::width).sum::<usize>().max(1), decoders.main.is_recurrent);
        readers.clear();
        for (index, job) in jobs.iter_mut().enumerate().filter(|(_, job)| job.is_seated) {
            if job.unread().is_some() { readers.push(index) } else { job.propose(decoders, price, chunk)? }
        }
        // Short prompts go first, but the oldest always gets on.
        let mut budget = chunk - readers.first().map_or(0, |&oldest| jobs[oldest].read(chunk / 4));
        readers.sort_unstable_by_key(|&index| (jobs[index].unread(), index));
        readers.iter().for_each(|&index| budget -= jobs[index].read(budget));
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        let Self { decoders, jobs, totals, .. } = self;
        if !jobs.iter().any(|job| job.is_seated) {
            return Ok(());
        }
        let vocab = decoders.main.vocab;
        let mut choosers = jobs.iter().filter(|job| job.rows() > 0);
        let keep = choosers.try_fold(1, |most, job| Some(job.logits_needed()?.max(most)));
        let mut logits = decoders.main.narrow_step(jobs.iter().flat_map(Job::segments), keep)?;
        totals.steps += 1;
        for job in jobs.iter_mut().filter(|job| job.rows() > 0) {
            let own;
            (own, logits) = logits.split_at(job.rows() * vocab);
            if let Err(cause) = job.choose(own, keep, totals) {
                job.end = Some(Err(cause));
            }
        }
        for job in jobs.iter_mut().filter(|job| job.is_seated) {
            if let Err(cause) = job.settle(decoders) {
                job.end = Some(Err(cause));
            }
        }
        Ok(())
    }
}
