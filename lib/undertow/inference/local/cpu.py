"""Optional CPU optimizations."""

import ctypes
import platform
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

PANEL_WIDTH = 64
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def configure_malloc() -> None:
    """Make glibc retain freed buffers. Otherwise each layer's activations cause page faults."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 256 * 2**20)


def _is_onednn_bfloat16(tensor: Tensor) -> bool:
    return (
        tensor.is_cpu
        and tensor.dtype == torch.bfloat16
        and torch.backends.mkldnn.is_available()
        and torch.cpu.get_capabilities().get("avx2", False)
    )


def needs_float32_upcast(tensor: Tensor) -> bool:
    """Return whether `tensor` is bfloat16 on an x86 CPU without bfloat16 instructions.

    There a float32 matmul is several times faster. A bfloat16 matmul also accumulates in float32,
    so the two are the same calculation after rounding.
    """
    has_instructions = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return _is_onednn_bfloat16(tensor) and not has_instructions


def is_native_bfloat16(tensor: Tensor) -> bool:
    """Return whether `tensor` is bfloat16 on an x86 CPU with bfloat16 instructions."""
    return _is_onednn_bfloat16(tensor) and not needs_float32_upcast(tensor)


def upcast_linear_layers(network: nn.Module) -> None:
    """Store the weights of the linear layers of `network` as float32, if they need an upcast."""
    layer_names = [
        name
        for name, layer in network.named_modules()
        if type(layer) is nn.Linear
        and name.endswith(("_proj", "lm_head"))
        and needs_float32_upcast(layer.weight)
    ]
    for name in layer_names:
        network.set_submodule(name, _UpcastLinear(cast(nn.Linear, network.get_submodule(name))))
    if layer_names:
        # Any weight left in the memory-mapped checkpoint would keep the whole file resident.
        for weight in network.parameters():
            weight.data = weight.data.clone()


class _UpcastLinear(nn.Module):
    """Stores the weight as contiguous panels of output columns, each of which fits in the cache.

    For a batch of few rows, that is up to twice as fast as one matmul.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.out_features = linear.out_features
        weight = pad(linear.weight.data, (0, 0, 0, -self.out_features % PANEL_WIDTH))
        panels = weight.unflatten(0, (-1, PANEL_WIDTH)).mT
        self.panels = panels.to(torch.float32, memory_format=torch.contiguous_format)
        self.bias = None if linear.bias is None else linear.bias.data.float()
        # Some models read `weight.dtype` or `weight.device`.
        self.weight = linear.weight.new_empty(0)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2).float().expand(len(self.panels), -1, -1)
        products = torch.bmm(rows, self.panels).transpose(0, 1)
        # With a bias, the result is rounded only after the addition.
        dtype = inputs.dtype if self.bias is None else torch.float32
        outputs = products.to(dtype, copy=True, memory_format=torch.contiguous_format)
        outputs = outputs.flatten(1)[:, : self.out_features].unflatten(0, inputs.shape[:-1])
        if self.bias is not None:
            outputs += self.bias
        return outputs.to(inputs.dtype).contiguous()
