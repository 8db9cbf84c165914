"""Audit, repair and recommend on a Spark cluster. The driver holds a row for each item, and none for a user."""

from importlib.util import find_spec

from evenhand.errors import InputError

if find_spec("pyspark") is None:
    raise InputError("evenhand.spark needs PySpark and Java 17. Install evenhand with the extra `spark`.")

from evenhand.spark.auditing import audit
from evenhand.spark.impressions import exposure
from evenhand.spark.lists import recommend
from evenhand.spark.local import local_cluster
from evenhand.spark.model import SparkModel, import_model

__all__ = ["SparkModel", "audit", "exposure", "import_model", "local_cluster", "recommend"]
