"""Speech manifests: lines of a path and a transcript, JSON lines, or a folder of recordings."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from headrace.io import paths
from headrace.parsing.findings import BadInput, bad_input, excerpt, line_error, refuse
from headrace.parsing.json_file import JsonReader, parse_line
from headrace.parsing.reader import read_lines
from headrace.parsing.table import AUDIO_SUFFIXES, Columns, Table
from headrace.pipeline import Pipeline
from headrace.sources.folders import Listing, find_root, folder_of, spread
from headrace.sources.labels import Classes, class_names
from headrace.sources.records import StrPath
from headrace.sources.speech import ljspeech
from headrace.sources.speech.channels import CHANNEL_HEADINGS, Channels
from headrace.sources.speech.records import SpeechRecords
from headrace.sources.speech.times import TIME_HEADINGS, Times, Unit, time_keys
from headrace.sources.splits import folder_of_split, require_one_split

# What NeMo, WeNet, PaddleSpeech and others call each field.
_KEYS = {
    "path": ("audio_filepath", "wav", "feat", "audio_path", "wav_path", "path", "audio", "file_name"),
    "text": ("text", "txt", "transcript", "transcription", "sentence", "label"),
    "id": ("key", "utt", "id"),
    "speaker": ("speaker", "utt2spk", "spk", "speaker_id"),
    "channel": ("channel", "channel_selector", "channel_id", "channel_idx", "channel_index"),
}
_HEADINGS = {
    "text": ("text|txt|transcript(ion)?s?|sentence", "wrd|words|label|文本"),
    **TIME_HEADINGS,
    **CHANNEL_HEADINGS,
    "speaker": ("(speaker|spk|client)(id)?",),
}
_CHANNEL_ADVICE = (
    "If channels count from 1, pass first_channel=1; if the field picks none, first_channel=None."
)
_CHAPTER = ".trans.txt"
_METADATA = ("metadata.csv", "metadata.jsonl")


@paths.remembering()
def audio_manifest(
    file: StrPath,
    root: StrPath | None = None,
    *,
    split: str | None = None,
    columns: Columns = None,
    times: Unit | None = None,
    first_channel: int | None = 0,
    skip_missing: bool = False,
    classes: Classes = None,
    encoding: str | None = None,
) -> Pipeline:
    """Records {"path", "text", "duration"} from `path,text` lines, JSON lines or a folder.

    A segment also has "offset". Times are seconds; a missing duration is read from the file's header.
    `split` picks one of the folders of a set that has several, such as train and test.
    `columns` names those of a table without a header.
    `times` is the unit of the manifest's starts and ends, if their names do not state it.
    `first_channel` is the manifest's number for a file's first channel, or None to ignore its channels.
    `skip_missing` passes over a folder's transcripts that have no recording.
    With `classes`, each text is one of them, and "label" is its number.
    """
    if first_channel not in (0, 1, None):
        raise ValueError(f"first_channel must be 0, 1 or None, not {first_channel!r}")
    file, names = os.fspath(file), class_names(classes, encoding=encoding)
    if split is not None:
        file = folder_of_split(file, split)
    if paths.isdir(file):
        file = next(filter(paths.isfile, (paths.join(file, name) for name in _METADATA)), file)
    if paths.isdir(file):
        require_one_split(folder := paths.abspath(file))
        return _from_folder(folder, "", skip_missing, encoding).finish(folder, names)
    if paths.basename(file).endswith(_CHAPTER):
        folder, prefix = folder_of(file), paths.basename(file).removesuffix(_CHAPTER)
        return _from_folder(folder, prefix, skip_missing, encoding).finish(folder, names)
    records = SpeechRecords(folder_of(file) if root is None else paths.abspath(root), file)
    first = JsonReader(file, encoding).peek()
    if first in ("{", "["):
        entries = _json_entries(file, encoding, first)
    elif (layout := ljspeech.layout_of(file, records.root, encoding)) and (layout.suffix or not columns):
        entries, root = ljspeech.entries(file, layout, columns, encoding), layout.folder or root
    else:
        entries = _table_entries(records, columns, encoding)
    without_text, clock, channels = [], Times(records, times), Channels(records, _CHANNEL_ADVICE)
    for number, entry in entries:
        try:
            _add(records, clock, file, number, entry)
            channels.add(None if first_channel is None else entry.get("channel"), first_channel or 0)
            without_text += [len(records) - 1] * ("text" not in entry)
        except BadInput as error:
            refuse(error)
    for index in without_text if "text" in records.texts else ():
        problem = "has no transcript, although other records have"
        refuse(bad_input(*records.place_of(index), problem).of_record(index))
    likely = [paths.join(folder_of(file), name) for name in ("clips", ljspeech.CLIPS)]
    records.root = find_root(root, file, spread(records), likely)
    clock.settle()
    channels.settle()
    return records.finish(file, names)


def _add(records: SpeechRecords, clock: Times, file: str, number: int, entry: Mapping[str, Any]) -> None:
    path = entry.get("path")
    if not isinstance(path, str) or not path:
        raise bad_input(file, number, f"names no audio file: expected one of {', '.join(_KEYS['path'])}")
    if isinstance(entry.get("text"), (list, dict)):
        raise bad_input(file, number, f"expected a transcript, but found {excerpt(repr(entry['text']), 80)}")
    texts = {name: str(entry[name]) for name in ("text", "id", "speaker") if name in entry}
    duration, offset = clock.read(number, entry)
    records.add(path, number, duration, offset, **texts)


def _table_entries(
    records: SpeechRecords, columns: Columns, encoding: str | None
) -> Iterator[tuple[int, dict[str, Any]]]:
    assert records.list_file
    table = Table(records.list_file, encoding, AUDIO_SUFFIXES, _HEADINGS, "text", columns)
    table.require_rest("transcript", "text, transcript, sentence, words or label")
    has_texts = table.columns or any(table.named(*row)["text"] for row in table.sample)
    names = {name: table.header[table.columns[name]] for name in TIME_HEADINGS if name in table.columns}
    for number, line in table.rows():
        try:
            fields = table.named(number, line)
            if "\t" in fields.get("text", "") and not table.columns:
                advice = "More need a header that names them, such as id, path and text."
                raise line_error(table.file, number, "two columns", line, advice)
            table.require_path(number, line, fields["path"], records.root, "a path and a transcript")
        except BadInput as error:
            refuse(error)
        else:
            # A tab at the end of a line is not seen, but any other separator marks an empty transcript.
            is_bare = not table.columns and table.separator in ",;|" and line == fields["path"]
            has_text = fields.get("text") or (has_texts and not is_bare)
            yield number, {**fields, "names": names} if has_text else {"path": fields["path"]}


def _json_entries(file: str, encoding: str | None, first: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, value in _json_values(file, encoding, first):
        if not isinstance(value, dict):
            refuse(line_error(file, number, "a JSON object", repr(value)))
            continue
        for part in ("input", "output"):  # PaddleSpeech's formatted manifests
            if isinstance(value.get(part), list) and value[part] and isinstance(value[part][0], dict):
                value = value[part][0] | value
        entry = {
            name: value[key]
            for name, keys in _KEYS.items()
            if (key := next((key for key in keys if value.get(key) is not None), None))
        }
        entry["names"] = names = time_keys(tuple(key for key in value if value[key] is not None))
        entry |= {name: value[key] for name, key in names.items()}
        # With one number it is seconds; with two, frames and bins.
        if isinstance(shape := value.get("feat_shape"), list) and len(shape) == 1:
            entry.setdefault("duration", shape[0])
        yield number, entry


def _json_values(file: str, encoding: str | None, first: str) -> Iterator[tuple[int, Any]]:
    if first == "[":
        document = JsonReader(file, encoding)
        yield from document.elements()
        document.require_end()
    elif next(read_lines(file, encoding))[1].removesuffix(",").endswith("}"):
        for number, line in read_lines(file, encoding):
            try:
                yield number, parse_line(file, number, line.removesuffix(","))
            except BadInput as error:
                refuse(error)
    else:
        yield from JsonReader(file, encoding).values()


def _from_folder(folder: str, prefix: str, skip_missing: bool, encoding: str | None) -> SpeechRecords:
    """Transcripts come from LibriSpeech's chapter files, or from a text file beside each recording."""
    names = [n for n in Listing(folder, (*AUDIO_SUFFIXES, ".txt", *_METADATA)).walk() if n.startswith(prefix)]
    if lists := [name for name in names if name.lower().endswith(_METADATA)]:
        raise bad_input(folder, 0, f"has manifests: pass one of {', '.join(lists[:8])}")
    sounds = {os.path.splitext(name)[0] for name in names if not name.endswith(".txt")}
    transcripts = [n for n in names if n.endswith(_CHAPTER) or (n.endswith(".txt") and n[:-4] in sounds)]
    paths.fetch_ahead(paths.join(folder, name) for name in transcripts)
    texts = {}
    for name in transcripts:
        lines = read_lines(paths.join(folder, name), encoding)
        if name.endswith(_CHAPTER):
            for _, line in lines:
                key, *words = line.split(None, 1)
                texts[paths.join(os.path.dirname(name), key)] = "".join(words)
        else:
            texts[name[:-4]] = " ".join(line for _, line in lines)
    records = SpeechRecords(folder)
    for name in names:
        if not name.lower().endswith(".txt"):
            text = texts.get(os.path.splitext(name)[0])
            if texts and text is None:
                problem = "has no transcript, although others have"
                refuse(bad_input(paths.join(folder, name), 0, problem).of_record(len(records)))
            records.add(name, 0, None, None, text=text)
    if not skip_missing and (strays := sorted(texts.keys() - sounds)):
        problem = f"{len(strays):,} transcript(s) have no recording, such as {strays[0]}"
        refuse(bad_input(folder, 0, f"{problem}. To go on without them, pass skip_missing=True."))
    return records
