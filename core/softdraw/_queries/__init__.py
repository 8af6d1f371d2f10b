"""A call's checked queries and filters, and the arrays in which its answers come back."""
