"""Checkpoints on the GPU, against the packages that write them or against their published formulas."""

import pytest
import torch
from torch import Tensor

import falchion
from falchion import PackedWeight

pytestmark = pytest.mark.gpu
N, K = 72, 576


def words(codes: Tensor, bits: int) -> Tensor:
    """Packs along the last dimension, with the first code lowest."""
    shifts = torch.arange(0, 32, bits, device=codes.device)
    return (codes.unflatten(-1, (-1, len(shifts))) << shifts).sum(-1).to(torch.int32)


def integer_layer(bits: int, group_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Codes of [K, N], and zero points and scales of [groups, N]."""
    groups = -(-K // group_size)
    zeros, scales = torch.randint(1, 2**bits, (groups, N)), torch.rand(groups, N).half() / 50
    return torch.randint(2**bits, (K, N)).cuda(), zeros.cuda(), scales.cuda()


def assert_has_values(weight: PackedWeight, values: Tensor) -> None:
    assert torch.equal(weight.dequantize().cpu(), values.float().cpu())
    for dtype in (torch.float16, torch.bfloat16):
        identity = torch.eye(weight.shape[-1], dtype=dtype, device="cuda")
        assert torch.equal(falchion.linear(identity, weight).T.cpu(), values.to(dtype).cpu())


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("group_size", [32, 128])
@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
def test_gptq_with_act_order(bits: int, group_size: int, version: str) -> None:
    codes, zeros, scales = integer_layer(bits, group_size)
    g_idx = (torch.randperm(K) // group_size).int().cuda()
    tensors = words(codes.T, bits).T.contiguous(), words(zeros - int(version == "gptq"), bits), scales, g_idx
    weight = PackedWeight.from_gptq(*tensors, bits=bits, checkpoint_format=version)
    values = ((codes - zeros[g_idx]) * scales[g_idx].float()).T
    assert_has_values(weight, values)
    assert_has_values(PackedWeight.from_saved(weight.to_saved()).to("cuda"), values)


def test_awq() -> None:
    codes, zeros, scales = integer_layer(4, 64)
    order, group = [0, 2, 4, 6, 1, 3, 5, 7], torch.arange(K) // 64
    qweight, qzeros = (words(it.unflatten(1, (-1, 8))[..., order].flatten(1), 4) for it in (codes, zeros))
    assert_has_values(
        PackedWeight.from_awq(qweight, qzeros, scales), ((codes - zeros[group]) * scales[group].float()).T
    )


@pytest.mark.parametrize("name", ["Q4_0", "Q8_0", "Q4_K", "Q5_K", "Q6_K"])
def test_gguf(name: str) -> None:
    gguf = pytest.importorskip("gguf")
    kind = gguf.GGMLQuantizationType[name]
    if name.endswith("_0"):
        blocks = torch.from_numpy(gguf.quants.quantize(torch.randn(N, 512).numpy(), kind))
    else:
        # The package only reads these. Any bytes serve, but for the f16s.
        blocks = torch.randint(256, (N, 2, gguf.GGML_QUANT_SIZES[kind][1]), dtype=torch.uint8)
        halves = blocks[..., -2:] if name == "Q6_K" else blocks[..., :4]
        halves.copy_((torch.rand(N, 2, halves.shape[-1] // 2) / 999).half().view(torch.uint8))
        blocks = blocks.flatten(1)
    values = torch.from_numpy(gguf.quants.dequantize(blocks.numpy(), kind))
    assert_has_values(PackedWeight.from_gguf(blocks.cuda(), kind), values)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_compressed_tensors(bits: int, is_symmetric: bool) -> None:
    package = pytest.importorskip("compressed_tensors")
    from compressed_tensors.quantization import QuantizationArgs, dequantize

    codes, zeros, scales = (it.T.contiguous() for it in integer_layer(bits, 64))
    codes, zeros = ((it - 2 ** (bits - 1)).to(torch.int8) for it in (codes, zeros))
    zero_point = None if is_symmetric else package.pack_to_int32(zeros, bits, packed_dim=0)
    weight = PackedWeight.from_compressed_tensors(
        package.pack_to_int32(codes, bits), scales, zero_point, weight_shape=torch.tensor([N, K]), bits=bits
    )
    arguments = QuantizationArgs(num_bits=bits, symmetric=is_symmetric, strategy="group", group_size=64)
    assert_has_values(weight, dequantize(codes, scales.float(), None if is_symmetric else zeros, arguments))


def test_nvfp4_of_compressed_tensors() -> None:
    package = pytest.importorskip("compressed_tensors")
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[torch.randint(8, (N, K))]
    codes = (magnitudes * torch.randn(N, K).sign()).cuda()
    scales, divisor = (torch.rand(N, K // 16) * 400).to(torch.float8_e4m3fn).cuda(), torch.tensor([2048.0]).cuda()
    with torch.compiler.set_stance("force_eager"):
        stored = package.pack_fp4_to_uint8(codes)
    weight = PackedWeight.from_nvfp4(stored, scales, weight_global_scale=divisor)
    assert_has_values(weight, codes * (scales.float() / divisor).repeat_interleave(16, 1))


def test_mxfp4_experts_as_gpt_oss_has_them() -> None:
    blocks, scales = torch.randint(256, (2, N, K // 32, 16)), torch.randint(115, 135, (2, N, K // 32))
    table = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values = torch.cat([table, -table])[torch.stack([blocks % 16, blocks // 16], -1).flatten(-2)]
    values = (values * 2.0 ** (scales[..., None] - 127)).flatten(-2)
    blocks, scales = blocks.byte().cuda(), scales.byte().cuda()
    assert torch.equal(PackedWeight.from_mxfp4(blocks, scales).dequantize().cpu(), values)
    assert_has_values(PackedWeight.from_mxfp4(blocks[1], scales[1]), values[1])


@pytest.mark.parametrize("shape", [(), (N,), (N, 1)])
def test_e4m3(shape: tuple[int, ...]) -> None:
    codes, scale = (torch.randn(N, K) * 90).clamp(-448, 448).to(torch.float8_e4m3fn).cuda(), torch.rand(shape).cuda()
    assert_has_values(PackedWeight.from_e4m3(codes, scale), codes.float() * scale.reshape(-1, 1))
