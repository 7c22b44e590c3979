//! Encrypting a whole package with a password: Argon2id, and ChaCha20-Poly1305 in the STREAM construction.

use std::fmt;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use argon2::{Algorithm, Argon2, Block, Params, Version};
use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit, Nonce, Tag};
use frit_base::{Buffer, Bytes, Context, Result, bail, checksum, ensure, error, files, parallel};
use zeroize::Zeroizing;

use crate::all_threads;
use crate::header::{VERSION, check_version};

pub const MAGIC: &[u8; 8] = b"FRITSEAL";
const PREAMBLE: usize = 64;
const CHUNK: usize = 256 << 10;
const TAG: usize = 16;
/// Bytes that are gathered to be encrypted on several threads.
const BATCH: usize = 32 * CHUNK;

/// What it takes to try one password: KiB of memory, passes and lanes.
type Cost = [u32; 3];
/// RFC 9106's choice for machines that cannot spare gigabytes.
const DEFAULT_COST: Cost = [64 << 10, 3, 4];
const MAX_COST: Cost = [2 << 20, 16, 16];

/// The secret that seals a file. It is wiped from memory when its last clone is dropped.
#[derive(Clone)]
pub struct Password {
    text: Arc<Zeroizing<String>>,
    cost: Cost,
}

impl Password {
    /// Sets what Argon2id spends on files that this password seals. Opening takes the cost from the file.
    #[doc(hidden)]
    pub fn with_cost(self, memory_kib: u32, passes: u32, lanes: u32) -> Self {
        Self { cost: [memory_kib, passes, lanes], ..self }
    }

    /// The cipher, and the bytes by which a file knows the right password.
    fn derive(&self, cost: Cost, salt: &[u8]) -> Result<(ChaCha20Poly1305, [u8; 16])> {
        for ((asked, limit), what) in cost.into_iter().zip(MAX_COST).zip(["KiB of memory", "passes", "lanes"]) {
            ensure!(asked <= limit, Limit, "deriving the key takes {asked} {what}; the limit is {limit}");
        }
        let invalid = |cause| error!(Format, "cannot derive the key: {cause}");
        let params = Params::new(cost[0], cost[1], cost[2], None).map_err(invalid)?;
        let mut memory = Zeroizing::new(Vec::new());
        memory.try_reserve_exact(params.block_count()).map_err(|_| error!(OutOfMemory, "out of memory for the key"))?;
        memory.resize(params.block_count(), Block::default());
        let mut derived = Zeroizing::new([0; 48]);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into_with_memory(self.text.as_bytes(), salt, &mut *derived, &mut *memory)
            .map_err(invalid)?;
        Ok((ChaCha20Poly1305::new((&derived.as_chunks::<32>().0[0]).into()), derived.as_chunks().0[2]))
    }
}

impl From<String> for Password {
    fn from(text: String) -> Self {
        Self { text: Arc::new(text.into()), cost: DEFAULT_COST }
    }
}

impl From<&str> for Password {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

/// Every file has its own salt and so its own key, which leaves the nonce only the chunk to name.
fn nonce(chunk: usize, last: bool) -> Nonce {
    let mut nonce = Nonce::default();
    nonce[3..11].copy_from_slice(&(chunk as u64).to_be_bytes());
    nonce[11] = last.into();
    nonce
}

fn salt() -> Result<[u8; 16]> {
    #[cfg(target_family = "wasm")]
    bail!(Unsupported, "this platform has no source of randomness to seal a file with");
    #[cfg(not(target_family = "wasm"))]
    {
        let mut salt = [0; 16];
        getrandom::fill(&mut salt).map_err(|cause| error!(Io, "cannot get random bytes: {cause}"))?;
        Ok(salt)
    }
}

/// Encrypts what is written to it. The first chunk waits for the end, as a package's preamble does.
pub struct Sealer<W> {
    out: W,
    cipher: ChaCha20Poly1305,
    preamble: Vec<u8>,
    threads: usize,
    first: Vec<u8>,
    /// The chunks from number `next` on. It is never emptied, since only the end shows which chunk is the last.
    pending: Vec<u8>,
    next: usize,
}

impl<W: Write + Seek> Sealer<W> {
    pub fn new(mut out: W, password: &Password, threads: usize) -> Result<Self> {
        ensure!(!password.text.is_empty(), Password, "the password is empty");
        let salt = salt()?;
        let (cipher, check) = password.derive(password.cost, &salt)?;
        let cost = password.cost.map(u32::to_le_bytes);
        let mut preamble = [MAGIC, &VERSION.to_le_bytes()[..], cost.as_flattened(), &salt, &check].concat();
        preamble.extend(checksum::sum(&preamble).to_le_bytes());
        out.write_all(&preamble)?;
        Ok(Self { out, cipher, preamble, threads, first: Vec::new(), pending: Vec::new(), next: 1 })
    }

