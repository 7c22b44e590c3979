//! Results go to standard output, and everything else to standard error. Either may be closed.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::Path;

use frit::Result;

/// The exit status of a process that Ctrl-C ended.
pub const INTERRUPTED: i32 = 130;

/// Makes Ctrl-C delete a half-written file.
pub fn clean_up_on_interrupt() -> Result<()> {
    Ok(ctrlc::set_handler(|| frit_base::files::abandon_and_exit(INTERRUPTED)).map_err(std::io::Error::other)?)
}

pub fn is_npy(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
}

/// Writes at once. If the reader has gone, as `head` does, the command has nothing left to do.
pub fn write(text: impl Display) -> Result<()> {
    let mut out = std::io::stdout().lock();
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        result => Ok(result?),
    }
}

pub fn line(text: impl Display) -> Result<()> {
    write(format_args!("{text}\n"))
}

/// Writes to standard error, and leaves the line open.
pub fn aside(text: impl Display) {
    let _ = write!(std::io::stderr(), "{text}");
}

pub fn note(text: impl Display) {
    aside(format_args!("{text}\n"));
}

/// A count in three figures with an SI prefix, such as `1.06 GB` for the unit `B`.
pub fn amount(count: u64, unit: &str) -> String {
    let power = (count.saturating_add(count / 1999).max(1).ilog10() / 3) as usize;
    let value = count as f64 / 1000f64.powi(power as i32);
    let decimals = if power == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}{unit}", ["", "k", "M", "G", "T", "P", "E"][power]).trim_end().to_owned()
}
