"""PyTorch twins of the networks in samegrad/models.hpp: the same arithmetic, keys and initialisation."""

import math

import torch
import torch.nn.functional as F
from torch import nn


def resnet18(num_classes: int, small_images: bool = False) -> nn.Module:
    """torchvision's ResNet-18, with the CIFAR stem if `small_images`."""
    import torchvision  # here, so that the GPT needs only torch

    net: nn.Module = torchvision.models.resnet18(num_classes=num_classes)
    if small_images:
        stem = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(stem.weight, mode="fan_out", nonlinearity="relu")
        net.conv1 = stem
        net.maxpool = nn.Identity()
    return net


class Projection(nn.Module):
    """A linear layer whose weight is [inputs, outputs], as in GPT-2's checkpoints."""

    def __init__(self, inputs: int, outputs: int, std: float = 0.02) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) * std)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.linear(x, self.weight.t(), self.bias)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, residual_std: float) -> None:
        super().__init__()
        self.c_attn = Projection(width, 3 * width)
        self.c_proj = Projection(width, width, residual_std)
        self.heads = heads

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.c_attn(x).chunk(3, 2))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.c_proj.forward(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, width: int, residual_std: float) -> None:
        super().__init__()
        self.c_fc = Projection(width, 4 * width)
        self.c_proj = Projection(4 * width, width, residual_std)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.c_proj.forward(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, residual_std: float) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width)
        self.attn = Attention(width, heads, residual_std)
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = Mlp(width, residual_std)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attn.forward(self.ln_1(x))
        return x + self.mlp.forward(self.ln_2(x))


class Gpt(nn.Module):
    """Maps tokens [batch, length] to logits [batch, length, vocab_size]. It has no dropout."""

    def __init__(self, vocab_size: int, context: int, layers: int, heads: int, width: int) -> None:
        super().__init__()
        self.wte = nn.Embedding(vocab_size, width)
        self.wpe = nn.Embedding(context, width)
        self.h = nn.Sequential(*(Block(width, heads, 0.02 / math.sqrt(2 * layers)) for _ in range(layers)))
        self.ln_f = nn.LayerNorm(width)
        nn.init.normal_(self.wte.weight, std=0.02)
        nn.init.normal_(self.wpe.weight, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.wte(tokens) + self.wpe.weight[: tokens.shape[1]]
        return F.linear(self.ln_f(self.h(x)), self.wte.weight)
