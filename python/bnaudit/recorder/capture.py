"""Records every call of one process, for `bnaudit capture`."""

from __future__ import annotations

import zlib
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor
from torch._compile import _disable_dynamo
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import get_worker_info

from bnaudit.recorder import bundle, calls, compiled, gradients, intercept, used, values
from bnaudit.recorder.bundle import Before, Bundle
from bnaudit.recorder.calls import Call, LeftOut
from bnaudit.recorder.imports import when_imported
from bnaudit.recorder.intercept import Invocation
from bnaudit.recorder.layers import Layers
from bnaudit.recorder.records import Entry, Record
from bnaudit.recorder.startup import Settings

MEASURED = ("x", "w", "q", "k", "v", "dy")
NOT_IN_CASES = ("training", "arithmetic")

# A call's op, layer, device and mode.
Site = dict[str, str]


class Capture:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.guard = settings, settings.guard
        self.record, self.layers = Record(settings.records), Layers()
        # By optimiser, since a step of training may take several.
        self.steps: Counter[int] = Counter()
        self.bundles = 0

    def start(self) -> None:
        intercept.add(self.handle)
        when_imported("torch._dynamo", self.watch_graphs)
        if self.settings.steps:
            # Dynamo must not trace the count into a compiled optimiser, and marks only functions.
            hook = _disable_dynamo(lambda optimiser, *_: self.count_step(optimiser))
            register_optimizer_step_post_hook(hook)

    def watch_graphs(self) -> None:
        with self.guard():
            compiled.watch(self.count_graph, self.guard)

    def count_step(self, optimiser: object) -> None:
        self.steps[id(optimiser)] += 1
        if self.steps[id(optimiser)] >= (self.settings.steps or 0):
            self.settings.tell("stopped")
            raise SystemExit(0)

    def saves_tensors(self) -> bool:
        """With `--steps`, only in the last one. A data loader's worker sees no steps."""
        step = 1 + max(self.steps.values(), default=0)
        is_due = step >= (self.settings.steps or 0) or get_worker_info() is not None
        return self.settings.tensors is not None and is_due

    def handle(self, invocation: Invocation) -> Any:
        before: Before | str | None = None
        with self.guard():
            if self.saves_tensors():
                try:
                    calls.check_within_reach(invocation)
                    before = Before(invocation)
                except LeftOut as reason:
                    before = str(reason)
        y = invocation.run()
        with self.guard():
            self.count_call(invocation, y, before)
        return y

    def count_call(self, invocation: Invocation, y: Tensor, before: Before | str | None) -> None:
        device = invocation.tensors()[0].device.type
        if device == "meta":
            return
        site = {"op": invocation.op, "layer": self.layers.current(), "device": device}
        try:
            calls.check_within_reach(invocation)
            with values.unseen():
                call, site["mode"] = calls.describe(invocation, y.dtype), used.mode_of(invocation)
        except LeftOut as reason:
            self.count_left_out(site, str(reason))
            return
        entry = self.count(site, call, y.requires_grad)
        if is_measured(entry):
            self.measure(entry, call, calls.inputs_of(invocation))
        count_backward = partial(self.count_backward, site, call, entry)
        gradients.on_incoming(call.result(y), count_backward, self.guard)
        if before is not None and not entry.is_saved:
            entry.is_saved = True
            self.save(entry, site, call, y, before)

    def count_left_out(self, site: Site, reason: str) -> None:
        description = {**site, "passes": ["forward"], "left_out": reason}
        self.record.write("ran", self.record.entry(repr(description), description).number)

    def count(
        self, site: Site, call: Call, is_followed: bool, forward: Entry | None = None
    ) -> Entry:
        """Counts a forward pass, or the backward pass that belongs to `forward`."""
        keys = {
            "shape": call.shape,
            "dtype": values.DTYPES[call.dtype],
            **call.parameters,
            **call.keys,
        }
        description = {
            **site,
            "passes": call.backward_passes() if forward else [call.forward_pass()],
            "forward": forward.number if forward else None,
            "keys": {key: value for key, value in keys.items() if key not in NOT_IN_CASES},
            "strides": call.strides,
            "approximations": list(dict.fromkeys(call.approximations)),
        }
        # A cumulative average has another momentum in every step.
        key = repr([{**description, "keys": {**keys, "momentum": None}}, is_followed])
        entry = self.record.entry(key, description)
        entry.runs += 1
        self.record.write("ran", entry.number)
        return entry

    def count_backward(self, site: Site, call: Call, forward: Entry, dy: Tensor) -> None:
        is_plain = values.is_plain(dy)
        entry = self.count(site, call.with_gradient(dy) if is_plain else call, True, forward)
        if is_plain and is_measured(entry):
            self.measure(entry, call, {"dy": dy})

    def measure(self, entry: Entry, call: Call, tensors: dict[str, Tensor]) -> None:
        wanted = {name: tensor for name, tensor in tensors.items() if name in MEASURED}
        if all(map(values.can_read, wanted.values())):
            with values.unseen():
                is_logits = call.op == "softmax" and "x" in wanted
                scales = {name: values.scale(tensor, is_logits) for name, tensor in wanted.items()}
            if all(scales.values()):
                self.record.write("scales", [entry.number, scales])

    def save(self, entry: Entry, site: Site, call: Call, y: Tensor, before: Before | str) -> None:
        # Ranks that run the same code come to the same name, and the first of them saves the call.
        mark = zlib.crc32(repr([site, call]).encode(errors="replace"))
        name = bundle.file_name(self.bundles, f"{site['layer']}-{mark:08x}")
        self.bundles += 1
        try:
            if isinstance(before, str):
                raise LeftOut(before)
            with values.unseen():
                tensors = before.tensors(call, y)
            saved = Bundle(Path(self.settings.tensors or "", name), site["layer"], call)
            saved.append(tensors)
        except FileExistsError:
            pass
        except LeftOut as reason:
            self.record.write("not_saved", [entry.number, str(reason)])
        except Exception as error:
            cause = getattr(error, "strerror", None) or "the recorder failed"
            self.record.write("not_saved", [entry.number, cause])
            raise
        else:
            self.record.write("saved", [entry.number, name])
            saved.await_gradients(before, call.result(y), self.guard)

    def count_graph(self, found: list[compiled.Traced], results: list[Tensor]) -> None:
        modules = self.layers.running()
        owner = self.layers.paths.get(modules[0], "") if modules else ""
        outer, awaiting = self.layers.current(), []
        for traced in found:
            layer = ".".join(filter(None, [owner, traced.path])) or outer
            site = {
                "op": traced.op,
                "layer": layer,
                "device": traced.device,
                "mode": "torch/compile",
            }
            if isinstance(traced.call, str):
                self.count_left_out(site, traced.call)
                continue
            entry = self.count(site, traced.call, traced.has_backward)
            if traced.has_backward:
                awaiting.append((site, traced.call, entry))

        def count_backward(_: Tensor) -> None:
            while awaiting:
                site, call, forward = awaiting.pop()
                self.count(site, call, True, forward)

        for result in results:
            gradients.on_incoming(result, count_backward, self.guard)


def is_measured(entry: Entry) -> bool:
    """Measuring waits for the GPU, so it is done in runs 1, 2, 4, 8 and so on."""
    return entry.runs & (entry.runs - 1) == 0
