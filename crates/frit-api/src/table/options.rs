//! The options of the `frit` crate that need nothing but their names, and the choices among them.

use frit::{
    Container, DType, Device, KvType, Loss, Optimizer, Pass, Password, Precision, Profile, Quant, Reduction, Schedule,
    Target, WeightsPolicy,
};
use frit_base::{Result, choose};

use crate::macros::{derived, offered};

fn by_name<T: Copy>(what: &str, name: &str, all: &[T], name_of: impl Fn(T) -> String) -> Result<T> {
    let names = Vec::from_iter(all.iter().map(|&choice| name_of(choice)));
    choose(what, name, &Vec::from_iter(names.iter().map(String::as_str).zip(all.iter().copied())))
}

derived! {
    Container: &str = str::parse;
    Device: &str = str::parse;
    KvType: &str = str::parse;
    Loss: &str = str::parse;
    Optimizer: &str = str::parse;
    Precision: &str = str::parse;
    Profile: &str = str::parse;
    Quant: &str = str::parse;
    Schedule: &str = str::parse;
    Target: &str = str::parse;
    WeightsPolicy: &str = str::parse;
    Password: &str = |text| Ok(text.into());
    DType: &str = str::parse;
    Pass: &str = |name| by_name("pass", name, Pass::ALL, |it| it.to_string());
    Reduction: &str = |name| by_name("reduction", name, Reduction::ALL, |it| it.name().into());
}

offered! {
    /// How a session runs.
    SessionOptions: frit::SessionOptions { device host_fallback threads }

    /// How a model is opened.
    ModelOptions: frit::ModelOptions {
        device host_fallback threads quant kv context draft cache_memory max_batch program_fuel program_memory sae
        sae_output password weights adapters base
    } without { lazy_tokenizer progress }

    /// How a trainer learns.
    TrainerOptions: frit::TrainerOptions {
        optimizer learning_rate momentum beta2 epsilon weight_decay clip accumulate warmup schedule schedule_steps
        train freeze recompute threads
    } without { cluster }

    /// How a model is trained. Unless they are set, there is a clip of 1, a short warm-up and a cosine over all steps.
    TrainOptions: frit::TrainOptions {
        steps batch more_data validation validate_every seed shuffle context loss
        loss_on lora lora_alpha sae sae_features sae_active curve checkpoint_every password weights adapters base
    } within { trainer } without { cancel watcher progress }

    /// How speech is transcribed.
    TranscribeOptions: frit::TranscribeOptions { language translate beams prompt timestamps } without { cancel progress }

    /// How a text is spoken.
    SpeakOptions: frit::SpeakOptions { speaker speed noise seed phonemes } without { cancel }
}
