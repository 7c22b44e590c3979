//! The suites on a CUDA card, or on the shim that stands in for one.

use crate::drivers::Rig;

crate::on_every_device!(frit_gpu::cuda::open(None).unwrap(), "needs a CUDA driver and NVRTC");

#[test]
#[ignore = "needs a CUDA driver and NVRTC"]
fn offsets_past_4_gib_are_right() {
    use frit_kernel::{Kernel, input, output, param};

    let (mut rig, far) = (Rig::new(frit_gpu::cuda::open(None).unwrap()), (1 << 30) + 8);
    let (add, large, found) = (rig.adder(), rig.allocate(far + 4), rig.allocate(5));
    let fetch = Kernel::build("fetch", 1, || {
        let (from, to, at) = (input::<u32>(), output::<u32>(), param::<u32>());
        (0..).zip(from.get_four(at)).for_each(|(index, word): (u32, _)| to.set(index, word));
        to.set(4, from.get(at + 1));
    });
    let fetch = rig.device.load(&fetch).unwrap();
    // The first words are where a byte offset of 32 bits would land.
    rig.device.write(large.part(8, 4), &[0; 16]).unwrap();
    rig.device.write(large.skip(far), bytemuck::cast_slice(&[1u32, 2, 3, 4])).unwrap();
    rig.launch(add, 2, &[large.skip(far + 1)], &[10]).unwrap();
    rig.launch(fetch, 1, &[large, found], &[far as u32]).unwrap();
    assert_eq!(rig.read(found).unwrap(), [1, 12, 13, 4, 12]);
    rig.device.copy(large.part(far + 3, 1), found.part(0, 1)).unwrap();
    assert_eq!(rig.read(found.part(0, 1)).unwrap(), [4]);
    assert_eq!(rig.read(large.part(8, 4)).unwrap(), [0; 4]);
}
