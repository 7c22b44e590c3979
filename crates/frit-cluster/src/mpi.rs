//! The [`Link`] over MPI.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use frit_base::{Result, bail, ensure};
use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::point_to_point::MatchedReceiveVec;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Root, Source};

use crate::{Channel, Link};

/// The most bytes in one of MPI's calls, whose counts have 31 bits.
const PIECE: usize = 1 << 30;
/// The longest that a waiting rank sleeps between two looks.
const LONGEST_NAP: Duration = Duration::from_millis(2);

struct Mpi {
    place: (usize, usize),
    /// Held for each call, since many builds of MPI take only one thread at a time.
    is_open: Mutex<bool>,
}

/// Joins a job of `size` ranks for the time of `work`.
///
/// After an error it does not leave in good order, for which it would wait for ranks that wait for it. The launcher
/// ends them all when this process exits.
pub(crate) fn join<T>(size: usize, work: impl FnOnce(Arc<dyn Link>) -> Result<T>) -> Result<T> {
    let Some((universe, threading)) = mpi::initialize_with_threading(Threading::Serialized) else {
        bail!(Input, "a process can join its MPI job only once");
    };
    let universe = ManuallyDrop::new(universe);
    ensure!(threading >= Threading::Serialized, Unsupported, "this MPI lacks MPI_THREAD_SERIALIZED");
    let (rank, found) = (universe.world().rank() as usize, universe.world().size() as usize);
    ensure!(
        found == size,
        Input,
        "the launcher started {size} ranks, but MPI sees {found}: it is not the launcher of the MPI that frit was built with"
    );
    let link = Arc::new(Mpi { place: (rank, size), is_open: Mutex::new(true) });
    let result = work(link.clone())?;
    *link.is_open.lock().unwrap_or_else(PoisonError::into_inner) = false;
    drop(ManuallyDrop::into_inner(universe));
    Ok(result)
}

impl Mpi {
    fn call<T>(&self, call: impl FnOnce(&SimpleCommunicator) -> T) -> Result<T> {
        let is_open = self.is_open.lock().unwrap_or_else(PoisonError::into_inner);
        ensure!(*is_open, Input, "the cluster's job has ended");
        Ok(call(&SimpleCommunicator::world()))
    }

    /// MPI's own waits spin, which would take a core from the rank's kernels, and keep an idle server's cores busy.
    fn wait<T>(&self, mut look: impl FnMut(&SimpleCommunicator) -> Option<T>) -> Result<T> {
        let start = Instant::now();
        loop {
            // A look that finds nothing may have brought in what the next one finds.
            if let Some(found) = self.call(|world| look(world).or_else(|| look(world)))? {
                return Ok(found);
            }
            thread::sleep((start.elapsed() / 64).min(LONGEST_NAP));
        }
    }
}

impl Link for Mpi {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    /// The last piece is short, or else empty.
    fn send(&self, to: usize, channel: Channel, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(PIECE).chain(bytes.len().is_multiple_of(PIECE).then_some(&[][..])) {
            mpi::request::scope(|scope| {
                let post = |world: &SimpleCommunicator| {
                    world.process_at_rank(to as i32).immediate_send_with_tag(scope, piece, channel as i32)
                };
                let mut request = Some(self.call(post)?);
                self.wait(|_| request.take()?.test().map_err(|pending| request = Some(pending)).ok())
            })?;
        }
        Ok(())
    }

    fn receive(&self, from: usize, channel: Channel) -> Result<Vec<u8>> {
        let piece = || {
            self.wait(|world| {
                let found = world.process_at_rank(from as i32).immediate_matched_probe_with_tag(channel as i32)?;
                Some(found.matched_receive_vec::<u8>().0)
            })
        };
        let mut bytes = piece()?;
        let mut last = bytes.len();
        while last == PIECE {
            let next = piece()?;
            last = next.len();
            bytes.extend(next);
        }
        Ok(bytes)
    }

    fn broadcast(&self, from: usize, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.call(|world| {
            let (root, mut len) = (world.process_at_rank(from as i32), bytes.len() as u64);
            root.broadcast_into(&mut len);
            bytes.resize(len as usize, 0);
            bytes.chunks_mut(PIECE).for_each(|piece| root.broadcast_into(piece));
            bytes
        })
    }

    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let size = self.place.1;
        self.call(|world| {
            let (mut lens, mut all) = (vec![0u64; size], vec![Vec::new(); size]);
            world.all_gather_into(&(bytes.len() as u64), &mut lens[..]);
            let mut padded = bytes.to_vec();
            padded.resize(lens.iter().copied().max().unwrap_or(0) as usize, 0);
            for piece in padded.chunks(PIECE / size) {
                let mut pieces = vec![0u8; piece.len() * size];
                world.all_gather_into(piece, &mut pieces[..]);
                all.iter_mut().zip(pieces.chunks(piece.len())).for_each(|(own, piece)| own.extend_from_slice(piece));
            }
            all.iter_mut().zip(lens).for_each(|(own, len)| own.truncate(len as usize));
            all
        })
    }

    fn sum(&self, values: &mut [f32]) -> Result<()> {
        self.call(|world| {
            for piece in values.chunks_mut(PIECE / size_of::<f32>()) {
                let own = piece.to_vec();
                world.all_reduce_into(&own[..], piece, SystemOperation::sum());
            }
        })
    }

    fn host(&self) -> Result<(String, u64)> {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        let allowed = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
        Ok((sysinfo::System::host_name().unwrap_or_default(), system.available_memory().min(allowed)))
    }
}
