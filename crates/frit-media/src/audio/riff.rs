//! Changes to the header of a WAV, which let its demuxer read more files than it would.

/// Marks the sizes as unknown if they are what a program puts there when it cannot come back to them.
///
/// The demuxer knows only 0xFFFFFFFF. Other programs write 0, or about 2 GiB rounded to whole samples.
pub(super) fn open_length(head: &mut [u8]) -> Option<()> {
    let at = chunk(head, b"data")?;
    // Samples that really number none may have other chunks after them.
    let is_last = !(at + 1..0x7FFF_0000).contains(&(size(head, 0)? as usize));
    let is_unknown = match size(head, at)? {
        0 => is_last,
        bytes => matches!(bytes, 0x7FFF_0000..=0x8000_0000 | 0xFFFF_0000..),
    };
    is_unknown.then(|| [0, at].into_iter().for_each(|chunk| head[chunk + 4..][..4].fill(0xFF)))?;
    // This chunk states the length again.
    let fact = chunk(head, b"fact").filter(|&fact| fact < at)?;
    head[fact..][..4].copy_from_slice(b"JUNK");
    Some(())
}

/// Declares plain samples to be of one channel, and gives the true number. The demuxer stops at 26.
pub(super) fn flatten(head: &mut [u8]) -> Option<usize> {
    const EXTENSIBLE: u16 = 0xFFFE;
    let at = chunk(head, b"fmt ")?;
    let format = head.get_mut(at + 8..)?;
    let &mut [a, b, c, d] = format.first_chunk_mut()?;
    let channels = Some(u16::from_le_bytes([c, d])).filter(|&channels| channels > 0);
    match u16::from_le_bytes([a, b]) {
        // Integers, floats, A-law and µ-law.
        1 | 3 | 6 | 7 => {}
        // It also has a mask of the channels' places.
        EXTENSIBLE => format.get_mut(20..24)?.fill(0),
        _ => return None,
    }
    channels.inspect(|_| format[2..4].copy_from_slice(&1u16.to_le_bytes())).map(usize::from)
}

/// Where the chunk called `name` starts.
fn chunk(head: &[u8], name: &[u8; 4]) -> Option<usize> {
    let mut at = head.starts_with(b"RIFF").then_some(12)?;
    while head.get(at..at + 4)? != name {
        let size = (size(head, at)? as usize).min(head.len());
        at += 8 + size.next_multiple_of(2);
    }
    Some(at)
}

fn size(head: &[u8], chunk: usize) -> Option<u32> {
    head.get(chunk + 4..)?.first_chunk().copied().map(u32::from_le_bytes)
}
