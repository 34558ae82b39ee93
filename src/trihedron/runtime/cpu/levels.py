"""Levels of instruction set: what to compile for when the processor itself is not at hand.

A virtual machine may hide some of a processor's instructions, so its name alone would not do. The
x86-64 levels are those of the System V psABI. A processor runs the code of a level only if it has
each of that level's features.
"""

import re
import sys

from .target import Processor, processor

_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_V2 = "+cx16,+sahf,+popcnt,+sse3,+ssse3,+sse4.1,+sse4.2"
_V3 = f"{_V2},+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
_V4 = f"{_V3},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"

LEVELS = {
    "x86-64-v4": Processor(_X86, "x86-64-v4", _V4),
    "x86-64-v3": Processor(_X86, "x86-64-v3", _V3),
    "x86-64-v2": Processor(_X86, "x86-64-v2", _V2),
    "armv8.1-a": Processor(_ARM, "generic", "+neon,+lse"),
    "armv8-a": Processor(_ARM, "generic", "+neon"),
}
"""For Linux, and for each architecture the fastest first."""
_PROCESSORS = {
    "x86-64-v4": "skylake-avx512|(cascade|cooper|ice|tiger|rocket)lake.*|.*rapids|znver[45]",
    "x86-64-v3": "haswell|broadwell|(sky|alder|raptor|meteor|arrow|lunar)lake|znver[123]",
    "x86-64-v2": "nehalem|westmere|(sandy|ivy)bridge|(silver|gold|tre)mont.*",
    "armv8.1-a": "cortex-a(55|7[5-8].*)|carmel|neoverse-.*|grace",
    "armv8-a": "cortex-a(35|53|57|72|73)",
}


def level_named(name: str) -> Processor:
    """Return a level by its own name, or by LLVM's name for a processor that has it."""
    for level, processors in _PROCESSORS.items():
        if name.lower() == level or re.fullmatch(processors, name.lower()):
            return LEVELS[level]
    raise ValueError(
        f"unknown CPU {name!r}: name one as LLVM does, such as znver4 or cortex-a78, "
        f"or give its level: {', '.join(LEVELS)}"
    )


def runnable() -> list[Processor]:
    """Return this processor, and then the levels whose code gives the same results on it."""
    own = processor()
    features = set(own.features.split(","))
    levels = [
        level
        for level in LEVELS.values()
        if sys.platform == "linux"
        and level.triple.partition("-")[0] == own.triple.partition("-")[0]
        and features.issuperset(level.features.split(","))
        and ("+fma" in level.features) == ("+fma" in features)
    ]
    return [own, *levels]
