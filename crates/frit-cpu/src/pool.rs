//! Threads that stay ready between the steps of a run.
//!
//! A job's tasks are dealt out as one range a worker, so that each reads weights in order. A worker
//! that runs out takes from the far end of the others'. A job is over when its tasks are, so a
//! worker that the system has not scheduled holds nobody up.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::{mem, process};

use frit_base::{Context, Error, Result, ensure};

use crate::arena::{Disjoint, Room, Scratch};

/// How often a waiting thread spins before it starts to yield, and yields before it sleeps.
const SPINS: usize = 256;
const YIELDS: usize = 2048;

/// Called with a task and the worker that runs it.
type Job<'a> = &'a (dyn Fn(usize, usize) -> Result<()> + Sync);

/// Keeps a value off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

enum Failure {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

#[derive(Default)]
struct Shared {
    /// For each worker, the tasks that are still to claim: the first in the low half, the end in the high.
    ranges: Vec<Apart<AtomicU64>>,
    /// Points to the current [`Job`].
    job: AtomicPtr<()>,
    unfinished: Apart<AtomicUsize>,
    /// Counts the jobs.
    epoch: Apart<AtomicUsize>,
    sleepers: AtomicUsize,
    closed: AtomicBool,
    /// The failure of the earliest task, so that the message does not depend on timing.
    failure: Mutex<Option<(usize, Failure)>>,
}

pub struct Pool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
    /// The process that has the helpers, which a child of its `fork` does not.
    process: Option<u32>,
    scratch: Room,
}

impl Pool {
    /// A pool in which the caller is worker 0.
    pub fn new(threads: usize) -> Result<Self> {
        let shared = Arc::new(Shared { ranges: (0..threads).map(|_| Apart::default()).collect(), ..Shared::default() });
        let mut pool =
            Self { shared, helpers: Vec::new(), process: (threads > 1).then(process::id), scratch: Room::default() };
        for worker in 1..threads {
            let shared = pool.shared.clone();
            let spawned = thread::Builder::new().name(format!("frit-{worker}")).spawn(move || shared.serve(worker));
            pool.helpers.push(spawned.at(|| "starting a thread")?);
        }
        Ok(pool)
    }

    pub fn poison(&mut self) {
        self.scratch.poison();
    }

