"""The calls inside `torch.compile`'s graphs, which run as fused kernels and reach no handler.

Each graph runs as it would have. A copy of it runs once on fake tensors, which have shapes and
strides but no values, and its calls are counted whenever the graph runs.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_flatten, tree_map

from bnaudit.common.calls import Call, Invocation, LeftOut, Reason
from bnaudit.common.release import RELEASE
from bnaudit.ops import OPS
from bnaudit.recorder import intercept
from bnaudit.recorder.gradients import Guard
from bnaudit.recorder.reach import check_within_reach
from bnaudit.recorder.values import unseen

T = TypeVar("T")
THREAD_NAME = "bnaudit"


@dataclass
class Traced:
    # The module's path below the one whose code was compiled. It may be empty.
    path: str
    op: str
    device: str
    # Or the reason why it is left out.
    call: Call | Reason
    has_backward: bool


# It gets a graph's calls each time that the graph has run, with the graph's results.
Listener = Callable[[list[Traced], list[Tensor]], None]


def module_path(node: fx.Node) -> str:
    """Dynamo spells it as code, such as `getattr(L['self'].blocks, '0').norm`."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    words = re.findall(r"\w+", stack[-1][0]) if stack else []
    noise = ("getattr", "_modules", "_orig_mod")
    return ".".join([word for word in words if word not in noise][2:])


def enters_inference_mode(node: fx.Node) -> bool:
    return getattr(node.target, "__name__", "") == "_enter_inference_mode"


class Tracer(fx.Interpreter):
    def __init__(self, graph: fx.GraphModule, mode: Any) -> None:
        super().__init__(graph)
        self.mode, self.path = mode, ""
        self.found: list[Traced] = []

    def run_node(self, n: fx.Node) -> Any:
        self.path = module_path(n)
        # In inference mode, fake tensors would take the calls before the handler does.
        if enters_inference_mode(n):
            without_gradients = torch.set_grad_enabled(False)
            without_gradients.__enter__()
            return without_gradients
        # These only tell the compiler what to save, and no mode can see into them.
        if getattr(n.target, "__name__", "") in ("tag_activation_checkpoint", "wrap"):
            (body, *arguments), _ = self.fetch_args_kwargs_from_env(n)
            inner = Tracer(body, self.mode)
            return inner.run(*arguments)
        return super().run_node(n)

    def fake(self, argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        fake = self.mode.from_tensor(argument)
        return fake.clone() if argument.is_inference() else fake

    def fetch_attr(self, target: str) -> Any:
        from torch._dynamo.utils import deepcopy_to_fake_tensor

        # Older releases leave the job's own modules in the graph.
        found = super().fetch_attr(target)
        if isinstance(found, Tensor):
            return self.fake(found)
        if isinstance(found, torch.nn.Module) and found.state_dict():
            with torch.utils._python_dispatch._disable_current_modes():
                return deepcopy_to_fake_tensor(found, self.mode)
        return found

    def handle(self, invocation: Invocation) -> Any:
        y = invocation.run()
        call: Call | Reason
        try:
            check_within_reach(invocation)
            with torch.utils._python_dispatch._disable_current_modes():
                call = OPS[invocation.op].describe(invocation, y.dtype)
            if not all(isinstance(size, int) for size in call.shape):
                raise LeftOut("its shape in a compiled graph depends on values")
        except LeftOut as error:
            call = error.reason
        device, has_backward = (
            invocation.tensors()[0].device.type,
            getattr(y, "requires_grad", False),
        )
        self.found.append(Traced(self.path, invocation.op, device, call, has_backward))
        return y


def autocasts() -> dict[str, torch.dtype]:
    """The dtype on each kind of device where autocast is on."""
    is_on = {
        "cuda": torch.is_autocast_enabled(),
        "cpu": not intercept.C._dispatch_tls_is_dispatch_key_excluded("AutocastCPU"),
    }
    return {device: torch.autocast(device).fast_dtype for device in is_on if is_on[device]}


def fake_mode() -> Any:
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    if RELEASE < (2, 2):
        return FakeTensorMode(allow_non_fake_inputs=True)
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)


