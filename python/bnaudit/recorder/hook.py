"""Saves the real tensors of one model's calls within a `with` block."""

from __future__ import annotations

import json
import re
import sys
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from bnaudit.recorder import bundle, calls, gradients, intercept, values
from bnaudit.recorder.bundle import Before, Bundle
from bnaudit.recorder.calls import Call, LeftOut
from bnaudit.recorder.intercept import OPS, C, Invocation
from bnaudit.recorder.layers import Layers, running_modules

# The keys that a bundle does not hold, each with its name in a config and its default.
CONFIG_KEYS = {
    "layout": ("layouts", None),
    "dy_layout": ("dy_layouts", None),
    "view": ("views", "packed"),
    "parameter_dtype": ("parameter_dtypes", None),
    "tf32": ("tf32", True),
}


@dataclass
class Layer:
    """One call of one module."""

    name: str
    op: str
    shape: list[int]
    layout: str
    parameters: dict[str, Any]
    call: Call
    saved: Bundle | None = None
    awaits_gradients: bool = False

    def note_gradient(self, dy: Tensor) -> None:
        if values.is_plain(dy):
            self.call = self.call.with_gradient(dy)

    def block(self, saved: Bundle) -> list[str]:
        """Its lines in the config."""
        backward = self.call.backward_passes() if "dy" in saved.header else []
        passes = [self.call.forward_pass(), *backward]
        keys: dict[str, Any] = {"bundles": [saved.path.name], "passes": passes}
        for key, (plural, default) in CONFIG_KEYS.items():
            if (value := self.call.keys.get(key, default)) != default:
                keys[plural] = value if key == plural else [value]
        return ["", f"[[{self.op}]]", *(f"{key} = {json.dumps(v)}" for key, v in keys.items())]


class Recording:
    """Every layer that ran, and what was not saved, by layer name."""

    def __init__(
        self, model: nn.Module, folder: Path | None, limit: int, ops: Collection[str], pattern: str
    ) -> None:
        self.folder, self.limit, self.ops, self.pattern = folder, limit, ops, re.compile(pattern)
        self.size = 0
        self.layers: list[Layer] = []
        self.left_out: dict[str, str] = {}
        self.calls: Counter[str] = Counter()
        self.names, self.lock = Layers(), threading.Lock()
        self.names.learn(model)

    @contextmanager
    def guard(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            is_expected = isinstance(error, LeftOut)
            cause = (
                error.strerror if isinstance(error, OSError) else f"{error!r}".replace(": ", ", ")
            )
            self.left_out[name] = str(error) if is_expected else f"the recorder failed with {cause}"

    def handle(self, invocation: Invocation) -> Any:
        module = self.names.innermost(running_modules())
        if module is None or invocation.op not in self.ops or not self.pattern.search(module):
            return invocation.run()
        with self.lock:
            self.calls[module] += 1
            name = module if self.calls[module] == 1 else f"{module}#{self.calls[module]}"
        is_within_reach, before = False, None
        with self.guard(name):
            calls.check_within_reach(invocation)
            is_within_reach = True
            before = Before(invocation) if self.folder else None
        y = invocation.run()
        if is_within_reach:
            with self.guard(name), self.lock:
                self.keep(name, invocation, y, before)
        return y

    def keep(self, name: str, invocation: Invocation, y: Tensor, before: Before | None) -> None:
        with values.unseen():
            call = calls.describe(invocation, y.dtype)
            layer = Layer(name, call.op, call.shape, call.keys["layout"], call.parameters, call)
            self.layers.append(layer)
            if self.folder is None or before is None:
                return
            tensors = before.tensors(call, y)
        if self.size + bundle.most_bytes(tensors) > self.limit:
            raise LeftOut("over the size limit")
        saved = Bundle(self.folder / bundle.file_name(len(self.saved()), name), name, call)
        saved.append(tensors)
        layer.saved, self.size = saved, self.size + bundle.most_bytes(tensors)
        # Checkpointing repeats calls within a backward pass, and may never differentiate them.
        layer.awaits_gradients = y.requires_grad and C._current_graph_task_id() == -1
        guard = partial(self.guard, name)
        saved.await_gradients(before, call.result(y), guard)
        gradients.on_incoming(call.result(y), layer.note_gradient, guard)

    def saved(self) -> list[tuple[Layer, Bundle]]:
        return [(layer, layer.saved) for layer in self.layers if layer.saved]

    def write_config(self, path: Path) -> None:
        blocks = []
        for layer, saved in self.saved():
            saved.is_open = False
            blocks += layer.block(saved)
            if layer.awaits_gradients and "dy" not in saved.header:
                reason = "only its gradients: no backward() in the `with` block"
                self.left_out.setdefault(layer.name, reason)
        notes = [f"left out: {name}: {reason}" for name, reason in self.left_out.items()]
        head = ['knobs = "default"', f"notes = {json.dumps(notes, indent=2, ensure_ascii=False)}"]
        path.write_text("\n".join(head + blocks) + "\n", encoding="utf-8")
        size = sum(saved.bytes for _, saved in self.saved())
        lines = [f"saved {len(self.saved())} bundles, {size / 2**20:.0f} MiB, and {path}"]
        for reason, count in Counter(self.left_out.values()).items():
            lines.append(f"left out {count}, which bundles.toml names: {reason}")
        print(*(f"bnaudit: {line}" for line in lines), sep="\n", file=sys.stderr)


@contextmanager
def record(
    model: nn.Module,
    folder: str | Path | None,
    *,
    limit: int = 4 << 30,
    ops: Collection[str] = OPS,
    layers: str = "",
) -> Iterator[Recording]:
    """Saves a bundle for each call of an audited op that the model's modules make.

    `limit` bounds the bytes written. `ops`, and the regular expression `layers`, choose among the
    calls. With no `folder`, nothing is written.
    """
    if unknown := set(ops) - set(OPS):
        raise ValueError(f"unknown ops {sorted(unknown)}. Use some of {list(OPS)}")
    path = None if folder is None else Path(folder)
    if path is not None:
        path.mkdir(parents=True, exist_ok=True)
        if any(path.glob("*.safetensors")):
            raise FileExistsError(f"{folder} already holds bundles. Empty it, or choose another")
    recording = Recording(model, path and path.absolute(), limit, ops, layers)
    try:
        with intercept.handling(recording.handle):
            yield recording
    except BaseException:
        for _, saved in recording.saved():
            saved.is_open = False
            saved.path.unlink(missing_ok=True)
        raise
    if path is not None:
        recording.write_config(path / "bundles.toml")
