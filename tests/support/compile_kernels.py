"""Fill the cache with the kernels that most tests use."""

from softdraw._loglinear.warmup import warmup

if __name__ == "__main__":
    warmup()