def apart(work: Callable[[], T]) -> T:
    """On a thread of its own, since a graph may switch autocast and gradients on and off."""
    has_gradients, dtypes = torch.is_grad_enabled(), autocasts()
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else -1

    def run() -> T:
        # Leaving the outermost autocast would empty the job's cache of converted weights.
        torch.autocast_increment_nesting()
        with ExitStack() as stack:
            stack.enter_context(torch.cuda.device(gpu))
            for device, dtype in dtypes.items():
                stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
            stack.enter_context(torch.set_grad_enabled(has_gradients))
            return work()

    with ThreadPoolExecutor(1, THREAD_NAME) as pool:
        return pool.submit(run).result()


def trace(graph: fx.GraphModule, arguments: Any) -> list[Traced]:
    def run() -> list[Traced]:
        tracer = Tracer(graph, fake_mode())
        fakes = tree_map(tracer.fake, arguments)
        intercept.thread.only = tracer.handle
        with tracer.mode:
            tracer.run(*fakes)
        return tracer.found

    return apart(run)


def sizes_of(arguments: Any) -> tuple[Any, ...]:
    """They vary in a graph with dynamic shapes."""
    with unseen():
        return tuple(
            a.shape if isinstance(a, Tensor) else a if isinstance(a, int) else None
            for a in arguments
        )


def watched(compiled: Any, graph: fx.GraphModule, listener: Listener, guard: Guard) -> Any:
    known: dict[tuple[Any, ...], list[Traced]] = {}

    def run(*arguments: Any) -> Any:
        found: list[Traced] = []
        with guard():
            key = sizes_of(arguments)
            if key not in known:
                # A graph that cannot be followed is tried only once.
                known[key] = []
                known[key] = trace(graph, arguments)
            found = known[key]
        before, was_in_graph = intercept.thread.calls, intercept.thread.is_in_graph
        intercept.thread.is_in_graph = True
        try:
            results = compiled(*arguments)
        finally:
            intercept.thread.is_in_graph = was_in_graph
        # A back end that only wraps the graph has made the calls.
        if intercept.thread.calls - before >= len(found):
            return results
        with guard():
            listener(found, [each for each in tree_flatten(results)[0] if isinstance(each, Tensor)])
        return results

    return run


def copy_of(graph: fx.GraphModule) -> fx.GraphModule:
    """The compiler changes the graph that it is given."""
    return fx.GraphModule(graph, copy.deepcopy(graph.graph))


def wrap_compiler(around: Callable[[fx.GraphModule, Callable[[], Any]], Any]) -> None:
    """`around` gets each graph, and the call that compiles it. Dynamo must have been imported."""
    from torch._dynamo import output_graph

    owner: Any = output_graph.OutputGraph
    compile_graph = owner.call_user_compiler

    def wrapper(self: Any, graph: fx.GraphModule, *rest: Any, **options: Any) -> Any:
        return around(graph, lambda: compile_graph(self, graph, *rest, **options))

    owner.call_user_compiler = wrapper


def watch(listener: Listener, guard: Guard) -> None:
    def compile_and_watch(graph: fx.GraphModule, compile_graph: Callable[[], Any]) -> Any:
        kept = None
        # Other graphs, such as an optimiser's, are known to make no call.
        may_hide = torch.is_inference_mode_enabled() or any(
            map(enters_inference_mode, graph.graph.nodes)
        )
        if intercept.thread.has_traced or may_hide:
            with guard():
                kept = copy_of(graph)
        compiled = compile_graph()
        intercept.thread.has_traced = False
        # A back end such as `eager` gives the graph back, which then makes its calls itself.
        is_as_given = getattr(compiled, "__self__", compiled) is graph
        return compiled if kept is None or is_as_given else watched(compiled, kept, listener, guard)

    wrap_compiler(compile_and_watch)
