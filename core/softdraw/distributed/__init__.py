"""Catalogues larger than one machine, sharded on Dask. It needs the extra `dask`."""

from softdraw._registry.discovery import import_extra

import_extra("distributed", "dask", "softdraw.distributed")

from softdraw.distributed._model import ShardedLogLinear  # noqa: E402

__all__ = ["ShardedLogLinear"]
