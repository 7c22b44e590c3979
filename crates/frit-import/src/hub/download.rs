//! One file from the Hub into the cache, with progress reports and a limit on silence.

use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};

use frit_base::{Context, Error, Progress, ProgressUnit, Result, bail, error};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientBuilder, HFClientSync, HFError, HFResult};

use super::Hub;
use crate::location::HubId;

const RETRIES: usize = 2;

pub struct Downloader<'a> {
    hub: &'a Hub,
    id: &'a HubId,
    progress: &'a Progress,
    client: HFClientSync,
}

enum Event {
    Started { total: u64 },
    Advanced { done: u64 },
    Ended(HFResult<PathBuf>),
}

struct Relay(Sender<Event>);

impl ProgressHandler for Relay {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        let _ = self.0.send(match event {
            DownloadEvent::Start { total_bytes, .. } => Event::Started { total: *total_bytes },
            DownloadEvent::Progress { files } => {
                Event::Advanced { done: files.iter().map(|file| file.bytes_completed).sum() }
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => Event::Advanced { done: *bytes_completed },
            DownloadEvent::Complete => return,
        });
    }
}

impl<'a> Downloader<'a> {
    pub fn new(hub: &'a Hub, id: &'a HubId, progress: &'a Progress) -> Result<Self> {
        let builder = HFClientBuilder::new().endpoint(&hub.endpoint).cache_dir(&hub.cache).retry_max_attempts(RETRIES);
        let client = builder.build_sync().map_err(|cause| hub.unreachable(&cause))?;
        Ok(Self { hub, id, progress, client })
    }

    /// The file's path in the cache, or `None` if the Hub does not have it.
    pub fn get(&self, file: &str, revision: &str) -> Result<Option<PathBuf>> {
        let (sender, events) = mpsc::channel();
        let model = self.client.model(&self.id.owner, &self.id.name);
        let (name, revision) = (file.to_owned(), revision.to_owned());
        // The client has no timeouts, so it runs on a thread that can be left behind.
        std::thread::Builder::new().spawn(move || {
            let result = model.download_file().filename(name).revision(revision).progress(Relay(sender.clone())).send();
            let _ = sender.send(Event::Ended(result));
        })?;
        let task = format!("downloading {file}");
        let (mut size, mut reached) = (None, 0);
        loop {
            let timeout = self.hub.timeouts[usize::from(size.is_some())];
            let Ok(event) = events.recv_timeout(timeout) else {
                bail!(Network, "the Hugging Face Hub at {} sent nothing for {timeout:?}", self.hub.endpoint);
            };
            match event {
                Event::Started { total } => size = Some(total),
                Event::Advanced { done } => reached = done.max(reached),
                Event::Ended(Ok(path)) => {
                    size.inspect(|&total| self.progress.report(&task, total, total, ProgressUnit::Bytes));
                    return Ok(Some(path));
                }
                Event::Ended(Err(HFError::EntryNotFound { .. })) => return Ok(None),
                Event::Ended(Err(HFError::Io(cause))) => {
                    return Err(cause).at(|| format!("saving {file} in the Hub cache"));
                }
                Event::Ended(Err(HFError::AuthRequired { .. } | HFError::Forbidden { .. })) => bail!(
                    Network,
                    "the Hugging Face Hub refuses access to {}: it does not exist, or needs an HF_TOKEN that may read it",
                    self.id
                ),
                Event::Ended(Err(cause)) => return Err(self.hub.unreachable(&cause)),
            }
            if let Some(total) = size.filter(|&total| reached < total) {
                self.progress.report(&task, reached, total, ProgressUnit::Bytes);
            }
        }
    }
}

impl Hub {
    fn unreachable(&self, error: &HFError) -> Error {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        error!(
            Network,
            "frit cannot reach the Hugging Face Hub at {}: {}",
            self.endpoint,
            causes.last().unwrap_or(error)
        )
    }
}
