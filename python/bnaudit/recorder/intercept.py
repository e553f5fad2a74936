"""Hands each call of an audited op to a handler, from inside PyTorch's dispatcher.

A kernel at a function's autograd key gets the arguments after autocast, and a result that autograd
follows. It serves every thread and the calls that C++ makes, as in `cross_entropy`. Modes and
module hooks will not do: PyTorch takes other paths, with other bits, while they are set.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from bnaudit.common import aten
from bnaudit.common.calls import Invocation
from bnaudit.ops import OPS, kernels
from bnaudit.recorder.imports import when_imported

C: Any = torch._C
KEY = C.DispatchKey
BACKENDS = ("CPU", "CUDA", "Meta")


# It returns the call's result, whether from `run` or by other means.
Handler = Callable[[Invocation], Any]


class ThreadState(threading.local):
    # What a handler or an intercepted function calls is part of that one call.
    is_inside = False
    # Takes the place of every other handler on this thread, and gets fake tensors too.
    only: Handler | None = None
    # Whether a tracer has made a call on fake tensors.
    has_traced = False
    # Those that handlers got.
    calls = 0
    # A compiled graph is running, whose calls are counted from its trace.
    is_in_graph = False


thread = ThreadState()
_handlers: list[Handler] = []
_libraries: list[Any] = []


def original(function: Any, tensors: list[Tensor], above: Any) -> Callable[..., Any]:
    """The kernel that the dispatcher would have chosen without ours.

    `above` is the key that it chooses at autograd's level, and None for a call below that.
    """
    key = KEY.CompositeImplicitAutograd
    if above is not None:
        key = above
        # The compiler traces with decompositions of its own, where it has them.
        if key != KEY.Autograd and C._dispatch_tls_is_dispatch_key_included(KEY.PythonDispatcher):
            decompose: Callable[..., Any] = function.decompose
            return decompose
    else:
        keys = functools.reduce(lambda a, b: a | b, map(C._dispatch_keys, tensors))
        backend = (keys & C._dispatch_keyset_full_after(KEY.BackendSelect)).highestPriorityTypeId()
        # A fake tensor has its device's key, and the thread adds that of the meta kernels.
        backend = KEY.Meta if C._meta_in_tls_dispatch_include() else backend
        # A call for a key under which no kernel was registered crashes.
        shared = (KEY.CompositeExplicitAutogradNonFunctional, KEY.CompositeExplicitAutograd, key)
        found = next((each for each in (backend, *shared) if has_kernel(function, each)), None)
        if found is None:
            raise NotImplementedError(f"{function} has no kernel for {backend.name}")
        key = found
    return functools.partial(function._op_dk, key)


def autograd_key(function: Any, backend: str) -> Any:
    """A back end's own kernel takes the place of a composite one, as CUDA's fused RMS norm does."""
    key = KEY.CompositeImplicitAutograd
    return key if has_kernel(function, key) and not has_kernel(function, backend) else KEY.Autograd


def has_kernel(function: Any, key: Any) -> bool:
    return bool(C._dispatch_has_kernel_for_dispatch_key(function.name(), key))


def is_traced(tensor: Tensor) -> bool:
    # Older releases do not know that this wrapper holds a fake tensor.
    return type(tensor).__name__ == "FunctionalTensor" or bool(is_fake(tensor))


def dispatch(function: Any, op: str, above: Any, args: Any, kwargs: Any) -> Any:
    tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
    # Subclasses and modes have had their turn on the way here.
    with C.DisableTorchFunction():
        kernel = original(function, tensors, above)
        run = functools.partial(kernel, *args, **kwargs)
        # torch.jit.trace would put the recorder's own work into its graph.
        name, defaults = signature(function)
        is_kernel = name in OPS[op].kernels
        if thread.is_inside or C._is_tracing() or (is_kernel and is_part_of_another()):
            return run()
        if thread.only is None and any(map(is_traced, tensors)):
            thread.has_traced = True
            return run()
        arguments = {**defaults, **dict(zip(defaults, args)), **kwargs}

        def run_with(changes: dict[str, Any]) -> Any:
            named = {**dict(zip(defaults, args)), **kwargs, **changes}
            return kernel(*[named.pop(key) for key in list(defaults)[: len(args)]], **named)

        invocation = Invocation(op, name, arguments, run, run_with)
        if is_kernel and name not in OPS[op].functions:
            return handle_kernel(
                kernels.invocation_of(function, aten.by_name(function, args, kwargs)), run
            )
        return handle(invocation)


def handle(invocation: Invocation) -> Any:
    run = invocation.run
    for handler in [thread.only] if thread.only else _handlers:
        run = functools.partial(handler, replace(invocation, run=run))
    thread.calls += 1
    with inside():
        return run()


def handle_kernel(invocation: Invocation, run: Callable[[], Any]) -> Any:
    """Handlers get y alone, and the caller all that the kernel returns."""
    results = []

    def give_y() -> Any:
        results.append(run())
        return results[0] if isinstance(results[0], Tensor) else results[0][0]

    handle(replace(invocation, run=give_y))
    return results[0]


def is_part_of_another() -> bool:
    """PyTorch's own gradients call kernels too. Checkpointing repeats calls with autograd on."""
    node = C._current_autograd_node()
    is_own_code = isinstance(node, torch.autograd.function.BackwardCFunction)
    is_own_code = is_own_code and not node.name().startswith("CompiledFunction")
    return thread.is_in_graph or (
        node is not None and not is_own_code and not torch.is_grad_enabled()
    )


