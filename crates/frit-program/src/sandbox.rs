//! A module in the interpreter: checking it, and running it up to its next call.

use frit_base::{Bytes, Error, Result, bail, ensure, error};
use wasmi::errors::{LimiterError, MemoryError, TableError};
use wasmi::{
    Caller, CompilationMode, Config, Engine, ExternType, Func, FuncType, Linker, Memory, ResourceLimiter,
    ResumableCall, ResumableCallHostTrap, ResumableCallOutOfFuel, Store, Val, ValType,
};

use crate::limits::{Charge, Fuel};

const MAX_MODULE: usize = 16 << 20;
/// The fuel between two chances to cancel: some milliseconds.
const SLICE: u64 = 4_000_000;
/// The fuel of leaving the interpreter and coming back.
const IMPORT: u64 = 1000;
const TABLE_ENTRY: usize = 8;

/// A module that imports and exports what a program must.
pub struct Module(wasmi::Module);

impl Module {
    pub fn new(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() <= MAX_MODULE, Limit, "has {} bytes; the limit of a module is {MAX_MODULE}", bytes.len());
        ensure!(bytes.starts_with(b"\0asm"), Format, "not a WebAssembly module in binary form");
        let mut config = Config::default();
        // Translating lazily would make the fuel of a request depend on those before it.
        config.consume_fuel(true).compilation_mode(CompilationMode::Eager);
        config.allow_start_fn(false).ignore_custom_sections(true).wasm_multi_memory(false);
        let module = wasmi::Module::new(&Engine::new(&config), bytes);
        let module = module.map_err(|cause| error!(Format, "not a WebAssembly module that frit can run: {cause}"))?;

        let is = |ty: Option<&ExternType>, params: usize, results: usize| {
            let words = |count| vec![ValType::I32; count];
            ty.and_then(ExternType::func) == Some(&FuncType::new(words(params), words(results)))
        };
        for import in module.imports() {
            let fits = match (import.module(), import.name()) {
                ("frit", "call") => is(Some(import.ty()), 4, 1),
                ("frit", "reply") => is(Some(import.ty()), 1, 0),
                (from, name) => {
                    bail!(Unsupported, "imports {from}.{name}, but a program has only frit.call and frit.reply")
                }
            };
            ensure!(fits, Format, "imports frit.{} with the wrong type", import.name());
        }
        ensure!(
            is(module.get_export("answer").as_ref(), 0, 0),
            Format,
            "exports no function 'answer' without arguments"
        );
        ensure!(matches!(module.get_export("memory"), Some(ExternType::Memory(_))), Format, "exports no 'memory'");
        Ok(Self(module))
    }
}

/// Why a program has stopped.
pub enum Stop<'a> {
    /// It has made a call, with some JSON and some data, and waits for [`Sandbox::reply`].
    Call(&'a [u8], &'a [u8]),
    /// It has more to compute.
    Pause,
    /// It has returned.
    End,
}

/// One instance of a [`Module`].
pub struct Sandbox {
    store: Store<Host>,
    memory: Memory,
    next: Next,
    reply: Bytes,
}

enum Next {
    Start(Func),
    /// It waits in one of its imports, which has a result if that is `frit.call`.
    Return(ResumableCallHostTrap, Option<i32>),
    Resume(ResumableCallOutOfFuel),
    Nothing,
}

/// What the interpreter's callbacks leave for [`Sandbox::run`].
struct Host {
    import: Option<Import>,
    memory: Charge,
    /// The bytes of the last growth, which is tried again if the slice of fuel ends within it.
    growth: usize,
    refusal: Option<Error>,
}

enum Import {
    Call([u32; 4]),
    Reply(u32),
}

impl Sandbox {
    pub fn new(Module(module): &Module, memory: Charge) -> Result<Self> {
        let mut store = Store::new(module.engine(), Host { import: None, memory, growth: 0, refusal: None });
        store.limiter(|host| host);
        let mut linker = Linker::new(module.engine());
        let call = |caller: Caller<'_, Host>, a, b, c, d| suspend::<i32>(caller, Import::Call([a, b, c, d]));
        let reply = |caller: Caller<'_, Host>, room| suspend::<()>(caller, Import::Reply(room));
        let linked = linker.func_wrap("frit", "call", call).and_then(|linker| linker.func_wrap("frit", "reply", reply));
        let instance = linked.map_err(Into::into).and_then(|linker| linker.instantiate_and_start(&mut store, module));
        let instance = instance.map_err(|cause| store.data_mut().blame(&cause))?;
        let exports = instance.get_memory(&store, "memory").zip(instance.get_func(&store, "answer"));
        let (memory, answer) = exports.ok_or_else(|| error!(Internal, "the module has lost its exports"))?;
        Ok(Self { store, memory, next: Next::Start(answer), reply: Bytes::new([]) })
    }

