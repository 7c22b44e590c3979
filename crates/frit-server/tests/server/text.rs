use frit::GenerateOptions;
use serde_json::{Value, json};

use crate::{CHAT, COMPLETIONS, Running, chat, completion, with};

/// The values at `pointer` in the chunks of one choice.
fn streamed(chunks: &[Value], index: usize, pointer: &str) -> Vec<Value> {
    let choices = chunks.iter().map(|chunk| &chunk["choices"][0]).filter(|choice| choice["index"] == index);
    choices.filter_map(|choice| choice.pointer(pointer)).filter(|value| !value.is_null()).cloned().collect()
}

fn joined(texts: &[Value]) -> String {
    texts.iter().map(|text| text.as_str().unwrap()).collect()
}

#[test]
fn each_choice_is_the_librarys_reply_with_its_seed_streamed_or_not() {
    let server = Running::usual();
    let request = chat(json!({"n": 3, "temperature": 1.5, "seed": -2, "logprobs": true, "top_logprobs": 2}));
    let whole = server.post(CHAT, &request).json();
    let chunks =
        server.post(CHAT, &with(request, json!({"stream": true, "stream_options": {"include_usage": true}}))).chunks();
    let (model, mut tokens) = (server.model("tiny"), 0);
    for (index, seed) in [u64::MAX - 1, u64::MAX, 0].into_iter().enumerate() {
        let options = GenerateOptions::default().max_tokens(12).temperature(1.5).seed(seed).logprobs(2);
        let (reply, choice) = (model.chat("hello", &options).unwrap().reply().unwrap(), &whole["choices"][index]);
        assert_eq!(choice["message"]["content"], reply.text);
        assert_eq!(choice["logprobs"]["content"][0]["logprob"], reply.logprobs[0].logprob);
        assert_eq!(choice["logprobs"]["content"][0]["top_logprobs"][1]["logprob"], reply.logprobs[0].top[1].1);
        assert_eq!(whole["usage"]["prompt_tokens"], reply.prompt_ids.len());
        tokens += reply.ids.len();

        assert_eq!(joined(&streamed(&chunks, index, "/delta/content")), reply.text);
        assert_eq!(streamed(&chunks, index, "/delta/role"), ["assistant"]);
        assert_eq!(streamed(&chunks, index, "/finish_reason"), [choice["finish_reason"].clone()]);
        let logprobs = streamed(&chunks, index, "/logprobs/content");
        assert_eq!(
            Value::from_iter(logprobs.iter().flat_map(|list| list.as_array().unwrap().clone())),
            choice["logprobs"]["content"]
        );
    }
    let last = chunks.last().unwrap();
    assert_eq!([&whole["usage"]["completion_tokens"], &last["usage"]["completion_tokens"]], [tokens; 2]);
    assert_eq!(last["choices"], json!([]));
}

#[test]
fn a_prompt_is_text_or_ids_or_a_list_of_either() {
    let server = Running::usual();
    let (model, prompts) = (server.model("tiny"), ["hello", "the user"]);
    let ids = prompts.map(|prompt| model.tokenize(prompt).unwrap());
    let [a, b] =
        prompts.map(|it| model.generate(it, &GenerateOptions::default().max_tokens(16)).unwrap().reply().unwrap().text);
    let texts = |request| {
        let reply = server.post(COMPLETIONS, &completion(request)).json();
        Value::from_iter(reply["choices"].as_array().unwrap().iter().map(|choice| choice["text"].clone()))
    };
    assert_eq!(texts(json!({"prompt": ids[1]})), json!([b]));
    assert_eq!(texts(json!({"prompt": prompts, "n": 2})), json!([a, a, b, b]));
    assert_eq!(texts(json!({"prompt": ids, "echo": true})), json!([format!("hello{a}"), format!("the user{b}")]));
    assert_eq!(texts(json!({"echo": true, "max_tokens": 0})), json!(["hello"]));
    let chunks = server.post(COMPLETIONS, &completion(json!({"echo": true, "stream": true, "n": 2}))).chunks();
    assert_eq!([0, 1].map(|index| joined(&streamed(&chunks, index, "/text"))), [&*format!("hello{a}"); 2]);
}

#[test]
fn a_completion_has_lists_of_logprobs_and_ends_before_a_stop() {
    let server = Running::usual();
    let request = completion(json!({"prompt": "é", "regex": "xé!yz", "logprobs": 1}));
    let choice = server.post(COMPLETIONS, &request).json()["choices"][0].take();
    assert_eq!(choice["logprobs"]["tokens"], json!(["x", r"bytes:\xc3", r"bytes:\xa9", "!", "y", "z"]));
    assert_eq!(choice["logprobs"]["text_offset"], json!([1, 2, 3, 3, 4, 5]));
    assert_eq!(choice["logprobs"]["top_logprobs"][0]["x"], choice["logprobs"]["token_logprobs"][0]);

    let letter = server.model("tiny").tokenize("q").unwrap()[0].to_string();
    let request = completion(json!({"logit_bias": {letter: 100}, "max_tokens": 3}));
    for (stop, text, reason) in [(json!("qq"), "", "stop"), (json!(["qx"]), "qqq", "length")] {
        let choice =
            server.post(COMPLETIONS, &with(request.clone(), json!({"stop": stop}))).json()["choices"][0].take();
        assert_eq!([&choice["text"], &choice["finish_reason"]], [text, reason]);
    }
}

