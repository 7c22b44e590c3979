//! Saved prompts: the state after a prompt's first tokens, in a file of its own or baked into the model's.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use frit_base::checksum::Checked;
use frit_base::{Buffer, Bytes, Context, ErrorKind, Result, bail, ensure};
use frit_engine::{LanguageModel, Snapshot, Text};
use frit_ir::{Function, State, StateKind};
use frit_package::{Entry, Package, SavedPrefix, WriteOptions};
use frit_text::{Shape, Tokenizing};

use crate::{BakeOptions, Conversation, KvType, Message, Model, ModelOptions, Password};

/// Ways for a text to go on. A token before them that merges with any is not one that every prompt has.
const SEQUELS: [&str; 6] = ["e", "0", " (", "\n-", ".", "語"];

/// How prompts begin, such as with a long system prompt. Its state can be [saved](Model::save_prefix) or
/// [baked](BakeOptions#structfield.prefixes), so that no process has to compute it again.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Prefix {
    /// The opening of a conversation, with its tools: the tokens that are the same whatever the user says next. If it
    /// awaits a reply, all but the last token of its prompt.
    Conversation(Conversation),
    /// The start of prompts for [`Model::generate`], less its last tokens, which depend on what follows.
    Text(String),
    /// Exactly these tokens.
    Ids(Vec<u32>),
}

impl Prefix {
    /// A conversation that opens with these instructions.
    pub fn system(instructions: impl Into<String>) -> Self {
        Self::Conversation([Message::system(instructions)].into())
    }

    fn tokens(&self, text: &Text) -> Result<Vec<u32>> {
        let chat = |conversation: &Conversation| Ok(text.plan_chat(conversation, &Shape::default())?.prompt);
        let awaits_reply = |last: &Message| !["system", "developer", "assistant"].contains(&&*last.role);
        let tokens = match self {
            Self::Conversation(it) if it.messages.last().is_some_and(awaits_reply) => shared([chat(it)])?,
            Self::Conversation(it) => shared(SEQUELS.map(|turn| chat(&it.clone().message(Message::user(turn)))))?,
            Self::Text(start) => {
                let encode = |rest| text.tokenizer()?.encode(&format!("{start}{rest}"), Tokenizing::Prompt);
                shared([""].into_iter().chain(SEQUELS).map(encode))?
            }
            Self::Ids(ids) => ids.clone(),
        };
        ensure!(!tokens.is_empty(), Input, "the prefix is too short: it has no token that every prompt would share");
        Ok(tokens)
    }
}

impl From<Conversation> for Prefix {
    fn from(conversation: Conversation) -> Self {
        Self::Conversation(conversation)
    }
}

/// The tokens that all `prompts` start with. None's last is among them, since a reply needs its logits.
fn shared(prompts: impl IntoIterator<Item = Result<Vec<u32>>>) -> Result<Vec<u32>> {
    let prompts = prompts.into_iter().collect::<Result<Vec<_>>>()?;
    let is_shared = |&(at, id): &(usize, &u32)| prompts.iter().all(|it| at + 1 < it.len() && it[at] == *id);
    Ok(prompts[0].iter().enumerate().take_while(is_shared).map(|(_, &id)| id).collect())
}

/// What ties a model to its saved prompts.
pub(crate) struct Provenance {
    password: Option<Password>,
    /// What the model is read from, and a saved prompt must not replace.
    files: Vec<PathBuf>,
    fingerprint: OnceLock<Result<String>>,
}

impl Provenance {
    pub fn new(source: &Path, package: &Package, options: &ModelOptions) -> Self {
        let files = package.sources.iter().map(|(path, _)| &**path).chain([source]).chain(options.sae.as_deref());
        let files = files.flat_map(Path::canonicalize);
        Self { password: options.password.clone(), files: files.collect(), fingerprint: OnceLock::new() }
    }

    fn fingerprint(&self, model: &LanguageModel) -> Result<String> {
        self.fingerprint.get_or_init(|| frit_package::fingerprint(model.function())).clone()
    }
}

