"""The largest inputs that are read. Each is far above real use, and is checked before memory is set aside."""

MAX_WIDTH = 65_536
MAX_ROWS = 2**32
MAX_ID_LENGTH = 65_536
MAX_LINE_LENGTH = 2**24
# DEFLATE cannot expand by more than this, which bounds what a gzip or zip file can hold.
MAX_EXPANSION = 1032
