"""Shorten Numba's compiling, which is the wait before a first draw. Nothing here affects other users of Numba.

It optimises each function and makes its machine code, and does both again in every caller. For a helper that only
kernels call, that is a third of the whole time, and none of it is used.
"""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

from numba.core import codegen, compiler, types

# Passes for features that no kernel uses: array expressions, closures, `with` blocks and loops over mixed tuples.
_UNUSED_PASSES = {"nopython_rewrites", "inline_closure_likes", "with_lifting", "literal_unroll", "LiteralPropagation"}
_signatures: dict[Any, Any] = {}


@contextlib.contextmanager
def _quickly() -> Iterator[None]:
    """Pause the garbage collector, and type each operator once for each kind of operands.

    Numba would try all of its overloads at every use. Its global lock keeps other threads from compiling meanwhile.
    """
    resolve, collecting = types.BaseFunction.get_call_type, gc.isenabled()

    def remembered(function: Any, context: Any, operands: Any, keywords: Any) -> Any:
        if keywords or getattr(function.typing_key, "__module__", "") != "_operator":
            return resolve(function, context, operands, keywords)
        if (key := (function, *operands)) not in _signatures:
            _signatures[key] = resolve(function, context, operands, keywords)
        return _signatures[key]

    types.BaseFunction.get_call_type = remembered
    gc.disable()
    try:
        yield
    finally:
        types.BaseFunction.get_call_type = resolve
        if collecting:
            gc.enable()


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Leave it to the passes over the whole module."""
        module.data_layout = self._codegen._data_layout


class _HelperLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        """Leave it to the kernel."""

    def _finalize_specific(self) -> None:
        """Keep the code for linking, and let LLVM generate none for this copy."""
        self._finalized = True
        self._get_module_for_linking()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_specific()


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    library = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with _quickly():
            return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [entry for entry in pipeline.passes if entry[0].name() not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]


class HelperCompiler(KernelCompiler):
    library = _HelperLibrary
