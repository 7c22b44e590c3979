use std::net::TcpListener;

use assert_cmd::Command;
use frit_testing::models::Llama;

use crate::{Folder, stdout};

/// The command must exit with status 1, and say only one line, which has all of `parts`.
#[track_caller]
pub fn assert_fails(command: &mut Command, parts: &[&str]) {
    let message = String::from_utf8(command.assert().code(1).stdout("").get_output().stderr.clone()).unwrap();
    assert!(message.starts_with("error: ") && message.lines().count() == 1, "{message}");
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn bad_inputs() {
    let folder = Folder::new();
    for (name, shape, ids, parts) in [
        ("input_ids", &[2][..], [1, 2], ["'input_ids' must be i64[batch, tokens]", "i64[2]"]),
        ("input_id", &[1, 2], [1, 2], ["unknown input 'input_id'", "did you mean 'input_ids'?"]),
        ("input_ids", &[1, 2], [1, 999_999], ["'input_ids'", "999999"]),
        ("input_ids", &[1, 2], [-1, 1], ["'input_ids'", "-1"]),
    ] {
        folder.input(name, shape, &ids);
        assert_fails(&mut folder.frit("run tiny -i in.safetensors -o out.safetensors"), &parts);
    }
    assert_fails(&mut folder.frit("run tiny -o out.safetensors"), &["'input_ids'", "missing"]);
    assert_fails(&mut folder.frit("run tiny -i absent.safetensors"), &["absent.safetensors"]);
    assert!(!folder.path("out.safetensors").exists());
}

#[test]
fn a_truncated_gguf() {
    let (folder, whole) = (Folder::new(), Llama::default().gguf().to_bytes());
    for len in [100, whole.len() / 2] {
        std::fs::write(folder.path("cut.gguf"), &whole[..len]).unwrap();
        assert_fails(&mut folder.frit("chat cut.gguf hello"), &["cut.gguf", "truncated"]);
    }
}

#[test]
fn an_unknown_architecture() {
    let (folder, mut config, mut gguf) = (Folder::new(), Llama::default().config(), Llama::default().gguf());
    config["model_type"] = "platypus".into();
    std::fs::write(folder.path("tiny/config.json"), config.to_string()).unwrap();
    gguf.metadata["general.architecture"] = "platypus".into();
    gguf.write(&folder.path("tiny.gguf"));
    for model in ["tiny", "tiny.gguf"] {
        assert_fails(&mut folder.frit(&format!("generate {model} hello")), &["platypus"]);
    }
}

#[test]
fn a_prompt_longer_than_the_context() {
    assert_fails(Folder::new().frit("generate tiny").arg("x".repeat(1500)), &["1500 tokens", "1024"]);
}

#[test]
fn an_unreachable_hub_matters_only_to_a_model_that_is_not_cached() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let folder = Folder::new();
    let command = || {
        let mut command = folder.frit("generate tests/tiny hello --max-tokens 3");
        command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &endpoint);
        command
    };
    assert_fails(&mut command(), &["tests/tiny"]);

    let (cached, commit) = (folder.path("hub/hub/models--tests--tiny"), "1".repeat(40));
    Llama::default().write_checkpoint(&cached.join("snapshots").join(&commit));
    std::fs::create_dir(cached.join("refs")).unwrap();
    std::fs::write(cached.join("refs/main"), commit).unwrap();
    assert_eq!(stdout(&mut command()), stdout(&mut folder.frit("generate tiny hello --max-tokens 3")));
}

#[test]
fn wrong_usage_exits_with_2() {
    let folder = Folder::new();
    for arguments in ["chat", "generate tiny", "chat tiny --quant q9", "chat tiny --device tpu", "bench tiny -t 0"] {
        folder.frit(arguments).assert().code(2).stdout("");
    }
}
