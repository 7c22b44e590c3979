//! Settings of the system's allocator, for a process that runs for long.

/// Makes large allocations go back to the system when they are freed.
///
/// glibc does that at first, but raises its threshold to each size that it sees freed. From then on every thread that
/// has handled a large request keeps that memory.
#[allow(unsafe_code)]
pub fn return_large_allocations() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call takes the allocator's own lock, and changes only how later allocations are made.
    let _ = unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20) };
}
