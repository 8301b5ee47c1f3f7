"""The HTML report, in a real browser."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from support import photo, run_command, save

# The browser must not call its makers, and can resolve no name.
QUIET = [
    *(
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--no-proxy-server",
        "--disable-sync",
    ),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def browser(monkeypatch):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("SE_OFFLINE", "true")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in QUIET + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"performance": "ALL", "browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


def test_the_report_fetches_nothing_and_names_stay_text(tmp_path, browser):
    name, label = '"><img src=x onerror=alert(1)>.jpg', "<script>document.title='ran'</script>"
    save(tmp_path / name, photo(60, 80))
    rows = [f'"{name.replace(chr(34), chr(34) * 2)}"\t{label}\t5,5,40,50', "<b>gone&amp;.jpg\tdog\t1,1,9,9"]
    (tmp_path / "<i>list").write_text("path\tlabel\tbox\n" + "\n".join(rows))
    result = run_command("-m", "headrace", "check", "<i>list", "--report", "report.html", cwd=tmp_path)
    assert result.returncode == 1, result.stderr
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(url := (tmp_path / "report.html").as_uri())
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = [e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"]
    assert [address for address in asked if not address.startswith("data:")] == [url]
    assert browser.get_log("browser") == []  # nor did its policy have to block anything
    text = browser.execute_script("return document.body.innerText")
    assert all(words in text for words in (name, label, "<b>gone&amp;.jpg", "Classes", "Box size", "1 error"))
    assert browser.title == "headrace check: <i>list"
    shown = "return [document.scripts.length, [...document.images].map(image => image.naturalWidth)]"
    assert browser.execute_script(shown) == [0, [240]]
