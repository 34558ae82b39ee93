"""Point clouds: neighbours, filters, segmentation and registration.

Wherever points are wanted, an `(N, 3)` array or a `Cloud` will do.
"""

from .clustering import cluster
from .depth import from_depth
from .distances import chamfer
from .icp import Status
from .index import Index
from .planes import Plane, fit_plane
from .registration import Registration, register
from .sampling import farthest
from .strays import inliers
from .tangents import normals
from .thinning import downsample

__all__ = [
    "Index",
    "Plane",
    "Registration",
    "Status",
    "chamfer",
    "cluster",
    "downsample",
    "farthest",
    "fit_plane",
    "from_depth",
    "inliers",
    "normals",
    "register",
]
