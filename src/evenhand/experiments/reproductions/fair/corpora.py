"""The data sets: MovieLens-100K as in the paper, and public stand-ins for its other two."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from evenhand.errors import InputError
from evenhand.experiments.reproductions.choices import data_folder

MOVIELENS_URL = "https://files.grouplens.org/datasets/movielens/ml-100k/"
MOVIELENS_SHA256 = {
    "u.data": "06416e597f82b7342361e41163890c81036900f418ad91315590814211dca490",
    "u.user": "f120e114da2e8cf314fd28f99417c94ae9ddf1cb6db8ce0e4b5995d40e90e62c",
}


@dataclass(frozen=True)
class Corpus:
    name: str
    in_paper: Literal["movielens", "amazon", "twitter"]
    """The paper's data set that this is, or stands in for; also the name of FAiR's preset."""
    interactions: str
    users: str | None = None
    user_group: str | None = None
    user_to_user: bool = False

    @property
    def files(self) -> list[str]:
        return [name for name in (self.interactions, self.users) if name is not None]


CORPORA = {
    corpus.name: corpus
    for corpus in (
        Corpus("ml-100k", "movielens", "u.data", "u.user", "gender"),
        Corpus("amazon-grocery", "amazon", "interactions.parquet"),
        Corpus("wiki-vote", "twitter", "interactions.parquet", user_to_user=True),
    )
}


def locate(corpus: Corpus, data: Path | None, downloads: Path, url: str) -> Path:
    """The folder of its files: `data` itself or its subfolder of that name. Without `data`, MovieLens is downloaded."""
    if data is None and corpus.name == "ml-100k":
        return download_movielens(downloads / corpus.name, url)
    return data_folder(data, corpus.name, (corpus.name, corpus.files))


def download_movielens(folder: Path, url: str) -> Path:
    """A file that is already there with the right checksum is not fetched again; one with another is never kept."""
    import pooch

    for name, checksum in MOVIELENS_SHA256.items():
        address = f"{url.rstrip('/')}/{name}"
        try:
            pooch.retrieve(address, f"sha256:{checksum}", name, folder)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Could not get MovieLens-100K from {address}: {error} Give `data`, a folder that holds ml-100k/{name}."
            ) from error
    return folder
