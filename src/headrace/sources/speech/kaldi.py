"""A Kaldi data folder: wav.scp, and the other tables that are there."""

from __future__ import annotations

import os
import re

from headrace.io import paths
from headrace.parsing.findings import BadInput, bad_input, excerpt, line_error, refuse
from headrace.parsing.numbers import as_number
from headrace.parsing.reader import read_lines
from headrace.pipeline import Pipeline
from headrace.sources.folders import find_root, spread
from headrace.sources.labels import Classes, class_names
from headrace.sources.records import StrPath
from headrace.sources.speech.channels import Channels, channel_named
from headrace.sources.speech.records import SpeechRecords

# The line and the value for each key.
Entries = dict[str, tuple[int, str]]

_CONVERT = (
    "Check what it does, run it once yourself with its output sent to a .wav file, and list that file. "
    "FLAC, MP3, Opus and uncompressed SPHERE need no command: list their paths, and any channel as the "
    "fifth field of segments."
)
_SIDES = "reco2file_and_channel"


@paths.remembering()
def kaldi(
    folder: StrPath, root: StrPath | None = None, *, classes: Classes = None, encoding: str | None = None
) -> Pipeline:
    """Records {"path", "id", "text", "duration"}, with "offset", "channel" and "speaker" where given.

    With `classes`, each text is one of them, and "label" is its number.
    """
    folder = os.fspath(folder)
    scp = folder if not paths.isdir(folder) and paths.isfile(folder) else paths.join(folder, "wav.scp")
    recordings = _entries(scp, encoding)
    for number, value in recordings.values():
        if value.endswith("|") or value == "-":
            raise bad_input(
                scp, number, f"{excerpt(value, 200)!r} is a shell pipe, which is never run. {_CONVERT}"
            )
        if re.search(r"\.ark:\d+$", value):
            raise bad_input(
                scp, number, f"{excerpt(value, 200)!r} is inside an archive. Unpack it with wav-copy."
            )
    files = {
        name: paths.join(paths.dirname(scp), name)
        for name in ("segments", "text", "utt2dur", "utt2spk", _SIDES)
    }
    paths.fetch_ahead(files.values())
    tables = {name: _entries(file, encoding) for name, file in files.items() if paths.isfile(file)}
    listed = files["segments"] if "segments" in tables else scp
    utterances, records = tables.get("segments", recordings), SpeechRecords("", listed)
    channels = Channels(records, "Kaldi counts channels from 0.")
    sides = {key: "".join(value.split()[-1:]) for key, (_, value) in tables.get(_SIDES, {}).items()}
    first_side = int("0" not in sides.values())  # NIST's scoring files count from 1
    for key, (number, value) in utterances.items():
        try:
            if "text" in tables and key not in tables["text"]:
                raise bad_input(listed, number, f"{files['text']} has no transcript for {key!r}")
            text, speaker, stated = (
                tables.get(n, {}).get(key, (0, None))[1] for n in ("text", "utt2spk", "utt2dur")
            )
            if "segments" in tables:
                recording, offset, duration, channel = _segment(listed, number, value, recordings)
            else:
                recording, offset, duration, channel = key, None, as_number(stated or ""), None
            if not (path := recordings[recording][1]):
                raise line_error(listed, number, "an id and a path", key)
        except BadInput as error:
            refuse(error)
        else:
            records.add(path.strip("\"'"), number, duration, offset, id=key, text=text, speaker=speaker)
            channels.add(channel or sides.get(recording), 0 if channel else first_side)
    for key, (number, _) in tables.get("text", {}).items():
        if key not in utterances:
            refuse(bad_input(files["text"], number, f"{listed} has no utterance {key!r}"))
    records.root = find_root(root, scp, spread(records))
    channels.settle()
    return records.finish(listed, class_names(classes, encoding=encoding))


def _entries(file: str, encoding: str | None) -> Entries:
    entries: Entries = {}
    for number, line in read_lines(file, encoding):
        key, *value = line.split(None, 1)
        if key in entries:
            refuse(bad_input(file, number, f"{key!r} is already on line {entries[key][0]}"))
        elif key != "#":
            entries[key] = number, "".join(value)
    return entries


def _segment(
    file: str, number: int, value: str, recordings: Entries
) -> tuple[str, float, float | None, str | None]:
    fields = value.split()
    start, end = map(as_number, fields[1:3]) if len(fields) in (3, 4) else (None, None)
    if start is None or end is None or start < 0 or (end <= start and end != -1):
        raise line_error(file, number, "a recording's id, a start and a later end", value)
    channel = fields[3] if len(fields) == 4 else None
    if channel and channel_named(channel, 0) is None:
        raise line_error(file, number, "a channel after the end, such as 0, 1, A or B", value)
    if fields[0] not in recordings:
        raise bad_input(file, number, f"wav.scp has no recording {fields[0]!r}")
    return fields[0], start, None if end == -1 else end - start, channel
