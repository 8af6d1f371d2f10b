"""Descriptors only. softdraw imports this module whenever it looks for a plugin, so it must stay light."""

from softdraw import Capabilities, IndexPlugin, StructurePlugin, hookimpl


@hookimpl
def softdraw_plugins() -> list[IndexPlugin | StructurePlugin]:
    return [
        IndexPlugin(
            "usearch",
            "softdraw_usearch.index:USearchIndex",
            summary="USearch: an HNSW graph; approximate",
            requires=("usearch",),
            capabilities=Capabilities(check_options={"effort": 0.5}),
        ),
        IndexPlugin(
            "projection",
            "softdraw_usearch.projection:ProjectionIndex",
            summary="principal components as upper bounds, then rejection; exact",
        ),
        StructurePlugin(
            "interval_schedule",
            "softdraw_usearch.intervals:IntervalSchedule",
            summary="a set of intervals that do not overlap",
            check_options=({}, {"width": 3}),
        ),
    ]
