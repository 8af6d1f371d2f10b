"""A model's items, their changes and subsets, and the `RowSet` that answers queries over them."""
