"""What the reproductions check before any work: the names that were asked for, and where the data is."""

from collections.abc import Collection, Sequence
from pathlib import Path

from evenhand.errors import InputError


def among(asked: str | Sequence[str], known: Collection[str], what: str) -> list[str]:
    """The distinct names, in lower case."""
    names = list(dict.fromkeys(name.lower() for name in ([asked] if isinstance(asked, str) else asked)))
    for name in names:
        if name not in known:
            raise InputError(f"This study has no {what} {name!r}. Choose from: {', '.join(known)}.")
    return names


def data_folder(data: Path | None, dataset: str, *layouts: tuple[str, Sequence[str]]) -> Path:
    """A layout is a folder's name and the files that it must hold. The first that is in `data`, or is `data` itself."""
    if data is not None:
        data = data.expanduser()
        for name, files in layouts:
            for folder in (data / name, *[data.resolve()] * (data.resolve().name == name)):
                if all((folder / file).is_file() for file in files):
                    return folder
    needed = " or ".join(" and ".join(f"{name}/{file}" for file in files) for name, files in layouts)
    found = f"; {data} does not" if data else ""
    raise InputError(f"{dataset} needs a `data` folder that holds {needed}{found}. Choose what to run with `dataset`.")
