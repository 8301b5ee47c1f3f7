"""Lists of URLs, as far as they need no request."""

import json
import time
import traceback

import pytest

from headrace.core.errors import path_hint, printable, without_credentials
from headrace.io import paths
from headrace.io.urls import has_secret
from headrace.sources import audio_manifest, coco, image_list, kaldi, mask_list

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


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("(http://h/a?name=UTF-8''a(1).jpg&sig=SECRET): no", "(http://h/a?***): no"),
        ("['http://h/a b?a[]=1&sig=SECRET', 3]", "['http://h/a b?***', 3]"),
        ("http://h/a?download&sig=SECRET=", "http://h/a?***"),
        ("http://h?user=me@home&sig=SECRET", "http://h?***"),
        ("http://h:80?user=me@home&sig=SECRET", "http://h:80?***"),
        ("ftp://me@home:S/E?C=R@ET@h/a@2x.png", "ftp://***@h/a@2x.png"),
        ("http://h/a?name=my new cat.jpg&sig=SECRET&b=c d&e=SECRET: no", "http://h/a?***: no"),
        ("http://me:two SECRET words@h/a", "http://***@h/a"),
        ("s3://bucket: ask me@home", None),
        ("https://SECRET@h/a", "https://***@h/a"),
        ("http://[::1]:80/a@2x.png", None),
        ("http://h:80/a@2x.png", None),
        ("zip://a.png::s3://bucket/b@2x.zip", None),
        ("s3://bucket/what?.jpg: is it there?", None),
    ],
)
def test_credentials_are_hidden_and_names_are_not(text, shown):
    assert printable(text) == (shown or text)


@pytest.mark.parametrize("part", ["a://b:", "?a", "a@", "?a=)", "://", "?a= ", "?a=b c&d= "])
def test_hiding_takes_one_pass_over_a_long_line(part):
    began = time.process_time()
    without_credentials("a://" + part * 50_000)
    assert time.process_time() - began < 2


def test_urls_that_hold_a_secret():
    secret = SIGNED, "http://h/a?token", "ftp://me:a/b@h/c", "https://token@h/a", "zip://a::http://me:b@h/c"
    plain = "a?b=c", "http://h:80/a@2x.png", "s3://bucket/what?.jpg", "zip://a@2x.png::s3://bucket/b@2x.zip"
    assert [text for text in secret + plain if has_secret(text)] == list(secret)


def test_a_path_alone_hides_all_of_its_query():
    assert path_hint({"path": "http://h/a b?sig=one two"}) == " (http://h/a b?***)"
    assert path_hint({"path": "s3://bucket/what? no.jpg"}) == " (s3://bucket/what? no.jpg)"


@pytest.mark.parametrize("form", ["{} {}", "{}\t{}", "{},{}", "{}, {}", "{};{}", '"{}","{}"'])
@pytest.mark.parametrize("url", [SIGNED, "s3://bucket/a.jpg"])
def test_an_image_and_its_mask_may_both_be_signed(tmp_path, url, form):
    pair = {"path": url, "mask": url.replace("a.jpg", "b.png")}
    (tmp_path / "list").write_text(f"{form.format(*pair.values())}\n" * 2)
    assert list(mask_list(tmp_path / "list")) == [pair] * 2
