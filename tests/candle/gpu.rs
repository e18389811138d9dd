//! falchion-candle against candle's own CPU kernels in f64. These need a GPU.

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::Activation;
use falchion_candle::{GatedMlp, Linear, QMatMul, matmul};

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

/// Multiples of a quarter, which every type holds.
fn numbers(sizes: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
    let count = sizes.iter().product::<usize>();
    let values = (0..count).map(|i| ((i + count).pow(2) % 1009 % 5) as f32 / 4.0 - 0.5).collect();
    Tensor::from_vec(values, sizes, &Device::Cpu)?.to_dtype(dtype)?.to_device(device)
}

fn exact(tensor: &Tensor) -> Result<Tensor> {
    tensor.detach().to_device(&Device::Cpu)?.contiguous()?.to_dtype(DType::F64)
}

/// Within a few roundings of `dtype`, relative to the largest value.
#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor, dtype: DType) -> Result<()> {
    assert_eq!(found.dims(), expected.dims());
    let bits = match dtype {
        DType::BF16 => 6,
        DType::F16 => 9,
        DType::F32 => 19,
        _ => 45,
    };
    let [found, expected] = [found, expected].map(|it| exact(it)?.flatten_all()?.to_vec1::<f64>());
    let (found, expected) = (found?, expected?);
    let bound = expected.iter().fold(0.0, |most, it| it.abs().max(most)) / 2_f64.powi(bits);
    let wrong =
        found.iter().zip(&expected).position(|(found, expected)| !(0.0..=bound).contains(&(found - expected).abs()));
    assert_eq!(wrong.map(|at| (at, found[at], expected[at])), None, "in {dtype:?}");
    Ok(())
}

fn exact_linear(layer: &Linear) -> Result<candle_nn::Linear> {
    Ok(candle_nn::Linear::new(exact(layer.weight())?, layer.bias().map(exact).transpose()?))
}

#[test]
fn matmul_takes_any_view_and_broadcasts() -> Result<()> {
    let gpu = Device::new_cuda(0)?;
    for dtype in FLOATS {
        let new = |sizes: &[usize]| numbers(sizes, dtype, &gpu);
        let pairs = [
            (new(&[33, 70])?, new(&[70, 19])?),
            (new(&[70, 1])?.t()?, new(&[19, 70])?.t()?),
            (new(&[40, 80])?.narrow(0, 3, 33)?.narrow(1, 5, 70)?, new(&[70, 9])?.narrow(1, 4, 1)?),
            (new(&[2, 3, 5, 16])?, new(&[2, 3, 7, 16])?.t()?),
            (new(&[2, 5, 3, 16])?.transpose(1, 2)?, new(&[16, 7])?),
            (new(&[2, 1, 5, 16])?, new(&[3, 16, 7])?),
            (new(&[5, 16, 3])?.permute((2, 0, 1))?, new(&[1, 7])?.broadcast_as((16, 7))?),
        ];
        for (a, b) in pairs {
            let found = matmul(&a, &b)?;
            assert_eq!(found.dtype(), dtype);
            assert_close(&found, &exact(&a)?.broadcast_matmul(&exact(&b)?)?, dtype)?;
        }
        let empty = |sizes: (usize, usize)| Tensor::zeros(sizes, dtype, &gpu);
        assert_eq!(matmul(&empty((0, 4))?, &new(&[4, 3])?)?.dims(), [0, 3]);
        assert_close(&matmul(&empty((4, 0))?, &empty((0, 3))?)?, &empty((4, 3))?, dtype)?;
    }
    Ok(())
}

#[test]
fn layers_agree_with_candles() -> Result<()> {
    let gpu = Device::new_cuda(0)?;
    let activations = [Activation::Silu, Activation::Gelu, Activation::NewGelu, Activation::Relu, Activation::Relu2];
    for (dtype, biases) in FLOATS.into_iter().flat_map(|dtype| (0..3).map(move |biases| (dtype, biases))) {
        let layer = |outputs, inputs, has_bias: bool| -> Result<_> {
            let bias = has_bias.then(|| numbers(&[outputs], dtype, &gpu)).transpose()?;
            Ok(Linear::new(numbers(&[outputs, inputs], dtype, &gpu)?, bias))
        };
        let (gate, up, down) = (layer(72, 40, biases > 0)?, layer(72, 40, biases > 1)?, layer(24, 72, true)?);
        let up = Linear::new(up.weight().neg()?, up.bias().map(Tensor::neg).transpose()?);
        let x = numbers(&[2, 3, 40], dtype, &gpu)?;
        let (gated, carried) = (exact(&x)?.apply(&exact_linear(&gate)?)?, exact(&x)?.apply(&exact_linear(&up)?)?);
        assert_close(&gate.forward(&x)?, &gated, dtype)?;
        for activation in activations {
            let expected = (gated.apply(&activation)? * &carried)?.apply(&exact_linear(&down)?)?;
            assert_close(&GatedMlp::new(&gate, &up, &down, activation).forward(&x)?, &expected, dtype)?;
        }
    }
    Ok(())
}

