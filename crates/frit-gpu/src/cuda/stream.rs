//! The driver's handles, each given back when it is dropped.

use std::ffi::CString;
use std::ptr::null_mut;

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdeviceptr, CUfunction, CUgraphExec, CUmodule, CUstream, CUstream_flags, CUstreamCaptureMode,
};
use frit_base::{Result, error};

use super::api::{call, get};

/// A queue of work in a card's primary context. It must be [entered](Self::enter) on a thread that uses any handle
/// here, and must outlive them.
pub struct Stream {
    card: CUdevice,
    context: CUcontext,
    pub handle: CUstream,
}

pub struct Memory(pub CUdeviceptr);

pub struct Function {
    module: CUmodule,
    pub handle: CUfunction,
}

pub struct Graph(pub CUgraphExec);

impl Stream {
    pub fn new(card: CUdevice) -> Result<Self> {
        // SAFETY: `card` came from the driver, and the context is entered before the stream is made.
        unsafe {
            let mut stream = Self { card, context: get!(cuDevicePrimaryCtxRetain(card))?, handle: null_mut() };
            stream.enter()?;
            stream.handle = get!(cuStreamCreate(CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            Ok(stream)
        }
    }

    pub fn enter(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxSetCurrent(self.context)) }
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.enter().and_then(|()| unsafe { call!(cuStreamSynchronize(self.handle)) })
    }

    /// What `launch` queues, as a graph that has not run.
    pub fn capture(&self, launch: impl FnOnce() -> Result<()>) -> Result<Graph> {
        // SAFETY: the capture is ended whatever `launch` gives, and an instance does not need its graph.
        unsafe {
            // In this mode, other threads may allocate meanwhile.
            call!(cuStreamBeginCapture_v2(self.handle, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))?;
            let (launched, mut graph) = (launch(), null_mut());
            call!(cuStreamEndCapture(self.handle, &raw mut graph))?;
            let instance = launched.and_then(|()| get!(cuGraphInstantiateWithFlags(graph, 0))).map(Graph);
            call!(cuGraphDestroy(graph)).and(instance)
        }
    }
}

impl Function {
    /// The function `name` of what NVRTC compiled.
    pub fn load(cubin: &[u8], name: &str) -> Result<Self> {
        let name = CString::new(name).map_err(|cause| error!(Input, "a kernel's name: {cause}"))?;
        // SAFETY: the image is whole, since it comes from NVRTC or has passed its checksum.
        unsafe {
            let mut function = Self { module: get!(cuModuleLoadData(cubin.as_ptr().cast()))?, handle: null_mut() };
            function.handle = get!(cuModuleGetFunction(function.module, name.as_ptr()))?;
            Ok(function)
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: both are this stream's own.
        unsafe {
            if !self.handle.is_null() {
                let _ = call!(cuStreamDestroy_v2(self.handle));
            }
            let _ = call!(cuDevicePrimaryCtxRelease_v2(self.card));
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: its owner has waited for the work that uses it.
        let _ = unsafe { call!(cuMemFree_v2(self.0)) };
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: its owner has waited for the work that uses it.
        let _ = unsafe { call!(cuModuleUnload(self.module)) };
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the driver lets a graph that is running finish first.
        let _ = unsafe { call!(cuGraphExecDestroy(self.0)) };
    }
}
