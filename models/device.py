"""Selection of the compute device and of the numeric precision on it."""

import copy
from collections.abc import Callable
from typing import Literal

import torch

from models.quantization import quantize_linear_layers

type TrainingPrecision = Literal["float32", "bfloat16"]
type InferencePrecision = Literal["float32", "float16", "int8"]


def select_device() -> torch.device:
    """Return the CUDA or MPS device if one is available, and otherwise the CPU. Do not call it before a fork."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def describe_device(device: torch.device) -> str:
    """Return a description of `device` for diagnostics."""
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        return f"{properties.name} with {properties.total_memory / 2**30:.0f} GiB"
    return f"the CPU, with {torch.backends.cpu.get_cpu_capability()}" if device.type == "cpu" else device.type


def select_training_precision(device: torch.device) -> TrainingPrecision:
    """Return bfloat16 if `device` has instructions for it. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if has_bfloat16 else "float32"


def select_inference_precision(device: torch.device) -> InferencePrecision:
    """Return int8 for a CPU and float16 for an accelerator."""
    return "int8" if device.type == "cpu" else "float16"


def create_autocast_context(device: torch.device) -> torch.autocast:
    """Return a context that runs forward passes in the training precision of `device`."""
    return torch.autocast(device.type, torch.bfloat16, enabled=select_training_precision(device) == "bfloat16")


def copy_for_inference[ModuleT: torch.nn.Module](module: ModuleT, device: torch.device) -> ModuleT:
    """Return a frozen copy of `module` on `device`, in that device's inference precision."""
    frozen_module = copy.deepcopy(module).eval().requires_grad_(False)
    match select_inference_precision(device):
        case "int8":
            return quantize_linear_layers(frozen_module.to(device))
        case "float16":
            return frozen_module.half().to(device)
        case "float32":
            return frozen_module.to(device)


def retry_with_smaller_batch[ResultT](operation: Callable[[int], ResultT], batch_size: int) -> ResultT:
    """Call `operation(batch_size)`, halving `batch_size` each time that the device runs out of memory."""
    while True:
        try:
            return operation(batch_size)
        except torch.OutOfMemoryError:
            if batch_size <= 1:
                raise
        torch.accelerator.empty_cache()
        batch_size //= 2
