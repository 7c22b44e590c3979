//! Rows that a prompt gives in place of some of its tokens.
//!
//! To the scheduler, the tokens of such a run are one id past every vocabulary, which stands for the run's content. So
//! whatever compares prompts tells two images apart, and a run that the cache holds is never computed.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use frit_base::{Result, error};
use frit_ir::Tensor;

/// The first id that stands for given rows.
pub(crate) const FIRST_ID: u32 = 1 << 31;
/// The most contents that are remembered. One that was forgotten gets a new id, and so only misses the cache.
const REMEMBERED: usize = 1 << 16;

/// A strong hash of all that decides some rows.
pub(crate) type Key = [u8; 32];

/// Some tokens of a prompt, and what takes their place.
#[derive(Clone)]
pub struct Run {
    pub(crate) place: Range<usize>,
    pub(crate) content: Arc<Content>,
}

/// Rows that are computed when a step first needs them.
pub(crate) struct Content {
    pub id: u32,
    compute: Box<dyn Fn() -> Result<Tensor> + Send + Sync>,
    rows: OnceLock<Tensor>,
}

impl Content {
    pub fn rows(&self) -> Result<&[f32]> {
        match self.rows.get() {
            Some(rows) => rows.values(),
            None => (self.compute)().map(|rows| self.rows.get_or_init(|| rows))?.values(),
        }
    }
}

/// Gives equal contents the same id, and never gives an id to another.
#[derive(Default)]
pub(crate) struct Catalog {
    known: HashMap<Key, (u32, Weak<Content>)>,
    issued: u32,
}

impl Catalog {
    /// The content of this `key`. Prompts that are alive at once share it.
    pub fn intern(
        &mut self,
        key: Key,
        compute: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Arc<Content>> {
        let id = match self.known.get(&key).map(|(id, content)| (*id, content.upgrade())) {
            Some((_, Some(content))) => return Ok(content),
            Some((id, None)) => id,
            None => self.issue()?,
        };
        let content = Arc::new(Content { id, compute: Box::new(compute), rows: OnceLock::new() });
        self.known.insert(key, (id, Arc::downgrade(&content)));
        Ok(content)
    }

    fn issue(&mut self) -> Result<u32> {
        let spent = || error!(Limit, "the model has seen {FIRST_ID} different tiles, and must be opened again");
        let id = FIRST_ID.checked_add(self.issued).ok_or_else(spent)?;
        self.issued += 1;
        if self.known.len() >= REMEMBERED {
            self.known.retain(|_, (older, _)| ((id - *older) as usize) < REMEMBERED / 2);
        }
        Ok(id)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn key(number: usize) -> Key {
        std::array::from_fn(|at| *number.to_le_bytes().get(at).unwrap_or(&0))
    }

    #[test]
    fn rows_are_computed_once_and_only_if_they_are_read() {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        let compute = || Ok(Tensor::vector(vec![CALLS.fetch_add(1, Ordering::Relaxed) as f32]));
        let mut catalog = Catalog::default();
        let [first, _, again] = [1, 2, 1].map(|number| catalog.intern(key(number), compute).unwrap());
        assert_eq!([first.rows().unwrap(), again.rows().unwrap()], [[0.0]; 2]);
        assert_eq!(CALLS.load(Ordering::Relaxed), 1);
    }

    #[test]
    fn an_id_outlives_its_prompts_and_is_never_another_contents() {
        let mut catalog = Catalog::default();
        let mut id = |number| catalog.intern(key(number), || Ok(Tensor::scalar(0f32))).unwrap().id - FIRST_ID;
        assert_eq!([7, 8, 7].map(&mut id), [0, 1, 0]);
        assert!((2..=REMEMBERED).all(|count| id(count + 7) as usize == count));
        assert_eq!([7, REMEMBERED].map(|number| id(number) as usize), [REMEMBERED + 1, REMEMBERED - 7]);
    }
}
