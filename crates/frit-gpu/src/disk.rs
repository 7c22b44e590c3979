//! Compiled kernels, kept in the user's cache folder. Whatever goes wrong here only costs a compilation.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use frit_base::{checksum, files};

/// One file: a checksum, the key, and what was compiled.
pub struct Entry {
    key: String,
    /// `None` if the user has no cache folder.
    path: Option<PathBuf>,
}

impl Entry {
    /// The entry in `folder` for `key`, which must hold all that the result depends on.
    pub fn new(folder: &str, key: String) -> Self {
        let name = format!("{:016x}", checksum::sum(key.as_bytes()));
        Self { key: key + "\0", path: dirs::cache_dir().map(|cache| cache.join("frit").join(folder).join(name)) }
    }

    /// What was stored, unless it is missing or damaged.
    pub fn load(&self) -> Option<Vec<u8>> {
        let file = fs::read(self.path.as_ref()?).ok()?;
        let (sum, rest) = file.split_first_chunk()?;
        let value = rest.strip_prefix(self.key.as_bytes())?;
        (u64::from_le_bytes(*sum) == checksum::sum(rest)).then(|| value.to_vec())
    }

    /// Replaces the file whole, so that another process sees the old one or the new.
    pub fn store(&self, value: &[u8]) {
        let Some(path) = &self.path else { return };
        let rest = [self.key.as_bytes(), value].concat();
        let _ = fs::create_dir_all(files::folder_of(path));
        let _ = files::replace(path, |file| {
            file.write_all(&checksum::sum(&rest).to_le_bytes())?;
            Ok(file.write_all(&rest)?)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_file_with_the_same_key_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/entry");
        let entry = |key: &str| Entry { path: Some(path.clone()), ..Entry::new("", key.into()) };
        assert_eq!(entry("sm_90").load(), None);
        entry("sm_90").store(b"code");
        assert_eq!(entry("sm_90").load().unwrap(), b"code");
        assert_eq!(entry("sm_9").load(), None);

        let whole = fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped, &whole[..at]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(entry("sm_90").load(), None);
            }
        }
    }
}
