"""The parts of the worker's GPU path that need no GPU."""

from __future__ import annotations

import re
from types import SimpleNamespace

import pytest
import torch

from bnaudit.common.failures import HELD_KERNEL_REFUSALS, REFUSALS, failure_of
from bnaudit.ops.matmul import FP8_REFUSALS
from bnaudit.ops.variants import COMPILE
from bnaudit.recorder import timeline
from bnaudit.worker import timing
from bnaudit.worker.kernels import MARKER, Trace, short_name
from bnaudit.worker.modes import Mode
from bnaudit.worker.poison import free_blocks


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        ("triton_per_fused__softmax_0", "triton_per_fused__softmax_0"),
        (
            "void at::native::(anonymous namespace)::cunn_SoftMaxForward<4, float>(float*, int)",
            "cunn_SoftMaxForward",
        ),
        (
            "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64>(Params)",
            "cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64>",
        ),
        (
            "void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl_nocast<"
            "at::native::CUDAFunctor_add<float> >(at::TensorIteratorBase&)>(int)",
            "elementwise_kernel<CUDAFunctor_add>",
        ),
    ],
)
def test_short_names(signature: str, name: str) -> None:
    assert short_name(signature) == name


def test_only_whole_traces_of_the_same_work_have_the_same_launches() -> None:
    def launches(*names):
        def event(number, name):
            return SimpleNamespace(
                correlation_id=lambda: number,
                name=lambda: name,
                device_type=lambda: SimpleNamespace(name="CUDA"),
            )

        trace = Trace(torch.device("cuda"))
        trace.read([event(*numbered) for numbered in enumerate([MARKER, *names])])
        return trace.launches

    works = [["f<64>"], ["f<128>"], ["f<64>", "f<64>"], ["Memcpy DtoD", "f<64>"], ["f<64>"]]
    hashes = [launches(*work, MARKER) for work in works]
    assert len(set(hashes)) == 4 and hashes[0] == hashes[-1]
    assert launches("f<64>") is None


def timed(monkeypatch, run_after, first_hold_us=1000):
    """The time that a step gets, and its number of runs. `run_after` takes a hold."""
    holds = []

    def on_gpu(_step, hold_us):
        holds.append(hold_us)
        return timing.Timed(*run_after(hold_us))

    monkeypatch.setattr(timing, "on_gpu", on_gpu)
    timer = timing.Timer(torch.device("cuda"))
    timer.hold_us = first_hold_us
    return timer.time(lambda: None), len(holds)


@pytest.mark.parametrize(("queueing_us", "runs"), [(500, 2), (1500, 3), (6000, 4)])
def test_a_step_that_was_queued_too_late_is_timed_again(monkeypatch, queueing_us, runs) -> None:
    def run_after(hold_us):
        return 20 + max(queueing_us - hold_us, 0), queueing_us > hold_us

    assert timed(monkeypatch, run_after) == (20, runs)


def test_the_end_of_a_time_slice_is_not_counted(monkeypatch) -> None:
    def run_after(hold_us):
        return 64 + 280 * (hold_us % 2048 + 64 > 2048), False

    assert {timed(monkeypatch, run_after, hold)[0] for hold in range(200, 4001, 20)} == {64}


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([11, 9], (9, 2)),
        ([1300, 930, 618, 616], (616, 4)),
        ([100, 900, 900, 900, 900, 900, 100], (100, 6)),
    ],
)
def test_a_step_is_timed_until_its_least_time_repeats(monkeypatch, times, expected) -> None:
    remaining = iter(times)
    assert timed(monkeypatch, lambda _: (next(remaining), False)) == expected


def test_every_free_block_is_requested_from_its_own_pool() -> None:
    def segment(kind: str, stream: int, *blocks: tuple[int, str]) -> dict[str, object]:
        listed = [{"size": size, "state": state} for size, state in blocks]
        return {"segment_type": kind, "stream": stream, "blocks": listed}

    mib = 1 << 20
    segments = [
        segment("small", 0, (512, "active_allocated"), (2 * mib - 512, "inactive")),
        segment("large", 0, (20 * mib, "inactive")),
        segment("large", 7, (30 * mib, "inactive")),
    ]
    assert free_blocks(segments, 0) == [20 * mib, mib, mib - 512]


@pytest.mark.parametrize("message", ["Invalid backend", "No available kernel. Aborting execution."])
def test_only_a_held_attention_kernel_may_decline(message: str) -> None:
    assert "unsupported" in failure_of(RuntimeError(message), HELD_KERNEL_REFUSALS)
    assert "crashed" in failure_of(RuntimeError(message), REFUSALS)


@pytest.mark.parametrize("advice", ["Search for `cudaError' in", "CUDA kernel errors might be"])
def test_a_crash_is_named_without_the_stock_advice(advice) -> None:
    error = RuntimeError(f"CUDA error: misaligned address\n{advice} asynchronously reported")
    assert failure_of(error, ()) == {"crashed": "RuntimeError: CUDA error: misaligned address"}


@pytest.mark.parametrize(
    ("major", "dtype", "kind"),
    [(7, "bf16", "unsupported"), (8, "bf16", "crashed"), (7, "f16", "crashed")],
)
def test_the_compiler_refuses_bf16_before_sm_80(monkeypatch, major, dtype, kind) -> None:
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (major, 0))
    case = SimpleNamespace(dtype=dtype, mixes_dtypes=lambda: False)
    refusals = Mode(COMPILE, print, [], print).refusals(case, torch.device("cuda"))
    assert kind in failure_of(RuntimeError("torch.compile fell back to eager mode"), refusals)


def test_a_kernel_belongs_to_the_call_that_launched_it() -> None:
    line = timeline.Timeline()
    line.has_profiled = True
    line.times, line.owners = [0, 10, 20, 30], [timeline.OUTSIDE, 7, timeline.OWN, timeline.OUTSIDE]
    line.kernels = [(5, 1, "early"), (12, 100, "a"), (19, 50, "b"), (25, 9, "ours"), (31, 3, "c")]
    assert line.spent(10) == ({7: 150, timeline.OWN: 9}, {"c": 3})


def test_the_timeline_starts_a_profiler_and_yields_to_the_jobs(monkeypatch) -> None:
    profiler = torch.autograd.profiler
    monkeypatch.setattr(profiler, "_prepare_profiler", profiler._prepare_profiler)
    monkeypatch.setattr(timeline, "new_profile", lambda _: profiler.profile(use_kineto=True))
    line = timeline.Timeline()
    line.watch_gpu()
    assert line.profile is not None
    with torch.profiler.profile() as own:
        torch.ones(3).sum()
    assert line.profile is None and "aten::sum" in [event.name for event in own.events()]


@pytest.mark.parametrize("call", ["`cublasLtMatmulAlgoGetHeuristic(", "cublasLtMatmul with"])
def test_an_fp8_product_that_cublas_does_not_support_is_refused(call) -> None:
    error = RuntimeError(f"CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling {call}")
    assert any(re.search(pattern, str(error)) for pattern in FP8_REFUSALS)
