import pytest

SMALL_AND_QUICK = {
    "spark.sql.adaptive.enabled": "false",  # It would merge the small tables into one shard.
    "spark.sql.shuffle.partitions": "4",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.task.maxFailures": "1",
}


@pytest.fixture(scope="session")
def spark():
    from evenhand.spark import local_cluster

    with local_cluster(2, settings=SMALL_AND_QUICK) as session:
        yield session


@pytest.fixture(scope="session")
def ehs(spark):
    import evenhand.spark

    return evenhand.spark


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """Writes a table as a folder of Parquet parts, and gives its path."""

    def write(table):
        folder = tmp_path_factory.mktemp("table")
        for number in range(2):
            table[number::2].write_parquet(folder / f"part-{number}.parquet")
        return folder

    return write