    /// Calls `task` once with each number below `tasks`, and with `scratch` bytes of its own.
    pub fn run(
        &mut self,
        tasks: usize,
        scratch: usize,
        task: impl Fn(usize, Scratch<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let each = scratch.next_multiple_of(align_of::<Apart<()>>());
        let memory = Disjoint::new(self.scratch.hold::<u8>(each.saturating_mul(self.shared.ranges.len()))?);
        // SAFETY: a worker runs one task at a time, in its own part.
        let job = |index: usize, worker: usize| task(index, Scratch(unsafe { memory.part(worker * each, each) }));
        if tasks < 2 || self.helpers.is_empty() {
            return (0..tasks).try_for_each(|index| job(index, 0));
        }
        self.shared.run(tasks, &job, &self.helpers)
    }

    /// Calls `task` with the offset and the contents of each `len` elements of `out`.
    pub fn chunks<T: Send>(
        &mut self,
        out: &mut [T],
        len: usize,
        scratch: usize,
        task: impl Fn(usize, &mut [T], Scratch<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let (total, out) = (out.len(), Disjoint::new(out));
        self.run(total.div_ceil(len), scratch, |index, scratch| {
            // SAFETY: each task has its own chunk.
            task(index * len, unsafe { out.part(index * len, len.min(total - index * len)) }, scratch)
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.process.is_some_and(|own| own != process::id()) {
            return mem::forget(mem::take(&mut self.helpers));
        }
        self.shared.closed.store(true, SeqCst);
        self.shared.announce(&self.helpers);
        self.helpers.drain(..).for_each(|helper| _ = helper.join());
    }
}

impl Shared {
    fn run(&self, tasks: usize, job: Job<'_>, helpers: &[JoinHandle<()>]) -> Result<()> {
        ensure!(u32::try_from(tasks).is_ok(), Limit, "a step has {tasks} tasks, which is too many");
        self.job.store((&raw const job).cast_mut().cast(), Relaxed);
        self.unfinished.0.store(tasks, Relaxed);
        let boundary = |worker: usize| (tasks as u64 * worker as u64).div_ceil(self.ranges.len() as u64);
        for (worker, range) in self.ranges.iter().enumerate() {
            range.0.store(boundary(worker) | boundary(worker + 1) << 32, Release);
        }
        self.announce(helpers);
        self.work(0);
        while !wait_for(|| self.unfinished.0.load(Acquire) == 0) {}
        match self.failure.lock().unwrap_or_else(PoisonError::into_inner).take() {
            None => Ok(()),
            Some((_, Failure::Error(error))) => Err(error),
            Some((_, Failure::Panic(panic))) => resume_unwind(panic),
        }
    }

    fn announce(&self, helpers: &[JoinHandle<()>]) {
        self.epoch.0.fetch_add(1, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            helpers.iter().for_each(|helper| helper.thread().unpark());
        }
    }

    fn serve(&self, worker: usize) {
        let mut seen = 0;
        while !self.closed.load(SeqCst) {
            if !wait_for(|| self.epoch.0.load(Relaxed) != seen) {
                self.sleepers.fetch_add(1, SeqCst);
                while self.epoch.0.load(SeqCst) == seen {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
            }
            seen = self.epoch.0.load(SeqCst);
            self.work(worker);
        }
    }

    fn work(&self, worker: usize) {
        let mut done = 0;
        for owner in (worker..self.ranges.len()).chain(0..worker) {
            while let Some(task) = self.claim(owner, owner == worker) {
                // SAFETY: the claim came after the job was stored, and `run` does not return, nor
                // store another, until the claimed task has been counted below.
                let job = unsafe { *self.job.load(Relaxed).cast::<Job<'_>>() };
                match catch_unwind(AssertUnwindSafe(|| job(task, worker))) {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => self.fail(task, Failure::Error(error)),
                    Err(panic) => self.fail(task, Failure::Panic(panic)),
                }
                done += 1;
            }
        }
        if done > 0 {
            self.unfinished.0.fetch_sub(done, Release);
        }
    }

    fn claim(&self, owner: usize, from_front: bool) -> Option<usize> {
        let ends = |range: u64| (range as u32, (range >> 32) as u32);
        let shrink = |range: u64| {
            (ends(range).0 < ends(range).1).then(|| if from_front { range + 1 } else { range - (1 << 32) })
        };
        let (first, end) = ends(self.ranges[owner].0.fetch_update(AcqRel, Acquire, shrink).ok()?);
        Some(if from_front { first } else { end - 1 } as usize)
    }

    #[cold]
    fn fail(&self, task: usize, failure: Failure) {
        let mut earliest = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        if earliest.as_ref().is_none_or(|(other, _)| task < *other) {
            *earliest = Some((task, failure));
        }
    }
}

/// Waits a short while for `ready`. Yielding lets the awaited thread run when threads outnumber cores.
fn wait_for(ready: impl Fn() -> bool) -> bool {
    (0..SPINS + YIELDS).any(|turn| {
        let done = ready();
        if !done {
            if turn < SPINS { std::hint::spin_loop() } else { thread::yield_now() }
        }
        done
    })
}

#[cfg(test)]
mod tests {
    use frit_base::ensure;

    use super::Pool;

    #[test]
    fn every_task_runs_once_in_every_job() {
        let mut pool = Pool::new(5).unwrap();
        let mut counts = vec![0u32; 100];
        for job in 0..2000 {
            let add = |_, chunk: &mut [u32], _: super::Scratch<'_>| {
                chunk.iter_mut().for_each(|count| *count += 1);
                Ok(())
            };
            pool.chunks(&mut counts, 1 + job % 60, 0, add).unwrap();
        }
        assert_eq!(counts, [2000; 100]);
    }

    #[test]
    fn the_earliest_failure_is_reported_and_the_pool_goes_on() {
        let mut pool = Pool::new(3).unwrap();
        let failed = pool.run(50, 0, |task, _| {
            ensure!(task % 10 != 7, Input, "task {task}");
            Ok(())
        });
        assert_eq!(failed.unwrap_err().to_string(), "task 7");
        pool.run(50, 0, |_, _| Ok(())).unwrap();
    }
}
