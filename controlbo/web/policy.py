"""The headers that keep a browser to this server's own scripts and styles."""

import base64
import hashlib
import re
from functools import cache
from importlib import resources
from pathlib import Path

PLOTLY = Path(str(resources.files("plotly"))) / "package_data"
_ADDED_STYLE = re.compile(rb'createElement\("style"\);[^`]{0,200}\.textContent=`([^`]*)`')


def _hashes(*texts: bytes) -> str:
    return " ".join(f"'sha256-{base64.b64encode(hashlib.sha256(text).digest()).decode()}'" for text in texts)


@cache
def policy_headers() -> dict[str, str]:
    """Plotly adds a style sheet for maps, and empty styles that it fills by script. Only those are allowed inline."""
    sheets = _hashes(b"", *_ADDED_STYLE.findall((PLOTLY / "plotly.min.js").read_bytes()))
    return {
        "content-security-policy": (
            f"default-src 'none'; script-src 'self'; style-src 'self' {sheets}; "
            f"style-src-attr 'unsafe-hashes' {_hashes(b'')}; img-src 'self' data:; "
            "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
        ),
        "x-content-type-options": "nosniff",
        "referrer-policy": "no-referrer",
        "cross-origin-resource-policy": "same-origin",
    }