    /// Runs for a slice of fuel at most.
    pub fn run(&mut self, fuel: &mut Fuel) -> Result<Stop<'_>> {
        let needed = if let Next::Resume(paused) = &self.next { paused.required_fuel() } else { 0 };
        fuel.require(needed)?;
        let (store, given) = (&mut self.store, SLICE.max(needed).min(fuel.left()));
        store.set_fuel(given).map_err(|cause| error!(Internal, "{cause}"))?;
        let stopped = match std::mem::replace(&mut self.next, Next::Nothing) {
            Next::Start(answer) => answer.call_resumable(&mut *store, &[], &mut []),
            Next::Return(waiting, result) => waiting.resume(&mut *store, result.map(Val::I32).as_slice(), &mut []),
            Next::Resume(paused) => paused.resume(&mut *store, &mut []),
            Next::Nothing => return Ok(Stop::End),
        };
        let stopped = stopped.map_err(|cause| store.data_mut().blame(&cause))?;
        fuel.burn((given - store.get_fuel().unwrap_or(0)).max(1))?;
        match (stopped, store.data_mut().import.take()) {
            (ResumableCall::OutOfFuel(paused), _) => self.next = Next::Resume(paused),
            (ResumableCall::HostTrap(waiting), Some(Import::Reply(room))) => {
                let (reply, memory) = (std::mem::replace(&mut self.reply, Bytes::new([])), self.memory.data_mut(store));
                let place = span(memory, room, reply.len())?;
                memory[place].copy_from_slice(&reply);
                fuel.burn(IMPORT)?;
                self.next = Next::Return(waiting, None);
            }
            (ResumableCall::HostTrap(waiting), Some(Import::Call([json, json_size, data, data_size]))) => {
                fuel.burn(IMPORT)?;
                self.next = Next::Return(waiting, Some(0));
                let memory = self.memory.data(&self.store);
                let (json, data) = (span(memory, json, json_size as usize)?, span(memory, data, data_size as usize)?);
                return Ok(Stop::Call(&memory[json], &memory[data]));
            }
            _ => return Ok(Stop::End),
        }
        Ok(Stop::Pause)
    }

    /// Answers the call at which it has stopped.
    pub fn reply(&mut self, reply: Bytes) -> Result<()> {
        let size =
            i32::try_from(reply.len()).map_err(|_| error!(Limit, "a reply of {} bytes is too long", reply.len()))?;
        if let Next::Return(_, Some(result)) = &mut self.next {
            (*result, self.reply) = (size, reply);
        }
        Ok(())
    }
}

/// An import's error is what stops the interpreter in a way that can be resumed.
fn suspend<T>(mut caller: Caller<'_, Host>, import: Import) -> Result<T, wasmi::Error> {
    caller.data_mut().import = Some(import);
    Err(wasmi::Error::i32_exit(0))
}

fn span(memory: &[u8], start: u32, size: usize) -> Result<std::ops::Range<usize>> {
    let end = (start as usize).checked_add(size).filter(|&end| end <= memory.len());
    Ok(start as usize..end.ok_or_else(|| error!(Program, "it passed {size} bytes at {start}, outside its memory"))?)
}

impl Host {
    fn grow(&mut self, bytes: usize) -> Result<bool, LimiterError> {
        (self.growth, self.refusal) = (bytes, self.memory.add(bytes).err());
        if self.refusal.is_none() { Ok(true) } else { Err(LimiterError::ResourceLimiterDeniedAllocation) }
    }

    fn blame(&mut self, cause: &wasmi::Error) -> Error {
        self.refusal.take().unwrap_or_else(|| error!(Program, "it trapped: {cause}"))
    }
}

impl ResourceLimiter for Host {
    fn memory_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> Result<bool, LimiterError> {
        if most.is_some_and(|most| desired > most) { Ok(false) } else { self.grow(desired - current) }
    }

    fn table_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> Result<bool, LimiterError> {
        if most.is_some_and(|most| desired > most) {
            Ok(false)
        } else {
            self.grow((desired - current).saturating_mul(TABLE_ENTRY))
        }
    }

    fn memory_grow_failed(&mut self, _: &MemoryError) -> Result<(), LimiterError> {
        self.memory.release(std::mem::take(&mut self.growth));
        Ok(())
    }

    fn table_grow_failed(&mut self, _: &TableError) -> Result<(), LimiterError> {
        self.memory.release(std::mem::take(&mut self.growth));
        Ok(())
    }

    fn instances(&self) -> usize {
        1
    }

    fn tables(&self) -> usize {
        16
    }

    fn memories(&self) -> usize {
        1
    }
}
