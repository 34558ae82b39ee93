"""What the column names of a table of boxes mean."""

import re
from typing import NamedTuple

_SPELLINGS = {
    **{f"c{k}": f"c{k} {k}c center{k} centre{k} {k}center {k}centre" for k in "xyz"},
    **{k: f"{k} t{k} pos{k} position{k} loc{k} location{k}" for k in "xyz"},
    **{f"d{k}": f"d{k} s{k} size{k} {k}size extent{k} dim{k}" for k in "xyz"},
    **{f"q{k}": f"q{k} quat{k} quaternion{k}" for k in "wxyz"},
    **{f"{k}{n}": f"{k}{n}" for k in "xyz" for n in range(9)},
    **{f"{k}{end}": f"{k}{end} {end}{k}" for k in "xyz" for end in ("min", "max")},
    "l": "l len length",
    "w": "w width",
    "h": "h height",
    "angle": "angle a r rot rotation theta θ yaw heading rz rotz rotationz orientation",
    "ry": "ry roty rotationy",
    "tilt": "roll pitch rx rotx rotationx",
    "score": "score scores conf confidence prob probability",
    "class": "class cls label category type classname categoryname classid categoryid labelid",
    "name": "name",
}
_MEANINGS = {word: meaning for meaning, words in _SPELLINGS.items() for word in words.split()}
_NOT_GEOMETRY = {"score", "class", "name"}
_UNITS = {
    **dict.fromkeys(("deg", "degree", "degrees", "°"), "degrees"),
    **dict.fromkeys(("rad", "radian", "radians"), "radians"),
    **dict.fromkeys(("px", "pixel", "pixels"), "px"),
    **dict.fromkeys(("m", "metres", "meters"), "m"),
    **{unit: unit for unit in ("mm", "cm", "km", "ft")},
}


class Form(NamedTuple):
    """One way to write a box: its columns, and its `convert` source or its shape."""

    columns: list[str]
    source: str | None = None
    tail: tuple[int, ...] | None = None


def _numbered(axes: str, count: int, first: int) -> list[str]:
    return [f"{axis}{first + n}" for n in range(count) for axis in axes]


_SOLID = [f"{centre} {size}" for centre in ("x y z", "cx cy cz") for size in ("l w h", "dx dy dz")]
_FORMS = [
    *(
        Form(f"{c} {size} angle".split())
        for c in ("x y", "cx cy")
        for size in ("w h", "l w", "dx dy")
    ),
    *(Form(f"{solid} {turn}".split()) for solid in _SOLID for turn in ("angle", "qw qx qy qz")),
    *(Form(_numbered("xy", 4, first), tail=(4, 2)) for first in (0, 1)),
    *(Form(_numbered("xyz", 8, first), tail=(8, 3)) for first in (0, 1)),
    *(Form(_numbered("xy", 2, first), "xyxy") for first in (0, 1)),
    Form(["xmin", "ymin", "xmax", "ymax"], "xyxy"),
    Form(["cx", "cy", "w", "h"], "cxcywh"),
    Form(["h", "w", "l", "x", "y", "z", "ry"], "kitti"),
]


class Header(NamedTuple):
    """The column that holds each meaning, and the units that the names give."""

    columns: dict[str, int]
    units: dict[str, str]
    repeated: list[str]
    width: int

    def form(self) -> Form:
        """Return the way of writing a box that uses every geometric column, or raise."""
        if self.repeated:
            raise ValueError(f"the header names {self.repeated[0]} twice")
        named = self.columns.keys() - _NOT_GEOMETRY
        lengths = {unit for name, unit in self.units.items() if name in named - {"angle", "ry"}}
        if len(lengths) > 1:
            raise ValueError(f"the header mixes the units {' and '.join(sorted(lengths))}")
        for form in _FORMS:
            if named == set(form.columns):
                return form
        raise ValueError(
            f"the header's {', '.join(sorted(named, key=self.columns.__getitem__))} make no box; "
            "use x, y, w, h, angle, or x, y, z, l, w, h with yaw or qw, qx, qy, qz, "
            "or x1, y1 to x4, y4, or x1, y1, z1 to x8, y8, z8, or xmin, ymin, xmax, ymax"
        )


def parse_header(cells: list[str]) -> Header | None:
    """Read a line as column names. Return None if it names too little geometry to be a header."""
    columns: dict[str, int] = {}
    units, repeated = {}, []
    for column, cell in enumerate(cells):
        words = re.findall(r"[^\W_]+|°", cell.casefold())
        unit = _UNITS.get(words.pop()) if len(words) > 1 and words[-1] in _UNITS else None
        meaning = _MEANINGS.get(re.sub("^b?box", "", "".join(words)))
        if meaning in columns and meaning not in ("class", "tilt"):
            repeated.append(repr(meaning))
        elif meaning:
            columns.setdefault(meaning, column)
            units.update({meaning: unit} if unit else {})
    if len(columns.keys() - _NOT_GEOMETRY) < 2:
        return None
    width = max(column + 1 for column, cell in enumerate(cells) if cell)
    return Header(columns, units, repeated, width)
