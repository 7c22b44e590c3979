//! The words that go to the device with a batch: those of its launches, and small tables.

use frit_base::Result;

use crate::{Device, Region};

/// The words in a chunk, which is enough for a token of the largest models.
const CHUNK: u64 = 256 << 10;

struct Chunk {
    region: Region,
    words: Vec<u32>,
    /// How many of them the device has.
    sent: usize,
}

/// Buffers that fill from the front, so that equal runs put things in equal places.
#[derive(Default)]
pub struct Staging {
    chunks: Vec<Chunk>,
    tables: Vec<(usize, Region)>,
    /// Counts the clearings, each of which ends the life of all regions.
    pub epoch: u64,
}

impl Staging {
    pub fn push(&mut self, device: &mut dyn Device, words: &[u32]) -> Result<Region> {
        self.place(device, words).map(|(_, region)| region)
    }

    /// As `push`, unless an equal table is there.
    pub fn table(&mut self, device: &mut dyn Device, words: &[u32]) -> Result<Region> {
        let held = |&(chunk, at): &(usize, Region)| &self.chunks[chunk].words[at.start as usize..][..at.len as usize];
        if let Some(&(_, region)) = self.tables.iter().find(|table| held(table) == words) {
            return Ok(region);
        }
        let table = self.place(device, words)?;
        self.tables.push(table);
        Ok(table.1)
    }

    /// Uploads what is new.
    pub fn send(&mut self, device: &mut dyn Device) -> Result<()> {
        for Chunk { region, words, sent } in self.chunks.iter_mut().filter(|chunk| chunk.sent < chunk.words.len()) {
            let new = &words[*sent..];
            device.write(region.part(*sent as u64, new.len() as u64), bytemuck::cast_slice(new))?;
            *sent = words.len();
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        for chunk in &mut self.chunks {
            chunk.words.clear();
            chunk.sent = 0;
        }
        self.tables.clear();
        self.epoch += 1;
    }

    pub fn release(&mut self, device: &mut dyn Device) {
        self.clear();
        self.chunks.drain(..).for_each(|chunk| device.free(chunk.region.buffer));
    }

    fn place(&mut self, device: &mut dyn Device, words: &[u32]) -> Result<(usize, Region)> {
        let (len, alignment) = (words.len() as u64, device.alignment().max(4));
        let start = |chunk: &Chunk| (chunk.words.len() as u64).next_multiple_of(alignment);
        let index = self.chunks.iter().position(|chunk| start(chunk) + len <= chunk.region.len);
        if index.is_none() {
            let len = len.next_power_of_two().max(CHUNK);
            let region = Region { buffer: device.allocate(len)?, start: 0, len };
            self.chunks.push(Chunk { region, words: Vec::new(), sent: 0 });
        }
        let index = index.unwrap_or(self.chunks.len() - 1);
        let chunk = &mut self.chunks[index];
        let region = chunk.region.part(start(chunk), len);
        chunk.words.resize(region.start as usize, 0);
        chunk.words.extend_from_slice(words);
        Ok((index, region))
    }
}
