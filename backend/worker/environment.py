"""Facts about the machine on which a worker runs, for `doctor`."""

from pathlib import Path

from backend.domain.errors import UserError
from models import hub


def describe_compute_device() -> str:
    """Return the device on which jobs would run. Raises `UserError` if an NVIDIA GPU would go unused."""
    from models.device import describe_device, select_device

    device = select_device()
    if device.type == "cpu" and Path("/dev/nvidiactl").exists():
        raise UserError(
            "This machine has an NVIDIA driver, and torch finds no GPU. Use the image's `cuda` target, or a CUDA build "
            "of torch that the driver supports, and check CUDA_VISIBLE_DEVICES."
        )
    return describe_device(device)


def is_encoder_cached(name: str) -> bool:
    """Return whether the encoder `name` loads without a download."""
    return hub.is_encoder_cached(name)
