//! The memory of one value, on the device and on the host.

use frit_base::{Result, error};
use frit_ir::DType;
use half::{bf16, f16};

use crate::{Queue, Region};

/// The most bytes of a value that travel with the words of a batch.
pub const SMALL: usize = 64 << 10;

/// A buffer that grows to the largest request, and is then reused.
#[derive(Default)]
pub struct Room(Option<Region>);

impl Room {
    /// Makes room for `words`, which hold anything.
    pub fn hold(&mut self, queue: &mut Queue, words: u64) -> Result<Region> {
        if let Some(whole) = self.0.filter(|whole| words <= whole.len) {
            return Ok(whole.part(0, words));
        }
        // Some slack keeps a size that creeps upward from allocating at every run.
        let slack = self.0.map_or(0, |whole| whole.len / 2 * 3);
        self.release(queue);
        let roomy = (slack > words).then(|| queue.allocate(slack).ok()).flatten();
        Ok(self.0.insert(roomy.map_or_else(|| queue.allocate(words), Ok)?).part(0, words))
    }

    /// As `hold`, but the first `kept` words stay.
    pub fn extend(&mut self, queue: &mut Queue, kept: u64, words: u64) -> Result<Region> {
        let Some(old) = self.0.filter(|whole| kept > 0 && words > whole.len) else { return self.hold(queue, words) };
        let new = *self.0.insert(queue.allocate(words.max(2 * kept))?);
        let outcome = queue.copy(old.part(0, kept), new.part(0, kept));
        queue.free(old);
        outcome.map(|()| new.part(0, words))
    }

    pub fn release(&mut self, queue: &mut Queue) {
        self.0.take().into_iter().for_each(|whole| queue.free(whole));
    }
}

/// Where the device has a slot's value.
#[derive(Clone, Copy, Default)]
enum Home {
    #[default]
    Nowhere,
    InRoom(Region),
    /// With the words of the batches of one epoch.
    Staged(Region, u64),
}

/// A value, which crosses between the host and the device only when the other side asks for it.
#[derive(Default)]
pub struct Slot {
    room: Room,
    home: Home,
    /// Aligned for any element.
    host: Vec<i64>,
    /// The bytes of the value, if the host has it.
    len: Option<usize>,
    words: Vec<u32>,
}

impl Slot {
    /// Starts a value that the device will write.
    pub fn hold(&mut self, queue: &mut Queue, words: u64) -> Result<Region> {
        (self.len, self.home) = (None, Home::Nowhere);
        let region = self.room.hold(queue, words)?;
        self.home = Home::InRoom(region);
        Ok(region)
    }

    /// Takes a value from the host.
    pub fn set(&mut self, bytes: &[u8]) -> Result<()> {
        reserve(&mut self.host, bytes.len())?.copy_from_slice(bytes);
        (self.len, self.home) = (Some(bytes.len()), Home::Nowhere);
        Ok(())
    }

    /// Takes a few numbers from the host.
    pub fn give(&mut self, numbers: &[i64]) {
        numbers.clone_into(&mut self.host);
        (self.len, self.home) = (Some(size_of_val(numbers)), Home::Nowhere);
    }

    /// Takes another slot's value, on the side that has it.
    pub fn assign(&mut self, queue: &mut Queue, other: &Self) -> Result<()> {
        match other.home {
            Home::InRoom(from) if other.len.is_none_or(|len| len > SMALL) => self.fill(queue, from),
            _ => self.set(other.bytes()),
        }
    }

    /// Takes a copy of a region.
    pub fn fill(&mut self, queue: &mut Queue, from: Region) -> Result<()> {
        self.hold(queue, from.len).and_then(|to| queue.copy(from, to))
    }

    /// What the host has.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.host)[..self.len.unwrap_or(0)]
    }

    /// Where `hold` made room.
    pub fn held(&self) -> Region {
        if let Home::InRoom(region) = self.home { region } else { Region::default() }
    }

    /// Brings the value to the device.
    pub fn upload(&mut self, queue: &mut Queue, dtype: DType) -> Result<Region> {
        match self.home {
            Home::InRoom(region) => return Ok(region),
            Home::Staged(region, epoch) if epoch == queue.epoch() => return Ok(region),
            _ => {}
        }
        let bytes = &bytemuck::cast_slice(&self.host)[..self.len.unwrap_or(0)];
        let words = widen(dtype, bytes, &mut self.words);
        if bytes.len() <= SMALL {
            let region = queue.stage(words)?;
            self.home = Home::Staged(region, queue.epoch());
            return Ok(region);
        }
        let region = self.room.hold(queue, words.len() as u64)?;
        queue.write(region, bytemuck::cast_slice(words))?;
        self.home = Home::InRoom(region);
        Ok(region)
    }

    /// Brings the value to the host.
    pub fn download(&mut self, queue: &mut Queue, dtype: DType) -> Result<()> {
        let (None, Home::InRoom(region)) = (self.len, self.home) else { return Ok(()) };
        let bytes = reserve(&mut self.host, region.len as usize * dtype.size().min(4))?;
        if dtype.size() >= 4 {
            queue.read(region, bytes)?;
        } else {
            self.words.resize(region.len as usize, 0);
            queue.read(region, bytemuck::cast_slice_mut(&mut self.words))?;
            for (element, &word) in bytes.chunks_mut(dtype.size()).zip(&self.words) {
                element.copy_from_slice(&narrow(dtype, word).to_le_bytes()[..dtype.size()]);
            }
        }
        self.len = Some(bytes.len());
        Ok(())
    }

    pub fn release(&mut self, queue: &mut Queue) {
        self.room.release(queue);
        *self = Self::default();
    }
}

fn reserve(host: &mut Vec<i64>, bytes: usize) -> Result<&mut [u8]> {
    let len = bytes.div_ceil(8).max(host.len());
    host.try_reserve(len - host.len()).map_err(|_| error!(OutOfMemory, "out of memory for {bytes} bytes"))?;
    host.resize(len, 0);
    Ok(&mut bytemuck::cast_slice_mut(host)[..bytes])
}

/// The words of so many bytes of elements.
pub fn words_of(dtype: DType, bytes: usize) -> u64 {
    (bytes / dtype.size().min(4)) as u64
}

/// Aligned elements as a device holds them. `words` is room to work in.
pub fn widen<'a>(dtype: DType, bytes: &'a [u8], words: &'a mut Vec<u32>) -> &'a [u32] {
    let halves = bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair));
    words.clear();
    match dtype {
        _ if bytes.is_empty() => {}
        DType::Bool | DType::U8 => words.extend(bytes.iter().map(|&byte| u32::from(byte))),
        DType::I8 => words.extend(bytes.iter().map(|&byte| byte as i8 as u32)),
        DType::U16 => words.extend(halves.map(u32::from)),
        DType::I16 => words.extend(halves.map(|bits| bits as i16 as u32)),
        DType::F16 => words.extend(halves.map(|bits| f16::from_bits(bits).to_f32().to_bits())),
        DType::Bf16 => words.extend(halves.map(|bits| u32::from(bits) << 16)),
        _ => return bytemuck::cast_slice(bytes),
    }
    words
}

/// The bits of an element of one or two bytes.
fn narrow(dtype: DType, word: u32) -> u16 {
    match dtype {
        DType::F16 => f16::from_f32(f32::from_bits(word)).to_bits(),
        DType::Bf16 => bf16::from_f32(f32::from_bits(word)).to_bits(),
        _ => word as u16,
    }
}
