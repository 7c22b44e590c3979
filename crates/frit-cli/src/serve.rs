use std::net::TcpListener;
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use frit::{Model, ModelOptions, Result};
use frit_base::{Context, ensure, error};
use frit_server::{Server, ServerOptions, Shortened};
use serde_json::json;

use crate::arguments::{Adapting, Global, Loading, note_shortening, parse_size, wanted_context};
use crate::secret::Secret;
use crate::{output, progress};

/// Serve models through OpenAI's HTTP API, with a chat page
#[derive(clap::Args)]
pub struct Serve {
    /// Language models, embedders, rerankers, transcribers and voices. Requests name each as it is written here
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<String>,
    #[command(flatten)]
    adapting: Adapting,
    #[command(flatten)]
    secret: Secret,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    language: Language,
    #[command(flatten)]
    network: Network,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Each language model")]
struct Language {
    /// The most memory for the state of its sequences, running and cached
    #[arg(long, value_name = "BYTES", default_value = "2GB", value_parser = parse_size)]
    cache_memory: u64,
    /// The most sequences in a step; others wait [default: 32]
    #[arg(long, value_name = "N")]
    max_batch: Option<NonZeroUsize>,
    /// A smaller model with the same tokenizer, which guesses tokens ahead
    #[arg(long, value_name = "MODEL")]
    draft: Option<PathBuf>,
    /// Guess no tokens ahead, unless a request asks for it
    #[arg(long, conflicts_with = "draft")]
    no_speculate: bool,
    /// Keep a saved prompt in the cache of the model that saved it; may be repeated
    #[arg(long, value_name = "FILE")]
    restore: Vec<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
struct Network {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes a free one
    #[arg(long, value_name = "N", default_value_t = 8080)]
    port: u16,
    /// Require the API key that is in this environment variable
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// Answer the pages of another site, such as https://example.com, or '*'; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// Answer to another name of this machine, or '*'; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// The largest body of a request [default: 8MB]
    #[arg(long, value_name = "BYTES", value_parser = parse_size)]
    max_body: Option<u64>,
    /// The most bytes in all the bodies that are being read or used [default: 32MB]
    #[arg(long, value_name = "BYTES", value_parser = parse_size)]
    max_body_memory: Option<u64>,
    /// The largest upload of a recording; four times as much may be held at once [default: 32MB]
    #[arg(long, value_name = "BYTES", value_parser = parse_size)]
    max_upload: Option<u64>,
    /// The most replies that are under way or waiting, for each model [default: 256]
    #[arg(long, value_name = "N")]
    max_queue: Option<NonZeroU16>,
    /// How long a client may take to send its request, or stop reading [default: 30]
    #[arg(long, value_name = "SECONDS")]
    client_timeout: Option<NonZeroU32>,
}

impl Serve {
    pub fn run(self, global: &Global) -> Result<()> {
        frit_base::allocator::return_large_allocations();
        let Network { host, port, .. } = &self.network;
        let mut options = ServerOptions { speculate: !self.language.no_speculate, ..self.network.options()? };
        // A port that is taken shows before the models load.
        let listener = TcpListener::bind((host.trim_matches(['[', ']']), *port))
            .at(|| format!("cannot listen on {host}:{port}"))?;
        let address = listener.local_addr()?;
        if !address.ip().is_loopback() && options.api_key.is_none() {
            output::note("warning: anyone who can reach this machine can use the models; --api-key-env requires a key");
        }

        let mut models = Vec::new();
        for name in &self.models {
            let (model, shortened) = self.open(name.as_ref(), global, models.is_empty())?;
            options.shortened.extend(shortened.map(|shortened| (name.clone(), shortened)));
            models.push((name.clone(), model));
        }
        let language = Vec::from_iter(models.iter().map(|(_, model)| model).filter(|model| model.context().is_some()));
        ensure!(self.language.draft.is_none() || !language.is_empty(), Input, "--draft needs a language model");
        self.language.restore.iter().try_for_each(|file| restore(file, &language))?;

        let server = Server::new(listener, models, options)?;
        server.stop_on_signals()?;
        let url = format!("http://{address}");
        if global.json { output::line(json!({"url": url})) } else { output::line(format_args!("listening on {url}")) }?;
        server.run()
    }

    pub fn follow(&self, global: &Global) -> Result<()> {
        let first = self.models[0].as_ref();
        global.share(first, &self.options(first, global)?).map(drop)
    }

    fn options(&self, source: &Path, global: &Global) -> Result<ModelOptions> {
        let mut options =
            self.adapting.apply(self.loading.apply(ModelOptions::default().progress(progress::bars()), global));
        options.password = self.secret.to_open(source)?;
        Ok(options)
    }

    /// Under mpirun the first model is split, and any others run on rank 0.
    fn open(&self, source: &Path, global: &Global, is_first: bool) -> Result<(Model, Option<Shortened>)> {
        let open = |options: &_| if is_first { global.open(source, options) } else { Model::open(source, options) };
        let mut options = self.options(source, global)?;
        let Some(context) = wanted_context(source, &options)? else {
            let writes = |it: &frit::EntryInfo| it.program.is_some() && ["generate", "chat"].contains(&&*it.name);
            if !frit::inspect(source, &options)?.entries.iter().any(writes) {
                (options.kv, options.context) = (None, None);
            }
            return Ok((open(&options)?, None));
        };
        let Language { cache_memory, max_batch, draft, .. } = &self.language;
        (options.draft, options.max_batch) = (draft.clone(), max_batch.map(usize::from));
        options.cache_memory = Some(*cache_memory);
        let model = open(&options)?;
        let is_shortened = note_shortening(source, &model, context, *cache_memory);
        Ok((model, is_shortened.then_some(Shortened { context, cache_memory: *cache_memory })))
    }
}

/// Offers a saved prompt to each model, and fails if none takes it.
fn restore(file: &Path, models: &[&Model]) -> Result<()> {
    let results = models.iter().map(|model| model.restore_prefix(file).map(drop));
    results.reduce(Result::or).unwrap_or_else(|| Err(error!(Input, "--restore needs a language model")))
}

impl Network {
    fn options(&self) -> Result<ServerOptions> {
        let usual = ServerOptions::default();
        // The cause would quote a key that is not Unicode.
        let key =
            |name| std::env::var(name).map_err(|_| error!(Input, "--api-key-env: the variable {name} holds no key"));
        let size = |bytes: u64| bytes.try_into().unwrap_or(usize::MAX);
        Ok(ServerOptions {
            api_key: self.api_key_env.as_ref().map(key).transpose()?,
            origins: self.allow_origin.clone(),
            hosts: self.allow_host.iter().chain(Some(&self.host).filter(|host| !host.contains(':'))).cloned().collect(),
            max_body: self.max_body.map_or(usual.max_body, size),
            max_body_memory: self.max_body_memory.map_or(usual.max_body_memory, size),
            max_upload: self.max_upload.map_or(usual.max_upload, size),
            max_queue: self.max_queue.map_or(usual.max_queue, u16::from),
            client_timeout: self
                .client_timeout
                .map_or(usual.client_timeout, |seconds| Duration::from_secs(seconds.get().into())),
            ..usual
        })
    }
}
