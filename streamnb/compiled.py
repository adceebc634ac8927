"""How kernels are compiled with Numba, and cached.

A *kernel* is a compiled function that Python calls; a *helper* is one that only kernels call. Neither checks array
bounds, and neither uses `fastmath`, which would let results depend on the batch size.

The classes here override private parts of Numba, to compile less and to accept a read-only cache.
"""

import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy.typing as npt
from llvmlite import ir
from numba.core import caching, cgutils, codegen, compiler
from numba.extending import intrinsic

Array = npt.NDArray[Any]
Struct = Any  # one element of a structured array, whose fields a kernel reads as attributes
Function = TypeVar("Function", bound=Callable[..., object])

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(r"^from streamnb\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # Numba notices edits to a kernel's own file only, so the files that it imports become part of its name.
    function.__qualname__ += f"_{_checksum_with_imports(Path(function.__code__.co_filename)):08x}"
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled._cache = _Cache(function)
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call.

    It counts no references, which makes it fast, and means that it can neither allocate nor give a kernel an array.
    So a kernel with a hot loop allocates what that needs, and leaves the loop to a helper.
    """
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True, "_nrt": False}
    compiled = numba.njit(error_model="numpy", pipeline_class=_HelperCompiler, **options)(function)
    # Numba would compile it again for each constant that it is called with.
    template_for = compiled.get_call_template
    compiled.get_call_template = lambda types, named: template_for(tuple(map(numba.types.unliteral, types)), named)
    return cast(Function, compiled)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]`, of a contiguous vector, into the processor's cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        word = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(function, [address, word(0), word(3), word(1)])  # for reading, into every level, as data

    return numba.void(array, numba.intp), emit


@cache
def _checksum_with_imports(path: Path) -> int:
    """Of a source file, and of all that it imports from this package."""
    source = path.read_text(encoding="utf-8")
    checksum = zlib.crc32(source.encode())
    for module, names in _IMPORT.findall(source):
        stem = _PACKAGE.joinpath(*module.split("."))
        for imported in [stem.with_suffix(".py"), *(stem / f"{name}.py" for name in re.findall(r"\w+", names))]:
            if imported.is_file():
                checksum = zlib.crc32(_checksum_with_imports(imported).to_bytes(4), checksum)
    return checksum


class _HelperLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A helper is only ever inlined, so optimising it alone and giving it machine code would be wasted."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """Numba asks for this to store a pointer in the machine code."""
        return SimpleNamespace(set_env=lambda *_: None)


class _HelperCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


class _Locator:
    """Finds a kernel's cache directory as Numba does, but accepts one that is already filled and cannot be written."""

    @staticmethod
    def from_function(function: Callable[..., object], source: str) -> object:
        kinds = [kind for kind in caching.CacheImpl._locator_classes if re.search("Provided|InTree", kind.__name__)]
        preferred = kinds[0 if numba.config.CACHE_DIR else 1](function, source)
        if any(Path(preferred.get_cache_path()).glob(f"{Path(source).stem}.{function.__qualname__}-*.nbi")):
            return preferred
        writable = (kind.from_function(function, source) for kind in caching.CacheImpl._locator_classes)
        return next(filter(None, writable), preferred)


class _CacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A cache that cannot be used costs a compilation, and is no error."""

    _impl_class = _CacheImpl

    def load_overload(self, signature: object, context: object) -> object:
        with suppress(OSError):
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: object, result: object) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)
