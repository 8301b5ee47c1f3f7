"""XML with line numbers. A file that declares an entity is refused, so none is ever resolved."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from xml.parsers import expat

from headrace.io import paths
from headrace.parsing.findings import bad_input
from headrace.parsing.reader import BLANKS, read_text, require_known

DEEPEST = 100
# A declaration that can be read as ASCII is in no other UTF than UTF-8, whatever it says.
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf|unicode)([\w.-]+)""", re.IGNORECASE)


@dataclass(slots=True)
class Element:
    tag: str
    line: int
    text: str = ""
    children: list[Element] = field(default_factory=list)

    def find(self, tag: str) -> Element | None:
        return next((child for child in self.children if child.tag == tag), None)

    def text_of(self, tag: str) -> str:
        child = self.find(tag)
        return child.text.strip(BLANKS) if child else ""


def read_xml(file: str, encoding: str | None = None) -> Element:
    """The root element. Tags are in lower case, and lose any prefix."""
    text = read_text(file, encoding or _declared_encoding(file))
    body = text.lstrip(BLANKS)
    lines_before = text.count("\n", 0, len(text) - len(body))
    parser, open_elements = expat.ParserCreate(), [Element("", 0)]

    def start(tag: str, attributes: object) -> None:
        element = Element(tag.rpartition(":")[2].lower(), lines_before + parser.CurrentLineNumber)
        if len(open_elements) > DEEPEST:
            raise bad_input(file, element.line, f"elements are nested past the limit of {DEEPEST}")
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def characters(data: str) -> None:
        open_elements[-1].text += data

    def entity(name: str, *_: object) -> None:
        line = lines_before + parser.CurrentLineNumber
        raise bad_input(
            file, line, f"uses the entity {name!r}, and entities are never resolved. Write it out."
        )

    parser.buffer_text = True
    parser.StartElementHandler, parser.CharacterDataHandler = start, characters
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.EntityDeclHandler = parser.SkippedEntityHandler = entity
    try:
        parser.Parse(body.rstrip(BLANKS), True)
    except expat.ExpatError as error:
        problem = f"is no well-formed XML: {expat.ErrorString(error.code)} in column {error.offset + 1}"
        raise bad_input(file, lines_before + error.lineno, problem if body else "is empty") from None
    return open_elements[0].children[0]


def _declared_encoding(file: str) -> str | None:
    with paths.open_binary(file) as raw:
        if not (declared := _DECLARED.match(raw.read(1024))):
            return None
    try:
        require_known(name := declared[1].decode())
    except ValueError:
        problem = f"declares the unknown encoding {name!r}. Pass its encoding=, such as 'gbk' or 'cp1252'."
        raise bad_input(file, 1, problem) from None
    return name
