"""PyTorch's ``grid_sample``, with autograd. Importing this imports PyTorch."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        'numbatex.torch needs PyTorch: pip install ".[torch]" in a checkout.'
    ) from error

from numbatex.torch.functional import grid_sample

__all__ = ["grid_sample"]
