//! NVIDIA's run-time compiler, loaded when first needed.
#![allow(unsafe_code, reason = "calls into NVRTC")]

mod fetch;
mod find;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::{Mutex, OnceLock, PoisonError};

use libloading::Library;

pub(crate) use self::find::VARIABLE;
use crate::Error;

/// The first release that compiles every template.
const OLDEST: (c_int, c_int) = (12, 4);
/// The first with a cache of its own, whose hits carry no ptxas log.
const FIRST_WITH_CACHE: (c_int, c_int) = (12, 9);

const OPTIONS: &[&str] = &[
    "--std=c++17",
    // Lambdas cannot be marked `__device__`.
    "-default-device",
    // No kernel needs textures, surfaces or the device runtime, whose declarations take time to parse.
    "--minimal",
    // Registers and spills.
    "--ptxas-options=-v",
    // "Never referenced" and "never used": a kernel needs only some of each shared part.
    "--diag-suppress=177,550",
];

type Status = c_int;
type Handle = *mut c_void;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> Status;
type GetBytes = unsafe extern "C" fn(Handle, *mut c_char) -> Status;
type Strings = *const *const c_char;

/// The signatures are those of `nvrtc.h`.
struct Functions {
    version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status,
    describe: unsafe extern "C" fn(Status) -> *const c_char,
    create: unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, Strings, Strings) -> Status,
    destroy: unsafe extern "C" fn(*mut Handle) -> Status,
    compile: unsafe extern "C" fn(Handle, c_int, Strings) -> Status,
    log: (GetSize, GetBytes),
    ptx: (GetSize, GetBytes),
    cubin: (GetSize, GetBytes),
}

pub(crate) struct Nvrtc {
    /// Absolute, unless the system's loader found it by name.
    library: PathBuf,
    functions: Functions,
    version: (c_int, c_int),
    /// Tells builds of NVRTC apart, down to the patch release that `nvrtcVersion` leaves out.
    identity: String,
}

/// The results of one successful compilation, with no trailing NUL.
pub(crate) struct Output {
    pub(crate) ptx: Vec<u8>,
    pub(crate) cubin: Vec<u8>,
    pub(crate) log: String,
}

impl Nvrtc {
    /// The process's one NVRTC. A failure is not remembered, so a later call looks again.
    pub(crate) fn shared() -> Result<&'static Self, Error> {
        static LOADED: OnceLock<Nvrtc> = OnceLock::new();
        static LOADING: Mutex<()> = Mutex::new(());
        let _alone = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
        match LOADED.get() {
            Some(nvrtc) => Ok(nvrtc),
            None => find::find().map(|nvrtc| LOADED.get_or_init(|| nvrtc)).map_err(Error::Nvrtc),
        }
    }

    /// Loads `library`, which is a path or a name for the system's loader.
    fn load(library: &Path) -> Result<Self, String> {
        // NVRTC opens its builtins by bare name, which finds a copy that is already loaded.
        if let Some(builtins) = find::builtins_beside(library) {
            open(&builtins)?;
        }
        let functions = Functions::of(open(library)?)?;
        let mut version = (0, 0);
        // SAFETY: both pointers are to live integers.
        functions.check("nvrtcVersion", unsafe { (functions.version)(&mut version.0, &mut version.1) })?;
        if version < OLDEST {
            return Err(format!("it is NVRTC {}.{}, older than {}.{}", version.0, version.1, OLDEST.0, OLDEST.1));
        }
        let mut nvrtc = Self { library: library.into(), functions, version, identity: String::new() };
        // The PTX of an empty program is a banner with the compiler's full version and build.
        nvrtc.identity = String::from_utf8_lossy(&nvrtc.compile("empty", "", nvrtc.no_cache().as_slice())?.ptx).into();
        Ok(nvrtc)
    }

    pub(crate) fn library(&self) -> &Path {
        &self.library
    }

    /// 1000 × major + 10 × minor, as drivers give theirs.
    pub(crate) fn version(&self) -> u32 {
        (1000 * self.version.0 + 10 * self.version.1).unsigned_abs()
    }

    pub(crate) fn identity(&self) -> &str {
        &self.identity
    }

    /// The options for `target`, such as `sm_90a`. A real architecture runs ptxas too.
    pub(crate) fn options(&self, target: &str) -> Vec<String> {
        let mut options = vec![format!("-arch={target}")];
        options.extend(OPTIONS.iter().map(ToString::to_string));
        options.extend(self.no_cache());
        options
    }

    fn no_cache(&self) -> Option<String> {
        (self.version >= FIRST_WITH_CACHE).then(|| "--no-cache".into())
    }

    /// The error is the compiler's log.
    pub(crate) fn compile(&self, name: &str, text: &str, options: &[String]) -> Result<Output, String> {
        let c_string = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let options = options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>, _>>()?;
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let program = Program::new(&self.functions, &c_string(&format!("{name}.cu"))?, &c_string(text)?)?;
        // SAFETY: the program is live, and `pointers` holds that many C strings, which outlive the call.
        let status = unsafe { (self.functions.compile)(program.handle, pointers.len() as c_int, pointers.as_ptr()) };
        let log =
            String::from_utf8_lossy(&without_nul(program.fetch("nvrtcGetProgramLog", self.functions.log)?)).into();
        self.functions.check("nvrtcCompileProgram", status).map_err(|failure| format!("{log}{failure}"))?;
        let ptx = without_nul(program.fetch("nvrtcGetPTX", self.functions.ptx)?);
        Ok(Output { ptx, cubin: program.fetch("nvrtcGetCUBIN", self.functions.cubin)?, log })
    }
}

