use std::fs::write;

use frit_testing::models::SmolVlm;

use crate::*;

fn folder() -> Folder {
    let folder = Folder::new();
    SmolVlm::write_checkpoint(&folder.path("vlm"));
    write(folder.path("a.png"), SmolVlm::PNG).unwrap();
    folder
}

#[test]
fn images_go_with_the_next_turn_from_a_folder_or_a_baked_file() {
    let folder = folder();
    let chat =
        |rest: &str| folder.frit(&format!("chat {rest} --image a.png --image a.png --max-tokens 3 --logprobs 1"));
    let reply = json(&mut chat("vlm hi"));
    let rows = reply["prompt_ids"].as_array().unwrap().iter().filter(|id| **id == SmolVlm::PLACEHOLDER).count();
    assert_eq!(rows, 2 * 3 * SmolVlm::ROWS);
    assert_eq!(json(chat("vlm").write_stdin("hi\n"))["logprobs"], reply["logprobs"]);
    folder.frit("bake vlm -o vlm.frit").assert().success();
    assert_eq!(json(&mut chat("vlm.frit hi"))["ids"], reply["ids"]);
}

#[test]
fn whatever_feeds_a_step_works_on_a_model_that_sees() {
    let folder = folder();
    folder.input("input_ids", &[1, 3], &[5, 6, 7]);
    write(folder.path("text.txt"), "hello there, ".repeat(40)).unwrap();
    for command in [
        "run vlm -i in.safetensors -o out.safetensors",
        "debug vlm",
        "bake vlm --quant q8_0 -o small.frit",
        "chat small.frit hi --image a.png --max-tokens 2",
        "train vlm --data text.txt --lora 2 --steps 1 --context 16 -o adapter.frit",
        "chat adapter.frit hi --image a.png --max-tokens 2",
    ] {
        folder.frit(command).assert().success();
    }
}
