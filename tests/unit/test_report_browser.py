"""report.html as headless Chromium sees it."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from plugins.plugin_utils._report.writer import write_report
from tests.unit.report_samples import make_drained_run, make_refused_run

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--allow-file-access-from-files"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
MARKUP = "\"'></pre></title><img src=x class=injected>{{ 6 * 7 }}"
# The report's CSP forbids scripts, so a parent page measures it through an iframe.
INSPECTOR = """<iframe src="report.html" width=1200 height=800 onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  all('details').forEach(details => details.open = true);
  const boxes = all('.chip').map(chip => chip.getBoundingClientRect());
  const overlap = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  document.querySelector('output').textContent = JSON.stringify({
    title: page.title,
    text: Object.fromEntries(all('section').map(section => [section.id, section.innerText])),
    foreign: all('img, script, link, iframe, [src], .injected').length,
    chips: boxes.length,
    overlaps: boxes.filter(a => boxes.some(b => overlap(a, b))).length,
    tooWide: all('html, section').filter(element => element.scrollWidth > element.clientWidth).length,
  })"></iframe>"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


def inspect_in_browser(directory, run):
    inspector = write_report(directory, run).path / "inspector.html"
    inspector.write_text("<output></output>" + INSPECTOR)
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={directory / 'profile'}", "--dump-dom", inspector.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<output>(.*)</output>", dom)[1]))


def test_names_from_the_cluster_are_escaped(tmp_path):
    options = {"workloads": 2, "transform_name": lambda plain: plain + MARKUP}
    refusal = make_refused_run(**options)
    measurements = inspect_in_browser(
        tmp_path, replace(make_drained_run(**options), plan=refusal.plan, message=MARKUP, server=MARKUP)
    )
    assert measurements["foreign"] == 0
    assert MARKUP in measurements["title"]
    assert set(measurements["text"]) == {
        "refusals",
        "timeline",
        "graph",
        "workloads",
        "services",
        "record",
        "plan",
        "blame",
        "log",
    }
    assert [section for section, text in measurements["text"].items() if MARKUP not in text] == []


def test_110_pods_fit_the_page_without_overlap(tmp_path):
    measurements = inspect_in_browser(tmp_path, make_drained_run(109))
    assert (measurements["chips"], measurements["overlaps"], measurements["tooWide"]) == (220, 0, 0)
