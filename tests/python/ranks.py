"""One of the two processes of test_distributed.py: `ranks.py JOB STORE RANK [STAND-IN DRIVER]`."""

import copy
import datetime
import functools
import itertools
import sys
from pathlib import Path

import emulator
import pytest
import torch
import torch.distributed as dist
from reference import integers
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import falchion


def train(model: nn.Module, batches: Tensor) -> None:
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for x in batches:
        optimiser.zero_grad()
        (model(x) - x).square().mean().backward()
        optimiser.step()


def compare_training(job: str, mesh: DeviceMesh) -> None:
    stock = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 32)).to(mesh.device_type)
    first, alone, shared = copy.deepcopy(stock), *(falchion.convert(copy.deepcopy(stock)) for _ in range(2))
    batches = torch.randn(5, 8, 6, 32).to(mesh.device_type)
    train(stock, batches)
    train(alone, batches)
    half = batches.chunk(2, 1)[dist.get_rank()]
    if job == "ddp":
        train(nn.parallel.DistributedDataParallel(shared), half)
    elif job == "fsdp":
        for part in (shared[0], shared[2], shared):
            fully_shard(part, mesh=mesh)
        train(shared, half)
    else:
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        train(parallelize_module(shared, mesh, plan, src_data_rank=None), batches)

    assert falchion.unconverted(shared) == {}
    for own, one, theirs, start in zip(*(it.parameters() for it in (shared, alone, stock, first)), strict=True):
        assert (one - start).abs().max() > 1e-3
        torch.testing.assert_close(one, theirs, rtol=1e-5, atol=1e-6)
        if isinstance(own, DTensor):
            one = distribute_tensor(one.detach(), mesh, own.placements, src_data_rank=None).to_local()
            own = own.to_local()
        torch.testing.assert_close(own, one, rtol=1e-5, atol=1e-6)


def compare_placements(mesh: DeviceMesh) -> None:
    def new(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return integers(*shape, dtype=dtype, device="cpu")

    def scaled_mm(a: Tensor, b: Tensor, *others: Tensor) -> Tensor:
        return falchion.scaled_mm(a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), *others, out_dtype=a.dtype)

    cases = [
        (falchion.matmul, [new(2, 1, 4, 6), new(3, 6, 2)], True),
        (falchion.matmul, [new(6), new(2, 6, 4)], True),
        (falchion.matmul, [new(4, 6), new(6)], True),
        (falchion.linear, [new(2, 3, 6), new(4, 6), new(4)], True),
        (functools.partial(falchion.linear, activation="relu"), [new(2, 3, 6), new(4, 6), new(4)], False),
        (
            lambda x, weight, residual: falchion.linear(x, weight, residual=residual),
            [new(4, 6), new(4, 6), new(4)],
            True,
        ),
        (falchion.int_mm, [new(4, 6, dtype=torch.int8), new(6, 2, dtype=torch.int8)], False),
        (scaled_mm, [new(4, 6), new(6, 2), new(4, 1), new(), new(2)], False),
        (falchion.conv2d, [new(4, 2, 4, 4), new(2, 2, 3, 3), new(2)], True),
    ]
    for function, inputs, has_gradient in cases:
        wanted = function(*(tensor.requires_grad_(has_gradient) for tensor in inputs))
        # The first two get every placement. 8-bit floats cannot be sent, so they are placed as a rule has them.
        choices = [[Replicate(), *map(Shard, range(tensor.dim()))] for tensor in inputs[:2]]
        whole = Replicate()
        direct = [(whole, whole), (Shard(0), whole), (whole, Shard(1)), (Shard(1), Shard(0))]
        for placements in direct if function is scaled_mm else itertools.product(*choices):
            pairs = itertools.zip_longest(inputs, placements, fillvalue=whole)
            shared = [distribute_tensor(it.detach(), mesh, [place]).requires_grad_(has_gradient) for it, place in pairs]
            found = function(*shared).full_tensor()
            torch.testing.assert_close(found, wanted, msg=f"{function} with {placements}")
            if has_gradient:
                grads = [grad.full_tensor() for grad in torch.autograd.grad(found, shared, wanted)]
                torch.testing.assert_close(grads, torch.autograd.grad(wanted, inputs, wanted, retain_graph=True))

    # The two layers of tensor parallelism move nothing.
    for x, weight, result in ((Replicate(), Shard(0), Shard(1)), (Shard(1), Shard(1), Partial())):
        shared = [distribute_tensor(new(4, 6), mesh, [placement]) for placement in (x, weight)]
        assert falchion.linear(*shared).placements == (result,)


def main(job: str, store: str, rank: str, driver: str | None = None) -> None:
    torch.set_num_threads(1)
    # NCCL refuses two processes on one GPU.
    backend = "nccl" if torch.cuda.device_count() > 1 else "gloo"
    if driver:
        emulator.install(Path(driver), pytest.MonkeyPatch())
    else:
        torch.cuda.set_device(int(rank) % torch.cuda.device_count())
    dist.init_process_group(backend, f"file://{store}", datetime.timedelta(minutes=2), world_size=2, rank=int(rank))
    mesh = DeviceMesh.from_group(dist.group.WORLD, "cpu" if driver else "cuda")
    torch.manual_seed(0)
    if job == "placements":
        compare_placements(mesh)
    else:
        compare_training(job, mesh)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