    /// Puts `start` over the first bytes that were written, and ends the stream.
    pub fn finish(mut self, start: &[u8]) -> Result<()> {
        let alone = self.pending.is_empty();
        self.seal(self.pending.len(), true)?;
        (self.pending, self.next) = (std::mem::take(&mut self.first), 0);
        self.pending[..start.len()].copy_from_slice(start);
        self.seal(self.pending.len(), alone)
    }

    /// Encrypts and writes the first `len` pending bytes.
    fn seal(&mut self, len: usize, ends: bool) -> Result<()> {
        let count = len.div_ceil(CHUNK);
        let mut tags = vec![Tag::default(); count];
        let chunks = self.pending[..len].chunks_mut(CHUNK).zip(&mut tags).enumerate();
        parallel::for_each(self.threads, chunks, |(index, (chunk, tag))| {
            let nonce = nonce(self.next + index, ends && index + 1 == count);
            let sealed = self.cipher.encrypt_inout_detached(&nonce, &self.preamble, chunk.into());
            sealed.map(|sealed| *tag = sealed).map_err(|_| error!(Limit, "a chunk is too long to encrypt"))
        })?;
        self.out.seek(SeekFrom::Start(PREAMBLE as u64 + self.next as u64 * (CHUNK + TAG) as u64))?;
        for (chunk, tag) in self.pending.drain(..len).as_slice().chunks(CHUNK).zip(&tags) {
            self.out.write_all(chunk)?;
            self.out.write_all(tag)?;
        }
        self.next += count;
        Ok(())
    }
}

impl<W: Write + Seek> Write for Sealer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() > BATCH {
            self.seal(BATCH, false).map_err(io::Error::other)?;
        }
        let (held, most) =
            if self.first.len() < CHUNK { (&mut self.first, CHUNK) } else { (&mut self.pending, BATCH + 1) };
        let taken = bytes.len().min(most - held.len());
        held.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Decrypts a sealed file into memory.
pub fn unseal(file: &Bytes, password: Option<&Password>) -> Result<Bytes> {
    let preamble = file.part(0, PREAMBLE)?;
    let [version, cost @ ..] = [2, 3, 4, 5].map(|field| u32::from_le_bytes(preamble.as_chunks().0[field]));
    check_version(version.into())?;
    let whole = preamble[56..] == checksum::sum(&preamble[..56]).to_le_bytes();
    ensure!(whole, Format, "the start of the sealed file is damaged");
    let Some(password) = password else { bail!(Password, "the file is sealed, so a password is needed") };
    let (cipher, check) = password.derive(cost, &preamble[24..40])?;
    ensure!(check == preamble[40..56], Password, "the password is wrong");

    let sealed = file[PREAMBLE..].chunks(CHUNK + TAG);
    let count = sealed.len();
    let ends_well = sealed.clone().next_back().is_some_and(|last| last.len() > TAG);
    ensure!(ends_well, Format, "the sealed file is truncated");
    let mut plain = Buffer::zeroed(file.len() - PREAMBLE - count * TAG)?;
    parallel::for_each(all_threads(), plain.chunks_mut(CHUNK).zip(sealed).enumerate(), |(index, (plain, sealed))| {
        let opened = sealed.split_last_chunk::<TAG>().is_some_and(|(text, tag)| {
            plain.copy_from_slice(text);
            cipher
                .decrypt_inout_detached(&nonce(index, index + 1 == count), &preamble, plain.into(), tag.into())
                .is_ok()
        });
        ensure!(opened, Format, "the sealed file is truncated or damaged in chunk {} of {count}", index + 1);
        Ok(())
    })?;
    Ok(Bytes::new(plain))
}

/// Whether `path` is a file that needs a password.
pub fn is_sealed(path: &Path) -> bool {
    path.is_file() && files::map(path).is_ok_and(|bytes| bytes.starts_with(MAGIC))
}

/// Writes the package that the sealed file at `path` holds to `out`.
pub fn decrypt(path: &Path, out: &Path, password: &Password) -> Result<()> {
    let file = files::map(path)?;
    ensure!(file.starts_with(MAGIC), Input, "{}: the file is not sealed", path.display());
    let plain = unseal(&file, Some(password)).at(|| path.display())?;
    drop(file);
    files::replace(out, |out| Ok(out.write_all(&plain)?))
}
