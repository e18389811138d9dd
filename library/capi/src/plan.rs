//! Pinning and inspecting plans.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::sync::{Mutex, PoisonError};

use falchion::{Choice, Dispatcher, Kernel, Plan, Split};

use crate::arguments::text;
use crate::status::{Outcome, invalid};
use crate::vocabulary::*;

/// Pins parts of a plan. The dispatcher decides whatever is zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct falchion_choice {
    /// A kernel's name, or NULL.
    pub kernel: *const c_char,
    /// How k is shared out.
    pub split: falchion_split,
    /// The slices of a serial or parallel split.
    pub slices: u32,
    /// The order of tiles.
    pub raster: falchion_raster,
    /// The tiles across a band.
    pub band: u32,
    /// The most multiprocessors that it multiplies on, with one block on each.
    pub max_sms: u32,
    /// Zero. This struct lies inside others, so it grows into here.
    pub reserved: [u32; 3],
}

/// How an operation would run.
#[repr(C)]
pub struct falchion_plan {
    /// Set this to `sizeof(falchion_plan)` first.
    pub size: usize,
    /// The choice that pins this plan. The kernel's name lasts as long as the library.
    pub choice: falchion_choice,
    /// The scratch memory that a run needs.
    pub workspace_bytes: usize,
    /// The cost model's estimate of the time on the GPU.
    pub predicted_us: f64,
}

/// A C string that is never freed, made once for each name.
pub(crate) fn name_of(kernel: &'static Kernel) -> *const c_char {
    static NAMES: Mutex<BTreeMap<&str, CString>> = Mutex::new(BTreeMap::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    names.entry(kernel.name()).or_insert_with(|| CString::new(kernel.name()).unwrap_or_default()).as_ptr()
}

impl falchion_choice {
    /// # Safety
    /// `kernel` is null or a C string.
    pub(crate) unsafe fn decode(self, dispatcher: &Dispatcher) -> Outcome<Choice> {
        let Self { kernel, split, slices, raster, band, max_sms, reserved } = self;
        if reserved != [0; 3] {
            return Err(invalid(
                "choice",
                "it sets fields that this version of the library lacks; upgrade the library",
            ));
        }
        let mut choice = Choice::default();
        if !kernel.is_null() {
            // SAFETY: the caller vouches for it.
            let name = unsafe { text(kernel, "choice.kernel") }?;
            let unknown = || invalid("choice.kernel", format_args!("there is no `{name}`; see falchion_kernel_name"));
            choice = choice.kernel(dispatcher.kernel(name).ok_or_else(unknown)?);
        }
        if split != 0 {
            choice = choice.split(decode(&splits(slices), split, "split", "choice.split")?);
        }
        if slices != 0 && ![FALCHION_SPLIT_SERIAL, FALCHION_SPLIT_PARALLEL].contains(&split) {
            return Err(invalid("choice.slices", "only a serial or parallel split has slices; set `choice.split`"));
        }
        if raster != 0 {
            choice = choice.raster(decode(RASTERS, raster, "raster", "choice.raster")?);
        }
        choice.max_sms = (max_sms != 0).then_some(max_sms);
        Ok(if band == 0 { choice } else { choice.band(band) })
    }
}

fn splits(slices: u32) -> [(falchion_split, Split); 4] {
    [
        (FALCHION_SPLIT_NONE, Split::None),
        (FALCHION_SPLIT_SERIAL, Split::Serial(slices)),
        (FALCHION_SPLIT_PARALLEL, Split::Parallel(slices)),
        (FALCHION_SPLIT_STREAM, Split::Stream),
    ]
}

fn encode<T: PartialEq>(numbers: &[(u32, T)], value: Option<T>) -> u32 {
    numbers.iter().find(|(_, known)| Some(known) == value.as_ref()).map_or(0, |&(number, _)| number)
}

impl falchion_plan {
    pub(crate) fn of(plan: &Plan, size: usize) -> Self {
        let Choice { split, raster, band, max_sms, .. } = plan.choice();
        let slices = match split {
            Some(Split::Serial(slices) | Split::Parallel(slices)) => slices,
            _ => 0,
        };
        let choice = falchion_choice {
            kernel: name_of(plan.kernel()),
            split: encode(&splits(slices), split),
            slices,
            raster: encode(RASTERS, raster),
            band: band.unwrap_or(0),
            max_sms: max_sms.unwrap_or(0),
            reserved: [0; 3],
        };
        Self { size, choice, workspace_bytes: plan.workspace_bytes(), predicted_us: plan.predicted_us() }
    }
}
