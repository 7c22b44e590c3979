//! What a kernel is chosen and prepared with.

use std::ops::Range;

use frit_base::{Context, Result};
use frit_ir::{Function, Node, Type, Weight};
use frit_kernel::{Kernel, Target};
use frit_quant::{Format, Layout};

use crate::kernels::matmul::Link;
use crate::weights::{self, Upload};
use crate::{KernelRef, Queue, Region};

/// A packed weight on the device.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub format: Format,
    pub layout: Layout,
    pub matrices: usize,
    /// Rows in each matrix.
    pub rows: usize,
    pub columns: usize,
    pub shards: Vec<Shard>,
}

/// Whole panels within one binding, and whole matrices if there are several.
#[derive(Clone, Debug)]
pub struct Shard {
    pub region: Region,
    /// Counted through all matrices.
    pub panels: Range<usize>,
}

/// One node, while it is compiled.
pub struct Setup<'a> {
    pub function: &'a Function,
    pub node: &'a Node,
    pub link: Link,
    pub target: Target,
    queue: &'a mut Queue,
    uploads: Vec<Upload>,
    /// What a kernel needs and the device lacks.
    lack: Option<&'static str>,
}

impl<'a> Setup<'a> {
    pub fn new(function: &'a Function, node: &'a Node, link: Link, queue: &'a mut Queue) -> Self {
        Self { function, node, link, target: *queue.target(), queue, uploads: Vec::new(), lack: None }
    }

    pub fn ty(&self, input: usize) -> &'a Type {
        self.function.ty(self.node.inputs[input])
    }

    /// Declares a kernel that the node may launch. If the device cannot run it, the node goes to the host.
    pub fn kernel(&mut self, kernel: Kernel) -> KernelRef {
        self.lack = self.lack.or(self.lack(&kernel));
        self.queue.kernel(kernel)
    }

    /// What a kernel needs and the device lacks.
    pub fn lack(&self, kernel: &Kernel) -> Option<&'static str> {
        let Target { threads, shared_words, has_int64, has_float64, buffers, .. } = self.target;
        let needs = [
            (kernel.uses_float64() && !has_float64, "f64"),
            (kernel.uses_int64() && !has_int64, "64-bit integers"),
            (kernel.threads > threads, "larger blocks"),
            (kernel.shared_words() > shared_words, "more shared memory"),
            (kernel.buffers.len() > buffers, "more storage buffers"),
        ];
        needs.into_iter().find_map(|(is_lacking, what)| is_lacking.then_some(what))
    }

    /// An input as its panels, if it is a packed constant. [`Call::input`](crate::Call::input) would decode it.
    pub fn matrix(&mut self, input: usize) -> Result<Option<Matrix>> {
        let id = self.node.inputs[input];
        let Some(Weight::Packed(packed)) = self.function.constant(id) else { return Ok(None) };
        let upload = weights::panels(self.queue, packed).at(|| self.function.node(id).describe())?;
        let (format, rows, columns) = (*packed.format(), packed.matrix_rows(), packed.columns());
        let (layout, mut end) = (Layout::new(&format, columns), 0);
        let shard = |&region: &Region| {
            let start = end;
            end += 4 * region.len as usize / layout.panel;
            Shard { region, panels: start..end }
        };
        let shards = upload.iter().map(shard).collect();
        self.uploads.push(upload);
        Ok(Some(Matrix { format, layout, matrices: packed.rows() / rows, rows, columns, shards }))
    }

    /// What the node's kernels read, or else what they need and the device lacks.
    pub fn finish(self) -> Result<Vec<Upload>, &'static str> {
        self.lack.map_or(Ok(self.uploads), Err)
    }
}
