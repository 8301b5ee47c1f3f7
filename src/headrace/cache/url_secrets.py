"""Keeps the passwords and signatures of URLs out of a cache, and puts them back into what is read from it.

A string that holds one is stored as `["text", before, name, after, ...]`. The name says where in the record,
or in what the maps refer to, the secret is found again.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

# A password may hold a slash, but a port is no password.
# A Path has only one slash after its scheme.
_USER = re.compile(
    r"(?:(?<=[a-zA-Z][a-zA-Z0-9]://)|(?<=[a-zA-Z][a-zA-Z0-9]:/))"
    r"(?:[^\0- /?#]+|[\w.%-]*:(?!\d+[/?])(?:(?:(?!://)[^\0- @])+|[^\0-\x1f/@]+))@"
)
# A query or a fragment, after a URL or after a file's name that was cut from one.
_QUERY = re.compile(r"(://[^\0-\x1f?#]*|\.\w{2,5})([?#](?:(?!::)[^\s\"'<>])+)")
_SECRET_NAME = re.compile("sig|token|key|secret|pass|pwd|auth|credential|hmac|jwt|session", re.IGNORECASE)
_MAY_HOLD_SECRET = re.compile(r":/|[?#][^?#=]*=").search
_OPAQUE = re.compile(r"[\w%+=~.-]{24,}")
# The parameter that marks a presigned URL, and all that change when it is signed again.
_SIGNATURES = {
    "x-amz-signature": re.compile("x-amz-(algorithm|credential|date|expires|security-token|sign.*)"),
    "x-goog-signature": re.compile("x-goog-(algorithm|credential|date|expires|sign.*)"),
    "signature": re.compile("signature|expires|policy|key-pair-id|.*access(key)?id|.*security-token"),
    "sig": re.compile("sig|s[teprv]|spr|srt|ss|sip|si|sk(oid|tid|[tesv])"),
}
# A shorter value may stand in other text by chance.
_DISTINCT = 8


class HoldsSecret(Exception):
    """It could not be put back, so what holds it cannot be stored."""


class Secrets:
    """Those of one record's URLs, and of the URLs that its maps refer to."""

    def __init__(self, of_maps: dict[str, str], names: dict[str, str], urls: Sequence[str] = ()) -> None:
        self._of_maps, self._names = of_maps, names
        self.are_there = bool(of_maps)
        self._own: dict[str, str] = {}
        self._passwords: list[str] = []
        for number, text in enumerate(urls):
            for place, user in enumerate(_USER.findall(text)):
                self._own[f"{number}@{place}"] = user
                self._passwords.append(user[:-1].split(":", 1)[-1])
            for place, (_, query) in enumerate(_QUERY.findall(text)):
                self._own[f"{number}?{place}"] = query
                for name, value in _parameters(query):
                    if len(value) >= _DISTINCT and _is_secret(name, value):
                        self._own[f"{number}?{place}={name}"] = value
        # A password that is also a word of the URL's path shows anyway.
        public = _USER.sub("", " ".join(urls))
        self._passwords = [word for word in self._passwords if word and word not in public]

    @classmethod
    def of_maps(cls, urls: Iterable[str]) -> Secrets:
        pieces: dict[str, str] = {}
        for url in urls:
            for piece in _pieces_of(url):
                public = _USER.sub("", url).partition("?")[0]
                pieces.setdefault(
                    piece[0] + public if piece[0] in "?#" else "".join(public.split("/")[2:3]), piece
                )
        return cls(pieces, {piece: name for name, piece in pieces.items()})

    def with_record(self, urls: list[str]) -> Secrets:
        return Secrets(self._of_maps, self._names, urls)

    def hide(self, text: str) -> Any:
        if not self._own and not _MAY_HOLD_SECRET(text):
            return text
        names = {piece: self._names.get(piece) for piece in _pieces_of(text)}
        names |= {piece: name for name, piece in self._own.items() if piece in text}
        pieces = sorted((piece for piece, name in names.items() if name), key=len, reverse=True)
        parts = re.split(f"({'|'.join(map(re.escape, pieces))})", text) if pieces else [text]
        self.refuse_in(["".join(parts[::2])])
        parts[1::2] = [names[piece] or "" for piece in parts[1::2]]
        return ["text", *parts] if pieces else text

    def reveal(self, hidden: Any) -> str:
        """Raises KeyError if a secret is not to be had any more."""
        if type(hidden) is str:
            return hidden
        parts = hidden[1:]
        parts[1::2] = [self._own.get(name) or self._of_maps[name] for name in parts[1::2]]
        return "".join(parts)

    def refuse_in(self, values: Iterable[str | bytes]) -> None:
        for value in values:
            text = value if isinstance(value, str) else value.decode("latin-1")
            if (
                holds_secret(text)
                or any(piece in text for piece in self._own.values() if len(piece) >= _DISTINCT)
                or any(word in text if len(word) >= _DISTINCT else word == text for word in self._passwords)
            ):
                raise HoldsSecret


NO_SECRETS = Secrets({}, {})


def holds_secret(text: str) -> bool:
    """Whether a URL in it has a user, or a query that looks like a credential."""
    return bool(_pieces_of(text))


def unsigned(record: Any) -> Any:
    """The same record whichever password or signature its URLs have."""
    kind = type(record)
    if kind is dict:
        return {key: unsigned(value) for key, value in record.items()}
    if kind in (list, tuple):
        return kind(map(unsigned, record))
    if kind is not str or "://" not in record:
        return record
    text = _USER.sub(lambda found: found[0].partition(":")[0], record)
    return _QUERY.sub(lambda found: found[1] + _without_signature(found[2]), text)


def _without_signature(query: str) -> str:
    parameters = _parameters(query)
    names = {name.lower() for name, _ in parameters}
    if not (signing := next((_SIGNATURES[name] for name in _SIGNATURES if name in names), None)):
        return query
    return query[0] + "&".join(
        f"{name}={value}" for name, value in parameters if not signing.fullmatch(name.lower())
    )


def _pieces_of(text: str) -> list[str]:
    if not _MAY_HOLD_SECRET(text):
        return []
    queries = (found[2] for found in _QUERY.finditer(text))
    return _USER.findall(text) + [q for q in queries if any(_is_secret(*pair) for pair in _parameters(q))]


def _parameters(query: str) -> list[tuple[str, str]]:
    return [part.partition("=")[::2] for part in query[1:].split("&")]


def _is_secret(name: str, value: str) -> bool:
    return bool((value and _SECRET_NAME.search(name)) or _OPAQUE.fullmatch(value or name))
