"""Make the tables of docs/performance.md."""
