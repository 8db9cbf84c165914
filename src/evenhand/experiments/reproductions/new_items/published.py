"""The figures in the authors' talk, on MovieLens-1M: NDCG@30, then MDG-min10%, min20% and max10%."""

METRICS = ("ndcg", "mdg_min10", "mdg_min20", "mdg_max10")

PUBLISHED: dict[tuple[str, str | None], tuple[float, float, float, float]] = {
    ("optimal", None): (1.0, 0.1388, 0.1498, 0.2471),
    ("random", None): (0.0586, 0.0118, 0.0145, 0.0386),
    ("heater", None): (0.5332, 0.0, 0.0, 0.2272),
    ("heater", "noise"): (0.4084, 0.0017, 0.0046, 0.1730),
    ("heater", "scale"): (0.5135, 0.0015, 0.0066, 0.2025),
    ("heater", "gen"): (0.5206, 0.0073, 0.0136, 0.2036),
    ("dropoutnet", None): (0.5316, 0.0, 0.0, 0.2294),
    ("dropoutnet", "noise"): (0.4420, 0.0010, 0.0037, 0.1876),
    ("dropoutnet", "scale"): (0.5150, 0.0015, 0.0069, 0.2057),
    ("dropoutnet", "gen"): (0.5175, 0.0075, 0.0138, 0.2055),
    ("deepmusic", None): (0.5167, 0.0, 0.0001, 0.2323),
    ("deepmusic", "noise"): (0.4304, 0.0007, 0.0032, 0.1937),
    ("deepmusic", "scale"): (0.4946, 0.0010, 0.0047, 0.2140),
    ("deepmusic", "gen"): (0.5024, 0.0027, 0.0071, 0.2136),
    ("content-knn", None): (0.4226, 0.0001, 0.0020, 0.2091),
    ("content-knn", "noise"): (0.3378, 0.0016, 0.0053, 0.1643),
    ("content-knn", "scale"): (0.4027, 0.0023, 0.0084, 0.1791),
    ("content-knn", "gen"): (0.4002, 0.0075, 0.0140, 0.1831),
}
