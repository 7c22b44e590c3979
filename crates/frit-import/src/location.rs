//! Telling local paths from Hub ids.

use std::fmt;
use std::path::{Path, PathBuf};

use frit_base::{Context, Error, ErrorKind, Progress, Result, bail, files, unknown};
use frit_package::Card;

/// No repository's name ends like this, so `folder/model.gguf` is a path.
const FILE_EXTENSIONS: [&str; 6] = ["frit", "gguf", "json", "onnx", "safetensors", "txt"];

/// How much of a model is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Text,
    Model,
}

/// A file or folder on this machine.
#[derive(Debug)]
pub struct Location {
    pub path: PathBuf,
    /// The Hub model and the commit that it is a copy of.
    pub origin: Option<(HubId, String)>,
}

impl Location {
    /// Finds `source`, downloading what is needed of it if it is a Hub id.
    pub fn find(source: &Path, need: Need, progress: &Progress) -> Result<Self> {
        if source.try_exists().at(|| source.display())? {
            return Ok(Self { path: source.into(), origin: None });
        }
        // `models/name` beside a folder `models` is a slip in a path; a revision shows that it is not.
        let id = source.to_str().and_then(|text| HubId::parse(crate::piper::hub_id(text).as_deref().unwrap_or(text)));
        let Some(id) = id.filter(|id| id.revision.is_some() || !Path::new(&id.owner).is_dir()) else {
            bail!(NotFound, "{}: no such file or folder{}", source.display(), nearest(source));
        };
        match fetch(id, need, progress) {
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::Network) => Err(Error::new(
                cause.kind(),
                format!("{} is not a local file or folder, and {cause}", source.display()),
            )),
            fetched => fetched,
        }
    }

    /// Adds to `card` what the location says of a model.
    pub fn describe(&self, card: &mut Card) {
        let Some((id, commit)) = &self.origin else { return };
        if id.file.is_none() {
            card.name = Some(id.name.clone());
            card.authors = vec![id.owner.clone()];
        }
        card.metadata.extend([("hub_id".into(), id.to_string()), ("hub_revision".into(), commit.clone())]);
    }
}

#[cfg(feature = "hub")]
fn fetch(id: HubId, need: Need, progress: &Progress) -> Result<Location> {
    crate::hub::Hub::from_environment().fetch(id, need, progress)
}

#[cfg(not(feature = "hub"))]
fn fetch(_: HubId, _: Need, _: &Progress) -> Result<Location> {
    bail!(NotFound, "this build lacks the feature `hub`, which downloads from the Hugging Face Hub")
}

/// Suggests a neighbour of a path that does not exist, or else says what a Hub id looks like.
fn nearest(path: &Path) -> String {
    let entries = std::fs::read_dir(files::folder_of(path)).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let complaint = unknown("file", &path.file_name().unwrap_or_default().to_string_lossy(), names);
    let suggestion = complaint.rfind("; did you mean").map(|at| &complaint[at..]);
    let is_file = path.extension().is_some_and(|it| ["frit", "gguf", "onnx", "json"].iter().any(|known| it == *known));
    let hint = if is_file { "" } else { " (a Hub id is owner/name; add @main if a local folder is called owner)" };
    suggestion.unwrap_or(hint).into()
}

/// A model on the Hub: `owner/name[/file][@revision]`, where the file is GGUF or ONNX.
#[derive(Clone, Debug, PartialEq)]
pub struct HubId {
    pub owner: String,
    pub name: String,
    pub file: Option<String>,
    pub revision: Option<String>,
}

impl HubId {
    pub fn parse(text: &str) -> Option<Self> {
        let (path, revision) = text.split_once('@').map_or((text, None), |(path, revision)| (path, Some(revision)));
        let mut parts = path.splitn(3, '/');
        let (owner, name, file) = (parts.next()?, parts.next()?, parts.next());
        let plain = |part: &str| {
            !part.is_empty()
                && !part.starts_with('.')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte))
        };
        let ends_in = |name: &str, endings: &[&str]| {
            Path::new(name).extension().is_some_and(|it| endings.iter().any(|ending| it.eq_ignore_ascii_case(ending)))
        };
        let valid = text.split(['/', '@']).all(plain)
            && file.map_or(!ends_in(name, &FILE_EXTENSIONS), |file| ends_in(file, &["gguf", "onnx"]));
        valid.then(|| Self {
            owner: owner.into(),
            name: name.into(),
            file: file.map(Into::into),
            revision: revision.map(Into::into),
        })
    }
}

impl fmt::Display for HubId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.owner, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::HubId;

    #[test]
    fn ids_are_told_from_paths() {
        let id = HubId::parse("a-b/Model-1.7B/q4/m.GGUF@refs/pr/1").unwrap();
        assert_eq!(id.to_string(), "a-b/Model-1.7B");
        assert_eq!((id.file.as_deref(), id.revision.as_deref()), (Some("q4/m.GGUF"), Some("refs/pr/1")));
        for path in
            ["model", "./a/b", "/a/b", "~/b", "a/b/", "a/b/c", "a/m.gguf", "a/b/../m.gguf", "a/b@..", "C:/b", "a/b@"]
        {
            assert_eq!(HubId::parse(path), None, "{path}");
        }
    }
}
