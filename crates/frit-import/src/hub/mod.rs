//! Models from the Hugging Face Hub, kept in the cache that its other clients use.

mod download;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use frit_base::{ErrorKind, Progress, Result, ensure, error, files};

use self::download::Downloader;
use crate::checkpoint::{
    self, CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, INDEX, README, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS,
};
use crate::location::{HubId, Location, Need};
use crate::provider::claims_model_types;
use crate::{gguf, onnx, peft};

/// Where the Hub and its cache are.
#[derive(Clone, Debug)]
pub struct Hub {
    endpoint: String,
    cache: PathBuf,
    offline: bool,
    /// How long the Hub may take to answer, and then to send more of a file.
    timeouts: [Duration; 2],
}

impl Hub {
    pub fn from_environment() -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let seconds = |name, default: u32| variable(name).and_then(|value| value.parse().ok()).unwrap_or(default);
        let is_true = |value: String| ["1", "on", "true", "yes"].iter().any(|word| value.eq_ignore_ascii_case(word));
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache: hf_hub::resolve_cache_dir(),
            offline: variable("HF_HUB_OFFLINE").is_some_and(is_true),
            timeouts: [seconds("HF_HUB_ETAG_TIMEOUT", 15), seconds("HF_HUB_DOWNLOAD_TIMEOUT", 60)]
                .map(|seconds| Duration::from_secs(seconds.into())),
        }
    }

    /// The model's place in the cache. The network is used only if something is missing there.
    pub fn fetch(&self, id: HubId, need: Need, progress: &Progress) -> Result<Location> {
        let repository = self.cache.join(format!("models--{}--{}", id.owner, id.name));
        let revision = id.revision.as_deref().unwrap_or("main");
        let parts = id.file.as_ref().map(|file| match need {
            Need::Model => gguf::parts(file).unwrap_or_else(|| vec![file.clone()]),
            Need::Text => vec![file.clone()],
        });
        let cached = || {
            let commit = fs::read_to_string(repository.join("refs").join(revision));
            Snapshot { repository: &repository, commit: commit.as_deref().unwrap_or(revision).trim().into() }
        };
        let usable = |snapshot: &Snapshot<'_>| match (&parts, need) {
            (Some(parts), _) => {
                parts.iter().all(|part| snapshot.has(part))
                    && snapshot.data_of(&parts[0]).iter().all(|it| snapshot.has(it))
            }
            (None, _) if snapshot.has(peft::CONFIG) => snapshot.has(peft::WEIGHTS),
            (None, Need::Text) => snapshot.has(TOKENIZER) && (!claims_model_types() || snapshot.knows(CONFIG)),
            (None, Need::Model) => snapshot.has(CONFIG) && snapshot.has_weights() && snapshot.has_companions(),
        };
        let mut snapshot = cached();
        if !(usable(&snapshot) && (parts.is_some() || snapshot.has_text())) {
            match self.download(&id, parts.as_deref(), need, &repository, progress) {
                Ok(downloaded) => snapshot = downloaded,
                Err(cause) if cause.kind() == ErrorKind::Network && usable(&snapshot) => {
                    tracing::warn!("{id} may lack tokenizer files: {cause}");
                }
                Err(cause) => return Err(cause),
            }
        }
        let path = id.file.iter().fold(snapshot.folder(), |folder, file| folder.join(file));
        Ok(Location { path, origin: Some((id, snapshot.commit)) })
    }

    fn download<'a>(
        &self,
        id: &HubId,
        parts: Option<&[String]>,
        need: Need,
        repository: &'a Path,
        progress: &Progress,
    ) -> Result<Snapshot<'a>> {
        ensure!(!self.offline, Network, "the Hub cache lacks files of {id} while HF_HUB_OFFLINE is set");
        let downloader = Downloader::new(self, id, progress)?;
        let revision = id.revision.as_deref().unwrap_or("main");
        let require = |file: &str, revision: &str| {
            let hint = match file {
                CONFIG => "; name a GGUF or ONNX file in it as owner/name/FILE",
                WEIGHTS => "; frit reads only safetensors weights, or a GGUF or ONNX file named as owner/name/FILE",
                _ => "",
            };
            let missing =
                || error!(NotFound, "the Hugging Face Hub has no {file} in {id} at revision {revision}{hint}");
            downloader.get(file, revision)?.ok_or_else(missing)
        };
        let first = parts.map_or(if need == Need::Model { CONFIG } else { TOKENIZER }, |parts| &parts[0]);
        // The first file settles the commit, so that a push during the download cannot mix two models.
        let (path, is_adapter) = match require(first, revision) {
            Err(cause) if cause.kind() == ErrorKind::NotFound && parts.is_none() => {
                (downloader.get(peft::CONFIG, revision)?.ok_or(cause)?, true)
            }
            found => (found?, false),
        };
        let commit = path.ancestors().nth(first.split('/').count()).and_then(Path::file_name).unwrap_or_default();
        let snapshot = Snapshot { repository, commit: commit.to_string_lossy().into() };
        let commit = &snapshot.commit;
        if let Some(parts) = parts {
            parts[1..].iter().chain(&snapshot.data_of(first)).try_for_each(|part| require(part, commit).map(drop))?;
            return Ok(snapshot);
        }
        if need == Need::Model && !is_adapter {
            // A model that frit cannot run is refused before its weights are downloaded.
            if checkpoint::provider(&snapshot.folder())?.is_none() {
                checkpoint::config(&snapshot.folder())?;
            }
            // One of these lists the others.
            for _ in 0..2 {
                for file in checkpoint::companions(&snapshot.folder())? {
                    if !snapshot.knows(&file) && downloader.get(&file, commit)?.is_none() {
                        snapshot.note_absent(&file);
                    }
                }
            }
        }
        // The two that `has_text` looks for are last, so that they vouch for the others.
        let config = (need == Need::Text && claims_model_types()).then_some(CONFIG);
        for file in config.into_iter().chain([README, GENERATION_CONFIG, CHAT_TEMPLATE, TOKENIZER_CONFIG, TOKENIZER]) {
            if downloader.get(file, commit)?.is_none() {
                snapshot.note_absent(file);
            }
        }
        if is_adapter {
            require(peft::WEIGHTS, commit)?;
        } else if need == Need::Model && !snapshot.has_weights() {
            if downloader.get(INDEX, commit)?.is_some() {
                checkpoint::shards(&snapshot.folder())?
                    .keys()
                    .try_for_each(|shard| require(shard, commit).map(drop))?;
            } else if downloader.get(WEIGHTS, commit)?.is_none() {
                // An adapter may come with a copy of its base's config.
                require(downloader.get(peft::CONFIG, commit)?.map_or(WEIGHTS, |_| peft::WEIGHTS), commit)?;
            }
        }
        Ok(snapshot)
    }
}

