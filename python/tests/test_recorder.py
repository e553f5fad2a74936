"""Tests of the recorder on CPU PyTorch. tests/capture.rs runs it under `bnaudit capture`."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from bnaudit.common import flags
from bnaudit.ops import OPS
from bnaudit.recorder import intercept, values
from bnaudit.recorder.capture import Capture
from bnaudit.recorder.settings import Settings
from bnaudit_hook import record
from test_hook import audit, bundles, header


class Calling(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: Tensor) -> Tensor:
        return self.function(*tensors)


@contextmanager
def captured(folder: Path) -> Iterator[list[dict[str, Any]]]:
    """The list gets the descriptions of the calls."""
    (folder / "pipe").touch()
    capture = Capture(Settings(str(folder), str(folder / "pipe"), None, None))
    described: list[dict[str, Any]] = []
    with intercept.handling(capture.handle):
        yield described
    lines = [line for file in folder.glob("*.jsonl") for line in file.read_text().splitlines()]
    described += [line["call"] for line in map(json.loads, lines) if "call" in line]


MASK = torch.ones(5, 5, dtype=torch.bool).tril()
ATTENTION = F.scaled_dot_product_attention
FUNCTIONS: dict[str, tuple[Callable[..., Tensor], list[tuple[int, ...]], str]] = {
    "torch.batch_norm": (
        lambda x, g, b: torch.batch_norm(
            x, g, b, torch.zeros(3), torch.ones(3), True, 0.3, 1e-3, True
        ),
        [(4, 3, 5), (3,), (3,)],
        "y new_running_mean new_running_var dx dgamma dbeta",
    ),
    "Dropout3d on 3-D input": (lambda x: F.dropout3d(x, 0.5), [(8, 16, 5)], "y dx"),
    "instance norm": (lambda x: F.instance_norm(x).relu_(), [(2, 3, 4, 4)], "y dx"),
    "no batch": (lambda x, w: F.conv2d(x, w).relu_(), [(3, 6, 6), (2, 3, 3, 3)], "y dx dw"),
    "converting softmax": (
        lambda x: F.softmax(x.bfloat16(), 1, dtype=torch.float32),
        [(4, 9)],
        "y dx",
    ),
    "cross_entropy": (lambda x: F.cross_entropy(x, torch.arange(4)), [(4, 9)], "y dx"),
    "masked attention": (
        lambda *t: ATTENTION(*t, MASK, scale=0.3),
        [(2, 2, 5, 4)] * 3,
        "y dq dk dv",
    ),
    "attention with no heads": (ATTENTION, [(2, 5, 4)] * 3, "y dq dk dv"),
    "one tensor as k and v": (lambda q, k: ATTENTION(q, k, k), [(2, 2, 5, 4)] * 2, "y dq"),
    "dropout in place on a view": (
        lambda x: F.dropout((x * 2)[1:], inplace=True) + x[1:],
        [(9, 9)],
        "y",
    ),
}


@pytest.mark.filterwarnings("ignore:dropout3d")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_bare_call_is_saved_as_it_ran(
    tmp_path: Path, name: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(values, "PIECE_ELEMENTS", 7)
    torch.manual_seed(1)
    function, shapes, outputs = FUNCTIONS[name]
    model = Calling(function)
    with record(model, tmp_path):
        y = model(*(torch.randn(shape, requires_grad=True) for shape in shapes))
        (y * torch.randn(y.shape)).sum().backward()
    [result] = audit(tmp_path, "check", tmp_path)
    assert result["verdict"] == "ok"
    assert {output["name"] for output in result["outputs"]} >= set(outputs.split())


def test_a_second_backward_pass_adds_no_gradient_of_another_dy(tmp_path: Path) -> None:
    model, x = nn.Conv1d(2, 2, 1), torch.randn(2, 2, 3, requires_grad=True)
    with record(model, tmp_path):
        y = model(x)
        torch.autograd.grad(y.sum(), x, retain_graph=True)
        y.square().sum().backward()
    assert "dw" not in header(bundles(tmp_path)["Conv1d"])
    assert audit(tmp_path, "check", tmp_path)[0]["verdict"] == "ok"


def test_saving_the_model_and_transforms_work_while_recording(tmp_path: Path) -> None:
    model, x = nn.Sequential(nn.Conv1d(2, 2, 1), nn.LayerNorm(3)), torch.randn(4, 2, 3)
    per_sample = torch.func.vmap(torch.func.grad(lambda one: model(one).square().sum()))
    expected = per_sample(x)
    with record(model, tmp_path) as recording:
        torch.save(model, io.BytesIO())
        assert torch.equal(per_sample(x), expected)
    assert set(recording.left_out.values()) == {
        ("no-case", "it runs under a transform of torch.func")
    }


def test_checkpointing_is_not_taken_for_a_missing_backward_pass(tmp_path: Path) -> None:
    model = nn.Sequential(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2), nn.Tanh())
    with record(model, tmp_path) as recording:
        checkpoint(model, torch.randn(4, 2, 8, 8), use_reentrant=False).sum().backward()
    assert recording.left_out == {}


def test_the_fused_path_for_inference_is_still_taken_and_counted(tmp_path: Path) -> None:
    model, x = nn.TransformerEncoderLayer(8, 2, batch_first=True).eval(), torch.randn(2, 5, 8)
    with torch.inference_mode():
        expected = model(x)
        with captured(tmp_path) as described:
            assert torch.equal(model(x), expected)
    assert [(call["op"], "left_out" in call) for call in described] == [
        ("attention", True),
        ("layernorm", False),
        ("matmul", False),
    ]


def test_strides_of_inputs_and_gradients_become_keys(tmp_path: Path) -> None:
    norm, x = nn.BatchNorm2d(4), torch.randn(2, 4, 3, 3)
    with captured(tmp_path) as described:
        norm(x.to(memory_format=torch.channels_last)).backward(x)
        norm(x).sum().backward()
        norm(torch.randn(2, 8, 3, 3)[:, 1:5]).backward(x)
        norm(x.transpose(2, 3))
    keys = ("layout", "dy_layout", "view", "offset")
    assert [(*map(c["keys"].get, keys), len(c["approximations"])) for c in described] == [
        ("nhwc", None, "packed", 0, 0),
        ("nhwc", "nchw", "packed", 0, 0),
        ("nchw", None, "packed", 0, 0),
        ("nchw", None, "expanded", 0, 0),
        ("nchw", None, "sliced", 1, 0),
        ("nchw", "nchw", "sliced", 1, 1),
        ("nchw", None, "packed", 0, 1),
    ]
    assert described[1]["strides"]["dy"] == [36, 9, 3, 1]


def test_a_product_s_seeded_case_is_what_pytorch_makes_of_a_transposed_x(tmp_path: Path) -> None:
    layer, x = nn.Linear(6, 5), torch.randn(4, 6, 6)
    for given in (x, x.transpose(0, 1), x.mT):
        with captured(tmp_path) as described, torch.profiler.profile() as profile:
            layer(given).backward(torch.ones(*given.shape[:2], 5))
        ran = {event.name for event in profile.events()}
        forward, backward = (call["keys"] for call in described)
        assert forward["bias"] == ("aten::addmm" in ran) == (given is x) and backward["bias"]
        assert (forward["layout"], forward["view"]) == ("rows", "packed") and "aten::bmm" not in ran
        for record_file in tmp_path.glob("*.jsonl"):
            record_file.unlink()
    with captured(tmp_path) as described:
        layer.requires_grad_(False)(x.mT)
    assert [(call["keys"]["layout"], call["keys"]["bias"]) for call in described] == [
        ("columns", False)
    ]


def test_each_back_end_keeps_the_kernel_that_the_dispatcher_gave_it() -> None:
    """With a CUDA build of PyTorch, this checks CUDA's kernels without a GPU."""
    keys = {"[math kernel]": "CompositeImplicitAutograd", "[autograd kernel]": "Autograd"}
    checked = 0
    for name in {name for op in OPS.values() for name in (*op.functions, *op.kernels)}:
        packet, _, overload = name.partition(".")
        function = getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)
        table = intercept.C._dispatch_dump_table(function.name()) if function else ""
        for backend, kind in re.findall(r"^Autograd(CPU|CUDA|Meta): .* (\[.*\])$", table, re.M):
            if kind in keys:
                assert intercept.autograd_key(function, backend).name == keys[kind], name
                checked += 1
    assert checked > 100


