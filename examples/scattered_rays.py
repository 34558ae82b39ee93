"""Cast rays in chunks on a Dask cluster, against a scene that each worker gets once.

python examples/scattered_rays.py [SCHEDULER]
"""

import sys

import numpy as np
from distributed import Client

from trihedron import rays

from ambient_occlusion import crates

CHUNKS, RAYS = 16, 250_000


def shaded_share(scene, seed):
    """Return the share of random rays from the floor that a crate stops."""
    rng = np.random.default_rng(seed)
    origins = rng.uniform([-5, -5, 1e-3], [5, 5, 1e-3], (RAYS, 3))
    directions = rng.normal(size=(RAYS, 3))
    directions[:, 2] = abs(directions[:, 2])
    return float(scene.occluded(origins, directions).mean())


if __name__ == "__main__":
    cube, poses = crates()
    scene = rays.Scene(cube, world_from_instance=poses)  # with device="cuda", workers use theirs
    cluster = (
        {"address": sys.argv[1]} if sys.argv[1:] else {"n_workers": 2, "dashboard_address": None}
    )
    with Client(**cluster) as client:
        shared = client.scatter(scene, broadcast=True)
        shares = client.gather(
            [client.submit(shaded_share, shared, seed) for seed in range(CHUNKS)]
        )
    print(f"{np.mean(shares):.1%} of {CHUNKS * RAYS:,} rays were stopped")
