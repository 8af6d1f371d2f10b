"""The benchmark harness and the experiments of the papers. Run them as commands: no module here is public."""

__all__: list[str] = []