#[test]
fn usage_counts_the_tokens_that_were_cached() {
    let server = Running::usual();
    let request = completion(json!({"prompt": vec![40; 300], "max_tokens": 1}));
    let cached =
        || server.post(COMPLETIONS, &request).json()["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64();
    assert_eq!(cached(), Some(0));
    assert!(cached() >= Some(256));
}

#[test]
fn a_long_prompt_is_refused_with_both_counts_unless_it_may_be_cut() {
    let server = Running::usual();
    let request = completion(json!({"prompt": vec![40; 1100], "max_tokens": 1}));
    let reply = server.post(COMPLETIONS, &with(request.clone(), json!({"stream": true})));
    reply.refuses(400, "1100");
    assert_eq!(reply.refuses(400, "1024")["code"], "context_length_exceeded");
    let usage = server.post(COMPLETIONS, &with(request, json!({"truncate": true}))).json()["usage"].take();
    assert!(usage["total_tokens"].as_u64().unwrap() <= 1025);
}

#[test]
fn a_mistake_is_refused_by_name() {
    let server = Running::usual();
    let tools = json!([{"type": "function", "function": {"name": "f"}}]);
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]);
    for (changes, cause) in [
        (json!({"mirostat": 2}), "mirostat"),
        (json!({"modalities": ["audio"]}), "modalities"),
        (json!({"reasoning_effort": "high"}), "reasoning_effort"),
        (json!({"messages": null}), "messages"),
        (json!({"messages": []}), "messages"),
        (json!({"messages": [7]}), "messages"),
        (json!({"messages": image}), "image"),
        (json!({"model": "embedder"}), "cannot chat"),
        (json!({"model": null}), "model"),
        (json!({"n": 129}), "128"),
        (json!({"n": 2, "beams": 2}), "beams"),
        (json!({"max_tokens": -1}), "max_tokens"),
        (json!({"temperature": "hot"}), "temperature"),
        (json!({"temperature": -1}), "temperature"),
        (json!({"presence_penalty": 3}), "presence_penalty"),
        (json!({"top_logprobs": 2}), "logprobs"),
        (json!({"logit_bias": {"7": 1e99}}), "logit_bias"),
        (json!({"logit_bias": {"999999": 1}}), "999999"),
        (json!({"stop": [1]}), "stop"),
        (json!({"stop": vec!["a"; 65]}), "65 stop strings are over the limit of 64"),
        (json!({"stop": "a".repeat(1025)}), "1025 bytes is over the limit of 1024"),
        (json!({"regex": "a", "grammar": "start: \"a\""}), "only one"),
        (json!({"response_format": {"type": "yaml"}}), "yaml"),
        (json!({"tools": tools}), "tools"),
        (json!({"tool_choice": "sometimes"}), "tool_choice"),
        (json!({"chat_template_kwargs": {"messages": []}}), "chat_template_kwargs"),
    ] {
        server.post(CHAT, &with(chat(changes), json!({"stream": true}))).refuses(400, cause);
    }
    for (changes, cause) in [
        (json!({"prompt": []}), "prompt"),
        (json!({"prompt": [999_999]}), "999999"),
        (json!({"prompt": vec!["a"; 65], "n": 2}), "128"),
        (json!({"suffix": "end"}), "suffix"),
        (json!({"best_of": 3}), "best_of"),
        (json!({"echo": true, "logprobs": 0}), "echo"),
    ] {
        server.post(COMPLETIONS, &completion(changes)).refuses(400, cause);
    }
    server.post(CHAT, &chat(json!({"user": "a", "store": false, "audio": null, "reasoning_effort": "none"}))).json();
}

#[test]
fn no_value_of_a_parameter_is_the_servers_fault() {
    let server = Running::usual();
    let names = "temperature top_p top_k min_p repetition_penalty seed max_tokens n beams length_penalty stop regex \
        grammar logit_bias response_format tools tool_choice messages chat_template_kwargs stream_options";
    let values = json!([0, -1, 1e-44, 3e38, 1e300, u64::MAX, "", "(", [], [""], [{}], {}, true]);
    for name in names.split_whitespace() {
        for value in values.as_array().unwrap() {
            let request = with(chat(json!({"temperature": 1, "max_completion_tokens": 2})), json!({name: value}));
            let reply = server.post(CHAT, &request);
            assert!([200, 400].contains(&reply.status), "{name} = {value}: {}", reply.body);
        }
    }
}
