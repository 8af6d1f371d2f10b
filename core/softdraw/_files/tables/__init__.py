"""Tables in delimited text, JSON, Parquet and Arrow, and the vectors, pairs and lists of ids that they hold."""
