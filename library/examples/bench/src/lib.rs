//! Data, timing and checks that the examples share. An application needs none of this.

mod checklist;
mod helpers;
mod reference;
mod timing;

use std::f32::consts::TAU;
use std::sync::Arc;

use falchion::Device;
use falchion::cudarc::driver::{CudaSlice, CudaStream};
use falchion::half::bf16;

pub use checklist::Checklist;
pub use reference::Reference;
pub use timing::{Burst, Call, host_us, median};

/// Any failure ends an example.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Buffers are filled with runs of this many values, each from a random place in a pool of twice as many.
const RUN: usize = 2_000_003;
/// A kernel that streams its weights pushes little else out of the L2, so the lines that it reads early outlast
/// any number of bytes. Only those of this many other sets displace them.
const MIN_SETS: usize = 16;
/// The room for that, in sizes of the L2.
const MIN_SETS_L2S: usize = 80;

/// y [m, n] = x [m, k] · wᵀ, with w stored [n, k].
pub struct Operands {
    /// m, n and k.
    pub sizes: [usize; 3],
    /// The activations.
    pub x: CudaSlice<bf16>,
    /// The weights.
    pub w: CudaSlice<bf16>,
    /// The result.
    pub y: CudaSlice<bf16>,
}

/// A stream that can be captured. cudarc's event tracking would tie a capture to work outside it.
///
/// # Errors
/// If there is no GPU.
pub fn stream() -> Result<Arc<CudaStream>> {
    let context = falchion::context(0)?;
    #[expect(unsafe_code)]
    // SAFETY: all work goes on the one stream, which orders it.
    unsafe {
        context.disable_event_tracking();
    }
    Ok(context.new_stream()?)
}

/// Makes operands on a stream, and times and compares calls there.
pub struct Bench {
    stream: Arc<CudaStream>,
    helpers: helpers::Helpers,
    normal_values: CudaSlice<bf16>,
    l2_bytes: usize,
}

impl Bench {
    /// A bench on `stream`.
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        fastrand::seed(2019);
        let normal = || (-2.0 * (1.0 - fastrand::f32()).ln()).sqrt() * (TAU * fastrand::f32()).cos();
        let values: Vec<_> = (0..2 * RUN).map(|_| bf16::from_f32(normal())).collect();
        Ok(Self {
            stream: stream.clone(),
            helpers: helpers::Helpers::load(stream)?,
            normal_values: stream.clone_htod(&values)?,
            l2_bytes: Device::query(stream.context())?.l2_bytes as usize,
        })
    }

    fn random(&self, count: usize) -> Result<CudaSlice<bf16>> {
        let mut buffer = self.stream.alloc_zeros(count)?;
        for start in (0..count).step_by(RUN) {
            let (from, length) = (fastrand::usize(..RUN), RUN.min(count - start));
            let run = self.normal_values.slice(from..from + length);
            self.stream.memcpy_dtod(&run, &mut buffer.slice_mut(start..start + length))?;
        }
        Ok(buffer)
    }

    /// Normally distributed operands, y included.
    pub fn operands(&self, sizes @ [m, n, k]: [usize; 3]) -> Result<Operands> {
        Ok(Operands { sizes, x: self.random(m * k)?, w: self.random(n * k)?, y: self.random(m * n)? })
    }

    /// Sets of operands, each of which is cold when its turn comes. Together they are over three times the L2.
    pub fn rotation(&self, sizes @ [m, n, k]: [usize; 3]) -> Result<Vec<Operands>> {
        let fitting = |l2s: usize| l2s * self.l2_bytes / ((m * k + n * k + m * n) * size_of::<bf16>());
        let sets = (fitting(3) + 1).max(fitting(MIN_SETS_L2S).clamp(2, MIN_SETS));
        (0..sets).map(|_| self.operands(sizes)).collect()
    }

    /// Runs `call` `repeats` times from the same y, which it restores. Returns the first result, and
    /// whether all the others had its bits.
    pub fn repeat(&self, operands: &mut Operands, repeats: usize, call: Call<'_>) -> Result<(Vec<bf16>, bool)> {
        let before = operands.y.try_clone()?;
        call(operands)?;
        let first = operands.y.try_clone()?;
        let mut differs = self.stream.alloc_zeros(1)?;
        for _ in 1..repeats {
            self.stream.memcpy_dtod(&before, &mut operands.y)?;
            call(operands)?;
            self.helpers.compare(&first, &operands.y, &mut differs)?;
        }
        self.stream.memcpy_dtod(&before, &mut operands.y)?;
        Ok((self.download(&first)?, self.download(&differs)? == [0]))
    }

    /// Waits for the buffer's values.
    pub fn download<T: falchion::cudarc::driver::DeviceRepr>(&self, buffer: &CudaSlice<T>) -> Result<Vec<T>> {
        let values = self.stream.clone_dtoh(buffer)?;
        self.stream.synchronize()?;
        Ok(values)
    }
}
