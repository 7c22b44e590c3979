//! NVIDIA's compiler. cudarc looks only for the version that it was built for, so this loads either.

use std::ffi::{CString, c_char, c_int, c_void};
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use frit_base::{Result, ensure, error};
use libloading::Library;

use crate::disk::Entry;

type Program = *mut c_void;

/// Calls a function that takes arguments of these types, and gives zero on success.
macro_rules! nvrtc {
    ($library:expr, $function:ident($($argument:expr => $ty:ty),*)) => {
        match $library
            .get::<unsafe extern "C" fn($($ty),*) -> c_int>(stringify!($function))
            .map(|found| found($($argument),*))
        {
            Ok(0) => Ok(()),
            Ok(status) => Err(error!(Unsupported, "{} failed with error {status}", stringify!($function))),
            Err(_) => Err(error!(Unsupported, "NVRTC has no {}; install version 12 or 13", stringify!($function))),
        }
    };
}

/// NVRTC, set to one architecture.
pub struct Compiler {
    library: &'static Library,
    version: (i32, i32),
    sm: i32,
}

/// What a compilation gives.
pub struct Compiled {
    /// The machine code.
    pub cubin: Vec<u8>,
    /// What the compiler said.
    pub log: String,
}

/// Looks where the system does, and then in the toolkit.
fn load(major: i32) -> Option<Library> {
    let name = if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") };
    let named = ["CUDA_PATH", "CUDA_HOME"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let toolkits = named.chain(["/usr/local/cuda".into(), "/opt/cuda".into()]).filter(|toolkit| toolkit.is_absolute());
    let folders = toolkits.flat_map(|toolkit| ["lib64", "lib", "bin", "bin/x64"].map(|folder| toolkit.join(folder)));
    // SAFETY: loading NVRTC runs only its own start-up code.
    [PathBuf::new()].into_iter().chain(folders).find_map(|folder| unsafe { Library::new(folder.join(&name)) }.ok())
}

impl Compiler {
    /// An installed version that compiles for `sm`, and whose major version is `newest` at most.
    pub fn find(sm: i32, newest: i32) -> Result<Self> {
        static LIBRARIES: [(i32, LazyLock<Option<Library>>); 2] =
            [(13, LazyLock::new(|| load(13))), (12, LazyLock::new(|| load(12)))];
        ensure!(sm >= 61, Unsupported, "a card needs sm_61 for dot products of bytes, and this is sm_{sm}");
        let mut problem = format!("NVRTC {} is not installed", if newest > 12 { "12 or 13" } else { "12" });
        for library in
            LIBRARIES.iter().filter(|(major, _)| *major <= newest).filter_map(|(_, library)| library.as_ref())
        {
            let (mut version, mut count) = ((0, 0), 0);
            // SAFETY: the types are those of nvrtc.h, and the list has the length that NVRTC asks for.
            let known = unsafe {
                nvrtc!(library, nvrtcVersion(&raw mut version.0 => *mut c_int, &raw mut version.1 => *mut c_int))?;
                nvrtc!(library, nvrtcGetNumSupportedArchs(&raw mut count => *mut c_int))?;
                let mut known = vec![0; count as usize];
                nvrtc!(library, nvrtcGetSupportedArchs(known.as_mut_ptr() => *mut c_int))?;
                known
            };
            let compiler = Self { library, version, sm };
            if known.contains(&sm) {
                return Ok(compiler);
            }
            problem = format!("{compiler} does not compile for sm_{sm}");
        }
        Err(error!(
            NotFound,
            "{problem}; install the CUDA toolkit, or run `pip install nvidia-cuda-nvrtc-cu12` and add its folder of \
             libraries to {}",
            if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" }
        ))
    }

    /// Compiles CUDA C, with more of NVRTC's options if there are any.
    pub fn compile(&self, source: &str, options: &[&str]) -> Result<Compiled> {
        let text = |text: &str| CString::new(text).map_err(|cause| error!(Input, "a kernel's text: {cause}"));
        let (library, source, architecture) =
            (self.library, text(source)?, format!("--gpu-architecture=sm_{}", self.sm));
        let options = [&[&architecture, "--disable-warnings"], options].concat();
        let options = options.into_iter().map(text).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = null_mut();
        // SAFETY: the types are those of nvrtc.h, the strings outlive the program, and each result gets the room that
        // NVRTC asks for.
        unsafe {
            nvrtc!(library, nvrtcCreateProgram(
                &raw mut program => *mut Program, source.as_ptr() => *const c_char,
                c"kernel.cu".as_ptr() => *const c_char, 0 => c_int,
                null() => *const *const c_char, null() => *const *const c_char
            ))?;
            let results = || {
                let outcome = nvrtc!(library, nvrtcCompileProgram(
                    program => Program, options.len() as c_int => c_int, options.as_ptr() => *const *const c_char
                ));
                let mut size = 0;
                nvrtc!(library, nvrtcGetProgramLogSize(program => Program, &raw mut size => *mut usize))?;
                let mut log = vec![0; size];
                nvrtc!(library, nvrtcGetProgramLog(program => Program, log.as_mut_ptr() => *mut u8))?;
                let log = String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned();
                outcome.map_err(|cause| error!(Unsupported, "{cause}: {log}"))?;
                nvrtc!(library, nvrtcGetCUBINSize(program => Program, &raw mut size => *mut usize))?;
                let mut cubin = vec![0; size];
                nvrtc!(library, nvrtcGetCUBIN(program => Program, cubin.as_mut_ptr() => *mut u8))?;
                Ok(Compiled { cubin, log })
            };
            let results = results();
            nvrtc!(library, nvrtcDestroyProgram(&raw mut program => *mut Program)).and(results)
        }
    }

    /// The machine code, from the disk if this version has compiled the same source for this architecture.
    pub(super) fn cubin(&self, source: &str) -> Result<Vec<u8>> {
        let entry = Entry::new("cuda", format!("{self} for sm_{}\n{source}", self.sm));
        entry
            .load()
            .map_or_else(|| self.compile(source, &[]).map(|made| made.cubin).inspect(|cubin| entry.store(cubin)), Ok)
    }
}

impl Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NVRTC {}.{}", self.version.0, self.version.1)
    }
}
