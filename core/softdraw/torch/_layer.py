"""Opens checkpoints of version 0.1.0: `torch.save` of a whole model wrote this path for the class."""

from softdraw.torch._softmax.layer import IndexedLinear

__all__ = ["IndexedLinear"]
