//! That the shim catches what it should, and what only it can tell of the CUDA device.

use frit_base::Result;
use frit_gpu::{Kernel, cuda};
use frit_kernel::{barrier, either, global_id, output, quit, shared, thread, when};

use crate::drivers::Rig;

fn rig() -> Rig {
    let device = cuda::open(None).unwrap();
    assert!(device.name().starts_with("Shim"), "{} is not the shim", device.name());
    Rig::new(device)
}

/// One of the shim's counts for this thread.
#[allow(unsafe_code)]
fn count(library: &str, what: &str) -> i64 {
    // SAFETY: the device has loaded the library already, and each `shim_` function has this type.
    unsafe {
        libloading::Library::new(library).unwrap().get::<extern "C" fn() -> i64>(&format!("shim_{what}")).unwrap()()
    }
}

/// The 128 words that two blocks of 64 threads leave.
fn run(body: impl FnOnce(frit_kernel::Output<u32>)) -> Result<Vec<u32>> {
    let mut rig = rig();
    let (kernel, words) = (rig.device.load(&Kernel::build("faulty", 64, || body(output())))?, rig.allocate(128));
    rig.launch(kernel, 2, &[words], &[])?;
    rig.read(words)
}

#[test]
#[ignore = "needs the CUDA shim"]
fn a_faulty_kernel_fails_its_launch() {
    let faults = [
        ("not all of a block", run(|_| when(thread().lt(32), barrier))),
        ("not all of a block", run(|_| either(thread().lt(32), barrier, barrier))),
        ("not all of a warp", run(|words| when(thread().ne(5), || words.set(0, thread().shuffle_xor(1))))),
        (
            "not all of a warp",
            run(|_| {
                when(thread().eq(40), quit);
                barrier();
            }),
        ),
        ("outside every buffer", run(|words| words.set(global_id() + 1, 0))),
        ("division", run(|words| words.set(0, words.get(0) / thread()))),
    ];
    for (wanted, outcome) in faults {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(wanted) && error.contains("frit_faulty"), "{error}");
    }

    let mut rig = rig();
    let four = Kernel::build("four", 1, || output::<u32>().set(0, frit_kernel::input::<u32>().get_four(0)[3]));
    let (four, to, from) = (rig.device.load(&four).unwrap(), rig.allocate(1), rig.allocate(8));
    rig.launch(four, 1, &[to, from.skip(1)], &[]).unwrap();
    assert!(rig.read(to).unwrap_err().to_string().contains("not aligned"));
}

#[test]
#[ignore = "needs the CUDA shim"]
fn a_missing_barrier_reads_poison() {
    let exchange = |waits: bool| {
        run(|words| {
            let shared = shared::<u32>(64);
            shared.set(thread(), thread());
            waits.then(barrier);
            words.set(global_id(), shared.get(thread() ^ 32));
        })
    };
    assert_eq!(exchange(true).unwrap(), Vec::from_iter((0..128).map(|at| (at % 64) ^ 32)));
    let raced = exchange(false).unwrap();
    assert_eq!([raced[0], raced[32], raced[64], raced[96]], [u32::MAX, 0, 32, u32::MAX]);
}

#[test]
#[ignore = "needs the CUDA shim"]
fn graphs_are_replayed_bounded_and_forgotten() {
    let (mut rig, graphs) = (rig(), || ["graph_launches", "graphs"].map(|what| count("libcuda.so", what)));
    let (add, words) = (rig.adder(), rig.upload(&[0; 100]));
    let repeat =
        |rig: &mut Rig, blocks, times| (0..times).for_each(|_| rig.launch(add, blocks, &[words], &[1]).unwrap());
    repeat(&mut rig, 1, 1);
    assert_eq!(graphs(), [0, 0]);
    repeat(&mut rig, 1, 3);
    assert_eq!(graphs(), [3, 1]);
    rig.device.set_replay(false);
    repeat(&mut rig, 1, 3);
    assert_eq!(graphs(), [3, 0]);
    rig.device.set_replay(true);
    (1..=100).for_each(|blocks| repeat(&mut rig, blocks, 2));
    assert_eq!((graphs(), rig.read(words).unwrap()[0]), ([103, 32], 207));
    rig.device.free(words.buffer);
    assert_eq!(graphs(), [103, 0]);
}

#[test]
#[ignore = "needs the CUDA shim"]
fn a_kernel_is_compiled_again_only_if_its_file_is_damaged() {
    let name = format!("cached_{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos());
    let kernel = Kernel::build(&name, 1, || output::<u32>().set(0, 1));
    let compilations = || rig().device.load(&kernel).map(|_| count("libnvrtc.so.12", "compilations")).unwrap();
    assert_eq!([compilations(), compilations()], [1, 1]);

    let files =
        std::fs::read_dir(dirs::cache_dir().unwrap().join("frit/cuda")).unwrap().map(|file| file.unwrap().path());
    let is_its = |path: &_| std::fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(&name));
    let path = files.into_iter().find(is_its).unwrap();
    let whole = std::fs::read(&path).unwrap();
    std::fs::write(&path, &whole[..whole.len() - 1]).unwrap();
    assert_eq!([compilations(), compilations()], [2, 2]);
    std::fs::remove_file(path).unwrap();
}
