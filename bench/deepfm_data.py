"""Seeded click records in the shape of Criteo's, for deepfm.py."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

Ints = npt.NDArray[np.int64]
Text = npt.NDArray[np.uint8]  # A row of characters for each record, in which 0 is padding.

MISSING = -1
INTEGERS = 13
# About the distinct values in each column of the Kaggle Criteo data.
CARDINALITIES = (
    *(1_500, 600, 10_000_000, 2_200_000, 300, 24, 12_500, 600, 3, 93_000, 5_700, 8_400_000, 3_200),
    *(27, 15_000, 5_500_000, 10, 5_700, 2_200, 4, 7_000_000, 18, 15, 290_000, 100, 140_000),
)
ZIPF_EXPONENT = 1.1
FACTORS = 4
INTERACTING = ((0, 1), (4, 7), (5, 13), (16, 21), (22, 24), (10, 17))


@dataclass(frozen=True)
class Records:
    labels: Ints
    integers: Ints  # [records, 13]
    categories: Ints  # [records, 26]: 32-bit hashes.

    def __getitem__(self, rows: slice) -> "Records":
        return Records(self.labels[rows], self.integers[rows], self.categories[rows])


def scramble(values: Ints, salt: int) -> Ints:
    """A 32-bit hash of each value."""
    mixed = (values + (salt << 32)).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(32)).astype(np.int64)


def trait(values: Ints, salt: int) -> npt.NDArray[np.float64]:
    """A number from -1 to 1 that is fixed for each value."""
    return scramble(values, salt) / 2**31 - 1


def zipf_ranks(random: np.random.Generator, cardinality: int, count: int) -> Ints:
    power = 1 - ZIPF_EXPONENT
    ranks: Ints = (
        (1 + random.random(count) * ((cardinality + 1) ** power - 1)) ** (1 / power)
    ).astype(np.int64)
    return ranks


def generate(count: int, seed: int) -> Records:
    """A click depends on every column by itself, and on six pairs of categorical columns."""
    random = np.random.default_rng(seed)
    logits = np.zeros(count)

    def with_gaps(values: Ints, share: float) -> Ints:
        return np.where(random.random(count) < share, MISSING, values)

    integers = []
    for column in range(INTEGERS):
        level = random.standard_normal(count)
        logits += 0.15 * (np.cos(2 * level) if column % 2 else level)
        values = np.exp(1 + column % 5 + (1 + column % 3 / 2) * level).astype(np.int64)
        integers.append(with_gaps(values, 0.15 * (column % 4)))
    categories = []
    for column, cardinality in enumerate(CARDINALITIES):
        hashes = scramble(zipf_ranks(random, cardinality, count), column)
        categories.append(with_gaps(hashes, 0.3 if column % 5 == 3 else 0))
        logits += 0.3 * trait(categories[-1], column)
    for first, second in INTERACTING:
        for salt in range(100, 100 + FACTORS):
            logits += 0.7 * trait(categories[first], salt) * trait(categories[second], salt)
    chances = 1 / (1 + np.exp(1.5 + logits.mean() - logits))
    labels = (random.random(count) < chances).astype(np.int64)
    return Records(labels, np.stack(integers, axis=1), np.stack(categories, axis=1))


def spell(values: Ints, base: int, least_digits: int) -> Text:
    places = base ** np.arange(max(least_digits, len(np.base_repr(values.max(), base))))[::-1]
    digits = np.frombuffer(b"0123456789abcdef", np.uint8)[values[:, None] // places % base]
    leading = (values[:, None] < places) & (places >= base**least_digits)
    text: Text = digits * ~(leading | (values[:, None] == MISSING))
    return text


def save(records: Records, path: Path) -> None:
    """Writes Criteo's TSV. The file appears only when it is whole."""
    cells = [spell(column, 10, 1) for column in (records.labels, *records.integers.T)]
    cells += [spell(column, 16, 8) for column in records.categories.T]
    tab = np.full((len(records.labels), 1), ord("\t"), np.uint8)
    text = np.hstack([part for cell in cells for part in (cell, tab)])
    text[:, -1] = ord("\n")
    partial = path.with_suffix(".partial")
    text[text != 0].tofile(partial)
    partial.replace(path)
