"""One reader for each kind of table: logs, lists, side tables and factors."""
