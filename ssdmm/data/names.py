"""Names of columns: what they suggest, and how they are compared and listed."""

import csv
import io
import re
import shlex
import unicodedata
from collections.abc import Iterable, Sequence

_NUMBERED = r" ?(u?id|identifier|no\.?|nr|num|number|code|name|key|#)"
_PATIENT = r"patient|subject|subj|participant|proband|respondent|volunteer|paciente|paziente"
_CREATURE = r"person|individual|indiv|ind|donor|case|child|infant|animal|mouse|host|user|pat|pt"

PATIENT = re.compile(
    rf"((host|study|anon|anonymi[sz]ed) )?({_PATIENT})(en)?({_NUMBERED})?|({_CREATURE}){_NUMBERED}"
    rf"|id ?({_PATIENT}|{_CREATURE})|mrn|pid|usubjid"
)
CREATURE = re.compile(_CREATURE)
# No part is called by one of these names.
IDENTIFIER = re.compile(
    rf".+ (id|identifier|no\.?|nr)|id .+|no\.|#|unnamed: \d+|{PATIENT.pattern}"
    rf"|(sample|site|station|specimen|record|row|lab|core|plot){_NUMBERED}"
)
# A part might be: Idaho, hours spent on code, a refractive index.
PERHAPS_IDENTIFIER = re.compile(
    r"id|sample|site|station|specimen|plot|core|case|record|row|obs|barcode|person|individual|donor"
    r"|animal|household|quadrat|transect|cage|tube|vial|serial|zip|postcode|accession"
    r"|(.+ )?(code|index|idx|key|nr|num|number|name)"
)
CATEGORY = re.compile(
    r"(.+ )?(label|class|category|cluster|target|type|group|batch|fold|split|replicate|rep|run"
    r"|plate|block|visit|treatment|condition|stage|grade|status|zone|region|cohort|outcome)"
)
PLACE_OR_TIME = re.compile(
    r".*\b(site|station|location|hospital|cent(er|re)|country|region|zip|post|postal|batch|run"
    r"|plate|well|lane|class|label|type|date|time|timepoint|day|week|month|year|visit|age|icd"
    r"|diagnosis|treatment|scanner|licen[cs]e)\b.*"
)
TOTAL = re.compile(
    r"(row |grand |sub ?)?(totals?|tot|sum|summe|somme|suma|gesamt)( reads| counts?)?"
)
TAXA = re.compile(r"(z?otu|asv|feature) ?id|z?otu|asv|clade name|consensus lineage")
# These are found inside a longer word, too.
CONDITION_STEMS = re.compile(r"depth|elevation|altitude|latitude|longitude|temperature|salinity")
CONDITIONS = frozenset(
    """
    depth elevation elev altitude lat latitude lon lng longitude easting northing utm xcoo ycoo
    coord coordinate distance dist slope aspect area length height width thickness diameter size
    weight mass volume density porosity bmi age sex gender dose score ratio rate price income
    population ph eh ec temp temperature salinity conductivity turbidity humidity pressure rainfall
    precipitation discharge flow speed year years yr month week day days date time timestamp
    timepoint duration tds tiefe temperatur alter profondeur profundidad temperatura edad
    """.split()  # noqa: SIM905
)


def words(name: str) -> str:
    """Return a name as lower-case words, without what it has in brackets at its end."""
    name = re.sub(r"^[*#](?=\w)|(?<=\S) ?[(\[].*[)\]]$", "", name)
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z])|[_\s-]+|\.(?=\w)", " ", name).strip().casefold()


def says(pattern: re.Pattern[str], name: str) -> bool:
    """Tell whether a name, however it is spelled, is of a kind."""
    return pattern.fullmatch(words(name)) is not None


def is_identifier(name: str) -> bool:
    """Tell whether a column's name suggests that it identifies rows, people or places."""
    return says(IDENTIFIER, name) or says(PERHAPS_IDENTIFIER, name)


def fold(name: str) -> str:
    """Return a name without the differences of letter case and spacing."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def split_names(names: Sequence[str] | str | None) -> list[str]:
    """Return the names in a list, or in "A,B", where double quotes protect a comma."""
    if not isinstance(names, str):
        return [] if names is None else [str(name) for name in names]
    fields = next(csv.reader([" ".join(names.splitlines())], skipinitialspace=True), [])
    return [name.strip() for name in fields if name.strip()]


def option(name: str, values: Iterable[str], listed: bool = True) -> str:
    """Return an option with these names as its value, quoted to be pasted into a shell."""
    if not listed:
        return f"--{name} {shlex.quote(''.join(values))}"
    csv.writer(line := io.StringIO(), lineterminator="").writerow(values)
    return f"--{name} {shlex.quote(line.getvalue())}"
