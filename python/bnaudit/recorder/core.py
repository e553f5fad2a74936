"""The recorder: it counts each call and its backward passes, and saves each kind of call once.

`capture` and `hook` are its fronts. They say which calls count, and where a failure goes.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from bnaudit.common.calls import Call, Invocation, LeftOut, Omission, Reason
from bnaudit.ops import OPS
from bnaudit.ops.variants import COMPILE, Variant
from bnaudit.recorder import bundle, gradients, values
from bnaudit.recorder.bundle import Before, Bundle
from bnaudit.recorder.intercept import C
from bnaudit.recorder.reach import check_within_reach
from bnaudit.recorder.records import Entry, Record

# Compiling takes seconds for each problem, so it is audited only where the job compiles.
AUDITED_MODES = ["torch/*", f"!{COMPILE.name}"]
# A layer may see several kinds of input in one step.
MEASURED_RUNS = 8


class Site(NamedTuple):
    op: str
    layer: str
    device: str


@dataclass
class Saved:
    layer: str
    bundle: Bundle
    # A backward pass is due.
    awaits_gradients: bool


class Recorder(ABC):
    def __init__(self, record: Record, limit: float = math.inf) -> None:
        """`limit` bounds the bytes of the bundles."""
        self.record, self.room = record, limit
        self.saved: list[Saved] = []

    @abstractmethod
    def layer_of(self, invocation: Invocation) -> str | None:
        """None for a call that is not to be recorded."""

    @abstractmethod
    def guard(self, layer: str = "") -> AbstractContextManager[None]:
        """It surrounds the recorder's own work, and keeps a failure of that from the job."""

    @abstractmethod
    def saves_tensors(self) -> bool:
        """Whether those of a call that is made now are wanted."""

    @abstractmethod
    def path_for(self, site: Site, call: Call) -> Path:
        """Of its bundle."""

    def handle(self, invocation: Invocation) -> Any:
        layer = None
        with self.guard():
            layer = self.layer_of(invocation)
        if layer is None:
            return invocation.run()
        before: Before | Reason | None = None
        with self.guard(layer):
            if self.saves_tensors():
                try:
                    check_within_reach(invocation)
                    before = Before(invocation)
                except LeftOut as error:
                    before = error.reason
        y = invocation.run()
        with self.guard(layer):
            self.on_call(layer, invocation, y, before)
        return y

    def on_call(
        self, layer: str, invocation: Invocation, y: Tensor, before: Before | Reason | None
    ) -> None:
        op = OPS[invocation.op]
        site = Site(op.name, layer, invocation.tensors()[0].device.type)
        try:
            check_within_reach(invocation)
            with values.unseen():
                call, mode = op.describe(invocation, y.dtype), op.used(invocation)
                inputs = op.tensors_of(invocation)
                if self.record.folder is not None and all(map(values.can_read, inputs.values())):
                    call.structure.update(op.varying_structure(call, inputs))
        except LeftOut as error:
            self.count_left_out(site, error.reason)
            return
        entry = self.count(site, call, mode, y.requires_grad)
        self.measure(entry, site, {name: inputs[name] for name in op.measured}, call)
        on_backward = partial(self.on_backward, site, call, mode, entry)
        gradients.on_incoming(op.kernel_result(call, y), on_backward, partial(self.guard, layer))
        with self.record.lock:
            if before is not None and not entry.is_settled:
                entry.is_settled = True
                self.save(entry, site, call, y, before)

    def on_backward(
        self, site: Site, call: Call, mode: Variant, forward: Entry, dy: Tensor
    ) -> None:
        is_plain = values.is_plain(dy)
        call = OPS[site.op].with_gradient(call, dy) if is_plain else call
        entry = self.count(site, call, OPS[site.op].used_in_backward(mode, call, dy), True, forward)
        if is_plain:
            self.measure(entry, site, {"dy": dy})

    def count(
        self, site: Site, call: Call, mode: Variant, is_followed: bool, forward: Entry | None = None
    ) -> Entry:
        """Counts a forward pass, or the backward pass that belongs to `forward`."""
        keys = call.case_keys()
        description = {
            **site._asdict(),
            "mode": mode.name,
            "compiled": mode.is_compiled,
            "picks_by_timing": mode.picks_by_timing,
            "audited_modes": AUDITED_MODES,
            "passes": call.backward_passes() if forward else [call.forward_pass],
            "forward": forward.number if forward else None,
            "keys": keys,
            "switches": call.switches,
            "strides": call.strides,
            "approximations": list(dict.fromkeys(call.approximations)),
        }
        steady = {**keys, **call.metadata, **dict.fromkeys(OPS[site.op].varying)}
        entry = self.record.entry(repr([{**description, "keys": steady}, is_followed]), description)
        entry.runs += 1
        self.record.write("ran", entry.number)
        return entry

    def count_left_out(self, site: Site, reason: Reason) -> None:
        description = {**site._asdict(), "passes": ["forward"], "left_out": reason._asdict()}
        self.record.write("ran", self.record.entry(repr(description), description).number)

    def measure(
        self, entry: Entry, site: Site, tensors: dict[str, Tensor], forward: Call | None = None
    ) -> None:
        """Measuring waits for the GPU, so after the first runs it is done ever more rarely."""
        is_due = entry.runs <= MEASURED_RUNS or entry.runs & (entry.runs - 1) == 0
        if (
            is_due
            and self.record.folder is not None
            and all(map(values.can_read, tensors.values()))
        ):
            masked = OPS[site.op].masked
            with values.unseen():
                scales = {name: values.scale(t, name in masked) for name, t in tensors.items()}
                lowest = OPS[site.op].lowest_product(forward, tensors) if forward else None
            if lowest is not None and math.isfinite(lowest):
                self.record.write("lowest_logit", lowest)
            if all(scales.values()):
                self.record.write("scales", [entry.number, scales])

    def save(
        self, entry: Entry, site: Site, call: Call, y: Tensor, before: Before | Reason
    ) -> None:
        path = self.path_for(site, call)
        try:
            if isinstance(before, Reason):
                raise LeftOut(before.detail, before.kind)
            with values.unseen():
                tensors = before.tensors(call, y)
            if bundle.most_bytes(tensors) > self.room:
                raise LeftOut("over the size limit", Omission.OVER_LIMIT)
            written = Bundle(path, site.layer, call)
            written.append(tensors)
        except FileExistsError:
            # Another rank has saved it.
            pass
        except LeftOut as error:
            self.note_not_saved(entry, site, error.reason)
        except Exception as error:
            cause = getattr(error, "strerror", None) or "the recorder failed"
            self.note_not_saved(entry, site, Reason(Omission.FAILED, cause))
            raise
        else:
            self.room -= bundle.most_bytes(tensors)
            # Checkpointing repeats calls within a backward pass, and may never differentiate them.
            is_awaited = y.requires_grad and C._current_graph_task_id() == -1
            self.saved.append(Saved(site.layer, written, is_awaited))
            self.record.write("saved", [entry.number, path.name])
            result = before.op.kernel_result(call, y)
            written.await_gradients(before, result, partial(self.guard, site.layer))

    def note_not_saved(self, entry: Entry, site: Site, reason: Reason) -> None:
        self.record.write("not_saved", [entry.number, reason._asdict()])
