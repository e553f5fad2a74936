"""The recorder's front for `bnaudit run -- COMMAND`: it sends off each distinct call as it ran."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_flatten
from torch.utils.data import get_worker_info

from bnaudit.calls import mode
from bnaudit.calls.graphs import GraphRun
from bnaudit.calls.kinds import Kind, Kinds
from bnaudit.calls.packing import Packing
from bnaudit.calls.spool import Spool
from bnaudit.common import aten, failures
from bnaudit.common.calls import LeftOut
from bnaudit.ops.kernels import OP_OF_KERNEL
from bnaudit.recorder import compiled, gradients, intercept, layers, values
from bnaudit.recorder.capture import Capture
from bnaudit.recorder.imports import when_imported
from bnaudit.recorder.intercept import C
from bnaudit.recorder.timeline import OWN

# A job with no optimiser makes it forget where older calls came from.
MOST_PLACES = 200_000
# The place of the calls that PyTorch's own modules make as they load.
IMPORTING = "<frozen importlib"
# Where Inductor times a kernel's tilings during a graph's first run: since 2.4, and before.
TUNERS = ("torch._inductor.runtime.triton_heuristics", "torch._inductor.triton_heuristics")


class Front:
    def __init__(self, capture: Capture, spool: dict[str, Any]) -> None:
        self.capture, self.settings, self.timeline = capture, capture.settings, capture.timeline
        self.spool = Spool(**spool, pipe=self.settings.pipe)
        self.kinds, self.process, self.has_ended = Kinds(), os.getpid(), False
        # By autograd's number for a node: the layer and line that made it.
        self.places: dict[int, str] = {}
        # A norm's eps, which its backward pass lacks, by the address of its saved statistics.
        self.epsilons: dict[int, Any] = {}
        # When each step began.
        self.starts = [0]

    def start(self) -> None:
        mode.start(self.call)
        when_imported("torch._dynamo", lambda: compiled.wrap_compiler(self.compile_and_watch))
        for name in TUNERS:
            when_imported(name, functools.partial(self.ignore_tuning, name))
        self.capture.steps.listeners.append(self.end_step)
        atexit.register(self.finish)

    @contextmanager
    def own_work(self, kind: Kind | None = None) -> Iterator[None]:
        """What cannot be packed is left out, and the job goes on."""
        with self.capture.guard(), mode.busy(), intercept.inside(), C.DisableTorchFunction():
            try:
                yield
            except (OSError, MemoryError):
                raise
            except Exception as error:
                if kind is None:
                    raise
                failed = f"the recorder failed with {failures.message_of(error)[:100]}"
                kind.left_out = str(error) if isinstance(error, LeftOut) else failed

    def place(self) -> tuple[str, str]:
        """The pass, and the layer and line of the job."""
        node = C._current_autograd_node()
        if node is not None and not torch.is_grad_enabled():
            return "backward", self.places.get(node._sequence_nr(), "autograd")
        layer, line = (
            self.capture.layers.innermost(self.capture.layers.running()),
            layers.line_of_job(),
        )
        place = f"{layer} ({line})" if layer and line else layer or line or "autograd"
        if len(self.places) == MOST_PLACES:
            self.places.clear()
        self.places[C._autograd._get_sequence_nr() - 1] = place
        return "optimiser" if self.capture.steps.is_optimising else "forward", place

    def is_of_job(self, tensors: list[Tensor], is_on_gpu: bool) -> bool:
        """In a job on a GPU, the CPU only loads data and counts steps."""
        is_aside = not is_on_gpu and (torch.cuda.is_initialized() or get_worker_info() is not None)
        return not is_aside and all(map(values.can_read, tensors))

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        kind, packing, before = None, None, self.timeline.current
        with self.own_work():
            arguments = aten.by_name(function, args, kwargs)
            tensors = list(aten.leaves(arguments).values())
            is_on_gpu = any(t.is_cuda for t in tensors) or str(arguments.get("device")).startswith(
                "cuda"
            )
            name = aten.short_name(function)
            pass_name, place = self.place() if self.is_of_job(tensors, is_on_gpu) else ("", "")
            if place and IMPORTING not in place:
                if is_on_gpu:
                    self.timeline.watch_gpu()
                op = (
                    OP_OF_KERNEL[name].name
                    if name in OP_OF_KERNEL
                    else f"{function.namespace}.{name}"
                )
                kind = self.kinds.count(
                    op, (function, pass_name), place, [*arguments.values()], is_on_gpu
                )
        if kind is None:
            return function(*args, **kwargs)
        if not self.capture.wants(kind.op):
            kind.left_out = "--ops leaves it out"
        with self.own_work(kind):
            if kind.has_new_values([t for t in tensors if values.is_plain(t)]):
                packing = Packing(function, arguments, self.spool.most_elements)
        self.timeline.enter(kind.number)
        try:
            result = function(*args, **kwargs)
        finally:
            self.timeline.enter(before)
        if "norm" in name or packing:
            with self.own_work(kind):
                recalled = self.recall(name, aten.with_defaults(function, arguments), result)
                for label, parcel in (
                    packing.parcels(result, pass_name, recalled) if packing else ()
                ):
                    self.spool.send({**label, **self.tag(kind), "layer": place}, parcel)
        return result

    def tag(self, kind: Kind) -> dict[str, Any]:
        return {"kind": kind.number, "is_on_gpu": kind.is_on_gpu}

    def recall(self, name: str, arguments: aten.Arguments, result: Any) -> aten.Arguments:
        returns = OP_OF_KERNEL[name].kernels[name] if name in OP_OF_KERNEL else ()
        if "rstd" in returns:
            self.epsilons[result[returns.index("rstd")].data_ptr()] = arguments["eps"]
        saved = arguments["rstd"].data_ptr() if returns and "rstd" in arguments else None
        return {"eps": self.epsilons[saved]} if saved in self.epsilons else {}

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """What a compiler calls is not the job's."""
        before = self.timeline.enter(OWN)
        try:
            with mode.busy():
                yield
        finally:
            self.timeline.enter(before)

    def ignore_tuning(self, module: str) -> None:
        tuner = sys.modules[module].CachingAutotuner
        tuner.bench = self.compiling()(tuner.bench)

    def compile_and_watch(self, graph: fx.GraphModule, compile_graph: Callable[[], Any]) -> Any:
        kept = None
        with self.own_work():
            kept = compiled.copy_of(graph)
        with self.compiling():
            run = compile_graph()
        return run if kept is None else lambda *arguments: self.run_graph(run, kept, arguments)

    def run_graph(self, run: Callable[..., Any], graph: fx.GraphModule, arguments: Any) -> Any:
        kind, traced, before = None, None, self.timeline.current
        with self.own_work():
            tensors = [each for each in arguments if isinstance(each, Tensor)]
            is_on_gpu = any(tensor.is_cuda for tensor in tensors)
            if self.is_of_job(tensors, is_on_gpu):
                if is_on_gpu:
                    self.timeline.watch_gpu()
                kind = self.kinds.count("graph", (graph, "forward"), "", arguments, is_on_gpu)
        if kind is None:
            return run(*arguments)
        if self.settings.ops:
            kind.left_out = "--ops leaves it out"
        with self.own_work(kind):
            with values.unseen():
                is_new = kind.has_new_values(tensors)
            if is_new:
                found = GraphRun(graph, arguments, self.place()[1], self.spool.most_elements)
                with values.unseen():
                    found.keep_inputs()
                traced, edges = (
                    found,
                    gradients.edges({str(i): t for i, t in found.tensors.items()}),
                )
        self.timeline.enter(kind.number)
        try:
            results = run(*arguments)
        finally:
            self.timeline.enter(before)
        with self.own_work(kind):
            flat = tree_flatten(results)[0]
            self.follow_backward(graph, arguments, kind, flat, (traced, edges) if traced else None)
            with values.unseen():
                if traced and (parcel := traced.forward(flat)):
                    self.spool.send({**traced.label("forward"), **self.tag(kind)}, parcel)
        return results

    def follow_backward(
        self, graph: fx.GraphModule, arguments: Any, forward: Kind, results: list[Any], run: Any
    ) -> None:
        """`run` is the forward pass with its inputs' edges, if that is judged."""
        made = {i: y for i, y in enumerate(results) if getattr(y, "grad_fn", None) is not None}
        nodes = {
            y.grad_fn for y in made.values() if y.grad_fn.name().startswith("CompiledFunction")
        }
        if len(nodes) != 1:
            return
        (node,), sizes, outer = nodes, compiled.sizes_of(arguments), []
        numbers = {i: y.output_nr for i, y in made.items() if y.grad_fn is node}
        targets = [
            (id(to.variable) if hasattr(to, "variable") else to, n) for to, n in node.next_functions
        ]
        pending = [run] if run else []

        def begin(incoming: Any) -> None:
            kind = self.kinds.count("graph", (graph, "backward"), "", sizes, forward.is_on_gpu)
            kind.left_out = kind.left_out or forward.left_out
            with self.own_work(kind):
                taken, pending[:] = pending[:], []
                given = {n for n, dy in enumerate(incoming) if dy is not None}
                if taken and given - {*numbers.values()}:
                    raise LeftOut("its results are views of a tensor that it does not return")
                for traced, edges in taken:
                    dys = {i: incoming[n] for i, n in numbers.items() if incoming[n] is not None}
                    # One tensor may be several of the results.
                    dys = dict({numbers[i]: (i, dy) for i, dy in dys.items()}.values())
                    traced.trace_backward(dys)
                    with values.unseen():
                        traced.keep_gradients(dys)
                    pending.append((traced, edges))
            outer.append((kind, self.timeline.enter(kind.number)))

        def end(outgoing: Any, _: Any) -> None:
            kind, before = outer.pop()
            self.timeline.enter(before)
            with self.own_work(kind), values.unseen():
                while pending:
                    traced, edges = pending.pop()
                    found = {
                        int(i): outgoing[targets.index(e)]
                        for i, e in edges.items()
                        if targets.count(e) == 1
                    }
                    if parcel := traced.backward(found):
                        self.spool.send({**traced.label("backward"), **self.tag(kind)}, parcel)

        node.register_prehook(begin)
        node.register_hook(end)

    def end_step(self, is_last: bool) -> None:
        self.places.clear()
        self.epsilons.clear()
        self.starts.append(time.time_ns())
        if is_last:
            self.finish()

    def finish(self) -> None:
        """The first steps compile and tune, so the last whole step stands for the job's time."""
        mode.stop()
        if self.has_ended or not self.kinds.all or os.getpid() != self.process:
            return
        self.has_ended = True
        with self.own_work():
            self.timeline.stop()
            calls, outside = self.timeline.spent(self.starts[-2] if len(self.starts) > 2 else 0)
            kinds = [
                {
                    "op": k.op,
                    "is_on_gpu": k.is_on_gpu,
                    "calls": k.calls,
                    "left_out": k.left_out,
                    "time": calls[k.number],
                }
                for k in self.kinds.all
            ]
            ending = {"steps": self.capture.steps.done, "kinds": kinds, "outside": outside}
            self.spool.write(f"{self.process}.end", ending)
