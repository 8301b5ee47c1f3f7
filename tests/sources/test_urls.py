"""Lists of URLs, as far as they need no request."""

import json
import traceback

import pytest

from headrace.files import paths
from headrace.sources import audio_manifest, coco, image_list, kaldi

SECRET = "hunter" + "2"
SIGNED = f"https://127.0.0.1/a.jpg?id=a%2Fb,c&headers=host;range&X-Amz-Signature={SECRET}%3D"


@pytest.mark.parametrize(
    ("folder", "name", "joined"),
    [
        ("s3://bucket/a/", "./b c%#?.jpg", "s3://bucket/a/b c%#?.jpg"),
        ("s3://bucket/a", "../../b//c", "s3://bucket/b/c"),
        ("http://host/a%20b", "c #?%é", "http://host/a%20b/c%20%23%3F%25%C3%A9"),
        ("http://host/a?token=b/c", "../d", "http://host/d?token=b/c"),
        ("zip://a::s3://bucket/b.zip", "../c", "zip://c::s3://bucket/b.zip"),
        ("/data", SIGNED, SIGNED),
        ("s3://bucket", "/data/a.jpg", "/data/a.jpg"),
    ],
)
def test_join(folder, name, joined):
    assert paths.join(folder, name) == joined


@pytest.mark.parametrize("url", [SIGNED, SIGNED.replace(".jpg", ""), f"{SIGNED}&parts=a,b"])
@pytest.mark.parametrize("form", ["{} {}", "{}\t{}", "{},{}", "{}, {}", "{};{}", '"{}",{}', "{1}\t{0}"])
def test_a_query_belongs_to_the_path(tmp_path, url, form):
    if form.startswith("{1}") and ".jpg" not in url:
        form = form.replace("{1}\t{0}", "{}|{}")  # only a suffix shows that the path comes last
    (tmp_path / "list").write_text("".join(form.format(url, label) + "\n" for label in (4, 5)))
    assert list(image_list(tmp_path / "list")) == [{"path": url, "label": 4}, {"path": url, "label": 5}]


def test_signed_urls_alone_and_under_a_header(tmp_path):
    (tmp_path / "list").write_text(f"{SIGNED}\n" * 2)
    assert list(image_list(tmp_path / "list")) == [{"path": SIGNED}] * 2
    (tmp_path / "list").write_text(f"path,label\n{SIGNED},big cat\n")
    assert image_list(tmp_path / "list")[0] == {"path": SIGNED, "label": 0, "text": "big cat"}


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (image_list, f"a.jpg 1\nb.jpg 2\nhttps://me:{SECRET * 40}@127.0.0.1/c.jpg x"),
        (image_list, f"a.jpg 1\nb.jpg 2\nc.jpg https://me:{SECRET * 40}@127.0.0.1/c"),
        (image_list, f"{SIGNED}\0 1"),
        (kaldi, f"a curl https://me:{SECRET * 40}@127.0.0.1/a.wav |"),
        (coco, json.dumps({"images": [{"url": f"https://me:{SECRET * 40}@127.0.0.1/a"}]})),
        (audio_manifest, json.dumps({"audio": "a.wav", "text": [f"https://me:{SECRET * 40}@127.0.0.1/a"]})),
    ],
    ids=range(6),
)
def test_text_that_is_cut_short_shows_no_credentials(tmp_path, source, text):
    (tmp_path / "list").write_text(text)
    with pytest.raises(ValueError, match="line") as caught:
        source(tmp_path / "list")
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + repr(caught.value)
