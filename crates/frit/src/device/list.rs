//! What there is to run on.

use frit_cpu::Isa;

use super::Device;

/// A device of this machine, or a kind of which it has none.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// How to ask for it.
    pub device: Device,
    /// What its maker calls it.
    pub name: String,
    /// Its driver or its instructions.
    pub detail: String,
    /// Why it cannot be used, if so.
    pub unavailable: Option<String>,
    /// Whether it is a GPU in name only, and computes on the processor. [`Device::Auto`] passes it over.
    pub is_software: bool,
    /// Whether frit's code for this kind of device has ever run on the real thing. For GPUs it has not.
    pub is_tested_on_hardware: bool,
}

/// The CPU and each GPU, and for each kind of GPU that is missing, the reason.
pub fn devices() -> Vec<DeviceInfo> {
    let info = |device, name, detail| DeviceInfo {
        device,
        name,
        detail,
        unavailable: None,
        is_software: false,
        is_tested_on_hardware: device == Device::Cpu,
    };
    let mut devices = vec![info(Device::Cpu, std::env::consts::ARCH.into(), Isa::best().name().into())];
    for kind in [Device::Wgpu, Device::Cuda] {
        match kind(None).adapters() {
            Ok(adapters) => devices.extend(adapters.into_iter().enumerate().map(|(index, adapter)| DeviceInfo {
                is_software: adapter.is_software,
                ..info(kind(Some(index)), adapter.name, adapter.detail)
            })),
            Err(cause) => devices.push(DeviceInfo {
                unavailable: Some(cause.to_string()),
                ..info(kind(None), String::new(), String::new())
            }),
        }
    }
    devices
}
