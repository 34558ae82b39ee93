"""Argument checks that the drop-in functions share."""

from ..runtime.arrays import Array


def require_shape(pattern: str, **arrays: Array) -> None:
    """Raise unless each array has a shape like `"N, 8, 3"` or `"..., N, 4"`. Letters match all."""
    wanted = pattern.removeprefix("..., ").split(", ")
    for name, array in arrays.items():
        shape = tuple(array.shape)
        last = shape[-len(wanted) :] if pattern.startswith("...") else shape
        if len(last) != len(wanted) or any(
            size.isdigit() and int(size) != extent
            for size, extent in zip(wanted, last, strict=True)
        ):
            raise ValueError(f"{name} must have shape ({pattern}), got {shape}")
