""".fvecs and its siblings .ivecs and .bvecs: each record is a 32-bit width, then that many values."""

from collections.abc import Iterator

import numpy as np

from softdraw._files import limits
from softdraw._files.rows import Batch, places
from softdraw._files.source import Source

# Nothing in the file tells the three apart, so the name must.
_VALUE_TYPES = {".ivecs": "<i4", ".bvecs": "u1"}


def looks_like_fvecs(head: bytes) -> bool:
    width = int.from_bytes(head[:4], "little")
    # Text is ruled out by the width's two high bytes, which are zero, but for the mark of UTF-32.
    return (
        len(head) >= 8
        and width != 0xFEFF
        and 0 < width < limits.MAX_WIDTH
        and head[4 + 4 * width :][:4] in (head[:4], b"")
    )


def read_fvecs(source: Source) -> Iterator[Batch]:
    source.allow_options("an .fvecs file")
    source.check_shape(1, width := int.from_bytes(source.head[:4], "little", signed=True), "record 1")
    record = np.dtype([("width", "<i4"), ("values", _VALUE_TYPES.get(source.suffix, "<f4"), (width,))])
    source.n_rows = None if source.is_gzip else source.capacity // record.itemsize
    count = 0
    data = b""
    for block in source.blocks():
        records = np.frombuffer(data := data + block, record, len(data) // record.itemsize)
        for odd in np.flatnonzero(records["width"] != width):
            cause = f"has width {records['width'][odd]:,}, but the first record has width {width:,}"
            raise source.error(cause, f"record {count + odd + 1}")
        if len(records):
            yield Batch(records["values"], places("record", range(count + 1, count + len(records) + 1)))
        count += len(records)
        data = data[records.nbytes :]
    if data:
        cause = f"the file ends after {len(data):,} of this record's {record.itemsize:,} bytes"
        raise source.error(cause, f"record {count + 1}")
