//! Saved and baked prompts spare work, and never change an answer.

use std::path::{Path, PathBuf};

use frit::{
    BakeOptions, Budget, Container, Conversation, DType, ErrorKind, GenerateOptions, Graph, KvType, Message, Model,
    ModelOptions, Prefix, Quant, Reply, Tensor,
};
use frit_testing::models::{Llama, Variant, write_safetensors};

use crate::{Checkpoint, assert_fails, tokens};

/// Longer than a page of the cache.
const RULES: &str =
    "Answer in rhyme, and never twice in the same words. Keep to what the user asks, and say it briefly.";

fn options() -> GenerateOptions {
    GenerateOptions::default().max_tokens(8).temperature(1.0).seed(2).logprobs(2)
}

fn turns(question: &str) -> Conversation {
    [Message::system(RULES), Message::user(question)].into()
}

fn ask(model: &Model) -> Reply {
    model.chat(turns("hello"), &options()).unwrap().reply().unwrap()
}

fn open(path: &Path, options: ModelOptions) -> Model {
    Model::open(path, &options.threads(1)).unwrap()
}

/// `warm` must have had `cached` tokens for nothing, and the bits that `cold` has.
#[track_caller]
fn assert_spared(warm: &Reply, cold: &Reply, cached: usize) {
    let bits = |reply: &Reply| Vec::from_iter(reply.logprobs.iter().map(|it| (it.id, it.logprob.to_bits())));
    assert_eq!((warm.cached_tokens, cold.cached_tokens, warm.logprobs.len()), (cached, 0, 8));
    assert_eq!(bits(warm), bits(cold));
}

impl Checkpoint {
    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn baked(&self, name: &str, options: &BakeOptions) -> PathBuf {
        frit::bake(&self.0, self.file(name), options).unwrap();
        self.file(name)
    }
}

#[test]
fn a_restored_prompt_gives_the_bits_of_a_cold_start() {
    let families = Variant::ALL.map(|variant| (Checkpoint::of(variant), KvType::F16));
    let caches = [KvType::F16, KvType::F32, KvType::Q8].map(|kv| (Checkpoint::endless(), kv));
    for (checkpoint, kv) in families.into_iter().chain(caches) {
        let [saver, warm, cold] =
            [2, 1, 1].map(|threads| checkpoint.open(ModelOptions::default().kv(kv).threads(threads)));
        let file = checkpoint.file("rules.prompt");
        let count = saver.save_prefix(Prefix::system(RULES), &file).unwrap();
        assert!(count > 64 && warm.restore_prefix(&file).unwrap() == count);
        // A prompt that starts otherwise neither uses it nor pushes it out.
        assert_eq!(warm.generate("other", &options()).unwrap().reply().unwrap().cached_tokens, 0);
        assert_spared(&ask(&warm), &ask(&cold), count);
    }
}

#[test]
fn a_prefix_has_the_tokens_that_every_prompt_shares() {
    let checkpoint = Checkpoint::endless();
    let (model, file) = (checkpoint.model(), checkpoint.file("it.prompt"));
    let ids = |prefix: Prefix| {
        model.save_prefix(prefix, &file).unwrap();
        frit::inspect(&file, &ModelOptions::default()).unwrap().prefixes.remove(0).ids
    };
    let text = |prefix| model.tokenizer().decode(&ids(prefix)).unwrap();
    assert_eq!(text(Prefix::system("Be brief.")), "system\nBe brief.\nuser\n");
    assert_eq!(text(Conversation::from("hi").into()), "user\nhi\nassistant");
    // An `e` after it would make one token of ` the`.
    assert_eq!(text(Prefix::Text("to th".into())), "to");
    assert_eq!(ids(Prefix::Ids(tokens(1, 5))), tokens(1, 5));

    assert_fails(model.save_prefix(Prefix::Text("a".into()), &file), ErrorKind::Input, "too short");
    assert_fails(model.save_prefix(Prefix::Ids(vec![999_999]), &file), ErrorKind::Input, "999999");
    assert_fails(model.save_prefix(Prefix::Ids(vec![5; 1025]), &file), ErrorKind::ContextFull, "1025");
}

#[test]
fn a_saved_prompt_fits_only_its_model() {
    let checkpoint = Checkpoint::endless();
    let file = checkpoint.file("rules.prompt");
    checkpoint.model().save_prefix(Prefix::system(RULES), &file).unwrap();
    let restore = |options| checkpoint.open(options).restore_prefix(&file);
    assert_fails(restore(ModelOptions::default().kv(KvType::Q8)), ErrorKind::Input, "cache of f16");
    assert_fails(restore(ModelOptions::default().quant(Quant::Q8_0)), ErrorKind::Input, "another model");
    assert_fails(restore(ModelOptions::default().context(9)), ErrorKind::ContextFull, "context holds 9");

    // Neither the container nor the card is the model.
    let baked = checkpoint.baked("it.frit", &BakeOptions::default().container(Container::Zip).name("other"));
    open(&baked, ModelOptions::default()).restore_prefix(&file).unwrap();

    let rewrite = |change: f32, name: &str| {
        let mut parameters = Llama::default().parameters();
        let values = &mut parameters.get_mut(name).unwrap().values;
        let at = values.len() / 3;
        values[at] += change;
        write_safetensors(&checkpoint.file("model.safetensors"), &parameters);
        restore(ModelOptions::default())
    };
    for name in
        ["model.layers.1.mlp.up_proj.weight", "model.embed_tokens.weight", "model.layers.0.input_layernorm.weight"]
    {
        rewrite(0.0, name).unwrap();
        assert_fails(rewrite(0.25, name), ErrorKind::Input, "another model");
    }
}

