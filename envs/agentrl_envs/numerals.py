"""Numbers as people, spreadsheets and LaTeX write them."""

import re
from fractions import Fraction

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_NUMBER = re.compile(
    r"(?<![\w.])(?P<sign>-?)[$€£¥]?(?P<late_sign>-?)"
    r"(?P<digits>(?:[1-9]\d{0,2}(?:(?:,\d{3}){1,30}|(?:'\d{3}){1,30})(?!\d)|\d{1,99})(?:\.\d{1,99})?|\.\d{1,99})"
    rf"(?P<power>e[-+]?\d{{1,3}})?(?:/(?P<below>[1-9]\d{{0,30}}))?(?!\d)(?: (?P<scale>{'|'.join(_SCALES)})\b)?",
    re.IGNORECASE,
)
_SIGNS = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u2019": "'"} | {chr(0xFF01 + n): chr(0x21 + n) for n in range(94)}
)
_SPACE_IN_NUMBER = re.compile(r"(?<=\d)(?:[\u00a0\u202f\u2009]|\\,|,\\!|\{,\})(?=\d{3}\b)")
_FRACTION = re.compile(r"(\d{0,30})\\[dt]?frac\{(\d{1,30})\}\{(\d{1,30})\}")
_POWER_OF_UNIT = re.compile(r"(?<=[a-z}])\^\{?\d\}?")


def tidy(text: str) -> str:
    text = _POWER_OF_UNIT.sub("", _SPACE_IN_NUMBER.sub("", text.translate(_SIGNS))).replace("\\$", "$")
    return _FRACTION.sub(lambda found: f"{int(found[1] or 0) * int(found[3]) + int(found[2])}/{found[3]}", text)


def find(text: str) -> list[re.Match[str]]:
    """In text that has been tidied."""
    return list(_NUMBER.finditer(text))


def value(number: re.Match[str]) -> Fraction:
    size = Fraction(re.sub("[,']", "", number["digits"]) + (number["power"] or "")) / int(number["below"] or 1)
    return size * _SCALES.get((number["scale"] or "").lower(), 1) * (-1 if number["sign"] or number["late_sign"] else 1)


def with_decimal_point(text: str) -> str:
    """`1.200,5` as `1200.5`."""
    return re.sub(r"(?<=\d),(?=\d)", ".", re.sub(r"(?<=\d)[. ](?=\d{3}\b)", "", text))