/// Libraries stay loaded for good, so their functions may be kept.
fn open(path: &Path) -> Result<&'static Library, String> {
    // SAFETY: NVRTC's initialisers ask nothing of the caller, and the path is NVRTC's by its name or
    // because the user said so.
    let library = unsafe { Library::new(path) }.map_err(describe)?;
    Ok(Box::leak(Box::new(library)))
}

fn describe(error: libloading::Error) -> String {
    std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
}

fn without_nul(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.pop_if(|last| *last == 0);
    bytes
}

impl Functions {
    fn of(library: &'static Library) -> Result<Self, String> {
        macro_rules! get {
            ($name:literal) => {
                // SAFETY: the field that receives the symbol has its signature in `nvrtc.h`.
                *unsafe { library.get($name) }.map_err(describe)?
            };
        }
        Ok(Self {
            version: get!("nvrtcVersion"),
            describe: get!("nvrtcGetErrorString"),
            create: get!("nvrtcCreateProgram"),
            destroy: get!("nvrtcDestroyProgram"),
            compile: get!("nvrtcCompileProgram"),
            log: (get!("nvrtcGetProgramLogSize"), get!("nvrtcGetProgramLog")),
            ptx: (get!("nvrtcGetPTXSize"), get!("nvrtcGetPTX")),
            cubin: (get!("nvrtcGetCUBINSize"), get!("nvrtcGetCUBIN")),
        })
    }

    fn check(&self, call: &str, status: Status) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NVRTC returns a static C string for any status, known or not.
        let description = unsafe { CStr::from_ptr((self.describe)(status)) };
        Err(format!("{call}: {}", description.to_string_lossy()))
    }
}

/// A live `nvrtcProgram`.
struct Program<'a> {
    functions: &'a Functions,
    handle: Handle,
}

impl<'a> Program<'a> {
    fn new(functions: &'a Functions, name: &CStr, text: &CStr) -> Result<Self, String> {
        let mut handle = ptr::null_mut();
        // SAFETY: NVRTC copies both strings, and the header lists may be null when there are none.
        let status =
            unsafe { (functions.create)(&mut handle, text.as_ptr(), name.as_ptr(), 0, ptr::null(), ptr::null()) };
        functions.check("nvrtcCreateProgram", status).map(|()| Self { functions, handle })
    }

    fn fetch(&self, call: &str, (get_size, get_bytes): (GetSize, GetBytes)) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: the program is live.
        self.functions.check(call, unsafe { get_size(self.handle, &mut size) })?;
        let mut bytes = vec![0; size];
        if size > 0 {
            // SAFETY: the buffer has the size that NVRTC just asked for.
            self.functions.check(call, unsafe { get_bytes(self.handle, bytes.as_mut_ptr().cast()) })?;
        }
        Ok(bytes)
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is live, and is not used again.
        unsafe { (self.functions.destroy)(&mut self.handle) };
    }
}
