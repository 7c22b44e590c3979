//! Tensors in files: safetensors and NumPy's `.npy`.

use std::io::Write;
use std::path::{Path, PathBuf};

use frit_base::{Result, bail, ensure, files};
use frit_import::tensors::npy_header;
pub use frit_import::tensors::{read_npy, read_safetensors, write_safetensors};

use crate::Tensor;

/// Reads safetensors files, and `.npy` files given as `NAME=FILE`.
#[doc(hidden)]
pub fn read_inputs(files: &[PathBuf]) -> Result<Vec<(String, Tensor)>> {
    let mut inputs = Vec::new();
    for (name, file) in files.iter().map(|file| locate(file)) {
        let (shown, ends_in) = (file.display(), |end| file.extension().is_some_and(|it| it.eq_ignore_ascii_case(end)));
        match name {
            _ if ends_in("npz") => {
                bail!(Unsupported, "{shown} is a zip archive; give each array in it as NAME=FILE.npy")
            }
            Some(name) => inputs.push((name.into(), read_npy(file)?)),
            None if ends_in("npy") => bail!(Input, "{shown} holds no name; give it as NAME={shown}"),
            None => inputs.extend(read_safetensors(file)?),
        }
    }
    Ok(inputs)
}

/// Writes vectors of one length as the rows of a `.npy` file.
#[doc(hidden)]
pub fn write_rows(path: &Path, rows: &[Vec<f32>]) -> Result<()> {
    let width = rows.first().map_or(0, Vec::len);
    ensure!(rows.iter().all(|row| row.len() == width), Input, "the rows of a matrix must have one length");
    files::replace(path, |file| {
        file.write_all(&npy_header(rows.len(), width))?;
        Ok(rows.iter().flatten().try_for_each(|value| file.write_all(&value.to_le_bytes()))?)
    })
}

/// The name and the file in `NAME=FILE`. A path that exists is a path, whatever is in its name.
pub(crate) fn locate(given: &Path) -> (Option<&str>, &Path) {
    let parts = given.to_str().and_then(|text| text.split_once('=')).filter(|_| !given.exists());
    parts.map_or((None, given), |(name, file)| (Some(name), file.as_ref()))
}
