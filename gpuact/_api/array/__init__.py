"""The array API standard's functions, a module for each of its sections, and a few of their kin.

`gpuact` imports this package when one of its names is first used.
"""

from gpuact._api.array import (
    creation,
    data_types,
    elementwise,
    layers,
    linear_algebra,
    manipulation,
    searching,
    sets,
    sorting,
    statistics,
)
from gpuact._api.array.creation import *  # noqa: F403
from gpuact._api.array.data_types import *  # noqa: F403
from gpuact._api.array.elementwise import *  # noqa: F403
from gpuact._api.array.layers import *  # noqa: F403
from gpuact._api.array.linear_algebra import *  # noqa: F403
from gpuact._api.array.manipulation import *  # noqa: F403
from gpuact._api.array.searching import *  # noqa: F403
from gpuact._api.array.sets import *  # noqa: F403
from gpuact._api.array.sorting import *  # noqa: F403
from gpuact._api.array.statistics import *  # noqa: F403

__all__: list[str] = []
__all__ += creation.__all__
__all__ += data_types.__all__
__all__ += elementwise.__all__
__all__ += layers.__all__
__all__ += linear_algebra.__all__
__all__ += manipulation.__all__
__all__ += searching.__all__
__all__ += sets.__all__
__all__ += sorting.__all__
__all__ += statistics.__all__