#[test]
fn gradients_reach_inputs_weights_and_biases() -> Result<()> {
    let sizes: [&[usize]; 4] = [&[2, 3, 16], &[16, 16], &[16], &[16, 5]];
    let variables = |device: &Device| {
        sizes.map(|sizes| Var::from_tensor(&numbers(sizes, DType::F64, device)?)).into_iter().collect()
    };
    let (ours, theirs): (Result<Vec<_>>, Result<Vec<_>>) = (variables(&Device::new_cuda(0)?), variables(&Device::Cpu));
    let (ours, theirs) = (ours?, theirs?);

    let layer = Linear::new(ours[1].as_tensor().clone(), Some(ours[2].as_tensor().clone()));
    let found = matmul(&ours[0].apply(&GatedMlp::new(&layer, &layer, &layer, Activation::Silu))?, &ours[3])?;
    let layer = candle_nn::Linear::new(theirs[1].as_tensor().clone(), Some(theirs[2].as_tensor().clone()));
    let hidden = theirs[0].apply(&layer)?;
    let expected = (hidden.silu()? * hidden)?.apply(&layer)?.broadcast_matmul(&theirs[3])?;

    let (found, expected) = (found.sqr()?.sum_all()?.backward()?, expected.sqr()?.sum_all()?.backward()?);
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_close(
            found.get(ours).expect("it has a gradient"),
            expected.get(theirs).expect("it has one"),
            DType::F64,
        )?;
    }
    Ok(())
}

#[test]
fn quantised_layers_multiply_the_dequantised_values_on_any_thread() -> Result<()> {
    let gpu = Device::new_cuda(0)?;
    let layer = |kind, outputs, inputs| -> Result<_> {
        let tensor = QTensor::quantize(&(numbers(&[outputs, inputs], DType::F32, &gpu)?.sin()? / 4.0)?, kind)?;
        Ok((candle_nn::Linear::new(exact(&tensor.dequantize(&gpu)?)?, None), QMatMul::from_qtensor(tensor)?))
    };
    let check = |kind| -> Result<()> {
        let (gate, down) = (layer(kind, 256, 512)?, layer(kind, 70, 256)?);
        for (dtype, rounding) in [(DType::F16, DType::F16), (DType::BF16, DType::BF16), (DType::F32, DType::BF16)] {
            let x = numbers(&[3, 5, 512], dtype, &gpu)?;
            let (found, gated) = (gate.1.forward(&x)?, exact(&x)?.apply(&gate.0)?);
            assert_eq!(found.dtype(), dtype);
            assert_close(&found, &gated, rounding)?;
            for up in [layer(kind, 256, 512)?, layer(GgmlDType::Q8_0, 256, 512)?] {
                let expected = (gated.silu()? * exact(&x)?.apply(&up.0)?)?.apply(&down.0)?;
                let mlp = GatedMlp::quantized(&gate.1, &up.1, &down.1, Activation::Silu);
                assert_close(&mlp.forward(&x)?, &expected, rounding)?;
            }
        }
        Ok(())
    };
    [GgmlDType::Q4_0, GgmlDType::Q8_0, GgmlDType::Q4K, GgmlDType::Q5K, GgmlDType::Q6K]
        .into_iter()
        .try_for_each(|kind| std::thread::scope(|scope| scope.spawn(|| check(kind)).join().expect("its checks hold")))
}

#[test]
fn mistakes_are_errors_that_say_what_to_do() -> Result<()> {
    let (gpu, cpu) = (Device::new_cuda(0)?, Device::Cpu);
    let (x, on_cpu) = (numbers(&[4, 256], DType::F32, &gpu)?, numbers(&[4, 256], DType::F32, &cpu)?);
    let pack = |x, kind| QMatMul::from_qtensor(QTensor::quantize(x, kind)?).map(|_| x.clone());
    let mistakes = [
        (matmul(&x, &x), "needs as many rows"),
        (matmul(&x.get(0)?, &x), "unsqueeze"),
        (matmul(&on_cpu, &on_cpu.t()?), "to_device"),
        (matmul(&x.to_dtype(DType::U8)?, &x.t()?), "to_dtype"),
        (matmul(&x, &x.to_dtype(DType::F16)?.t()?), "dtype"),
        (Linear::new(x.clone(), None).forward(&x.t()?), "last dimension is 256"),
        (Linear::new(x.clone(), Some(x.get(0)?)).forward(&x), "bias"),
        (Linear::new(on_cpu.clone(), None).forward(&x), "to_device"),
        (Linear::new(on_cpu.clone(), None).forward(&on_cpu), "to_device"),
        (pack(&on_cpu, GgmlDType::Q4K), "to_device"),
        (pack(&x, GgmlDType::Q2K), "keep candle's"),
        (pack(&x, GgmlDType::F16), "`Linear`"),
    ];
    for (result, advice) in mistakes {
        let message = result.expect_err(advice).to_string();
        assert!(message.contains(advice), "{message}");
    }
    Ok(())
}
