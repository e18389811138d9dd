"""A language model in stock PyTorch with a KV cache, in the shapes of Llama-3-8B and of Qwen3-30B-A3B."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

HEADS, HEAD, POSITIONS = 32, 128, 2048
# Of the weights, as transformers draws them.
DEVIATION = 0.02


class GatedBlock(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_proj, self.up_proj = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))  # type: ignore[no-any-return]


def experts(width: int, hidden: int) -> nn.Module:
    """transformers' own router and experts, on its grouped products."""
    from transformers.models.qwen3_moe.configuration_qwen3_moe import Qwen3MoeConfig
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

    config = Qwen3MoeConfig(hidden_size=width, moe_intermediate_size=hidden, norm_topk_prob=True)
    config._experts_implementation = "grouped_mm"
    return Qwen3MoeSparseMoeBlock(config)


class Shape(NamedTuple):
    layers: int
    width: int
    hidden: int
    shared_heads: int
    words: int
    mlp: Callable[[int, int], nn.Module]
    has_head_norms: bool


SHAPES = {
    "llama": Shape(32, 4096, 14336, 8, 128256, GatedBlock, False),
    "qwen3": Shape(48, 2048, 768, 4, 151936, experts, True),
}


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(shape.width, 1e-5) for _ in range(2))
        self.q_norm, self.k_norm = (nn.RMSNorm(HEAD, 1e-5) if shape.has_head_norms else nn.Identity() for _ in range(2))
        self.q, self.k, self.v = (
            nn.Linear(shape.width, heads * HEAD, bias=False)
            for heads in (HEADS, shape.shared_heads, shape.shared_heads)
        )
        self.o, self.mlp = nn.Linear(HEADS * HEAD, shape.width, bias=False), shape.mlp(shape.width, shape.hidden)

    def forward(self, x: Tensor, update: Tensor, turns: Tensor, cache: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens are the last of `cache`'s. `update` is added here, where it can be fused with the norm."""
        x = x + update
        normed, tokens = self.attention_norm(x), x.shape[1]
        q, k, v = (layer(normed).unflatten(-1, (-1, HEAD)) for layer in (self.q, self.k, self.v))
        q, k = (it * turns[0] + it.roll(HEAD // 2, -1) * turns[1] for it in (self.q_norm(q), self.k_norm(k)))
        cache[:, :, -tokens:] = torch.stack([k, v])
        q, k, v = (it.transpose(1, 2) for it in (q, *cache))
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=tokens > 1, enable_gqa=True)
        x = x + self.o(attended.transpose(1, 2).flatten(2))
        return x, self.mlp(self.mlp_norm(x))


class Decoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, self.embedding = shape, nn.Embedding(shape.words, shape.width)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.norm, self.head = nn.RMSNorm(shape.width, 1e-5), nn.Linear(shape.width, shape.words, bias=False)
        for weight in (it for it in self.blocks.parameters() if it.dim() > 1):
            nn.init.normal_(weight, std=DEVIATION)
        rates = 500_000.0 ** -torch.arange(0, 1, 2 / HEAD, dtype=torch.float32)
        angles = torch.arange(POSITIONS)[:, None, None] * rates
        # The rotary embedding's cosines, and its sines with their signs.
        turns = [angles.cos().repeat(1, 1, 2), torch.cat([-angles.sin(), angles.sin()], 2)]
        self.turns = nn.Buffer(torch.stack(turns).to(self.head.weight.dtype))

    def new_caches(self, batch: int, length: int) -> list[Tensor]:
        return [self.turns.new_zeros(2, batch, length, self.shape.shared_heads, HEAD) for _ in self.blocks]

    def forward(self, tokens: Tensor, caches: list[Tensor]) -> Tensor:
        """The logits after each sequence. `tokens` are a whole prompt, or else one that follows all that is cached."""
        x, end = self.embedding(tokens), caches[0].shape[2]
        update, turns = torch.zeros_like(x), self.turns[:, end - tokens.shape[1] : end]
        for block, cache in zip(self.blocks, caches, strict=True):
            x, update = block(x, update, turns, cache)
        return self.head(self.norm(x[:, -1] + update[:, -1]))  # type: ignore[no-any-return]