@contextmanager
def inside() -> Iterator[None]:
    """This thread's calls reach no handler."""
    before, thread.is_inside = thread.is_inside, True
    try:
        yield
    finally:
        thread.is_inside = before


@functools.cache
def signature(function: Any) -> tuple[str, dict[str, Any]]:
    return aten.short_name(function), aten.with_defaults(function, {})


_dispatch = dispatch


def kernel_for(function: Any, op: str, above: Any = None) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        return _dispatch(function, op, above, args, kwargs)

    return kernel


def hide_from_dynamo() -> None:
    """Between the graphs of a compiled function, Dynamo would compile our kernels as well."""
    global _dispatch
    from torch._dynamo import decorators, eval_frame

    frames: Any = eval_frame
    frames.skip_code(kernel_for(None, "").__code__)
    _dispatch = decorators.disable(dispatch)


def register() -> Any:
    library = torch.library.Library("aten", "IMPL")
    ops = {name: op.name for op in OPS.values() for name in (*op.functions, *op.out_of_reach)}
    # Traced and exported models call the kernels themselves.
    ops.update(
        {name: op.name for name, op in kernels.OP_OF_KERNEL.items() if "backward" not in name}
    )
    for name, op in ops.items():
        packet, _, overload = name.partition(".")
        if not hasattr(torch.ops.aten, packet):
            continue
        function = getattr(getattr(torch.ops.aten, packet), overload or "default")
        is_composite = has_kernel(function, KEY.CompositeImplicitAutograd)
        if is_composite or (name in OPS[op].kernels and has_kernel(function, KEY.Autograd)):
            for backend in BACKENDS:
                kernel = kernel_for(function, op, autograd_key(function, backend))
                library.impl(name, kernel, f"Autograd{backend}")
        # Inference mode skips autograd's keys, but never this one.
        library.impl(name, kernel_for(function, op), "BackendSelect")
    return library


def add(handler: Handler) -> None:
    """From now on it gets every call of this process. The handler added last comes first."""
    if not _libraries:
        _libraries.append(register())
    _handlers.append(handler)


@contextmanager
def handling(handler: Handler) -> Iterator[None]:
    add(handler)
    try:
        yield
    finally:
        _handlers.remove(handler)
        if not _handlers:
            # A library takes its kernels with it.
            _libraries.clear()


when_imported("torch._dynamo", hide_from_dynamo)
