"""Hands every ATen call that computes something to a handler, below autograd and autocast."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bnaudit.common import aten
from bnaudit.recorder.compiled import THREAD_NAME
from bnaudit.recorder.intercept import KEY, C, has_kernel

# It gets the function, its arguments and its keywords, and returns the call's result.
Handler = Callable[[Any, Any, Any], Any]
TRACERS = ("FakeTensor", "FunctionalTensor")


class ThreadState(threading.local):
    # The recorder or a compiler is at work, whose calls are not the job's.
    is_busy = False


thread = ThreadState()


@contextmanager
def busy() -> Iterator[None]:
    before, thread.is_busy = thread.is_busy, True
    try:
        yield
    finally:
        thread.is_busy = before


@functools.cache
def is_composite(function: Any) -> bool:
    """In inference mode such a function arrives whole."""
    own = (KEY.CPU, KEY.CUDA, KEY.CompositeExplicitAutograd)
    is_known = C._dispatch_has_kernel(function.name())
    return bool(is_known) and (
        has_kernel(function, KEY.CompositeImplicitAutograd)
        and not any(has_kernel(function, key) for key in own)
    )


def key_of_parts(function: Any, args: Any, kwargs: Any) -> Any:
    """That of its kernel, if the kernel does nothing but make other calls."""
    if is_composite(function):
        return KEY.CompositeImplicitAutograd
    # Only one of its parts draws at random, and the others can be judged.
    if function is torch.ops.aten.multinomial.default:
        is_plain = not aten.by_name(function, args, kwargs).get("replacement")
        return {"cpu": KEY.CPU, "cuda": KEY.CUDA}.get(args[0].device.type) if is_plain else None
    return None


def is_tracing() -> bool:
    keys = getattr(C, "_TorchDispatchModeKey", None)
    return C._is_tracing() or (keys is not None and C._get_dispatch_mode(keys.FAKE) is not None)


class Mode(TorchDispatchMode):
    supports_higher_order_operators = True
    handler: Handler | None = None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Dynamo would otherwise stop compiling."""
        return True

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, handler = kwargs or {}, Mode.handler
        plain = (torch.Tensor.__torch_dispatch__, C._disabled_torch_dispatch_impl)
        names = [each.__name__ for each in types if each.__torch_dispatch__ not in plain]
        is_plain = isinstance(function, torch._ops.OpOverload) and not set(names) & set(TRACERS)
        if handler is None or thread.is_busy or not is_plain or is_tracing():
            return function(*args, **kwargs)
        if names:
            # A subclass such as DTensor goes first, and its own calls come here.
            return NotImplemented
        if (key := key_of_parts(function, args, kwargs)) is not None:
            C._push_on_torch_dispatch_stack(self)
            try:
                return function._op_dk(key, *args, **kwargs)
            finally:
                C._pop_torch_dispatch_stack(
                    *([None] if hasattr(C, "_TorchDispatchModeKey") else [])
                )
        return (
            handler(function, args, kwargs)
            if aten.computes(function)
            else function(*args, **kwargs)
        )


def start(handler: Handler) -> None:
    """On this thread and on every later one. Entering the mode would tell Dynamo to stand down."""

    def enter(*_: object) -> None:
        sys.setprofile(None)
        if not threading.current_thread().name.startswith(THREAD_NAME):
            C._push_on_torch_dispatch_stack(Mode())  # type: ignore[no-untyped-call]

    Mode.handler = handler
    C._push_on_torch_dispatch_stack(Mode())  # type: ignore[no-untyped-call]
    threading.setprofile(enter)


def stop() -> None:
    Mode.handler = None
