""".fvecs and its siblings .ivecs and .bvecs: each record is a 32-bit width, then that many values."""

import numpy as np

from softdraw._files import limits
from softdraw._files.rows import Rows
from softdraw._files.source import Source
from softdraw._files.vectors import Vectors

# Nothing in the file tells the three apart, so the name must.
_VALUE_TYPES = {".ivecs": "<i4", ".bvecs": "u1"}


def looks_like_fvecs(head: bytes) -> bool:
    width = int.from_bytes(head[:4], "little")
    # Text is ruled out by the width's two high bytes, which are zero.
    return len(head) >= 8 and 0 < width < limits.MAX_WIDTH and head[4 + 4 * width :][:4] in (head[:4], b"")


def read_fvecs(source: Source) -> Vectors:
    unused = ("key", "id_column", "vector_columns", "bias_column", "header", "delimiter", "decimal", "encoding")
    source.refuse_options("an .fvecs file", *unused)
    width = int.from_bytes(source.head[:4], "little", signed=True)
    source.check_shape(1, width, "record 1")
    record = np.dtype([("width", "<i4"), ("values", _VALUE_TYPES.get(source.suffix, "<f4"), (width,))])
    expected = None if source.is_gzip else source.capacity // record.itemsize
    source.check_memory(4 * width * (expected or 0))
    rows, data = Rows(source, width, "record", expected), b""
    for block in source.blocks():
        data += block
        records = np.frombuffer(data, record, len(data) // record.itemsize)
        if (odd := np.flatnonzero(records["width"] != width)).size:
            cause = f"has width {records['width'][odd[0]]:,}, but the first record has width {width:,}"
            raise source.error(cause, f"record {rows.count + odd[0] + 1}")
        if len(records):
            rows.add(range(rows.count + 1, rows.count + len(records) + 1), records["values"])
        data = data[records.nbytes :]
    if data:
        cause = f"the file ends after {len(data):,} of this record's {record.itemsize:,} bytes"
        raise source.error(cause, f"record {rows.count + 1}")
    return rows.finish()
