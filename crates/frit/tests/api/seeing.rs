//! Images in the prompt of a language model.

use frit::{Batch, Conversation, GenerateOptions, Image, Message, Prefix, Reply};
use frit_testing::models::SmolVlm;
use serde_json::json;

use crate::*;

fn seeing() -> Checkpoint {
    let folder = tempfile::tempdir().unwrap();
    SmolVlm::write_checkpoint(folder.path());
    Checkpoint(folder)
}

fn picture(seed: usize) -> Image {
    Image::from_rgb(40, 40, Vec::from_iter(tokens(seed, 40 * 40 * 3).into_iter().map(|id| id as u8))).unwrap()
}

fn about(seed: usize, question: &str) -> Conversation {
    [Message::user("").image(picture(seed)).text(question)].into()
}

fn options(tokens: usize) -> GenerateOptions {
    GenerateOptions::default().max_tokens(tokens).logprobs(2)
}

fn reply(model: &Model, conversation: &Conversation, options: &GenerateOptions) -> Reply {
    model.chat(conversation, options).unwrap().reply().unwrap()
}

fn rows(ids: &[u32]) -> usize {
    ids.iter().filter(|&&id| id == SmolVlm::PLACEHOLDER).count()
}

#[test]
fn the_cache_tells_images_apart_and_serves_a_second_question() {
    let checkpoint = seeing();
    let model = checkpoint.model();
    let questions = [about(1, "What?"), about(2, "What?"), about(1, "Where?")];
    let [first, other, second] = questions.each_ref().map(|it| reply(&model, it, &options(6)));
    assert!(first.prompt_ids == other.prompt_ids && first.logprobs != other.logprobs);
    let cached_rows = |reply: &Reply| rows(&reply.prompt_ids[..reply.cached_tokens]);
    assert_eq!([&other, &second].map(cached_rows), [0, 5 * SmolVlm::ROWS]);
    for (question, got) in questions[1..].iter().zip([other, second]) {
        assert_eq!(got.logprobs, reply(&checkpoint.model(), question, &options(6)).logprobs);
    }
}

#[test]
fn company_preemption_a_draft_and_beams_change_nothing() {
    let checkpoint = seeing();
    let alone = |question: &Conversation, options: &GenerateOptions| {
        reply(&checkpoint.model(), question, &options.clone().speculate(false)).logprobs
    };
    let probe = checkpoint.model();
    reply(&probe, &"hi".into(), &options(1));
    let limit = 13 * probe.activity().unwrap().cache_bytes;
    let model = checkpoint.open(ModelOptions::default().threads(2).cache_memory(limit));
    let twice = [Message::user("This").image(picture(1)).text("and").image(picture(1))].into();
    let questions = [about(1, "What?"), "No image".into(), about(2, "And here?"), twice, about(3, "")];
    let batch = Batch::new(questions.iter().map(|it| model.chat(it, &options(120)).unwrap()).collect());
    for (question, got) in questions.iter().zip(batch.replies().unwrap()) {
        assert_eq!(got.logprobs, alone(question, &options(120)));
    }
    assert!(model.activity().unwrap().preemptions > 0);

    let (model, search) =
        (checkpoint.open(ModelOptions::default().draft(checkpoint.0.path().to_owned())), options(8).beams(3));
    for options in [search, options(8)] {
        for (question, got) in questions.iter().zip(model.chat_batch(&questions, &options).unwrap()) {
            assert_eq!(got.logprobs, alone(question, &options));
        }
    }
}

#[test]
fn images_keep_their_places_and_a_spelled_placeholder_is_text() {
    let model = seeing().model();
    let turn = [Message::user("a<image>").image(picture(1)).text("b")];
    assert_eq!(model.tokenizer().render(turn.clone()).unwrap(), "<|im_start|>a<image><image>b<|im_end|>");
    let ids = reply(&model, &turn.into(), &options(1).image_size(1)).prompt_ids;
    let text = model.tokenizer().decode(&ids).unwrap();
    assert!(rows(&ids) == SmolVlm::ROWS && text.starts_with("a<image><fake") && text.ends_with(">b"), "{text}");
    assert_eq!(model.tokenizer().decode(&reply(&model, &"<image>".into(), &options(1)).prompt_ids).unwrap(), "<image>");
}

#[test]
fn truncation_counts_the_rows_of_images() {
    let model = seeing().open(ModelOptions::default().context(400));
    let long = about(1, "What?").message(Message::assistant("That.")).message(Message::user("").image(picture(2)));
    assert_fails(model.chat(&long, &options(4)), ErrorKind::ContextFull, "but the context holds 400");
    assert_eq!(rows(&reply(&model, &long, &options(4).truncate(true)).prompt_ids), 5 * SmolVlm::ROWS);
}

#[test]
fn what_cannot_take_an_image_says_so() {
    let (checkpoint, question) = (seeing(), about(1, "What?"));
    assert_fails(Checkpoint::new().model().chat(&question, &options(1)), ErrorKind::Unsupported, "cannot see images");
    let saved = checkpoint.model().save_prefix(Prefix::from(question.clone()), checkpoint.0.path().join("saved"));
    assert_fails(saved, ErrorKind::Unsupported, "a saved prompt");
    let blind = checkpoint.with("chat_template.jinja", "nothing");
    assert_fails(blind.model().chat(&question, &options(1)), ErrorKind::Input, "writes 0 of '<image>' for 1 images");
    let odd = seeing().with("processor_config.json", &json!({"image_seq_len": 5}).to_string());
    assert_fails(Model::open(&odd.0, &ModelOptions::default()), ErrorKind::Unsupported, "image_seq_len");
}
