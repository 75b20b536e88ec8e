"""Neural-network optimizers for NumPy. Those for PyTorch are in `optstep.torch`."""

from . import _native
from ._errors import InvalidError, NonFiniteError, OptstepError, Status
from ._listing import Option, options, rules
from ._optimizer import FOREVER, Optimizer, Segment, SparseRows, describe_checkpoint

__version__ = _native.version()
__all__ = [
    "FOREVER",
    "InvalidError",
    "NonFiniteError",
    "Optimizer",
    "Option",
    "OptstepError",
    "Segment",
    "SparseRows",
    "Status",
    "describe_checkpoint",
    "options",
    "rules",
]
