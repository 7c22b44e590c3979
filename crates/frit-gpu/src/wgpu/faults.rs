//! wgpu's failures, as errors. Left alone, it panics on them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, mpsc};

use frit_base::{Error, Result, error};

/// Receives what a device reports. wgpu does so before the call that failed returns.
pub struct Faults {
    errors: mpsc::Receiver<wgpu::Error>,
    loss: Arc<OnceLock<String>>,
}

impl Faults {
    pub fn watch(device: &wgpu::Device) -> Self {
        let (sender, errors) = mpsc::channel();
        device.on_uncaptured_error(Arc::new(move |error| drop(sender.send(error))));
        let loss = Arc::new(OnceLock::new());
        let cause = loss.clone();
        device.set_device_lost_callback(move |_, message| drop(cause.set(message)));
        Self { errors, loss }
    }

    /// The first failure since the last check. A lost device fails every check.
    pub fn check(&self) -> Result<()> {
        let first = self.errors.try_iter().reduce(|first, _| first);
        match (self.loss.get(), first) {
            (Some(cause), _) => Err(lost(cause)),
            (_, Some(wgpu::Error::OutOfMemory { .. })) => Err(error!(OutOfMemory, "the driver has no more memory")),
            (_, Some(cause)) => Err(error!(Unsupported, "wgpu refused: {}", cause.to_string().trim_end())),
            (None, None) => Ok(()),
        }
    }

    /// Waits for all that was submitted.
    pub fn wait(&self, device: &wgpu::Device) -> Result<()> {
        self.check()?;
        // `poll` goes past the handler, and panics if the device is lost meanwhile.
        let polled = catch_unwind(AssertUnwindSafe(|| device.poll(wgpu::PollType::wait_indefinitely())));
        self.check()?;
        polled.ok().and_then(Result::ok).map(drop).ok_or_else(|| lost("it stopped answering"))
    }
}

fn lost(cause: &str) -> Error {
    error!(Io, "the GPU was lost: {cause}")
}

#[cfg(test)]
mod tests {
    use super::super::{adapters, at_once};
    use super::*;

    #[test]
    #[ignore = "needs a Vulkan, Metal or DirectX 12 device"]
    fn a_lost_device_stays_an_error() {
        let (device, _queue) = at_once(adapters().unwrap()[0].request_device(&Default::default())).unwrap().unwrap();
        let faults = Faults::watch(&device);
        faults.wait(&device).unwrap();
        device.destroy();
        assert!(faults.wait(&device).unwrap_err().to_string().contains("lost"));
        assert!(faults.check().is_err());
    }
}
