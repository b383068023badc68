"""Finds the answer in a reply and compares it with the right one. A reply that hedges has no answer."""

import json
import re
import unicodedata
from collections.abc import Collection
from fractions import Fraction
from functools import lru_cache

from agentrl_envs.calls import parse_calls

_MARKS = (
    re.compile(r"####\s*(.*)"),
    re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}"),
    re.compile(r"<answer>([^<]*)</answer>"),
    re.compile(r"\banswer\**(?: is\b:?| ?[:=])\**\s*(.*)", re.IGNORECASE),
)
_NUMBER = re.compile(
    r"(?<![\w.])(?P<sign>-?)[$€£¥]?(?P<late_sign>-?)"
    r"(?P<digits>(?:[1-9]\d{0,2}(?:(?:,\d{3}){1,30}|(?:'\d{3}){1,30})(?!\d)|\d{1,99})(?:\.\d{1,99})?|\.\d{1,99})"
    r"(?P<power>e[-+]?\d{1,3})?(?:/(?P<below>[1-9]\d{0,30}))?(?!\d)",
    re.IGNORECASE,
)
_GROUP_SPACE = re.compile(r"(?<=\d)[\u00a0\u202f\u2009](?=\d{3}\b)")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_CONCLUSION = re.compile(r"=|\b(?:is|are|so|equals)\b")
_ALTERNATIVE = re.compile(r"[\s%]*(?:[,;/-]|or\b|to\b|and\b)?\s*", re.IGNORECASE)
# The last digits of a float, as a spreadsheet or a calculator leaves them.
_ROUNDING = Fraction(1, 10**12)


def marked(text: str) -> str | None:
    """What follows the last `####` or `Answer:`, or lies in the last `\\boxed{}` or `<answer>`."""
    return next((found[-1] for mark in _MARKS if (found := mark.findall(text))), None)


def is_exact(reply: str, right: str) -> bool:
    """But for letter case, spacing, and quotes or a full stop around it."""
    if calls := parse_calls(right):
        return parse_calls(reply) == calls
    if right[:1] in ("{", "["):
        try:
            return json.loads(reply) == json.loads(right)
        except (ValueError, RecursionError):
            pass
    rights = {_plain(right), _plain(right.rpartition("####")[2])} - {""}
    return _plain(reply) in rights or _plain(marked(reply) or "") in rights


def right_number(text: str) -> Fraction | None:
    """The one number in an answer's cell, or after its mark."""
    if text.isdecimal() and len(text) < 100:
        return Fraction(int(text))
    numbers = _numbers(marked(text) or text)
    return _value(numbers[0]) if len(numbers) == 1 else None


def number_in(reply: str) -> Fraction | None:
    """The marked number, or else the one that the last sentence with numbers arrives at."""
    if (text := marked(reply)) is not None and (numbers := _numbers(_SENTENCE_END.split(text)[0])):
        if len(numbers) > 1:
            between = numbers[0].string[numbers[0].end() : numbers[1].start()]
            if re.fullmatch(r"\s*[-+*/x\u00d7]\s*", between) and "=" in text:
                return number_in(text.rpartition("=")[2])
            if _ALTERNATIVE.fullmatch(between):
                return None
        return _value(numbers[0])
    sentences = [sentence for sentence in _SENTENCE_END.split(reply) if re.search(r"\d", sentence)]
    if not sentences or sentences[-1].endswith("?") or (len(sentences) > 1 and not re.search("[^\\W\\d]|=", reply)):
        return None
    for text in (sentences[-1], _CONCLUSION.split(sentences[-1])[-1]):
        if len(values := set(map(_value, _numbers(text)))) == 1:
            return values.pop()
    return None


def is_number(reply: str, right: str, tolerance: float = 0) -> bool:
    given, wanted = number_in(reply), right_number(right)
    if given is None or wanted is None:
        return False
    whole = given.denominator == wanted.denominator == 1
    return abs(given - wanted) <= max(Fraction(str(tolerance)), 0 if whole else abs(wanted) * _ROUNDING)


def is_choice(reply: str, right: str, choices: Collection[str]) -> bool:
    """Whether the reply names the right one of `choices`, and no other."""
    text = marked(reply) or reply
    if _plain(text).strip("()") == _plain(right):
        return True
    # In "B) Vitamin A", only the label is a choice.
    labels = set(re.findall(r"(?<!\w)([A-Z])(?:\)|[.:](?=\s+\S))", text))
    if len(labels) == 1 and re.match(r"\s*\(?[A-Z][).:]", text) and not re.search(r"\bor\b", text):
        return labels == {right.upper()}
    named = list(_naming(tuple(choices)).finditer(text))
    hedged = any(found["denied"] or found["other"] for found in named)
    return not hedged and {_plain(found["choice"]) for found in named} == {_plain(right)}


@lru_cache(maxsize=16)
def _naming(choices: tuple[str, ...]) -> re.Pattern[str]:
    # A lone letter must be a capital, or every "a" would be a choice.
    spellings = (
        re.escape(choice.upper()) if len(choice) == 1 else f"(?i:{re.escape(choice)})"
        for choice in sorted(choices, key=len, reverse=True)
    )
    return re.compile(
        rf"(?P<denied>(?i:\b(?:not|or) ))??(?<!\w)(?P<choice>{'|'.join(spellings)})(?!\w)(?P<other> or )?"
    )


def _plain(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'").split())
    return re.sub(r"""^(["'`]|\*\*)(.+)\1$""", r"\2", text.removesuffix(".")).removesuffix(".") or text


def _numbers(text: str) -> list[re.Match[str]]:
    text = re.sub(r"\\d?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", _GROUP_SPACE.sub("", text))
    return list(_NUMBER.finditer(text.replace("\u2212", "-").replace("\u2019", "'").replace("{,}", ",")))


def _value(number: re.Match[str]) -> Fraction:
    value = Fraction(re.sub("[,']", "", number["digits"]) + (number["power"] or "")) / int(number["below"] or 1)
    return -value if number["sign"] or number["late_sign"] else value
