"""The names that load lazily have their types for a user's editor and type checker."""

from pathlib import Path

import evenhand as eh


def test_the_stub_lists_every_public_name_and_no_other():
    lines = Path(eh.__file__).with_suffix(".pyi").read_text().splitlines()
    needed = {f"from {address.split(':')[0]} import {name} as {name}" for name, address in eh._ADDRESSES.items()}
    assert {line for line in lines if line.startswith("from ")} == needed