impl Model {
    /// Computes `prefix` and writes its state to a file, for [`restore_prefix`](Self::restore_prefix). Returns how many
    /// tokens that holds. If the model was opened with a password, the file is sealed with it.
    ///
    /// ```
    /// use frit::{GenerateOptions, Message, Model, ModelOptions, Prefix};
    ///
    /// let (source, file, rules) = ("smol.frit", "rules.prompt", "Answer as a pirate would.");
    /// # let folder = tempfile::tempdir()?;
    /// # let (source, file) = (folder.path(), &folder.path().join(file));
    /// # frit_testing::models::Llama::default().write_checkpoint(source);
    /// let tokens = Model::open(source, &ModelOptions::default())?.save_prefix(Prefix::system(rules), file)?;
    ///
    /// let model = Model::open(source, &ModelOptions::default())?;
    /// model.restore_prefix(file)?;
    /// let turns = [Message::system(rules), Message::user("Hello")];
    /// assert_eq!(model.chat(turns, &GenerateOptions::default().max_tokens(8))?.reply()?.cached_tokens, tokens);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save_prefix(&self, prefix: impl Into<Prefix>, path: impl AsRef<Path>) -> Result<usize> {
        let (model, path) = (self.language()?, path.as_ref());
        let is_needed = path.canonicalize().is_ok_and(|path| self.provenance.files.contains(&path));
        ensure!(!is_needed, Input, "will not replace {}, which the model is read from", path.display());
        let tokens = prefix.into().tokens(&self.tokenizer().0)?;
        let saved = SavedPrefix { model: Some(self.provenance.fingerprint(model)?), ..compute(model, &tokens)? };
        let options = WriteOptions { password: self.provenance.password.clone(), ..WriteOptions::default() };
        frit_package::write(&Package { prefixes: vec![saved], ..Package::default() }, path, &options)?;
        Ok(tokens.len())
    }

    /// Reads what [`save_prefix`](Self::save_prefix) wrote, and returns how many tokens it holds. Prompts that start with
    /// them are spared their computation for as long as the model is open, and get the same replies.
    ///
    /// The graph, the weights and the cache's type must be those that it was saved with. To tell, the first call reads
    /// all weights.
    pub fn restore_prefix(&self, path: impl AsRef<Path>) -> Result<usize> {
        let (model, path) = (self.language()?, path.as_ref());
        let is_foreign = path.exists() && !frit_package::is_package(path);
        ensure!(!is_foreign, Format, "{} is not a saved prompt", path.display());
        let package = frit_package::open(path, self.provenance.password.as_ref())?;
        let [saved @ SavedPrefix { model: Some(fingerprint), .. }] = &package.prefixes[..] else {
            bail!(Format, "{} is a model, not a saved prompt", path.display());
        };
        let restored = || {
            let is_own = *fingerprint == self.provenance.fingerprint(model)?;
            ensure!(
                is_own,
                Input,
                "it was saved from another model, or from another bake, quantization or splice of this one"
            );
            restore(model, saved)
        };
        restored().at(|| path.display())?;
        Ok(saved.tokens.len())
    }

    /// Restores the prefixes that came with the model, as far as they suit the way that it was opened.
    pub(crate) fn restore_baked(&self, prefixes: &[SavedPrefix], is_as_baked: bool) -> Result<()> {
        for saved in prefixes {
            let reason = match is_as_baked.then(|| restore(self.language()?, saved)) {
                Some(Ok(())) => continue,
                Some(Err(cause))
                    if matches!(
                        cause.kind(),
                        ErrorKind::Input | ErrorKind::Limit | ErrorKind::OutOfMemory | ErrorKind::ContextFull
                    ) =>
                {
                    cause.to_string()
                }
                Some(damage) => return damage.at(|| "a baked prefix"),
                None => "the model is quantized again, or has another graph".into(),
            };
            tracing::warn!("a baked prefix of {} tokens is passed over: {reason}", saved.tokens.len());
        }
        Ok(())
    }
}

fn cache_type(function: &Function) -> &'static str {
    let cache = function.states.iter().find(|state| state.kind != StateKind::Recurrent);
    cache.map(|state| state.storage).unwrap_or_default().name()
}

fn compute(model: &LanguageModel, tokens: &[u32]) -> Result<SavedPrefix> {
    let Snapshot { tokens, states } = model.snapshot(tokens)?;
    let states = states.into_iter().map(Checked::from).collect();
    Ok(SavedPrefix { model: None, cache: cache_type(model.function()).into(), tokens, states })
}

fn restore(model: &LanguageModel, saved: &SavedPrefix) -> Result<()> {
    let (then, now) = (&saved.cache, cache_type(model.function()));
    ensure!(then == now, Input, "it was saved with a cache of {then}, and the model is open with one of {now}");
    let states = saved.states.iter().map(|state| state.all(1)).collect::<Result<_>>()?;
    model.restore(&Snapshot { tokens: saved.tokens.clone(), states })
}

/// The prefixes that a bake is to have, checked and with states of zeros: a budget needs their size before the
/// weights are final.
pub(crate) fn blanks(package: &Package, options: &BakeOptions) -> Result<Vec<SavedPrefix>> {
    let inherited = package.prefixes.iter().filter(|_| !options.drop_prefixes).map(|it| Prefix::Ids(it.tokens.clone()));
    let prefixes: Vec<Prefix> = inherited.chain(options.prefixes.iter().cloned()).collect();
    if prefixes.is_empty() {
        return Ok(Vec::new());
    }
    let Entry::Generate { function, context } = package.main_entry()? else {
        bail!(Unsupported, "only a language model can have a prefix baked in");
    };
    let mut function = Function::with_states(&package.function(function)?.states);
    function.set_cache_storage(KvType::default().storage());
    let (text, mut blanks) = (Text::new(package.files.clone()), Vec::<SavedPrefix>::new());
    for prefix in prefixes {
        let tokens = prefix.tokens(&text)?;
        let count = tokens.len();
        ensure!(count <= *context, ContextFull, "a prefix has {count} tokens, but the context holds {context}");
        if blanks.iter().all(|blank| blank.tokens != tokens) {
            let zeros = |state: &State| Ok(Bytes::new(Buffer::zeroed(state.saved_size(count))?).into());
            let states = function.states.iter().map(zeros).collect::<Result<_>>()?;
            blanks.push(SavedPrefix { model: None, cache: cache_type(&function).into(), tokens, states });
        }
    }
    Ok(blanks)
}

/// Computes the states of a package's prefixes, as the package will compute once it is opened.
pub(crate) fn fill(package: &mut Package, options: &BakeOptions) -> Result<()> {
    let Some(Entry::Generate { function, context }) = package.entries.get("generate") else { return Ok(()) };
    if package.prefixes.is_empty() {
        return Ok(());
    }
    let mut function = package.function(function)?.bind(&package.weights)?;
    function.set_cache_storage(KvType::default().storage());
    let model = LanguageModel::compile(&frit_cpu::Cpu::new(options.threads)?, &function, *context, Default::default())?;
    let total = package.prefixes.len() as u64;
    for (prefix, done) in package.prefixes.iter_mut().zip(0..) {
        options.progress.report("computing prefixes", done, total, crate::ProgressUnit::Steps);
        *prefix = compute(&model, &prefix.tokens)?;
    }
    options.progress.report("computing prefixes", total, total, crate::ProgressUnit::Steps);
    Ok(())
}
