//! The memory of states, which sequences share until one of them writes.

use std::sync::Arc;

use frit_base::{Buffer, Result};

/// Bytes of released blocks that are kept for the next sequence.
const SPARE: usize = 128 << 20;

/// A page, or one recurrent state.
pub type Block = Arc<Buffer>;

pub struct Blocks {
    spare: Vec<Block>,
    spare_size: usize,
    /// Bytes in the blocks that sequences hold.
    pub used: usize,
    poison: bool,
}

impl Blocks {
    pub fn new(poison: bool) -> Self {
        Self { spare: Vec::new(), spare_size: 0, used: 0, poison }
    }

    /// A block that nobody shares, and that holds whatever was there.
    pub fn take(&mut self, size: usize) -> Result<Block> {
        let mut block = match self.spare.iter().rposition(|block| block.len() == size) {
            Some(index) => {
                self.spare_size -= size;
                self.spare.swap_remove(index)
            }
            None => Arc::new(Buffer::zeroed(size)?),
        };
        if self.poison {
            writable(&mut block).fill(0xff);
        }
        self.used += size;
        Ok(block)
    }

    /// Lets go of one holder's share.
    pub fn release(&mut self, block: Block) {
        if Arc::strong_count(&block) == 1 {
            self.used -= block.len();
            if self.spare_size < SPARE {
                self.spare_size += block.len();
                self.spare.push(block);
            }
        }
    }

    /// Replaces a block that is shared by a copy.
    pub fn own(&mut self, block: &mut Block) -> Result<()> {
        if Arc::strong_count(block) > 1 {
            let mut copy = self.take(block.len())?;
            writable(&mut copy).copy_from_slice(block);
            *block = copy;
        }
        Ok(())
    }
}

/// The bytes of a block that was just [taken](Blocks::take) or [owned](Blocks::own).
pub fn writable(block: &mut Block) -> &mut [u8] {
    Arc::get_mut(block).expect("a block is owned before it is written")
}
