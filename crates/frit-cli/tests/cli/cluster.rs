//! `frit plan`, and a launcher around a build that has no MPI. `oracles/test_cluster.py` runs one that has.

use crate::{Folder, json, stdout};

#[test]
fn a_plan_names_the_split_and_its_limit() {
    let folder = Folder::new();
    let machine = "Bandwidth=10GB/s,compute=1G,latency=1us,count=2";
    let plan = json(&mut folder.frit(&format!("plan tiny --machine {machine} --clients 8")));
    let layers = [0, 1].map(|rank| plan["ranks"][rank]["layers"].to_string());
    assert_eq!(layers, ["[0,1]", "[1,2]"]);
    assert_eq!(plan["bottleneck"], serde_json::json!({"kind": "compute", "rank": 0}));
    let text = stdout(&mut folder.frit(&format!("plan tiny --machine {machine} --clients 8")));
    assert!(
        text.ends_with(&format!("--bind-to none frit serve MODEL --split {}\n", plan["split"].as_str().unwrap())),
        "{text}"
    );

    let measured = json(&mut folder.frit("plan tiny --machine here -t 1"));
    assert!(["bandwidth", "compute"].iter().all(|rate| measured["ranks"][0][rate].as_f64() > Some(0.0)), "{measured}");

    for (machine, status, cause) in [
        ("memroy=1GB", 2, "did you mean 'memory'"),
        ("latency=5", 2, "such as 50us"),
        ("count=0", 2, "a count is"),
        ("bandwidth=0,compute=1G", 1, "bandwidth of machine 0"),
        ("bandwidth=1GB,compute=1G,memory=1kB", 1, "no split fits"),
    ] {
        let failed = folder.frit(&format!("plan tiny --machine {machine}")).assert().code(status);
        let message = String::from_utf8_lossy(&failed.get_output().stderr);
        assert!(message.contains(cause), "{machine}: {message}");
    }
}

#[cfg(not(feature = "mpi"))]
#[test]
fn copies_that_cannot_work_together_say_so() {
    let folder = Folder::new();
    let launched = |arguments: &str| folder.frit(arguments).env("OMPI_COMM_WORLD_SIZE", "2").output().unwrap();
    let message = String::from_utf8(launched("generate tiny hello").stderr).unwrap();
    assert!(message.contains("one of 2 ranks") && message.contains("--alone"), "{message}");
    for arguments in ["generate tiny hello --max-tokens 2 --alone", "tokenize tiny hello"] {
        assert!(launched(arguments).status.success());
    }
}

#[test]
fn a_command_of_one_rank_takes_no_split() {
    crate::errors::assert_fails(&mut Folder::new().frit("inspect tiny --split 3,1"), &["takes no --split"]);
}
