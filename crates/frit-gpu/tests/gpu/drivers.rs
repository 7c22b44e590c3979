//! A device on its own, with kernels small enough to check by eye.

use frit_base::{ErrorKind, Result};
use frit_gpu::{Batch, Device, Kernel, KernelId, Launch, Region};
use frit_kernel::{Team, global_id, input, output, param, when};

use crate::suites::Open;

/// A device, with room for the words and the status of one launch.
pub struct Rig {
    pub device: Box<dyn Device>,
    words: Region,
    status: Region,
}

fn allocate(device: &mut dyn Device, len: u64) -> Region {
    Region { buffer: device.allocate(len).unwrap(), start: 0, len }
}

impl Rig {
    pub fn new(mut device: Box<dyn Device>) -> Self {
        Self { words: allocate(&mut *device, 16), status: allocate(&mut *device, 3), device }
    }

    pub fn allocate(&mut self, len: u64) -> Region {
        allocate(&mut *self.device, len)
    }

    pub fn upload(&mut self, words: &[u32]) -> Region {
        let region = self.allocate(words.len() as u64);
        self.device.write(region, bytemuck::cast_slice(words)).unwrap();
        region
    }

    pub fn read(&mut self, region: Region) -> Result<Vec<u32>> {
        let mut words = vec![0; region.len as usize];
        self.device.read(region, bytemuck::cast_slice_mut(&mut words)).map(|()| words)
    }

    pub fn launch(&mut self, kernel: KernelId, blocks: u32, regions: &[Region], params: &[u32]) -> Result<()> {
        let starts = regions.iter().map(|region| (region.start % self.device.alignment()) as u32);
        let words: Vec<u32> = [blocks, 1].into_iter().chain(starts).chain(params.iter().copied()).collect();
        self.device.write(self.words.part(0, words.len() as u64), bytemuck::cast_slice(&words))?;
        let launches = vec![Launch { kernel, blocks, words: self.words, regions: 0..regions.len() }];
        self.device.submit(&Batch { launches, regions: regions.into(), status: self.status })
    }

    /// A kernel with one thread in a block, which adds its param to each word.
    pub fn adder(&mut self) -> KernelId {
        let add = || {
            let (words, at) = (output::<u32>(), global_id());
            words.set(at, words.get(at) + param::<u32>());
        };
        self.device.load(&Kernel::build("add", 1, add)).unwrap()
    }
}

pub fn work_takes_effect_in_order_on_any_thread(open: Open) {
    let mut rig = Rig::new(open());
    let (add, first, second) = (rig.adder(), rig.upload(&[0; 200]), rig.upload(&[7; 200]));
    // The batches are equal but for their words, so the later ones are replays.
    (1..=5).for_each(|step| rig.launch(add, 3, &[first.part(131, 3)], &[step]).unwrap());
    let elsewhere = move || {
        rig.device.copy(first.part(130, 5), second.part(1, 5)).unwrap();
        rig.device.write(first.part(131, 1), &[1, 0, 0, 0]).unwrap();
        rig.launch(add, 3, &[first.part(131, 3)], &[100]).unwrap();
        assert_eq!(rig.read(first.part(130, 5)).unwrap(), [0, 101, 115, 115, 0]);
        assert_eq!(rig.read(second.part(0, 7)).unwrap(), [7, 0, 15, 15, 15, 0, 7]);
    };
    std::thread::spawn(elsewhere).join().unwrap();
}

pub fn long_grids_and_transfers_are_whole(open: Open) {
    let (mut rig, blocks) = (Rig::new(open()), 2 * 65_535 + 2);
    let mut wanted = Vec::from_iter(0..9 << 20);
    let (add, words) = (rig.adder(), rig.upload(&wanted));
    rig.launch(add, blocks, &[words], &[5]).unwrap();
    wanted[..blocks as usize].iter_mut().for_each(|word| *word += 5);
    assert!(rig.read(words).unwrap() == wanted);
}

pub fn misuse_is_an_error_that_leaves_the_device_working(open: Open) {
    let mut rig = Rig::new(open());
    let (add, kept, freed) = (rig.adder(), rig.upload(&[1; 1 << 18]), rig.upload(&[1]));
    for words in [1 << 40, u64::MAX] {
        let error = rig.device.allocate(words).unwrap_err();
        assert!(
            error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("beside the 1.0 MiB held"),
            "{error}"
        );
    }
    (0..3).for_each(|_| rig.launch(add, 1, &[freed], &[1]).unwrap());
    rig.device.free(freed.buffer);
    assert!(rig.launch(add, 1, &[freed], &[1]).is_err());
    assert!(rig.launch(add, 1, &[], &[1]).is_err());
    assert!(rig.read(Region { start: 1, ..kept }).is_err());
    let greedy = Kernel::build("greedy", 64, || {
        let (shared, at) = (frit_kernel::shared::<u32>(1 << 20), global_id());
        shared.set(param::<u32>(), at);
        frit_kernel::barrier();
        output::<u32>().set(at, shared.get(at));
    });
    assert!(rig.device.load(&greedy).is_err());
    rig.launch(add, 1, &[kept], &[1]).unwrap();
    assert_eq!(rig.read(kept.part(0, 2)).unwrap(), [2, 1]);
}

pub fn teams_add_up_and_keep_what_is_not_finite(open: Open) {
    let mut rig = Rig::new(open());
    let target = *rig.device.target();
    let sum = Kernel::build("sum", 256, || {
        let (x, sums, team) = (input::<f32>(), output::<f32>(), Team::new(&target, 64));
        let sum = team.reduce(x.get(global_id()), |a, b| a + b);
        when(team.lane().eq(0), || sums.set(team.index(), sum));
    });
    let mut x = Vec::from_iter((0..256u16).map(f32::from));
    (x[70], x[130], x[200], x[255]) = (f32::INFINITY, f32::NAN, f32::INFINITY, f32::NEG_INFINITY);
    let (sum, x, sums) = (rig.device.load(&sum).unwrap(), rig.upload(bytemuck::cast_slice(&x)), rig.allocate(4));
    rig.launch(sum, 1, &[x, sums], &[]).unwrap();
    let sums = Vec::from_iter(rig.read(sums).unwrap().into_iter().map(f32::from_bits));
    assert_eq!(format!("{sums:?}"), "[2016.0, inf, NaN, NaN]");
}
