"""The ways in which a model reaches users beyond a batch: visitors, another ranker's scores, and exported vectors."""
