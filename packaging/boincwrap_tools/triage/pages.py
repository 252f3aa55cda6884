"""A project's `result.php` pages."""

import html
import itertools
import re
import time
from urllib.parse import urlsplit

import requests

from boincwrap_tools.triage.results import MAX_TEXT, Result, Unreadable

_TIMEOUT_SECONDS = 15
_PAUSE_SECONDS = 1.0  # between two requests to one server
_MAX_PAGE_BYTES = 8 * MAX_TEXT


class Fetcher:
    def __init__(self) -> None:
        self._session = requests.Session()
        self._session.headers["Accept-Language"] = "en"  # the labels are translated
        self._last_request: dict[str, float] = {}

    def fetch(self, url: str) -> Result | Unreadable:
        try:
            server = urlsplit(url).netloc
            waited = time.monotonic() - self._last_request.get(server, -_PAUSE_SECONDS)
            time.sleep(max(0, _PAUSE_SECONDS - waited))
            try:
                return parse(self._get(url), url)
            finally:
                self._last_request[server] = time.monotonic()
        except requests.HTTPError as error:
            return Unreadable(url, f"HTTP {error.response.status_code}")
        except (requests.RequestException, ValueError) as error:
            return Unreadable(url, f"it cannot be fetched ({type(error).__name__})")

    def _get(self, url: str) -> str:
        page, deadline = b"", time.monotonic() + 2 * _TIMEOUT_SECONDS
        with self._session.get(url, timeout=_TIMEOUT_SECONDS, stream=True) as response:
            response.raise_for_status()
            for chunk in response.iter_content(1 << 12):
                page += chunk
                if len(page) > _MAX_PAGE_BYTES or time.monotonic() > deadline:
                    raise requests.Timeout
        return page.decode(errors="replace")


def is_page(head: str) -> bool:
    return bool(re.match(r"(?i)\s*<(!doctype html|html)", head))


def parse(page: str, name: str) -> Result | Unreadable:
    table, *rest = re.split(r"(?i)<pre\b[^>]*>", page, maxsplit=1)
    cells = [_text(cell) for cell in re.split(r"(?i)<t[dh]\b[^>]*>", table)]
    fields = dict(itertools.pairwise(cells))
    status = re.match(r"-?\d{1,12}", fields.get("Exit status", ""))
    if not rest and not status:
        return Unreadable(name, "it is not a result's page")
    version = re.search(r"v(\d+\.\d+)(?: \(\S+\))?\s*(\S*)", fields.get("Application version", ""))
    return Result(
        name,
        html.unescape(rest[0].partition("</pre>")[0]) if rest else "",
        int(status[0]) if status else None,
        fields.get("Computer ID", ""),
        version[2] if version else "",
        version[1] if version else "",
    )


def _text(cell: str) -> str:
    cell = re.split(r"(?i)</t[dhr]>", cell)[0]
    return " ".join(html.unescape(re.sub(r"<[^<>]*>", " ", cell)).split())
