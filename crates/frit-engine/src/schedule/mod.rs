//! Continuous batching: which sequences take part in each step.
//!
//! Jobs are served in the order in which they came. Since a token's logits never depend on its company, a job may be
//! paused, or lose its state and compute it again, and nothing shows but the time.
//!
//! A model that is split across ranks has a step under way on each. They are finished in order, and share no job.

mod job;
mod memory;

use std::ops::Range;

use frit_base::{Error, ErrorKind, Result, error};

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
    /// The numbers of the steps that are started and not finished.
    under_way: Range<u64>,
    /// The jobs that read in this step, kept for its memory.
    readers: Vec<usize>,
}

impl Scheduler {
    pub fn new(decoders: Decoders, max_batch: usize) -> Self {
        Self {
            decoders,
            jobs: Vec::new(),
            max_batch,
            totals: Activity::default(),
            under_way: 0..0,
            readers: Vec::new(),
        }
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

    /// Lets go of the jobs that have ended or were cancelled, once their steps are finished.
    pub fn retire(&mut self) {
        // Only a panic leaves a job in a step that is not under way.
        while let Some(step) = self.jobs.iter().filter_map(|job| job.step).find(|it| !self.under_way.contains(it)) {
            self.fail(step, &error!(Internal, "a step was cut short by a fault in frit"));
        }
        while self.jobs.iter().any(|job| job.step.is_some() && job.is_cancelled()) {
            self.finish();
        }
        self.jobs.retain_mut(|job| job.step.is_some() || !job.retire(&mut self.decoders));
    }

    /// Finishes every step under way.
    pub fn drain(&mut self) {
        while !self.under_way.is_empty() {
            self.finish();
            self.retire();
        }
    }

    /// Starts a step, and unless there is room for another, finishes the oldest.
    pub fn step(&mut self) {
        self.retire();
        let step = self.under_way.end;
        let has_started = self.seat(step) && self.start(step).map_err(|cause| self.fail(step, &cause)).is_ok();
        self.under_way.end += u64::from(has_started);
        let (count, depth) = (self.under_way.end - self.under_way.start, self.decoders.main.depth() as u64);
        if count == depth || count > 0 && !has_started {
            self.finish();
        }
        self.retire();
    }

    /// Empties the jobs of a step that has failed. Each ends unless another may have been the cause.
    fn fail(&mut self, step: u64, cause: &Error) {
        let is_shared = members(&self.jobs, step).count() > 1;
        // A device may run out of memory before the limit is reached.
        let may_pass = cause.kind() == ErrorKind::OutOfMemory && self.decoders.evict_all();
        for job in self.jobs.iter_mut().filter(|job| job.step == Some(step)) {
            job.vacate(&mut self.decoders);
            let tries_again = is_shared || may_pass && !job.is_suspect;
            (job.step, job.is_suspect, job.end) = (None, true, (!tries_again).then(|| Err(cause.clone())));
        }
    }

    /// Chooses the jobs of a step, makes room for what they will add, and says whether there are any.
    fn seat(&mut self, step: u64) -> bool {
        self.jobs.iter_mut().for_each(|job| job.is_seated = job.step.is_some());
        let suspect = self.jobs.iter().position(|job| job.is_suspect && !job.is_paused());
        // However wide a search is, it leaves seats for others.
        let widest = self.max_batch.div_ceil(2);
        let ready = self.jobs.iter().filter(|job| !job.is_paused()).map(|job| job.width().min(widest));
        // Steps of one size keep all ranks busy.
        let share = ready.sum::<usize>().div_ceil(self.decoders.main.depth());
        let (mut lanes, mut reserved) = (0, 0);
        for index in suspect.map_or(0..self.jobs.len(), |index| index..index + 1) {
            if self.jobs[index].is_seated {
                continue;
            }
            let width = self.jobs[index].width().min(widest);
            if lanes + width > self.max_batch || lanes >= share {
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
                if lanes == 0 && self.under_way.is_empty() {
                    job.starve(self.decoders.limit.unwrap_or(0), &mut self.totals);
                }
                break;
            }
            job.seat(step, &mut self.totals);
            (lanes, reserved) = (lanes + width, reserved + growth);
        }
        lanes > 0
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
    fn plan(&mut self, step: u64) -> Result<()> {
        let Self { decoders, jobs, readers, .. } = self;
        let is_awaited = jobs.iter().any(|job| job.is_seated && job.is_streaming());
        let chunk = if is_awaited { CHUNK_BESIDE_REPLIES } else { CHUNK };
        let price = Price::new(members(jobs, step).map(Job::width).sum(), decoders.main.is_recurrent);
        readers.clear();
        for (index, job) in jobs.iter_mut().enumerate().filter(|(_, job)| job.step == Some(step)) {
            if job.unread().is_some() { readers.push(index) } else { job.propose(decoders, price, chunk)? }
        }
        // Short prompts go first, but the oldest always gets on.
        let mut budget = chunk - readers.first().map_or(0, |&oldest| jobs[oldest].read(chunk / 4));
        readers.sort_unstable_by_key(|&index| (jobs[index].unread(), index));
        readers.iter().for_each(|&index| budget -= jobs[index].read(budget));
        Ok(())
    }

    fn start(&mut self, step: u64) -> Result<()> {
        self.plan(step)?;
        self.decoders.main.start(members(&self.jobs, step).flat_map(Job::segments), logits_needed(&self.jobs, step))
    }

    /// Waits for the oldest step, and gives its jobs their logits.
    fn finish(&mut self) {
        let Some(step) = self.under_way.next() else { return };
        let Self { decoders, jobs, totals, .. } = self;
        let (vocab, keep) = (decoders.main.vocab, logits_needed(jobs, step));
        let mut logits = match decoders.main.finish(members(jobs, step).flat_map(Job::segments)) {
            Ok(logits) => logits,
            Err(cause) => return self.fail(step, &cause),
        };
        totals.steps += 1;
        for job in jobs.iter_mut().filter(|job| job.step == Some(step) && job.rows() > 0) {
            let own;
            (own, logits) = logits.split_at(job.rows() * vocab);
            if let Err(cause) = job.choose(own, keep, totals) {
                job.end = Some(Err(cause));
            }
        }
        for job in jobs.iter_mut().filter(|job| job.step == Some(step)) {
            job.step = None;
            if let Err(cause) = job.settle(decoders) {
                job.end = Some(Err(cause));
            }
        }
    }
}

fn members(jobs: &[Job], step: u64) -> impl Iterator<Item = &Job> + Clone {
    jobs.iter().filter(move |job| job.step == Some(step))
}

/// How many of the largest logits in a row the jobs of a step need, unless that is all.
fn logits_needed(jobs: &[Job], step: u64) -> Option<usize> {
    members(jobs, step).filter(|job| job.rows() > 0).try_fold(1, |most, job| Some(job.logits_needed()?.max(most)))
}
