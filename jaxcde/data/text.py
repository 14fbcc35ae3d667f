"""Text that was not meant as categories, as files often hold it."""

import collections
import re
from collections.abc import Iterable
from typing import Any

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
DATE = re.compile(r"\s*(\d{1,4}[-/. ](\d{1,2}|[^\W\d]{3,9})[-/. ]\d{2,4}|\w{3,9} \d\d?, \d{4})\b.*")
NUMBER = re.compile(r"\s*[-+−(]?[$€£¥]?[-.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%$€£)]?\s*")
PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
FEW_LEVELS = 12  # So few lose little as a category, and often are one: 1, 2, 3, "4+".
SHORTEST_CODE = 5  # Digits. Text of one such length is a postcode or an identifier.


def are_dates(labels: Iterable[Any]) -> bool:
    return all(isinstance(label, str) and ISO_DATE.fullmatch(label) for label in labels)


def check_category(counts: collections.Counter, where: str) -> None:
    """Refuse what is mostly numbers or dates."""
    texts, rows = {label: str(label) for label in counts}, counts.total()
    lengths = {len(text) if text.isdigit() else 0 for text in texts.values()}
    if len(lengths) == 1 and lengths.pop() >= SHORTEST_CODE:
        return
    for what, like, clean in (("dates", DATE, ISO_DATE), ("numbers", NUMBER, PLAIN_NUMBER)):
        alike = [label for label, text in texts.items() if like.fullmatch(text)]
        if len(alike) > min(FEW_LEVELS, rows / 2) and sum(map(counts.get, alike)) > rows / 2:  # type: ignore[arg-type]
            cell = next((text for text in texts.values() if not clean.fullmatch(text)), alike[0])
            raise ValueError(
                f"{where} seems to hold {what}, but as text, such as {cell!r}. Convert it to "
                f"{what}, or if it is a category declare it 'unordered' in `kinds` or `y_kind`."
            )


def check_spelling(labels: Iterable[Any], where: str) -> None:
    spellings = collections.defaultdict(list)
    for label in labels:
        if isinstance(label, str):
            spellings[" ".join(label.casefold().split())].append(label)
    if alike := next((each for each in spellings.values() if len(each) > 1), None):
        raise ValueError(
            f"{where} has the levels {alike}, which differ only in case or spaces. Spell them "
            "alike, or if they do differ declare it 'unordered' in `kinds` or `y_kind`."
        )
