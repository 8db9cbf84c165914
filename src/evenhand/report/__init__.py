"""One-file HTML reports."""

import html
import json
from typing import Any


def audit_page(result: Any) -> str:
    return f'<meta name="generator" content="evenhand"><pre>{html.escape(json.dumps(result.to_dict(), indent=1))}</pre>'


run_page = audit_page


def inline(page: str) -> str:
    return f'<iframe sandbox srcdoc="{html.escape(page)}"></iframe>'
