"""Tests of the arms of `bnaudit impact`, on a GPU if there is one."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from bnaudit.common import flags
from bnaudit.impact import seeds
from bnaudit.impact.arm import Arm
from bnaudit.ops import OPS
from bnaudit.recorder import intercept
from bnaudit.recorder.settings import Settings

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
on_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
Function = Callable[..., Tensor]
Shapes = list[tuple[int, ...]]


@contextmanager
def routed(folder: Path, mode: str, **given: Any) -> Iterator[Counter[str]]:
    """The counter gets the calls, under `routed` or under the reason why not."""
    (folder / "pipe").touch()
    settings = {"mode": mode, "ops": list(OPS), "cudnn": None, "functions": [], **given}
    settings["folder"] = str(folder)
    arm = Arm(Settings(str(folder), str(folder / "pipe")), settings)
    counts: Counter[str] = Counter()
    with intercept.handling(arm.handle):
        yield counts
    lines = [json.loads(line) for line in Path(arm.record.path).read_text().splitlines()]
    calls = [line["call"] for line in lines if "call" in line]
    counts.update(calls[line["ran"]]["not_routed"] or "routed" for line in lines if "ran" in line)
    assert (folder / "pipe").read_text() == ""


def random(shapes: Shapes, dtype: torch.dtype = torch.float32, seed: int = 1) -> list[Tensor]:
    torch.manual_seed(seed)
    return [torch.randn(shape, device=DEVICE).to(dtype) for shape in shapes]


def passes(function: Function, inputs: list[Tensor], is_wide: bool = False) -> list[Tensor]:
    """y and the gradients, with a dy that every dtype holds exactly."""
    leaves = [(t.double() if is_wide else t).detach().requires_grad_() for t in inputs]
    y = function(*leaves)
    # With the inputs' seed it would be x, for which a norm's dx cancels to almost nothing.
    dy = random([tuple(y.shape)], torch.bfloat16, seed=2)[0].to(y.dtype)
    return [y.detach(), *torch.autograd.grad(y, leaves, dy)]


def error(found: list[Tensor], wanted: list[Tensor]) -> float:
    assert [t.shape for t in found] == [t.shape for t in wanted]
    return float(
        torch.stack([(a - b).norm() / b.norm() for a, b in zip(found, wanted, strict=True)]).max()
    )


def training(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, gamma, beta, True).relu_()


ATTENTION = F.scaled_dot_product_attention
NORM: Shapes = [(8, 4, 5, 5), (4,), (4,)]
HEADS: Shapes = [(2, 2, 16, 8)] * 3
CALLS: dict[str, tuple[Function, Shapes]] = {
    "batchnorm": (training, NORM),
    "instance norm": (F.instance_norm, [(2, 3, 4, 4)]),
    "conv": (lambda x, w, b: F.conv2d(x, w, b, 2, 1), [(2, 3, 8, 8), (4, 3, 3, 3), (4,)]),
    "no batch": (lambda x, w: F.conv1d(x, w, padding="same").relu_(), [(3, 9), (2, 3, 4)]),
    "transposed": (lambda x, w: F.conv_transpose2d(x, w, None, 2), [(2, 3, 4, 4), (3, 2, 3, 3)]),
    "softmax": (lambda x: x.softmax(1), [(4, 9, 3)]),
    "log-softmax": (lambda x: x.log_softmax(-1), [(4, 9)]),
    "layernorm": (lambda x, g, b: F.layer_norm(x, [9], g, b), [(4, 9), (9,), (9,)]),
    "groupnorm": (lambda x, g, b: F.group_norm(x, 2, g, b), NORM),
    "attention": (lambda q, k, v: ATTENTION(q, k, v, is_causal=True), HEADS),
    "attention with a bias": (ATTENTION, [*HEADS, (2, 2, 16, 16)]),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", CALLS)
def test_exact_is_f64_rounded_once(tmp_path: Path, name: str, dtype: torch.dtype) -> None:
    function, shapes = CALLS[name]
    inputs = random(shapes, dtype)
    with flags.using(flags.only_kernel("math_sdp")):
        wanted = passes(function, inputs, is_wide=True)
    with routed(tmp_path, "exact") as counts:
        found = passes(function, inputs)
    assert counts == {"routed": 1}
    assert all(
        a.dtype == dtype and a.equal(b.to(dtype)) for a, b in zip(found, wanted, strict=True)
    )


def test_exact_keeps_what_a_call_does_besides_its_values(tmp_path: Path) -> None:
    x, w, q = random([(8, 4, 6, 6), (4, 4, 3, 3), (2, 16, 2, 8)])
    norm, twin = (torch.nn.BatchNorm2d(4).to(DEVICE) for _ in range(2))
    twin(x)
    with routed(tmp_path, "exact") as counts:
        norm(x)
        last = F.conv2d(x.contiguous(memory_format=torch.channels_last), w)
        heads = ATTENTION(*[q.transpose(1, 2)] * 3)
        converted = x.bfloat16().softmax(1, dtype=torch.float32)
        with torch.autocast(DEVICE, torch.bfloat16):
            cast = F.conv2d(x, w)
        with torch.inference_mode():
            inferred = norm.eval()(x)
        dropped = F.dropout(ones := torch.ones(99, device=DEVICE), inplace=True)
    assert counts == {"routed": 7}
    assert error([norm.running_var, inferred], [twin.running_var, twin.eval()(x).detach()]) < 1e-6
    assert last.is_contiguous(memory_format=torch.channels_last)
    assert heads.transpose(1, 2).is_contiguous()
    assert (converted.dtype, cast.dtype) == (torch.float32, torch.bfloat16)
    assert dropped is ones and set(ones.tolist()) == {0, 2}


@pytest.mark.skipif(not hasattr(F, "rms_norm"), reason="this release has no RMS norm")
def test_exact_keeps_the_default_eps_of_the_job_s_dtype(tmp_path: Path) -> None:
    x = 1e-4 * random([(4, 9)])[0]
    with routed(tmp_path, "exact"):
        found = F.rms_norm(x, [9])
    assert error([found], [F.rms_norm(x, [9])]) < 1e-6


def test_only_the_chosen_ops_are_routed_and_what_is_out_of_reach_is_counted(tmp_path: Path) -> None:
    (x,) = random([(4, 9)])
    with routed(tmp_path, "exact", ops=["softmax"]) as counts:
        F.layer_norm(x, [9])
        torch.func.grad(lambda x: x.softmax(1)[0, 0])(x)
    assert counts == {"it runs under a transform of torch.func": 1}


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("native", "no batch"),
        ("deterministic", "transposed"),
        ("sdpa-math", "attention"),
        ("sdpa-flash", "attention"),
        ("unfused", "attention with a bias"),
        *(
            pytest.param(*pair, marks=on_gpu)
            for pair in [
                ("native", "batchnorm"),
                ("benchmark", "conv"),
                ("sdpa-cudnn", "attention"),
                ("sdpa-efficient", "attention"),
                ("compile", "batchnorm"),
            ]
        ),
    ],
)
def test_a_torch_mode_computes_the_call(tmp_path: Path, mode: str, name: str) -> None:
    function, shapes = CALLS[name]
    inputs = random(shapes, torch.float16 if DEVICE == "cuda" else torch.float32)
    with routed(tmp_path, f"torch/{mode}") as counts:
        found = passes(function, inputs)
    assert counts == {"routed": 1}
    assert (
        0
        < error(found, passes(function, inputs, is_wide=True))
        < 30 * torch.finfo(found[0].dtype).eps
    )


def test_a_mode_s_switches_hold_in_its_backward_pass_alone(tmp_path: Path) -> None:
    inputs = random([(8, 64, 12, 12), (64, 64, 3, 3)])
    usual = passes(F.conv2d, inputs)
    with flags.using({"cudnn.enabled": False, "mkldnn.enabled": False}):
        native = passes(F.conv2d, inputs)
    with routed(tmp_path, "torch/native"):
        found = passes(F.conv2d, inputs)
    assert error(found, native) == 0 < error(usual[2:], native[2:])
    assert flags.get_flag("cudnn.enabled") and flags.get_flag("mkldnn.enabled")


def test_what_a_mode_does_not_take_stays_exact(tmp_path: Path) -> None:
    q, k, v = random([(2, 2, 16, 8), (2, 2, 16, 8), (2, 2, 16, 4)])
    with routed(tmp_path, "torch/sdpa-flash") as counts:
        y = ATTENTION(q, k, v).softmax(1)
    assert counts["the mode is not listed for them"] == 1 and len(counts) == 2
    assert "routed" not in counts
    assert y.equal(
        ATTENTION(q.double(), k.double(), v.double()).float().double().softmax(1).float()
    )


SOURCE = """
import torch
import torch.nn.functional as F

