"""The functions of the array API standard, with one module for each of its sections.

A few functions from NumPy and PyTorch, such as `einsum`, `topk` and those in `layers`, are here
too. `gpuact` imports this package when one of its names is first used.
"""

from gpuact._api.array.constants import *  # noqa: F403
from gpuact._api.array.creation import *  # noqa: F403
from gpuact._api.array.data_types import *  # noqa: F403
from gpuact._api.array.elementwise import *  # noqa: F403
from gpuact._api.array.inspection import *  # noqa: F403
from gpuact._api.array.layers import *  # noqa: F403
from gpuact._api.array.linear_algebra import *  # noqa: F403
from gpuact._api.array.manipulation import *  # noqa: F403
from gpuact._api.array.searching import *  # noqa: F403
from gpuact._api.array.sets import *  # noqa: F403
from gpuact._api.array.sorting import *  # noqa: F403
from gpuact._api.array.statistics import *  # noqa: F403
