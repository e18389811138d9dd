//! Times a decoder on candle's layers and on falchion's, with the same random weights in bf16 and in Q4_K.

mod model;

use std::sync::Arc;
use std::time::Instant;

use candle_core::cuda::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use candle_core::quantized::{self, GgmlDType, QStorage, QTensor};
use candle_core::{DType, Device, Error, Module, Result, Tensor, bail};
use candle_nn::Activation;
use falchion_candle::{GatedMlp, Linear, QMatMul};

use model::{Block, HIDDEN, KV_WIDTH, Layer, Model, State, VOCABULARY, WIDTH, normal};

const BLOCKS: usize = 32;
/// The RMS difference of the two models' logits, over their RMS. candle rounds a quantised layer's inputs to 8 bits.
const MAX_DIFFERENCE: f32 = 0.1;

/// A kind of weights, and both libraries' layers for it.
trait Weights {
    type Stock: Module + 'static;
    type Fast: Module + 'static;
    const NAME: &str;

    fn layers(outputs: usize, inputs: usize, device: &Device) -> Result<(Self::Stock, Self::Fast)>;
    fn mlp(gate: &Self::Fast, up: &Self::Fast, down: &Self::Fast) -> GatedMlp;
}

fn deviation(inputs: usize) -> f32 {
    (inputs as f32).sqrt().recip()
}

struct Dense;

impl Weights for Dense {
    type Stock = candle_nn::Linear;
    type Fast = Linear;
    const NAME: &str = "bf16";

    fn layers(outputs: usize, inputs: usize, device: &Device) -> Result<(Self::Stock, Linear)> {
        let stock = candle_nn::Linear::new(normal(&[outputs, inputs], deviation(inputs), device)?, None);
        Ok((stock.clone(), stock.into()))
    }

    fn mlp(gate: &Linear, up: &Linear, down: &Linear) -> GatedMlp {
        GatedMlp::new(gate, up, down, Activation::Silu)
    }
}

struct Quantised;

impl Weights for Quantised {
    type Stock = quantized::QMatMul;
    type Fast = QMatMul;
    const NAME: &str = "Q4_K";

    /// candle quantises on the CPU, which would take minutes. So a matrix repeats a prime number of blocks.
    fn layers(outputs: usize, inputs: usize, device: &Device) -> Result<(Self::Stock, QMatMul)> {
        const DISTINCT: usize = 1021;
        let kind = GgmlDType::Q4K;
        let sample = normal(&[DISTINCT, kind.block_size()], deviation(inputs), device)?.to_device(&Device::Cpu)?;
        let blocks = outputs * inputs / kind.block_size();
        let mut bytes = QTensor::quantize(&sample, kind)?.data()?.repeat(blocks.div_ceil(DISTINCT));
        bytes.truncate(blocks * kind.type_size());
        let tensor = Arc::new(QTensor::new(QStorage::from_data(bytes[..].into(), device, kind)?, (outputs, inputs))?);
        Ok((quantized::QMatMul::from_arc(tensor.clone())?, QMatMul::from_qtensor(tensor)?))
    }

    fn mlp(gate: &QMatMul, up: &QMatMul, down: &QMatMul) -> GatedMlp {
        GatedMlp::quantized(gate, up, down, Activation::Silu)
    }
}

/// candle's and falchion's.
fn models<W: Weights>(device: &Device) -> Result<[Model; 2]> {
    let both = |outputs| {
        W::layers(outputs, WIDTH, device).map(|(stock, fast)| (Box::new(stock) as Layer, Box::new(fast) as Layer))
    };
    let head = both(VOCABULARY)?;
    let mut stock = Model { blocks: Vec::new(), head: head.0, matmul: Tensor::matmul };
    let mut fast = Model { blocks: Vec::new(), head: head.1, matmul: falchion_candle::matmul };
    for _ in 0..BLOCKS {
        let (query, key, value, output) = (both(WIDTH)?, both(KV_WIDTH)?, both(KV_WIDTH)?, both(WIDTH)?);
        let (gate, up) = (W::layers(HIDDEN, WIDTH, device)?, W::layers(HIDDEN, WIDTH, device)?);
        let down = W::layers(WIDTH, HIDDEN, device)?;
        let mlp = Box::new(W::mlp(&gate.1, &up.1, &down.1));
        fast.blocks.push(Block { attention: [query.1, key.1, value.1, output.1], mlp });
        let mlp = Box::new(move |x: &Tensor| (x.apply(&gate.0)?.silu()? * x.apply(&up.0)?)?.apply(&down.0));
        stock.blocks.push(Block { attention: [query.0, key.0, value.0, output.0], mlp });
    }
    Ok([stock, fast])
}

/// The median of some steps' times.
fn milliseconds(device: &Device, step: impl Fn() -> Result<()>) -> Result<f64> {
    let time = |_| {
        let start = Instant::now();
        step().and_then(|()| device.synchronize()).map(|()| 1e3 * start.elapsed().as_secs_f64())
    };
    let mut times = (0..21).map(time).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

fn graph_milliseconds(device: &Device, step: impl Fn() -> Result<()>) -> Result<f64> {
    let (stream, _cache) =
        (device.as_cuda_device()?.cuda_stream(), device.as_cuda_device()?.enable_cuda_graph_htod_cache());
    step()?;
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).map_err(Error::wrap)?;
    let enqueued = step();
    let graph = stream.end_capture(CUgraphInstantiate_flags(0));
    enqueued?;
    let Some(graph) = graph.map_err(Error::wrap)? else { bail!("nothing was captured") };
    milliseconds(device, || graph.launch().map_err(Error::wrap))
}

fn rms(x: &Tensor) -> Result<f32> {
    x.to_dtype(DType::F32)?.sqr()?.mean_all()?.sqrt()?.to_scalar()
}

fn compare<W: Weights>(device: &Device) -> Result<()> {
    let models = models::<W>(device)?;
    for batch in [1, 32] {
        let state = State::random(batch, BLOCKS, device)?;
        let expected = models[0].step(&state)?;
        let difference = rms(&(models[1].step(&state)? - &expected)?)? / rms(&expected)?;
        let steps = models.each_ref().map(|model| || model.step(&state).map(drop));
        let report = |mode: &str, [stock, fast]: [Result<f64>; 2]| -> Result<()> {
            let [stock, fast] = [stock?, fast?].map(|milliseconds| 1e3 * batch as f64 / milliseconds);
            println!("{:8}{batch:6}  {mode:6}{stock:10.0}{fast:10.0}{:10.2}{difference:12.3}", W::NAME, fast / stock);
            Ok(())
        };
        report("eager", steps.map(|step| milliseconds(device, step)))?;
        report("graph", steps.map(|step| graph_milliseconds(device, step)))?;
        if difference.is_nan() || difference > MAX_DIFFERENCE {
            bail!("the logits differ by more than {MAX_DIFFERENCE}");
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let device = Device::new_cuda_with_stream(0)?;
    #[expect(unsafe_code)]
    // SAFETY: everything runs on the device's one stream.
    unsafe {
        device.as_cuda_device()?.disable_event_tracking();
    }
    println!("In tokens a second:\nweights  batch  mode      candle  falchion  speed-up  difference");
    compare::<Dense>(&device)?;
    compare::<Quantised>(&device)
}
