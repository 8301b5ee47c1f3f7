"""The docs' examples, and the files that they name."""

import re

import soundfile
from support import ROOT, pack, photo, save, tone

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# tests/cluster runs these.
NEED_SERVERS = "ray.md", "scaling.md", "shards.md", "storage.md"


def python_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


def lay_out(folder, page):
    """The page's blocks become page.py."""
    names = [f"{('cat', 'dog')[i % 2]}/{i}.jpg" for i in range(70)]
    for i, name in enumerate(names):
        save(folder / "images" / name, photo(240, 260, i))
    (folder / "images/train.list").write_text("".join(f"{name}\t{i % 2}\n" for i, name in enumerate(names)))
    (folder / "images/boxes.list").write_text("".join(f"{name}\t1\t30,40,200,210\n" for name in names))
    for shard in range(4):
        samples = [
            ((name, (folder / "images" / name).read_bytes()), (name[:-3] + "cls", b"1")) for name in names
        ]
        pack(folder / f"shards/{shard:02}.tar", [file for sample in samples[shard::4] for file in sample])
    if "sources.parquet(" in page.read_text():
        from parquet_files import write_photos

        (folder / "data").mkdir()
        for number in range(2):
            write_photos(folder / f"data/train-{number}.parquet", 35)
    (folder / "speech").mkdir()
    soundfile.write(folder / "speech/a.wav", tone(1), 16000)
    (folder / "speech/train.csv").write_text("a.wav,a tone\n" * 3)
    (folder / "page.py").write_text(python_in(page))
