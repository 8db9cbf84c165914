"""Write files whole or not at all, and never over a file that is not ours."""

import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path

import polars as pl

from evenhand.errors import InputError
from evenhand.io.output.ownership import claim, is_model, is_note, is_ours, note_of
from evenhand.io.output.writers import writer
from evenhand.io.sources import as_file

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Refuse a path at which a file cannot be written, or only by destroying what evenhand did not write."""
    if _is_stream(path):
        return
    target = _target(path)
    if target.is_dir() and any(target.iterdir()):
        raise InputError(f"{path} is a folder with files in it. Name a file, such as {Path(path, 'NAME')}.")
    if target.is_file() and target.stat().st_size and not (os.access(target, os.R_OK) and is_ours(target)):
        raise InputError(
            f"{path} exists, and evenhand did not write it (or it was changed since). Choose another path, or remove "
            "the file first."
        )
    if target.is_file() and not target.stat().st_mode & stat.S_IWUSR:
        raise InputError(f"{path} is read-only.")
    _nearest_folder(target.parent, path)


def check_folder(path: PathLike, names: Iterable[str] = ()) -> None:
    """Refuse a folder in which `names` cannot be written. Other files in it are no obstacle."""
    target = _target(path)
    if target.exists() and not target.is_dir() and (not target.is_file() or target.stat().st_size):
        raise InputError(f"{path} is a file, and the output is a folder. Choose another path.")
    _nearest_folder(target if target.is_dir() else target.parent, path)
    for name in names:
        if target.is_dir() and not (target / name).is_dir():
            check_writable(Path(path, name))


def require_other_than(outputs: Iterable[PathLike], inputs: Iterable[object]) -> None:
    """Refuse to write over a file that the same job reads, or into a folder that it reads."""
    read = [file.path for file in map(as_file, inputs) if file is not None and os.fspath(file.path)]
    for output, given in product((path for path in outputs if not _is_stream(path)), read):
        target, source = _target(output), Path(os.path.realpath(os.path.expanduser(given)))
        if target.is_file() and source.exists() and (target.samefile(source) or source == target.parent):
            raise InputError(f"{output} would be written over, and it is an input of this job. Choose another path.")


@contextmanager
def exclusive(path: PathLike) -> Iterator[None]:
    """For reading a file and writing it again: another process that does so waits, and then reads the new one."""
    from filelock import FileLock

    target = _target(path)
    with FileLock(lock := target.with_name(f".{target.name}.lock")):
        try:
            yield
        finally:
            with suppress(OSError):  # Whoever waits on a removed file starts again. Windows removes it on release.
                lock.unlink()


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """A path to write to. When the block ends without an error, that file replaces `path` in one step."""
    check_writable(path)
    stream, target = _is_stream(path), _target(path)
    with _staging(None if stream else _nearest_folder(target.parent, path), path) as folder:
        staged = folder / Path(path).name
        staged.touch()
        usual_mode = staged.stat().st_mode
        yield staged
        if stream:
            with staged.open("rb") as source, open(path, "ab") as sink:
                shutil.copyfileobj(source, sink)
            return
        staged.chmod(usual_mode)  # Some writers make a file that only its owner can read.
        _publish({staged: Path(path)})


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """A folder to write to. Its files reach `path` only when the block ends without an error; others there stay."""
    check_folder(path)
    target = _target(path)
    with _staging(_nearest_folder(target if target.is_dir() else target.parent, path), path) as folder:
        staged = folder / "files"
        staged.mkdir()
        yield staged
        files = [file for file in sorted(staged.rglob("*")) if file.is_file() and not is_note(file)]
        if target.is_dir():
            _publish({file: Path(path, file.relative_to(staged)) for file in files})
            return
        for file in files:
            _seal(file)
        check_folder(path)
        target.unlink(missing_ok=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(target)
        _sync_folder(target.parent)


def write_text(text: str, path: PathLike) -> None:
    with atomic_file(path) as staged:
        staged.write_text(text, encoding="utf-8")


def write_table(frame: pl.DataFrame, path: PathLike, notes: Mapping[str, str] | None = None) -> None:
    """Write in the format of the suffix; Parquet where the suffix names none. Parquet keeps the `notes`."""
    write = writer(frame, os.fspath(path) + (".csv" if _is_stream(path) and not Path(path).suffix else ""), notes)
    with atomic_file(path) as staged:
        try:
            write(staged)
        except pl.exceptions.ComputeError as error:  # How the Parquet writer reports a full disk.
            raise OSError(str(error)) from error


def _target(path: PathLike) -> Path:
    """Where the path leads, so that a link is written through and not replaced."""
    if not os.fspath(path) or "://" in os.fspath(path):
        raise InputError(f"{os.fspath(path)!r} is not a local path to write to.")
    return Path(os.path.realpath(os.path.expanduser(path)))


def _is_stream(path: PathLike) -> bool:
    """A pipe or a device, which can be written to but not replaced."""
    given = Path(path)
    standard = given.parent == Path("/dev/fd") or given in (Path("/dev/stdout"), Path("/dev/stderr"))
    return standard or given.is_fifo() or given.is_char_device()


def _nearest_folder(folder: Path, path: PathLike) -> Path:
    """The folder, or the closest one above it that exists. Missing ones are made only once the writing has worked."""
    nearest = next(above for above in (folder, *folder.parents) if above.exists())
    if not nearest.is_dir():
        raise InputError(f"{path} cannot be written: {nearest} is a file, not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{path} cannot be written: no permission to write in {nearest}.")
    return nearest


@contextmanager
def _staging(parent: Path | None, path: PathLike) -> Iterator[Path]:
    folder = Path(parent or tempfile.gettempdir(), f".evenhand-{secrets.token_hex(8)}.partial")
    try:
        # On Windows a private folder's files stay private after they are moved out of it.
        folder.mkdir(0o700 if os.name == "posix" else 0o777)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        raise OSError(f"{path} was not written: {cause.strerror or cause}") from cause


def _publish(moves: dict[Path, Path]) -> None:
    """Move finished files into place, once it is known that every one of them can be."""
    for staged, path in moves.items():
        check_writable(path)
        target = _target(path)
        if target.is_file() and is_model(target) and not is_model(staged):
            raise InputError(f"{path} holds a model, and this output is not one. Choose another path.")
        _seal(staged)
    # A summary must not stand beside files of another run, even after a kill: it goes first, and comes back last.
    summaries = [staged for staged in moves if len(moves) > 1 and staged.suffix in (".json", ".html")]
    with ExitStack() as undo:
        for staged, path in moves.items() if len(moves) > 1 else ():
            undo.callback(_put_back, _kept(_target(path), staged), _target(path))
        for staged in summaries:
            if _target(moves[staged]).is_file():
                shutil.copymode(_target(moves[staged]), staged)
                _target(moves[staged]).unlink()
        for staged in sorted(moves, key=summaries.__contains__):
            _move(staged, _target(moves[staged]))
        undo.pop_all()


def _move(staged: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_dir():
        target.rmdir()
    elif target.exists():
        shutil.copymode(target, staged)
    staged.replace(target)
    if note_of(staged).exists():
        note_of(staged).replace(note_of(target))
    _sync_folder(target.parent)


def _kept(target: Path, staged: Path) -> Path | None:
    """The earlier file, beside the staged one, until all are in place."""
    if not target.is_file():
        return None
    kept = staged.with_name(f".earlier-{staged.name}")
    try:
        kept.hardlink_to(target)
    except OSError:  # Some file systems have no links.
        shutil.copy2(target, kept)
    return kept


def _put_back(kept: Path | None, target: Path) -> None:
    if kept is not None:
        os.replace(kept, target)
    elif target.is_file():
        target.unlink()


def _seal(staged: Path) -> None:
    claim(staged)
    with staged.open("r+b") as file:
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    """Make a rename last through a power cut, where the system lets a folder be synced."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