/// What the cache holds of one commit. A file appears in it only once it is whole.
struct Snapshot<'a> {
    repository: &'a Path,
    commit: String,
}

impl Snapshot<'_> {
    fn folder(&self) -> PathBuf {
        self.repository.join("snapshots").join(&self.commit)
    }

    fn has(&self, file: &str) -> bool {
        self.folder().join(file).exists()
    }

    /// The files that `model` keeps its weights in, if it is an ONNX file. Importing reports one that is damaged.
    fn data_of(&self, model: &str) -> Vec<String> {
        let (path, folder) = (self.folder().join(model), &model[..model.rfind('/').map_or(0, |slash| slash + 1)]);
        let locations = if onnx::is_onnx(&path) { onnx::data_files(&path).ok() } else { None };
        locations.into_iter().flatten().map(|location| format!("{folder}{location}")).collect()
    }

    fn has_weights(&self) -> bool {
        match checkpoint::shards(&self.folder()) {
            Ok(shards) => shards.keys().all(|shard| self.has(shard)),
            Err(_) => self.has(WEIGHTS),
        }
    }

    fn has_text(&self) -> bool {
        [TOKENIZER, TOKENIZER_CONFIG].iter().all(|file| self.knows(file))
    }

    fn has_companions(&self) -> bool {
        checkpoint::companions(&self.folder()).is_ok_and(|files| files.iter().all(|file| self.knows(file)))
    }

    /// Whether the file is here, or known not to exist.
    fn knows(&self, file: &str) -> bool {
        self.has(file) || self.absence_note(file).exists()
    }

    fn absence_note(&self, file: &str) -> PathBuf {
        self.repository.join(".no_exist").join(&self.commit).join(file)
    }

    /// The client notes this itself only if the answer names the commit, which a mirror's may not.
    fn note_absent(&self, file: &str) {
        let note = self.absence_note(file);
        // Without the note, the next start only asks again.
        let _ = fs::create_dir_all(files::folder_of(&note)).and_then(|()| fs::write(&note, ""));
    }
}