#[test]
fn a_damaged_or_wrong_file_is_refused() {
    let checkpoint = Checkpoint::endless();
    let baked = checkpoint.baked("it.frit", &BakeOptions::default().prefixes([Prefix::system(RULES)]));
    let (model, file) = (open(&baked, ModelOptions::default()), checkpoint.file("rules.prompt"));
    model.save_prefix(Prefix::system(RULES), &file).unwrap();
    assert_fails(Model::open(&file, &ModelOptions::default()), ErrorKind::Input, "a saved prompt, not a model");
    assert_fails(model.restore_prefix(&baked), ErrorKind::Format, "a model, not a saved prompt");
    assert_fails(model.restore_prefix(checkpoint.file("config.json")), ErrorKind::Format, "not a saved prompt");
    assert_fails(model.restore_prefix(checkpoint.file("absent")), ErrorKind::NotFound, "absent");
    assert_fails(model.save_prefix(Prefix::system(RULES), &baked), ErrorKind::Input, "will not replace");

    let whole = std::fs::read(&file).unwrap();
    for at in [0, 70, whole.len() / 2, whole.len() - 1] {
        let mut flipped = whole.clone();
        flipped[at] ^= 1;
        for bytes in [&flipped, &whole[..at]] {
            std::fs::write(&file, bytes).unwrap();
            assert_fails(model.restore_prefix(&file), ErrorKind::Format, "rules.prompt");
        }
    }
}

#[test]
fn a_sealed_model_seals_its_prompts() {
    let checkpoint = Checkpoint::endless();
    let baked = checkpoint.baked("it.frit", &BakeOptions::default().password("sesame"));
    let unlocked = || open(&baked, ModelOptions::default().password("sesame"));
    let file = checkpoint.file("rules.prompt");
    let count = unlocked().save_prefix(Prefix::system(RULES), &file).unwrap();
    assert!(frit::is_sealed(&file));
    assert_fails(checkpoint.model().restore_prefix(&file), ErrorKind::Password, "password");
    assert_eq!(unlocked().restore_prefix(&file).unwrap(), count);
}

#[test]
fn a_baked_prefix_is_computed_on_the_final_weights_of_each_bake() {
    for checkpoint in [Checkpoint::endless(), Checkpoint::of(Variant::Hybrid)] {
        let prefixes = [Prefix::system(RULES), Prefix::Ids(tokens(1, 9)), Prefix::system(RULES)];
        let baked = checkpoint.baked("first.frit", &BakeOptions::default().prefixes(prefixes));
        let listed = frit::inspect(&baked, &ModelOptions::default()).unwrap().prefixes;
        assert_eq!((listed.len(), &listed[1].ids), (2, &tokens(1, 9)));
        let count = listed[0].ids.len();
        assert_spared(&ask(&open(&baked, ModelOptions::default())), &ask(&checkpoint.model()), count);

        let quantizing = BakeOptions::default().quant(Quant::Q4_0).measure(false);
        let [warm, cold] = [false, true].map(|drop| {
            let again = checkpoint.file(&format!("{drop}.frit"));
            frit::bake(&baked, &again, &quantizing.clone().drop_prefixes(drop)).unwrap();
            ask(&open(&again, ModelOptions::default()))
        });
        assert_spared(&warm, &cold, count);
    }
}

#[test]
fn a_baked_prefix_is_passed_over_where_it_would_be_wrong() {
    let checkpoint = Checkpoint::endless();
    let baked = checkpoint.baked("it.frit", &BakeOptions::default().prefixes([Prefix::system(RULES)]));
    let (plain, graph) = (checkpoint.baked("plain.frit", &BakeOptions::default()), checkpoint.file("graph.txt"));
    for options in [ModelOptions::default().quant(Quant::Q8_0), ModelOptions::default().kv(KvType::F32)] {
        assert_spared(&ask(&open(&baked, options.clone())), &ask(&open(&plain, options)), 0);
    }
    let inspection = frit::inspect(&baked, &ModelOptions::default()).unwrap();
    std::fs::write(&graph, inspection.graph(&inspection.entries[0].function).unwrap()).unwrap();
    assert_eq!(ask(&open(&graph, ModelOptions::default().weights(baked.clone()))).cached_tokens, 0);
    assert_eq!(open(&baked, ModelOptions::default().context(9)).context(), Some(9));
}

#[test]
fn a_baked_prefix_counts_toward_a_budget() {
    let checkpoint = Checkpoint::endless();
    let options = BakeOptions::default().budget(Budget::Bytes(330_000)).calibration_tokens(256);
    let [warm, cold] = [false, true].map(|drop| checkpoint.file(&format!("{drop}.frit")));
    frit::bake(&checkpoint.0, &warm, &options.prefixes([Prefix::system(RULES)])).unwrap();
    frit::bake(&warm, &cold, &BakeOptions::default().drop_prefixes(true)).unwrap();
    let prefix = frit::inspect(&warm, &ModelOptions::default()).unwrap().prefixes.remove(0);
    assert!((330_000 - prefix.bytes..=330_000).contains(&warm.metadata().unwrap().len()));
    let [warm, cold] = [warm, cold].map(|path| ask(&open(&path, ModelOptions::default())));
    assert_spared(&warm, &cold, prefix.ids.len());
}

#[test]
fn only_a_language_model_takes_a_prefix() {
    let (graph, folder) = (Graph::new(), tempfile::tempdir().unwrap());
    graph.output("y", graph.input("x", DType::F32, [2]) + 1.0);
    let options = BakeOptions::default().prefixes([Prefix::Ids(vec![1])]);
    let baked = frit::bake_graph(&graph, Vec::<(String, Tensor)>::new(), folder.path().join("it.frit"), &options);
    assert_fails(baked, ErrorKind::Unsupported, "only a language model");
}