def test_the_job_s_switches_name_the_mode(tmp_path: Path) -> None:
    q = torch.randn(1, 2, 4, 4)
    with captured(tmp_path) as described:
        for switches in ({}, {"mkldnn.enabled": False, **flags.only_kernel("math_sdp")}):
            with flags.using(switches):
                F.conv2d(q, q), ATTENTION(q, q, q)
    assert [call["mode"][6:] for call in described] == ["eager", "eager", "native", "sdpa-math"]


def test_a_failure_of_the_recorder_is_told_and_the_job_goes_on(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(OPS["softmax"], "describe", lambda *_: 1 / 0)
    with captured(tmp_path):
        assert torch.ones(2).softmax(0).tolist() == [0.5, 0.5]
        with pytest.raises(IndexError):
            torch.ones(2).softmax(3)
    assert (tmp_path / "pipe").read_text() == "failed ZeroDivisionError: division by zero\n"


def test_a_handler_may_compute_the_call_itself_and_leaves_no_kernel_behind() -> None:
    x = torch.ones(1, 2, requires_grad=True)
    with intercept.handling(lambda call: call.arguments["self"] * 3):
        F.cross_entropy(x, torch.tensor([0])).backward()
    assert x.grad is not None and x.grad.tolist() == [[-3, 0]]
    assert not intercept.has_kernel(torch.ops.aten.log_softmax.int, "AutogradCPU")


def test_scales_leave_masked_logits_out_and_refuse_other_infinities(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setattr(values, "PIECE_ELEMENTS", 3)
    x = torch.tensor([[1.0, -torch.inf], [3.0, torch.finfo().min]])
    assert values.scale(x, may_be_masked=True) == {"mean": 2, "std": 1, "mask": 0.5}
    assert values.scale(x) is None
    assert values.scale(torch.tensor([-1e-30, 1e-30]))["std"] == pytest.approx(1e-30, 1e-6, 0)
