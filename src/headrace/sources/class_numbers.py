"""The numbers of labels that are met one at a time, so that only given classes can number names."""

from __future__ import annotations

from headrace.parsing.findings import excerpt
from headrace.parsing.numbers import as_integer


class ClassNumbers:
    def __init__(self, classes: tuple[str, ...]) -> None:
        self.classes = classes
        self._numbers = {name: number for number, name in enumerate(classes)}
        # Then a number is a class's place, as it is in a list of images.
        self._are_numbers = all(as_integer(name) is not None for name in classes)

    def named(self, name: str) -> int | None:
        return self._numbers.get(name)

    def of(self, label: str) -> int:
        """A class's name, or else its number."""
        if label in self._numbers and not self._are_numbers:
            return self._numbers[label]
        number = int(label) if label.isascii() and label.isdigit() and len(label) < 19 else as_integer(label)
        if number is not None and (not self.classes or 0 <= number < len(self.classes)):
            return number
        if not self.classes:
            raise ValueError(
                f"the label {excerpt(label, 40)!r} is no integer. To number names, pass classes=."
            )
        some = ", ".join(self.classes[:8]) + ", ..." * (len(self.classes) > 8)
        raise ValueError(f"{excerpt(label, 40)!r} is none of the {len(self.classes)} classes= ({some})")
