use std::sync::{Arc, Mutex, PoisonError};

use frit_base::{Context, Result, choose, ensure, parallel};
use frit_ir::{Backend, Executor, Function, Limits};
use frit_simd::Isa;

use crate::executor::CpuExecutor;
use crate::limits;
use crate::pool::Pool;

/// The most threads that a backend starts.
const MAX_THREADS: usize = 1024;

/// The processor, as a backend. Its executors share one pool of threads, and take turns.
#[derive(Clone)]
pub struct Cpu {
    pub(crate) isa: Isa,
    pub(crate) pool: Arc<Mutex<Pool>>,
    pub(crate) poison: bool,
    threads: usize,
}

impl Cpu {
    /// Uses `threads` threads, or else the physical cores within the affinity mask and the cgroup quota.
    pub fn new(threads: Option<usize>) -> Result<Self> {
        let threads = threads.unwrap_or_else(|| num_cpus::get().min(num_cpus::get_physical()).min(MAX_THREADS));
        ensure!(
            (1..=MAX_THREADS).contains(&threads),
            Input,
            "threads must be between 1 and {MAX_THREADS}, not {threads}"
        );
        let threads = if parallel::ENABLED { threads } else { 1 };
        let isa = std::env::var("FRIT_ISA").map_or_else(|_| Ok(Isa::best()), |name| named_isa(&name))?;
        Ok(Self { isa, pool: Arc::new(Mutex::new(Pool::new(threads)?)), poison: false, threads })
    }

    /// Uses another instruction set.
    pub fn with_isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    /// For tests: fills results, scratch memory and new cache pages with 0xFF before they are
    /// written, so that a value nobody wrote shows as NaN.
    pub fn poisoned(self) -> Self {
        Self { poison: true, ..self }
    }

    /// The number of threads, the caller's included.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The instruction set.
    pub fn isa(&self) -> Isa {
        self.isa
    }
}

fn named_isa(name: &str) -> Result<Isa> {
    let available: Vec<_> = Isa::available().into_iter().map(|isa| (isa.name(), isa)).collect();
    choose("instruction set", name, &available).at(|| "FRIT_ISA, on this processor")
}

impl Backend for Cpu {
    fn compile(&self, function: &Function) -> Result<Box<dyn Executor>> {
        Ok(Box::new(CpuExecutor::new(self.clone(), function)?))
    }

    fn limits(&self) -> Result<Option<Limits>> {
        limits::measure(self.isa, &mut self.pool.lock().unwrap_or_else(PoisonError::into_inner), self.threads).map(Some)
    }
}
