//! Model providers in shared libraries, behind the table of `include/frit_plugin.h`.
//!
//! A plugin is native code that the user has chosen to trust. Each `unsafe` here relies on its keeping to the header.
//!
//! This crate is internal to frit and has no stable interface.
#![cfg(any(unix, windows))]
#![allow(unsafe_code)]

mod blueprint;

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use frit_base::{Context, Result, ensure, error};
use frit_import::{Blueprint, Claim, ClaimedModel, Provider, register_providers};
use libloading::Library;

const VERSION: u32 = 1;

/// The address of each table that has been loaded, and how that went. A library keeps its address however it is named.
static LOADED: Mutex<Vec<(usize, Result<()>)>> = Mutex::new(Vec::new());

#[repr(C)]
struct Table {
    version: u32,
    providers: *const *const Row,
}

#[repr(C)]
struct Row {
    name: *const c_char,
    claims: [*const *const c_char; 4],
    build: Option<blueprint::Build>,
    context: *mut c_void,
}

/// What each of [`Row::claims`] lists.
const CLAIMS: [fn(String) -> Claim; 4] = [Claim::Id, Claim::Extension, Claim::GgufArchitecture, Claim::ModelType];

struct Foreign {
    name: String,
    claims: Vec<Claim>,
    build: blueprint::Build,
    /// The exposed address of the row's context, which the header lets threads share.
    context: usize,
}

impl Provider for Foreign {
    fn name(&self) -> &str {
        &self.name
    }

    fn claims(&self) -> Vec<Claim> {
        self.claims.clone()
    }

    fn build(&self, model: &ClaimedModel, blueprint: &mut Blueprint) -> Result<()> {
        blueprint::fill(self.build, std::ptr::with_exposed_provenance_mut(self.context), model, blueprint)
    }
}

/// Loads a shared library for good, and registers its providers. Loading it again does nothing.
pub fn load(path: &Path) -> Result<()> {
    let load = || {
        // A bare name would be looked for among the system's libraries.
        let table = table(&path.canonicalize()?)?;
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, result)) = loaded.iter().find(|(address, _)| *address == table.addr()) {
            return result.clone();
        }
        // SAFETY: the pointer is not null, and is what `frit_plugin` returned.
        let result = unsafe { register(table) };
        loaded.push((table.addr(), result.clone()));
        result
    };
    load().at(|| format!("the plugin {}", path.display()))
}

fn table(path: &Path) -> Result<*const Table> {
    // SAFETY: the user vouches for the library's initializers.
    let library = unsafe { Library::new(path) }.map_err(|cause| {
        let cause = std::error::Error::source(&cause).map_or(cause.to_string(), ToString::to_string);
        error!(Format, "cannot be loaded: {cause}")
    })?;
    let library = std::mem::ManuallyDrop::new(library);
    // SAFETY: the header gives the symbol this type.
    let entry = unsafe { library.get::<unsafe extern "C" fn(u32) -> *const Table>("frit_plugin") };
    let entry = entry.map_err(|_| error!(Format, "not a plugin: it does not export 'frit_plugin'"))?;
    // SAFETY: it takes only a number, and the library is never unloaded.
    let table = unsafe { entry(VERSION) };
    ensure!(!table.is_null(), Format, "its 'frit_plugin' gives no table");
    Ok(table)
}

/// # Safety
/// `table` is a plugin's, of any version.
unsafe fn register(table: *const Table) -> Result<()> {
    // SAFETY: every version starts with this field. Nothing else is read before it is checked.
    let version = unsafe { table.cast::<u32>().read() };
    ensure!(
        version == VERSION,
        Unsupported,
        "it has version {version} of the plugin table, but this frit takes version {VERSION}; update frit, or build the plugin with this one's frit_plugin.h"
    );
    // SAFETY: in this version, the table has a list of rows, whose lists hold strings.
    let providers = unsafe { list((*table).providers).map(|row| provider(&*row)).collect::<Result<Vec<_>>>() }?;
    ensure!(!providers.is_empty(), Format, "it has no provider");
    register_providers(providers)
}

/// # Safety
/// The row's pointers are as the header says.
unsafe fn provider(row: &Row) -> Result<Foreign> {
    // SAFETY: the caller's promise.
    let name = unsafe { text(row.name) }.at(|| "a provider's name")?.to_owned();
    let mut claims = Vec::new();
    for (&texts, claim) in row.claims.iter().zip(CLAIMS) {
        // SAFETY: likewise.
        let texts = unsafe { list(texts).map(|it| text(it)).collect::<Result<Vec<_>>>() }?;
        claims.extend(texts.into_iter().map(|it| claim(it.into())));
    }
    let build = row.build.ok_or_else(|| error!(Format, "the provider '{name}' has no function to build with"))?;
    Ok(Foreign { name, claims, build, context: row.context.expose_provenance() })
}

/// # Safety
/// `first` is null, or starts an array that ends in a null.
unsafe fn list<T>(first: *const *const T) -> impl Iterator<Item = *const T> {
    // SAFETY: reading stops at the null.
    let items = (0..).take_while(move |_| !first.is_null()).map(move |index| unsafe { *first.add(index) });
    items.take_while(|item| !item.is_null())
}

/// # Safety
/// `start` is null, or a string that ends in a zero and lasts for `'a`.
unsafe fn text<'a>(start: *const c_char) -> Result<&'a str> {
    ensure!(!start.is_null(), Format, "a string is NULL");
    // SAFETY: the caller's promise.
    frit_base::files::text(unsafe { CStr::from_ptr(start) }.to_bytes())
}
