use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

/// Which examples are held out, and which are in each batch. Both follow from the seed alone.
pub struct Order {
    pub validation: Vec<usize>,
    training: Vec<usize>,
    /// The seed, if each epoch is shuffled.
    shuffle: Option<u64>,
    /// The number of the latest epoch, and its examples in order.
    epoch: Option<(u64, Vec<usize>)>,
}

fn shuffled(mut examples: Vec<usize>, seed: u64, stream: u64) -> Vec<usize> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    random.set_stream(stream);
    examples.shuffle(&mut random);
    examples
}

impl Order {
    /// Holds out `held` of `count` examples, which must leave some.
    pub fn new(count: usize, held: usize, seed: u64, shuffle: bool) -> Self {
        let mut validation = shuffled((0..count).collect(), seed, u64::MAX);
        let mut training = validation.split_off(held);
        training.sort_unstable();
        Self { validation, training, shuffle: shuffle.then_some(seed), epoch: None }
    }

    /// The examples of the batch that follows so many. Epochs lie end to end, so every batch is full.
    pub fn batch(&mut self, done: u64, size: usize) -> Vec<usize> {
        (done * size as u64..).take(size).map(|place| self.example(place)).collect()
    }

    fn example(&mut self, place: u64) -> usize {
        let count = self.training.len() as u64;
        let (epoch, place) = (place / count, (place % count) as usize);
        let Some(seed) = self.shuffle else { return self.training[place] };
        self.epoch.take_if(|(known, _)| *known != epoch);
        self.epoch.get_or_insert_with(|| (epoch, shuffled(self.training.clone(), seed, epoch))).1[place]
    }
}

#[cfg(test)]
mod tests {
    use super::Order;

    #[test]
    fn each_epoch_has_every_training_example_once_wherever_a_run_starts() {
        let order = || Order::new(13, 3, 7, true);
        let mut run = order();
        let seen: Vec<usize> = (0..5).flat_map(|done| run.batch(done, 4)).collect();
        assert_ne!(seen[..10], seen[10..]);
        for epoch in seen.chunks(10) {
            let mut all = [epoch, &run.validation].concat();
            all.sort_unstable();
            assert_eq!(all, Vec::from_iter(0..13));
        }
        assert_eq!(order().batch(3, 4), seen[12..16]);
        assert_ne!(Order::new(13, 3, 8, true).validation, run.validation);
        assert_eq!(Order::new(3, 0, 7, false).batch(1, 2), [2, 0]);
    }
}
