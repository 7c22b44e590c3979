use frit_testing::models::Siglip;

use crate::{Folder, json, stdout};

/// A BMP file of one pixel.
fn dot(colour: u32) -> Vec<u8> {
    let fields = [58, 0, 54, 40, 1, 1, 24 << 16 | 1, 0, 4, 0, 0, 0, 0, colour];
    [b"BM", fields.map(u32::to_le_bytes).as_flattened()].concat()
}

fn folder() -> Folder {
    let folder = Folder(tempfile::tempdir().unwrap());
    Siglip::write_checkpoint(&folder.path("siglip"));
    std::fs::write(folder.path("red.bmp"), dot(0xff_0000)).unwrap();
    std::fs::write(folder.path("blue"), dot(0xff)).unwrap();
    folder
}

#[test]
fn the_vectors_of_images_come_before_those_of_texts() {
    let folder = folder();
    let rows = |arguments: &str| -> Vec<Vec<f32>> {
        serde_json::from_value(json(&mut folder.frit(&format!("embed siglip {arguments}")))).unwrap()
    };
    let wanted = [rows("--image red.bmp"), rows("--image blue"), rows("cat dog")].concat();
    assert_eq!(rows("--image red.bmp blue cat dog"), wanted);
    assert_eq!(rows("cat dog --image red.bmp --image blue"), wanted);

    let written = stdout(&mut folder.frit("embed siglip -o out.npy --image red.bmp blue -- cat dog"));
    assert_eq!(written, "out.npy: f32[4, 64]\n");
    assert_eq!(frit::tensors::read_npy(folder.path("out.npy")).unwrap().values::<f32>().unwrap(), wanted.concat());

    let matching = frit::Matching::new(2f32.exp(), -1.0);
    let odds = [0, 1].map(|image| [2, 3].map(|text| matching.probability(&wanted[image], &wanted[text]).unwrap()));
    assert_eq!(rows("--probabilities --image red.bmp blue cat dog"), odds);
}

#[test]
fn a_slip_in_a_name_is_no_text() {
    let cases = [
        ("--image red.bmp bleu.bmp", "bleu.bmp"),
        ("--image bleu", "bleu"),
        ("cat --image red.bmp bleu", "'bleu' is no file"),
        ("--image siglip/config.json", "config.json: not an image"),
        ("--probabilities --image red.bmp", "needs texts"),
    ];
    let folder = folder();
    for (arguments, part) in cases {
        let failed = folder.frit(&format!("embed siglip {arguments}")).assert().code(1).stdout("");
        let message = String::from_utf8_lossy(&failed.get_output().stderr);
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn inspect_gives_the_scale_and_the_bias_and_debug_finds_a_tower() {
    let folder = folder();
    assert!(stdout(&mut folder.frit("inspect siglip")).contains("scale 7.389056, bias -1"));
    folder.frit("debug siglip").assert().success();
}
