//! Threads that stand in for the ranks of an MPI job.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use frit_base::{Result, error};
use frit_cluster::{Channel, Cluster, Link};

/// The other rank, and the channel unless it is that of the collectives.
type Route = (usize, Option<Channel>);

#[derive(Default)]
struct Threads {
    place: (usize, usize),
    senders: HashMap<Route, mpsc::SyncSender<Vec<u8>>>,
    receivers: HashMap<Route, Mutex<mpsc::Receiver<Vec<u8>>>>,
}

/// What `work` gives on each of so many ranks. A rank that waits for one that has ended gets an error.
pub fn on_ranks<T: Send>(size: usize, work: impl Fn(&Cluster) -> T + Sync) -> Vec<T> {
    let mut links = Vec::from_iter((0..size).map(|rank| Threads { place: (rank, size), ..Threads::default() }));
    for (from, to) in (0..size * size).map(|pair| (pair / size, pair % size)) {
        for channel in [None, Some(Channel::Tensors), Some(Channel::Pipeline)] {
            // As MPI may, a send waits for its receive.
            let (sender, receiver) = mpsc::sync_channel(channel.is_none().into());
            links[from].senders.insert((to, channel), sender);
            links[to].receivers.insert((from, channel), receiver.into());
        }
    }
    thread::scope(|scope| {
        let ranks = Vec::from_iter(links.into_iter().map(|link| scope.spawn(|| work(&Cluster::over(Arc::new(link))))));
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

impl Threads {
    fn put(&self, route: Route, bytes: &[u8]) -> Result<()> {
        self.senders[&route].send(bytes.into()).map_err(|_| error!(Network, "rank {} has ended", route.0))
    }

    fn take(&self, route: Route) -> Result<Vec<u8>> {
        self.receivers[&route].lock().unwrap().recv().map_err(|_| error!(Network, "rank {} has ended", route.0))
    }
}

impl Link for Threads {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    fn send(&self, to: usize, channel: Channel, bytes: &[u8]) -> Result<()> {
        self.put((to, Some(channel)), bytes)
    }

    fn receive(&self, from: usize, channel: Channel) -> Result<Vec<u8>> {
        self.take((from, Some(channel)))
    }

    fn broadcast(&self, from: usize, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(self.all_gather(&bytes)?.swap_remove(from))
    }

    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        (0..self.place.1).try_for_each(|to| self.put((to, None), bytes))?;
        (0..self.place.1).map(|from| self.take((from, None))).collect()
    }

    fn sum(&self, values: &mut [f32]) -> Result<()> {
        let all = self.all_gather(&Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes())))?;
        for (at, value) in values.iter_mut().enumerate() {
            *value = all.iter().map(|bytes| f32::from_le_bytes(bytes.as_chunks().0[at])).sum();
        }
        Ok(())
    }

    /// Each rank is a machine with twice the memory of the one before.
    fn host(&self) -> Result<(String, u64)> {
        Ok((self.place.0.to_string(), 1 << (30 + self.place.0)))
    }
}
