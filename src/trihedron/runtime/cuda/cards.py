"""The compute capabilities of GPUs, by the names that people know them by."""

import re

from .target import Capability

_CARDS = {
    "v100|titanv": (7, 0),
    "(agx)?xavier(nx)?": (7, 2),
    "t4|rtx20[6-8]0(ti|super)?|gtx16[56]0(ti|super)?": (7, 5),
    "a[18]00|a30": (8, 0),
    "a10g?|a40|rtxa[2456]000|rtx30[5-9]0(ti)?": (8, 6),
    "(agx)?orin(nx|nano)?": (8, 7),
    "l4|l40s?|rtx40[5-9]0(ti|super)?": (8, 9),
    "g?h[128]00": (9, 0),
    "g?b200": (10, 0),
    "rtx50[5-9]0(ti)?": (12, 0),
}


def capability_named(name: str) -> Capability:
    """Return the capability for a name such as "sm_86", "8.6" or "RTX 3090"."""
    plain = re.sub(r"nvidia|geforce|tesla|jetson|[\s_-]", "", name.lower())
    if (found := re.fullmatch(r"(?:sm)?([6-9]|1\d)\.?(\d)", plain)) is not None:
        return int(found[1]), int(found[2])
    for pattern, capability in _CARDS.items():
        if re.fullmatch(pattern, plain):
            return capability
    raise ValueError(
        f"unknown GPU {name!r}: give its compute capability, such as 8.6, which "
        "`nvidia-smi --query-gpu=compute_cap --format=csv` prints"
    )
