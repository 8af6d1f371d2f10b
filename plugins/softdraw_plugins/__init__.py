"""Descriptors of the built-in plugins. Choose plugins by name: the modules of this package are not public."""

from softdraw import Capabilities, IndexPlugin, StructurePlugin, hookimpl

__all__: list[str] = []

_INDEXES = (
    IndexPlugin(
        "naive",
        "softdraw_plugins.naive:NaiveIndex",
        summary="the dense product; exact",
        capabilities=Capabilities(exact=True, bounds=True),
    ),
    IndexPlugin(
        "quantized",
        "softdraw_plugins.quantized.index:QuantizedIndex",
        summary="low-bit codes as upper bounds, then rejection; certified",
        capabilities=Capabilities(bounds=True, additive_error=0.0, miss_rate=1e-6),
    ),
)

_STRUCTURES: tuple[StructurePlugin, ...] = ()


@hookimpl
def softdraw_plugins() -> list[IndexPlugin | StructurePlugin]:
    return [*_INDEXES, *_STRUCTURES]
