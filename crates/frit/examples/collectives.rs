//! Each collective, on as many ranks as there are:
//! `cargo build --example collectives --features mpi`, and then `mpirun -n 3 target/debug/examples/collectives`.

use frit::{Cluster, Reduction, Result, Tensor};

fn main() -> Result<()> {
    Cluster::run(|cluster| {
        let (rank, last) = (cluster.rank(), cluster.size() - 1);
        let own = Tensor::vector(vec![rank as f32, 1.0]);
        let sum = cluster.all_reduce(&own, Reduction::Sum)?;
        let greatest = cluster.all_reduce(&Tensor::scalar(rank as i64), Reduction::Max)?;
        let all = cluster.all_gather(&Tensor::vector(vec![7u8; rank]))?;
        let told = cluster.broadcast((rank == last).then_some(&own), last)?;

        // A count grows by one on its way from the last rank to the first.
        let so_far = if rank == last { 0 } else { cluster.receive(rank + 1)?.values::<i32>()?[0] };
        let count = Tensor::scalar(so_far + 1);
        if rank > 0 {
            cluster.send(&count, rank - 1)?;
        }
        cluster.barrier()?;
        if rank == 0 {
            println!("sum: {sum:?}\ngreatest: {greatest:?}\nall: {all:?}\ntold: {told:?}\ncount: {count:?}");
        }
        Ok(())
    })
}
