"""Units in a header or in a row of their own, and the factors that bring them to one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

_PREFIXES = {"k": 1e3, "": 1, "d": 0.1, "c": 1e-2, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12}
_BY_MASS = "g/g"
# What each unit measures, and its size.
_UNITS: dict[str, tuple[str, float]] = {
    **{
        prefix + base: (base, _PREFIXES[prefix])
        for base, prefixes in {
            "g": "kmunp",
            "l": "dcmu",
            "mol": "cmunp",
            "eq": "mu",
            "m": "kcmu",
        }.items()
        for prefix in ("", *prefixes)
    },
    **{f"{prefix}M": ("mol/l", _PREFIXES[prefix]) for prefix in "mun"},
    **dict.fromkeys(
        ("%", "pct", "percent", "wt%", "%wt", "wtpct", "mass%", "weight%"), (_BY_MASS, 1e-2)
    ),
    "‰": (_BY_MASS, 1e-3),
    "ppm": (_BY_MASS, 1e-6),
    "ppb": (_BY_MASS, 1e-9),
    "vol%": ("l/l", 1e-2),
    "mol%": ("mol/mol", 1e-2),
    "at%": ("mol/mol", 1e-2),
    "t": ("g", 1e6),
    "mcg": ("g", 1e-6),
    "100g": ("g", 100),
    "lb": ("g", 453.59237),
    "m3": ("l", 1e3),
    "dm3": ("l", 1),
    "cm3": ("l", 1e-3),
    "100ml": ("l", 0.1),
    "ha": ("m2", 1e4),
    "m2": ("m2", 1),
    "km2": ("m2", 1e6),
    "ft": ("m", 0.3048),
    **dict.fromkeys(("h", "hr", "hrs", "hours"), ("s", 3600)),
    **dict.fromkeys(("min", "mins", "minutes"), ("s", 60)),
    **dict.fromkeys(("s", "sec", "seconds"), ("s", 1)),
    **dict.fromkeys(("d", "day", "days"), ("s", 86400)),
    "kcal": ("J", 4184),
    "kj": ("J", 1e3),
    "kwh": ("J", 3.6e6),
    "mwh": ("J", 3.6e9),
    # "ppt" is parts per thousand to some and per trillion to others.
    **{unit: (unit, 1) for unit in ("ppt", "°c", "°f", "mv", "ntu", "psu", "iu", "cps", "years")},
}
_ALSO_WORDS = {"min", "sec", "ha", "m2", "m3", "mol", "eq", "day", "pg", "ng", "cl", "dl", "ml"}
_BRACKETED = re.compile(r"[(\[]([^()\[\]]+)[)\]]")
_BREAK = re.compile(r"[\s_.,-]+|(?<=\w)(?=[%‰])")


class Unit(NamedTuple):
    """A unit as it is written, what it measures, and its size."""

    text: str
    measures: str
    size: float

    @property
    def is_share(self) -> bool:
        """Whether it is a share by mass, as percent and ppm are."""
        return self.measures == _BY_MASS


def parse(text: str) -> Unit | None:
    """Return the unit that is written, as in "wt. %", "µg/L" or "mg kg-1", or None."""
    plain = unicodedata.normalize("NFKC", text).strip("()[] ").replace("\u03bc", "u")
    plain = re.sub(
        r"(?i)\s(dw|ww|dm|dry( weight| wt\.?)?|w/w|m/m)$", "", plain.replace("\u2212", "-")
    )
    plain = re.sub(r"[\s·*.]+(\w+)\^?-([13])$", lambda m: f"/{m[1]}{m[2].strip('1')}", plain)
    plain = re.sub(r"[\s._-]", "", re.sub(r"[\s_.]per[\s_.]", "/", plain))
    top, slash, bottom = plain.partition("/")
    above, below = _simple(top), _simple(bottom.lower())
    if not slash:
        return Unit(text, *above) if above else None
    if not below:
        return None
    measures, size = _simple(top.lower()) or (top, 1)
    return Unit(text, f"{measures}/{below[0]}", size / below[1])


def stated(names: list[str], row: Mapping[str, str]) -> dict[str, Unit]:
    """Return the unit of each column that has one, in its name or in the row of units."""
    found = {name: unit for name in names if (unit := _in_brackets(name))}
    bare = {name: unit for name in names if name not in found and (unit := _at_an_end(name))}
    # A last letter or word, as in part_g or Ca_min, is a unit only in the company of its kind.
    unsure = {n for n, u in bare.items() if u.text in _ALSO_WORDS or re.fullmatch(r"[a-z]", u.text)}
    sure = {unit.measures for name, unit in (found | bare).items() if name not in unsure}
    texts = Counter(unit.text for unit in bare.values())
    company = sure | {
        unit.measures for unit in bare.values() if texts[unit.text] > len(names) / 3 + 0.5
    }
    found |= {name: unit for name, unit in bare.items() if unit.measures in company}
    written = {name: row[name] for name in names if re.search(r"[\w%‰]", row.get(name, ""))}
    if any(map(parse, written.values())):
        found |= {name: parse(text) or Unit(text, text, 1) for name, text in written.items()}
    return found


def factors(units: Mapping[str, Unit]) -> dict[str, float]:
    """Return what brings each column to the largest unit of its kind, where that is not 1."""
    largest: dict[str, float] = {}
    for unit in units.values():
        largest[unit.measures] = max(unit.size, largest.get(unit.measures, 0))
    ratios = {name: float(f"{u.size / largest[u.measures]:.14g}") for name, u in units.items()}
    return {name: ratio for name, ratio in ratios.items() if ratio != 1}


def misfits(names: list[str], units: Mapping[str, Unit]) -> dict[str, str]:
    """Return the columns whose unit cannot be converted to that of most, and why."""
    kinds = Counter(units[name].measures if name in units else "" for name in names)
    if len(kinds) < 2:
        return {}
    usual = max(kinds, key=lambda kind: (kinds[kind], bool(kind)))
    example = next((units[n].text for n in names if n in units and units[n].measures == usual), "")
    others = f"others are in {example}" if usual else "others have no unit"
    return {
        name: f"in {units[name].text}, while {others}"
        if name in units
        else f"no unit, while {others}"
        for name in names
        if (units[name].measures if name in units else "") != usual
    }


def _simple(text: str) -> tuple[str, float] | None:
    """Look a unit up. Capitals are kept in short ones: Mg is an element, and mL is not."""
    if text in _UNITS:
        return _UNITS[text]
    relaxed = len(text) > 2 or text.endswith("L") or text in ("kJ", "mV", "°C", "°F")
    return _UNITS.get(text.lower()) if relaxed else None


def _in_brackets(name: str) -> Unit | None:
    return next(
        filter(None, map(parse, reversed(_BRACKETED.findall(unicodedata.normalize("NFKC", name))))),
        None,
    )


def _at_an_end(name: str) -> Unit | None:
    """Find a unit as in Sr_ppm, "Ca, mg/L", Ca_mg_L, Sr/ppm or "% sand"; "63 µm" is a name."""
    name = name.rstrip(". ")
    for gap in _BREAK.finditer(name):
        before, after = name[: gap.start()], name[gap.end() :]
        unit = parse(after) or parse(re.sub(r"^([a-zµμ]+)[_. ]?(kg|g|m?[lL]|t)$", _ratio, after))
        if unit and before and not re.search(r"(^|[\s<>(_-])[\d.]+$", before):
            return unit._replace(text=after)
    if ends := re.fullmatch(r"(%|wt%|pp[mb](?=[ _])).+|.+(?:/|(?<=[A-Z\d]))(pp[mb])", name):
        return parse(ends[1] or ends[2])
    return None


def _ratio(match: re.Match[str]) -> str:
    """Put back the slash of mg_kg or mgL, where both sides are units."""
    return f"{match[1]}/{match[2]}" if parse(match[1]) and len(match[0]) > 2 else match[0]
