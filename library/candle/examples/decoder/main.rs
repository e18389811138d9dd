//! Times a decoder on candle's layers and on falchion's, with the same random weights in bf16 and in Q4_K.

mod model;

use std::sync::Arc;
use std::time::Instant;

use candle_core::cuda::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use candle_core::quantized::{self, GgmlDType, QStorage, QTensor};
use candle_core::{DType, Device, Error, Module, Result, Tensor, bail};
use candle_nn::Activation;
use falchion_candle::{GatedMlp, Linear, QMatMul};

use model::{Block, HIDDEN, KV_WIDTH, Layer, Matmul, Model, State, VOCABULARY, WIDTH, normal};

const BLOCKS: usize = 32;
/// The RMS of what falchion's logits differ by from those of candle with dense weights, over the RMS of those.
const MAX_ERROR: f32 = 0.1;

/// A kind of weights, and both libraries' layers for it.
trait Weights {
    type Fast: Module + 'static;
    const NAME: &str;

    /// candle's with the same values in bf16, candle's own for this kind, and falchion's.
    fn layers(outputs: usize, inputs: usize, device: &Device) -> Result<([Layer; 2], Self::Fast)>;
    fn mlp(gate: &Self::Fast, up: &Self::Fast, down: &Self::Fast) -> GatedMlp;
}

fn deviation(inputs: usize) -> f32 {
    (inputs as f32).sqrt().recip()
}

struct Dense;

impl Weights for Dense {
    type Fast = Linear;
    const NAME: &str = "bf16";

    fn layers(outputs: usize, inputs: usize, device: &Device) -> Result<([Layer; 2], Linear)> {
        let stock = candle_nn::Linear::new(normal(&[outputs, inputs], deviation(inputs), device)?, None);
        Ok(([Box::new(stock.clone()), Box::new(stock.clone())], stock.into()))
    }

    fn mlp(gate: &Linear, up: &Linear, down: &Linear) -> GatedMlp {
        GatedMlp::new(gate, up, down, Activation::Silu)
    }
}

struct Quantised;

impl Weights for Quantised {
    type Fast = QMatMul;
    const NAME: &str = "Q4_K";

    /// candle quantises on the CPU, which would take minutes. So a matrix repeats a prime number of blocks.
    fn layers(outputs: usize, inputs: usize, device: &Device) -> Result<([Layer; 2], QMatMul)> {
        const DISTINCT: usize = 1021;
        let kind = GgmlDType::Q4K;
        let sample = normal(&[DISTINCT, kind.block_size()], deviation(inputs), device)?.to_device(&Device::Cpu)?;
        let blocks = outputs * inputs / kind.block_size();
        let mut bytes = QTensor::quantize(&sample, kind)?.data()?.repeat(blocks.div_ceil(DISTINCT));
        bytes.truncate(blocks * kind.type_size());
        let tensor = Arc::new(QTensor::new(QStorage::from_data(bytes[..].into(), device, kind)?, (outputs, inputs))?);
        let dense = candle_nn::Linear::new(tensor.dequantize(device)?.to_dtype(DType::BF16)?, None);
        Ok(([Box::new(dense), Box::new(quantized::QMatMul::from_arc(tensor.clone())?)], QMatMul::from_qtensor(tensor)?))
    }

    fn mlp(gate: &QMatMul, up: &QMatMul, down: &QMatMul) -> GatedMlp {
        GatedMlp::quantized(gate, up, down, Activation::Silu)
    }
}

/// In the order of [`Weights::layers`].
fn models<W: Weights>(device: &Device) -> Result<Vec<Model>> {
    let each = |outputs| W::layers(outputs, WIDTH, device).map(|([dense, stock], fast)| [dense, stock, Box::new(fast)]);
    let matmuls: [Matmul; 3] = [Tensor::matmul, Tensor::matmul, falchion_candle::matmul];
    let heads = each(VOCABULARY)?.into_iter().zip(matmuls);
    let mut models: Vec<_> = heads.map(|(head, matmul)| Model { blocks: Vec::new(), head, matmul }).collect();
    for _ in 0..BLOCKS {
        let (gate, up) = (W::layers(HIDDEN, WIDTH, device)?, W::layers(HIDDEN, WIDTH, device)?);
        let down = W::layers(WIDTH, HIDDEN, device)?;
        let fused: Layer = Box::new(W::mlp(&gate.1, &up.1, &down.1));
        let apart = gate.0.into_iter().zip(up.0).zip(down.0).map(|((gate, up), down)| -> Layer {
            Box::new(move |x: &Tensor| down.forward(&(gate.forward(x)?.silu()? * up.forward(x)?)?))
        });
        let mut attention = [each(WIDTH)?, each(KV_WIDTH)?, each(KV_WIDTH)?, each(WIDTH)?].map(IntoIterator::into_iter);
        for (model, mlp) in models.iter_mut().zip(apart.chain([fused])) {
            let attention = attention.each_mut().map(|layers| layers.next().expect("each model has one"));
            model.blocks.push(Block { attention, mlp });
        }
    }
    Ok(models)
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
        let error = |model: &Model| Ok::<_, Error>(rms(&(model.step(&state)? - &expected)?)? / rms(&expected)?);
        let errors = [error(&models[1])?, error(&models[2])?];
        let steps = [&models[1], &models[2]].map(|model| || model.step(&state).map(drop));
        let report = |mode: &str, [stock, fast]: [Result<f64>; 2]| -> Result<()> {
            let [stock, fast] = [stock?, fast?].map(|milliseconds| 1e3 * batch as f64 / milliseconds);
            println!("{:8}{batch:6}  {mode:6}{stock:10.0}{fast:10.0}{:10.2}  {errors:.3?}", W::NAME, fast / stock);
            Ok(())
        };
        report("eager", steps.map(|step| milliseconds(device, step)))?;
        report("graph", steps.map(|step| graph_milliseconds(device, step)))?;
        if errors[1].is_nan() || errors[1] > MAX_ERROR {
            bail!("falchion's logits are off by more than {MAX_ERROR}");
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
    println!("In tokens a second:\nweights  batch  mode      candle  falchion  speed-up  their errors");
    compare::<Dense>(&device)?;
    compare::<Quantised>(&device)
}