def followed(x, gamma, beta, eps):
    return 2 * F.batch_norm(x, None, None, gamma, beta, True, 0.0, eps)

def opaque(x, gamma, beta, eps):
    return followed(x, gamma, beta, eps).detach()

def with_dy(x, dy, gamma, beta, eps):
    return followed(x, gamma, beta, eps) if dy is None else {"dbeta": 3 * dy.sum((0, 2, 3))}

def in_place(x, running_mean, running_var):
    running_mean.fill_(7)
    return {"y": x + 0, "new_running_var": running_var + 7}

def refuses():
    raise NotImplementedError("not today")

def softmax(x, y, dy, axis):
    assert axis == 2
    return x.softmax(axis) if dy is None else {"dx": y * (dy - (dy * y).sum(axis, keepdim=True))}
"""


def user(folder: Path, function: str, *its_passes: str, op: str = "batchnorm") -> dict[str, Any]:
    (folder / "mine.py").write_text(SOURCE)
    block = {"mode": "user/mine", "op": op, "file": str(folder / "mine.py"), "function": function}
    blocks = [{**block, "passes": its_passes, "dtypes": [], "tf32": False}]
    return {"folder": folder, "mode": "user/mine", "functions": blocks}


@pytest.mark.parametrize(
    ("function", "its_passes", "factors", "notes"),
    [
        ("followed", [], [2, 2, 2, 2], 0),
        ("followed", ["forward"], [2, 1, 1, 1], 1),
        ("followed", ["backward"], [1, 2, 2, 2], 1),
        ("opaque", [], [2, 1, 1, 1], 1),
        ("with_dy", [], [2, 1, 1, 3], 1),
    ],
)
def test_a_function_computes_its_own_passes_and_the_rest_stays_exact(
    tmp_path: Path, function: str, its_passes: list[str], factors: list[int], notes: int
) -> None:
    wanted = [
        factor * t for factor, t in zip(factors, passes(training, random(NORM), True), strict=True)
    ]
    with routed(**user(tmp_path, function, *its_passes)) as counts:
        found = passes(training, random(NORM))
    assert error(found, wanted) < 1e-5
    assert counts.pop("routed") == 1 and len(counts) == notes
    with routed(**user(tmp_path, function, *its_passes)):
        again = passes(lambda *t: checkpoint(training, *t, use_reentrant=False), random(NORM))
    assert error(again, found) == 0


def test_running_statistics_are_the_function_s_or_else_exact(tmp_path: Path) -> None:
    (x,) = random(NORM[:1])
    norms = [torch.nn.BatchNorm2d(4, affine=False).to(DEVICE) for _ in range(3)]
    norms[0](x)
    for function, norm in zip(("followed", "in_place"), norms[1:], strict=True):
        with routed(**user(tmp_path, function)):
            norm(x)
    plain, left, own = ([norm.running_mean, norm.running_var] for norm in norms)
    assert error(left, plain) < 1e-5
    assert [t.tolist() for t in own] == [[7] * 4, [8] * 4]


def test_a_softmax_gets_its_y_and_a_positive_axis(tmp_path: Path) -> None:
    inputs = random([(2, 3, 9)])
    with routed(**user(tmp_path, "softmax", op="softmax")) as counts:
        found = passes(lambda x: x.softmax(-1), inputs)
    assert counts == {"routed": 1}
    assert error(found, passes(lambda x: x.softmax(-1), inputs, True)) < 1e-5


def test_a_function_that_refuses_or_is_missing_routes_nothing(tmp_path: Path) -> None:
    with routed(**user(tmp_path, "refuses")) as counts:
        training(*random(NORM))
    assert counts == {"NotImplementedError: not today": 1}
    with routed(**user(tmp_path, "absent")) as counts, pytest.raises(Exception, match="not load"):
        training(*random(NORM))
    assert "routed" not in counts


def test_cudnn_takes_no_call_on_the_cpu(tmp_path: Path) -> None:
    with routed(tmp_path, "cudnn/spatial", cudnn=(1, False)) as counts:
        training(*(t.cpu() for t in random(NORM)))
    assert counts == {"they are not on a GPU": 1}


@on_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("shape", [(64, 8), (9, 8, 7), (32, 8, 40, 40), (4, 8, 3, 5, 5)])
@pytest.mark.parametrize("cudnn", [(0, False), (1, False), (1, True), (2, False), (2, True)])
def test_cudnn_s_modes_agree_with_f64(
    tmp_path: Path, cudnn: tuple[int, bool], shape: tuple[int, ...], is_last: bool, dtype: Any
) -> None:
    x, gamma, beta = random([shape, (8,), (8,)], torch.promote_types(dtype, torch.float32))
    x = (x.movedim(1, -1).contiguous().movedim(-1, 1) if is_last else x).to(dtype)

    def train_and_infer(is_wide: bool) -> list[Tensor]:
        inputs = [t.double() if is_wide else t for t in (x, gamma, beta)]
        running = [torch.ones_like(inputs[1]) for _ in range(2)]
        found = passes(lambda x, g, b: F.batch_norm(x, *running, g, b, True, 0.25), inputs)
        return [*found, *running, F.batch_norm(inputs[0], *running, *inputs[1:])]

    with routed(tmp_path, "cudnn", cudnn=cudnn) as counts:
        found = train_and_infer(False)
    assert counts["routed"] == (2 if cudnn[0] or len(shape) == 2 else 0), counts
    assert error(found, train_and_infer(True)) < max(1e-5, torch.finfo(dtype).eps)


@on_gpu
def test_only_the_persistent_mode_loses_small_gradients(tmp_path: Path) -> None:
    inputs = random([(32, 64, 56, 56), (64,), (64,)])

    def shrunk(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        return F.batch_norm(x, None, None, gamma, beta, True) * 2**-30

    errors = []
    for mode in (1, 2):
        with routed(tmp_path, "cudnn", cudnn=(mode, False)):
            found = passes(shrunk, inputs)
        errors.append(error(found, passes(shrunk, inputs, True)))
    assert errors[0] < 1e-5 and errors[1] > 1e-2


def test_ranks_that_have_only_a_local_number_get_seeds_of_their_own(monkeypatch) -> None:
    monkeypatch.delenv("RANK", raising=False)
    found = set()
    for rank in "012":
        monkeypatch.setenv("LOCAL_RANK", rank)
        found.add(seeds.own_seed())
    assert len(found) == 3
