"""Lets the extension read tensors through torch's stable C ABI, without linking against torch."""

import ctypes
import sys

import torch

from .. import _native


def connect() -> None:
    """Where this does nothing, the extension reads them through DLPack."""
    # The functions are stable, but the way from a Python object to their handle is not.
    tensor = torch.empty(0, device="cpu")
    after_header = ctypes.c_void_p.from_address(id(tensor) + object.__basicsize__)
    if torch.__version__ < "2.17" and after_header.value == tensor._cdata:
        library = ctypes.CDLL("torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__)
        _native.use_torch_abi(lambda name: ctypes.cast(library[name], ctypes.c_void_p).value)
