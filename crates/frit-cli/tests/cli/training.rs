use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::errors::assert_fails;
use crate::{FRIT, Folder, json, stdout};

const RUN: &str = "train tiny --data notes.txt --context 4 --batch 1 --steps 120 --lora 2 --validation 0.2 -t 1";

fn folder() -> Folder {
    let folder = Folder::new();
    std::fs::write(folder.path("notes.txt"), "Frit is glass, melted and then ground.").unwrap();
    folder
}

/// Starts a run, and waits for its first checkpoint.
fn start(folder: &Folder) -> Child {
    let arguments = format!("{RUN} -o out.frit --checkpoint-every 3");
    let mut command = Command::new(FRIT);
    let mut run = command.current_dir(&folder.0).args(arguments.split(' ')).stderr(Stdio::piped()).spawn().unwrap();
    while !folder.path("out.frit.checkpoint").exists() {
        assert!(run.try_wait().unwrap().is_none(), "it ended before a checkpoint was seen");
        std::thread::sleep(Duration::from_millis(1));
    }
    run
}

fn assert_resumes(folder: &Folder) {
    assert!(!folder.path("out.frit").exists());
    let resumed = folder.frit(&format!("{RUN} -o out.frit --json")).assert().success().get_output().clone();
    assert!(resumed.stderr.starts_with(b"resuming from out.frit.checkpoint at step "));
    let resumed: serde_json::Value = serde_json::from_slice(&resumed.stdout).unwrap();
    let whole = json(&mut folder.frit(&format!("{RUN} -o whole.frit").replace("-t 1", "-t 2")));
    assert_eq!((&resumed["losses"], &resumed["validation"]), (&whole["losses"], &whole["validation"]));
    assert!(resumed["resumed_at"].as_u64() >= Some(3) && whole["tokens_per_second"].as_f64() > Some(0.0));
    assert!(std::fs::read(folder.path("out.frit")).unwrap() == std::fs::read(folder.path("whole.frit")).unwrap());
    assert!(!folder.path("out.frit.checkpoint").exists());
}

#[test]
fn a_killed_run_resumes_to_the_same_bits() {
    let folder = folder();
    let mut run = start(&folder);
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_resumes(&folder);
}

#[test]
fn a_resume_says_what_has_changed() {
    let folder = folder();
    let mut run = start(&folder);
    run.kill().and_then(|()| run.wait()).unwrap();
    let checkpoint = frit::inspect(folder.path("out.frit.checkpoint"), &Default::default()).unwrap().card.metadata;
    assert_eq!(checkpoint["run.version_of_frit"], env!("CARGO_PKG_VERSION"));
    let mut command = folder.frit(&format!("{RUN} -o out.frit --lr 0.0001 --clip 0.5"));
    let notes = command.env("FRIT_ISA", "portable").assert().success().get_output().stderr.clone();
    let notes = String::from_utf8_lossy(&notes);
    assert!(
        notes.contains("rate was 0.0005 and is now 0.0001") && notes.contains("clip was 1 and is now 0.5"),
        "{notes}"
    );
    assert_eq!(notes.contains("and is now portable"), checkpoint["run.instruction_set"] != "portable", "{notes}");
}

#[cfg(unix)]
#[test]
fn ctrl_c_saves_the_step_that_was_reached() {
    let folder = folder();
    let run = start(&folder);
    assert!(Command::new("sh").arg("-c").arg(format!("kill -INT {}", run.id())).status().unwrap().success());
    let ended = run.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(130));
    assert!(String::from_utf8_lossy(&ended.stderr).contains("in out.frit.checkpoint; the same command goes on"));
    assert_resumes(&folder);
}

#[test]
fn a_run_is_summed_up_and_drawn() {
    let folder = folder();
    let name = if cfg!(windows) { "a&b.frit" } else { "<a&b>.frit" };
    let flags =
        "--context 8 --steps 4 --validation 0.3 --train *norm* --clip none --schedule constant --curve loss.svg";
    let summary = stdout(&mut folder.frit(&format!("train tiny.gguf --data notes.txt {flags} -o {name}")));
    assert!(summary.contains("480 parameters in 4 steps") && summary.contains("\nvalidation "), "{summary}");
    let curve = std::fs::read_to_string(folder.path("loss.svg")).unwrap();
    assert!(curve.matches("<polyline").count() == 2 && curve.contains("a&amp;b") && !curve.contains("<a"), "{curve}");
}

#[test]
fn what_cannot_end_well_is_refused_before_it_starts() {
    let folder = folder();
    for (arguments, part) in [
        ("tiny -o absent/out.frit", "cannot write absent/out.frit"),
        ("tiny -o tiny", "not a regular file"),
        ("tiny -o out.frit --curve out.frit", "each need a file"),
        ("tiny -o notes.txt", "will not replace notes.txt"),
        ("tiny -o tiny/config.json", "will not replace tiny/config.json"),
        ("tiny.gguf -o out.frit --curve ./tiny.gguf", "will not replace ./tiny.gguf"),
        ("tiny -o out.frit --device wgpu", "only on the CPU"),
        ("tiny -o out.frit --validation 0.5", "leave none to train on"),
        ("tiny -o out.frit --context 2000", "holds 1024 tokens"),
        ("tiny -o out.frit --batch 0", "a batch holds"),
        ("tiny -o out.frit --validate-every 5", "nothing to validate on"),
        ("tiny -o out.frit --schedule constant --warmup 1000001", "outlasts the run"),
        ("tiny -o out.frit --lr 0", "learning rate"),
    ] {
        assert_fails(&mut folder.frit(&format!("train {arguments} --data notes.txt --steps 1000000")), &[part]);
    }
}
