"""Compiled kernels on disk: one checksummed file for each, replaced atomically."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

_DIGEST_BYTES = hashlib.sha256().digest_size
_FRONT_END = ("binding", "lang", "parameters")
_NOT_COMPILERS = ("cards", "driver", "levels", "program", "radix_sort", "streams", "thread_pool")
"""Kernels and host code. A kernel's own source is part of its identity."""


def directory() -> Path:
    """Return the cache's folder, which may not exist yet."""
    chosen = os.environ.get("TRIHEDRON_CACHE")
    return Path(chosen) if chosen else user_cache_path("trihedron", appauthor=False)


def entries() -> list[Path]:
    """Return the files of the cached kernels."""
    return list(directory().glob("*.kernel"))


def is_writable() -> bool:
    """Return whether new kernels can be kept."""
    try:
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=directory()):
            return True
    except OSError:
        return False


class Entry:
    """The file for the machine code that `identity` names."""

    def __init__(self, name: str, target: str, identity: Iterable[object]) -> None:
        self._key = hashlib.sha256(repr([_runtime_digest(target), *identity]).encode()).digest()
        self._path = directory() / f"{name}-{self._key.hex()[:32]}.kernel"

    def read(self) -> bytes | None:
        """Return the code, or None if no sound copy is stored."""
        with contextlib.suppress(OSError):
            stored = self._path.read_bytes()
            checksum, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if checksum == hashlib.sha256(self._key + code).digest():
                return code
        return None

    def keep(self, code: bytes) -> bytes:
        """Store some code, and return it. Processes that start together each store the same.

        Where the folder cannot be written, the code lasts only as long as the process.
        """
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
                draft = Path(folder, "draft")
                draft.write_bytes(hashlib.sha256(self._key + code).digest() + code)
                draft.replace(self._path)
        return code


@cache
def _runtime_digest(target: str) -> str:
    """Hash the part of the runtime's source that decides how a target's kernels are compiled."""
    runtime = Path(__file__).parent
    own = {path for path in (runtime / target).glob("*.py") if path.stem not in _NOT_COMPILERS}
    sources = sorted([*own, *(runtime / f"{name}.py" for name in _FRONT_END)])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
