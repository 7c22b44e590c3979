//! The messages that go round the ring.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use frit_base::{Result, error};
use serde::{Deserialize, Serialize};

use crate::wire::{self, Cargo, Failure};
use crate::{Channel, Cluster, Link};

pub(super) struct Message {
    pub header: Header,
    /// The values that later stages need.
    pub cargo: Cargo,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    /// What has become of the slots since the last message.
    pub changes: Vec<Change>,
    pub task: Task,
    /// Once a rank has failed, the later ones only make the changes.
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Change {
    Truncate { slot: usize, len: usize },
    Fork { from: usize, to: usize },
}

/// A saved state is the cargo of its name.
#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    Run,
    Save { state: String, slot: usize },
    Restore { state: String, slot: usize, tokens: usize },
    Stop,
}

/// A rank's way to its neighbours. A thread does the sending, so that a rank goes on while the next one is busy.
pub(super) struct Post {
    link: Arc<dyn Link>,
    outbox: Option<Outbox>,
}

type Outbox = (mpsc::Sender<Vec<u8>>, JoinHandle<Result<()>>);

impl Post {
    pub fn open(cluster: &Cluster) -> Result<Self> {
        let (link, next) = (cluster.link()?.clone(), (cluster.rank() + 1) % cluster.size());
        let ((outbox, queue), shared) = (mpsc::channel::<Vec<u8>>(), link.clone());
        let deliver = move || queue.into_iter().try_for_each(|bytes| shared.send(next, Channel::Pipeline, &bytes));
        Ok(Self { link, outbox: Some((outbox, thread::Builder::new().name("frit-post".into()).spawn(deliver)?)) })
    }

    pub fn send(&self, Message { header, cargo }: &Message) -> Result<()> {
        let bytes = wire::encode(header, cargo)?;
        let sent = self.outbox.as_ref().and_then(|(outbox, _)| outbox.send(bytes).ok());
        // A rank may be bound to one core, and the message must leave before the next step takes that.
        thread::yield_now();
        sent.ok_or_else(|| error!(Network, "the next rank can no longer be reached"))
    }

    pub fn receive(&self) -> Result<Message> {
        let (rank, size) = self.link.place();
        let (header, cargo) = wire::decode(self.link.receive((rank + size - 1) % size, Channel::Pipeline)?)?;
        Ok(Message { header, cargo })
    }
}

impl Drop for Post {
    /// Waits until all has been sent.
    fn drop(&mut self) {
        if let Some((outbox, sender)) = self.outbox.take() {
            drop(outbox);
            _ = sender.join();
        }
    }
}
