use frit::{DeviceInfo, Result};
use serde_json::{Value, json};

use crate::arguments::Global;
use crate::output;

/// List the devices, and why one is unavailable
#[derive(clap::Args)]
pub struct Devices {}

impl Devices {
    pub fn run(self, global: &Global) -> Result<()> {
        let devices = frit::devices();
        if global.json {
            return output::line(devices.iter().map(to_json).collect::<Value>());
        }
        for DeviceInfo { device, name, detail, unavailable, is_software, .. } in &devices {
            let software = if *is_software { "; software, which `auto` passes over" } else { "" };
            match unavailable {
                Some(reason) => output::line(format_args!("{device:<8}unavailable: {reason}"))?,
                None => output::line(format_args!("{device:<8}{name} ({detail}){software}"))?,
            }
        }
        output::line(
            "\nThe GPU paths are untested on hardware. `frit debug MODEL --device D` checks one against the CPU.",
        )
    }
}

fn to_json(info: &DeviceInfo) -> Value {
    json!({
        "device": info.device.to_string(),
        "name": info.name,
        "detail": info.detail,
        "unavailable": info.unavailable,
        "software": info.is_software,
        "tested_on_hardware": info.is_tested_on_hardware,
    })
}
