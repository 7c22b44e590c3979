//! Opening a language model on all ranks of a cluster.

use std::path::Path;
use std::sync::Arc;

use frit_base::{Result, bail, ensure};
use frit_cluster::pipeline::Spread;
use frit_package::{Entry, Package};

use crate::device::Placer;
use crate::{Cluster, Device, Model, ModelOptions, Split, runner, sae, source};

impl Model {
    /// [Opens](Self::open) a language model with its layers split across the ranks, all of which make this call.
    ///
    /// Rank 0 gets the model, and uses it like any other. The other ranks run their layers until it is dropped, and
    /// then get `None`. Each reads only its own weights and keeps only its own state. They need the same file and the
    /// same options for its weights and caches, but may differ in device and threads.
    ///
    /// ```
    /// use frit::{Cluster, GenerateOptions, Model, ModelOptions, Split};
    ///
    /// let source = "large.frit";
    /// # let source = &tempfile::tempdir()?;
    /// # frit_testing::models::Llama::default().write_checkpoint(source.path());
    /// Cluster::run(|cluster| {
    ///     if let Some(model) = Model::open_across(cluster, source, &Split::Even, &ModelOptions::default())? {
    ///         println!("{}", model.chat("Hello", &GenerateOptions::default().max_tokens(8))?.text()?);
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn open_across(
        cluster: &Cluster,
        source: impl AsRef<Path>,
        split: &Split,
        options: &ModelOptions,
    ) -> Result<Option<Self>> {
        let source = source.as_ref();
        if cluster.size() == 1 {
            return Self::open(source, options).map(Some);
        }
        let withdraw = |cause| Spread::withdraw(cluster, cause);
        let (package, identity, placer) = read(source, options).map_err(withdraw)?;
        let spread = Spread { cluster: cluster.clone(), split: split.clone(), identity };
        if cluster.rank() > 0 {
            let own = sae::splice(package, options).and_then(|it| runner::prepare(&mut it.only("generate"), options));
            return spread.follow(&*placer, &own.map_err(withdraw)?).map(|()| None);
        }
        placer.spread(Some(spread));
        let model = Self::compile(source, package, options, placer.clone());
        if placer.spread(None).is_some() { model.map_err(withdraw) } else { model }.map(Some)
    }
}

type Identity = Vec<(String, String)>;

fn read(source: &Path, options: &ModelOptions) -> Result<(Package, Identity, Arc<Placer>)> {
    ensure!(options.device != Device::Auto, Unsupported, "a split model needs a named device, not auto");
    let package = source::open(source, options)?;
    let Entry::Generate { function, .. } = package.main_entry()? else {
        bail!(Unsupported, "only a language model can be split across ranks");
    };
    // A baked file's header has the checksums of its weights. Any other model is read whole for this, but not kept.
    let hash = match &package.stored {
        Some(stored) if package.applied.is_empty() => format!("{:016x}", stored.checksum),
        _ => frit_package::fingerprint(&package.function(function)?.bind(&package.weights)?)?,
    };
    let autoencoder =
        options.sae.as_deref().map(|path| frit_package::open(path, options.password.as_ref())).transpose()?;
    let identity = [
        ("model's hash", hash),
        ("quantization", options.quant.map_or("none".into(), |quant| quant.to_string())),
        ("cache's type", options.kv.unwrap_or_default().storage().name().into()),
        ("autoencoder", format!("{:x?}", autoencoder.and_then(|it| Some((it.stored?.checksum, options.sae_output))))),
    ];
    let placer = Placer::new(options.device, options.threads, options.host_fallback)?;
    Ok((package, identity.map(|(name, value)| (name.into(), value)).into(), placer))
}
