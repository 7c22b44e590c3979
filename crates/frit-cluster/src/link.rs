//! What frit asks of MPI.

use frit_base::{Result, bail};

/// Keeps a program's own messages apart from those of a split model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Channel {
    /// [`Cluster::send`](crate::Cluster::send).
    Tensors,
    /// The steps of a model.
    Pipeline,
}

/// One rank's connection to the others. Any thread may use it, and each call waits until it is done.
pub trait Link: Send + Sync {
    /// This rank's number, and how many there are.
    fn place(&self) -> (usize, usize);

    /// Messages to one rank on one channel arrive in order.
    fn send(&self, to: usize, channel: Channel, bytes: &[u8]) -> Result<()>;

    /// The next message from a rank.
    fn receive(&self, from: usize, channel: Channel) -> Result<Vec<u8>>;

    /// Gives every rank the bytes that one has. Those of the others are ignored.
    fn broadcast(&self, from: usize, bytes: Vec<u8>) -> Result<Vec<u8>>;

    /// Every rank's bytes, which may differ in length.
    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Replaces each value by its sum over the ranks.
    fn sum(&self, values: &mut [f32]) -> Result<()>;

    /// The name of this rank's machine, and the bytes of memory that it has free.
    fn host(&self) -> Result<(String, u64)>;
}

/// A process that no launcher started.
pub(crate) struct Alone;

impl Link for Alone {
    fn place(&self) -> (usize, usize) {
        (0, 1)
    }

    fn send(&self, _: usize, _: Channel, _: &[u8]) -> Result<()> {
        bail!(Input, "there is no other rank")
    }

    fn receive(&self, _: usize, _: Channel) -> Result<Vec<u8>> {
        bail!(Input, "there is no other rank")
    }

    fn broadcast(&self, _: usize, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(bytes)
    }

    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(vec![bytes.into()])
    }

    fn sum(&self, _: &mut [f32]) -> Result<()> {
        Ok(())
    }

    fn host(&self) -> Result<(String, u64)> {
        Ok((String::new(), u64::MAX))
    }
}
