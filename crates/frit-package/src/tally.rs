use std::io::{Result, Seek, SeekFrom, Write};

/// A file that keeps nothing but its length.
#[derive(Default)]
pub struct Tally {
    position: u64,
    len: u64,
}

impl Write for Tally {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.position += bytes.len() as u64;
        self.len = self.len.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Seek for Tally {
    fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(by) => self.position.saturating_add_signed(by),
            SeekFrom::End(by) => self.len.saturating_add_signed(by),
        };
        Ok(self.position)
    }
}
