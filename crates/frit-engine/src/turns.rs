//! Sharing a scheduler without a thread of its own: whoever waits for a token runs the next step for all.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::lock;
use crate::schedule::{Activity, Job, Scheduler};

pub(crate) struct Turns {
    scheduler: Mutex<Scheduler>,
    /// Never held through a step.
    desk: Mutex<Desk>,
    stepped: Condvar,
}

#[derive(Default)]
struct Desk {
    arrivals: Vec<Job>,
    is_taken: bool,
    activity: Activity,
}

/// One thread's use of the scheduler. However it ends, the others hear of it.
struct Turn<'a>(&'a Turns, MutexGuard<'a, Scheduler>);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut desk = lock(&self.0.desk);
        (desk.is_taken, desk.activity) = (false, self.1.activity());
        self.0.stepped.notify_all();
    }
}

impl Turns {
    pub fn new(scheduler: Scheduler) -> Self {
        Self { scheduler: Mutex::new(scheduler), desk: Mutex::default(), stepped: Condvar::new() }
    }

    pub fn submit(&self, job: Job) {
        lock(&self.desk).arrivals.push(job);
    }

    pub fn activity(&self) -> Activity {
        let desk = lock(&self.desk);
        Activity { waiting: desk.activity.waiting + desk.arrivals.len(), ..desk.activity }
    }

    /// Waits until `is_ready`, and does `work` itself whenever the scheduler is free.
    pub fn until(&self, is_ready: impl Fn() -> bool, work: fn(&mut Scheduler)) {
        while !self.once(&is_ready, work) {}
    }

    /// Waits until `is_ready`, and says so, or until it has done `work` once.
    pub fn once(&self, is_ready: impl Fn() -> bool, work: fn(&mut Scheduler)) -> bool {
        let desk = self.stepped.wait_while(lock(&self.desk), |desk| desk.is_taken && !is_ready());
        let mut desk = desk.unwrap_or_else(PoisonError::into_inner);
        if is_ready() {
            return true;
        }
        desk.is_taken = true;
        drop(desk);
        work(&mut self.begin().1);
        false
    }

    fn begin(&self) -> Turn<'_> {
        let (mut turn, mut desk) = (Turn(self, lock(&self.scheduler)), lock(&self.desk));
        turn.1.jobs.append(&mut desk.arrivals);
        desk.activity = turn.1.activity();
        turn
    }

    /// Lends `work` the scheduler, with no step under way.
    pub fn with<T>(&self, work: impl FnOnce(&mut Scheduler) -> T) -> T {
        let mut scheduler = lock(&self.scheduler);
        scheduler.drain();
        let result = work(&mut scheduler);
        lock(&self.desk).activity = scheduler.activity();
        result
    }
}
