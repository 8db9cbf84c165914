"""The MovieLens files that are published without headers (Harper and Konstan 2015)."""

import polars as pl

_GENRES = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama"),
    *("Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War", "Western"),
)
_FLAGGED_FILMS = ["item", "title", "release_date", "video_release_date", "imdb_url", *_GENRES]
_RATINGS = ["user", "item", "rating", "timestamp"]

LAYOUTS = {
    "u.data": ("\t", _RATINGS),
    "ratings.dat": ("::", _RATINGS),
    "u.user": ("|", ["user", "age", "gender", "occupation", "zip_code"]),
    "u.item": ("|", _FLAGGED_FILMS),
    "users.dat": ("::", ["user", "gender", "age", "occupation", "zip_code"]),
    "movies.dat": ("::", ["item", "title", "genre"]),
}
"""The separator and the columns of each file."""


def with_genre(films: pl.DataFrame) -> pl.DataFrame:
    """The films of `u.item` with one column such as `Action|Comedy` for its flags. Any other table stays as it is."""
    if films.columns != _FLAGGED_FILMS:
        return films
    flagged = (pl.when(pl.col(genre) == 1).then(pl.lit(genre)) for genre in _GENRES)
    return films.select("item", "title", "release_date", genre=pl.concat_str(flagged, separator="|", ignore_nulls=True))
