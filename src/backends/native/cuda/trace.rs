//! The names of the kernels that a mode launches, through CUPTI where it is installed.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;
use std::sync::Mutex;

use cpp_demangle::{DemangleOptions, Symbol};

use crate::backends::native::libraries;
use crate::tensor::mix;
use crate::threads::lock;

const DRIVER_DOMAIN: u32 = 1;
/// cuLaunchKernel, cuLaunchCooperativeKernel and cuLaunchKernelEx, each with its `_ptsz` form.
const LAUNCHES: [u32; 6] = [307, 442, 477, 478, LAUNCH_EX, LAUNCH_EX + 1];
const LAUNCH_EX: u32 = 652;
/// Template arguments tell kernels apart, but can run to thousands of characters.
const NAME_LENGTH: usize = 160;

/// What has been launched so far, while `traced` is running.
static LAUNCHED: Mutex<Option<Launches>> = Mutex::new(None);

#[derive(Default)]
pub struct Launches {
    /// The distinct ones.
    pub symbols: Vec<String>,
    /// Of every launch's function, grid, block and shared memory. A name would not do: kernels
    /// that are compiled with different settings can have the same.
    pub hash: Option<u64>,
}

/// The start of `CUpti_CallbackData`.
#[repr(C)]
struct Call {
    site: u32,
    function: *const c_char,
    parameters: *const u64,
    returned: *const c_void,
    symbol: *const c_char,
}

type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const Call);
type Subscribe = unsafe extern "C" fn(*mut *mut c_void, Callback, *mut c_void) -> i32;
type Enable = unsafe extern "C" fn(u32, *mut c_void, u32, u32) -> i32;

/// A launch's function, and the seven numbers of its grid, block and shared memory.
///
/// # Safety
/// `parameters` must be those of the call `id`, which is one of `LAUNCHES`.
unsafe fn launch_of(id: u32, parameters: *const u64) -> Option<(u64, [u32; 7])> {
    // SAFETY: the parameters start with the function and the numbers, or for cuLaunchKernelEx with
    // a pointer to the numbers and the function.
    unsafe {
        let first = *parameters.as_ref()?;
        let (function, numbers) = match id {
            LAUNCH_EX.. => (*parameters.add(1), *parameters.cast::<*const [u32; 7]>()),
            _ => (first, parameters.add(1).cast()),
        };
        Some((function, *numbers.as_ref()?))
    }
}

unsafe extern "C" fn on_launch(_: *mut c_void, _domain: u32, id: u32, call: *const Call) {
    // SAFETY: CUPTI passes a valid record of an enabled call. Its symbol is null or a C string.
    let (launch, symbol) = unsafe {
        let Some(call) = call.as_ref() else { return };
        (launch_of(id, call.parameters), call.symbol.as_ref().map(|name| CStr::from_ptr(name)))
    };
    if let Some(((function, numbers), all)) = launch.zip(lock(&LAUNCHED).as_mut()) {
        let start = mix(all.hash.unwrap_or(0) ^ function);
        all.hash = Some(numbers.into_iter().fold(start, |hash, n| mix(hash ^ u64::from(n))));
        let symbol = symbol.map(|symbol| symbol.to_string_lossy().into_owned());
        all.symbols.extend(symbol.filter(|symbol| !all.symbols.contains(symbol)));
    }
}

/// Looks for CUPTI in these folders, on the loader's path and in the toolkit. False if none works.
pub fn start_tracing(near: &[PathBuf]) -> bool {
    let toolkits = libraries::in_toolkits(["lib64", "extras/CUPTI/lib64"]);
    let mut folders = near.iter().cloned().chain([PathBuf::new()]).chain(toolkits);
    folders.any(|folder| {
        ["libcupti.so.13", "libcupti.so.12"]
            .iter()
            .any(|name| subscribe(folder.join(name)).is_some())
    })
}

fn subscribe(path: PathBuf) -> Option<()> {
    // SAFETY: the types are CUPTI's signatures, and the library stays loaded for its callbacks.
    unsafe {
        let library = Box::leak(Box::new(libraries::open(&path).ok()?));
        let subscribe = library.get::<Subscribe>(b"cuptiSubscribe\0").ok()?;
        let enable = library.get::<Enable>(b"cuptiEnableCallback\0").ok()?;
        let mut subscriber = std::ptr::null_mut();
        (subscribe(&mut subscriber, on_launch, std::ptr::null_mut()) == 0).then_some(())?;
        let enabled = LAUNCHES.map(|id| enable(1, subscriber, DRIVER_DOMAIN, id) == 0);
        enabled[0].then_some(())
    }
}

/// Runs `work`, and gives what it launched.
pub fn traced<T>(work: impl FnOnce() -> T) -> (T, Launches) {
    let swap = |new| std::mem::replace(&mut *lock(&LAUNCHED), new);
    swap(Some(Launches::default()));
    (work(), swap(None).unwrap_or_default())
}

/// `readable`, once for each symbol, since other workers wait while a timed run is answered.
pub fn remembered(symbol: String) -> String {
    static NAMES: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
    lock(&NAMES).entry(symbol).or_insert_with_key(|symbol| readable(symbol)).clone()
}

/// A symbol as a profiler shows it, without its parameters.
fn readable(symbol: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    let demangled = Symbol::new(symbol).ok().and_then(|s| s.demangle_with_options(&options).ok());
    demangled.as_deref().unwrap_or(symbol).chars().take(NAME_LENGTH).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn symbols_are_demangled_where_they_can_be() {
        assert_eq!(super::readable("_ZN2ns4scanIfLi512EEEvPT_"), "ns::scan<float, 512>");
        assert_eq!(super::readable("plain_kernel"), "plain_kernel");
    }
}
