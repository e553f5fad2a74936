"""Sorts exceptions into the protocol's failures.

A failure that is called a refusal passes the audit, so a refusal is known by its exact words.
Everything else is a crash.
"""

from __future__ import annotations

import re
from typing import Any

MESSAGE_LENGTH = 600
# What PyTorch says after every error of CUDA.
STOCK_ADVICE = r"\n(?:Search for `cuda|CUDA kernel errors might be asynchronously)"

# PyTorch's checks of its arguments, before any kernel runs.
REFUSALS = (
    r"\"[^\"]+\" not implemented for '\w+'",
    r"Expected more than 1 value per channel when training",
    r"batch_norm eps must be (positive|non-negative)",
    r"does not have a deterministic implementation",
    r"Dynamo is not supported on Python",
    r"Python [\d.]+\+? not yet supported for torch\.compile",
    r"torch\.compile is not supported on Python",
)
# These count only where the case's tensors really differ in dtype.
MIXED_DTYPE_REFUSALS = (
    r"expected scalar type \w+ but found \w+",
    r"mixed dtype \(CPU\)",
    r"Expected \w+ to have type \w+ but got \w+",
    r"Expected attn_mask dtype to be",
    r"invalid dtype for bias",
)
# These count only where attention is held to one kernel.
HELD_KERNEL_REFUSALS = (
    r"No available kernel",
    r"No viable backend for scaled_dot_product",
    # On a GPU, PyTorch 2.11 goes on to the back end that it keeps for other makers' devices.
    r"^RuntimeError: Invalid backend$",
)
# These count only where the compiler meets bf16 on a GPU before sm_80. It then skips the function.
COMPILED_BF16_REFUSALS = (r"BF16 is not supported", r"fell back to eager mode", r"\.target sm_80")
# A user's function that autograd cannot follow, or that declines a case itself.
FUNCTION_REFUSALS = (
    r"^NotImplementedError",
    r"Can't export tensors that require gradient",
    r"Can't call numpy\(\) on Tensor that requires grad",
)
NO_MEMORY = (
    r"^(OutOfMemoryError|MemoryError)",
    r"CUDA (error: )?out of memory",
    r"DefaultCPUAllocator: (can't allocate|not enough) memory",
    r"CU(DNN|BLAS)_STATUS_\w*ALLOC(ATION)?_FAILED",
    r"RESOURCE_EXHAUSTED: Out of memory",
)
# What `torch.compile` needs from the machine.
BROKEN = (
    r"No working C\+\+ compiler found",
    r"Failed to find C compiler",
    r"Cannot find a working triton installation",
    r"Python\.h: No such file",
    r"(?s)^(BackendCompilerFailed|InductorError).*ModuleNotFoundError",
)


class Unsupported(Exception):
    """The mode refuses this case."""


class Crashed(Exception):
    """The mode accepted the case, and broke a rule that bnaudit checks."""


class Broken(Exception):
    """The worker cannot do what it is asked."""


def message_of(error: BaseException) -> str:
    """Python's own message, on one line."""
    text = " ".join(re.split(STOCK_ADVICE, str(error))[0].split())
    if not isinstance(error, (Unsupported, Crashed, Broken)):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return text[:MESSAGE_LENGTH]


def failure_of(error: BaseException, refusals: tuple[str, ...]) -> dict[str, str]:
    """The protocol's failure. `refusals` are the patterns that count for this mode and case."""
    if isinstance(error, (Unsupported, Crashed, Broken)):
        return {type(error).__name__.lower(): message_of(error)}
    text = f"{type(error).__name__}: {error}"
    for kind, patterns in (("no_memory", NO_MEMORY), ("broken", BROKEN), ("unsupported", refusals)):
        if any(re.search(pattern, text) for pattern in patterns):
            return {kind: message_of(error)}
    return {"crashed": message_of(error)}


def cannot_answer(order: dict[str, Any], reason: str | None) -> Any:
    """The answer to an order that the worker cannot carry out."""
    if order["order"] == "load":
        return {"modes": [], "failures": [["torch/", {"broken": reason}]]}
    return None if order["order"] in ("check", "script") else {"Err": {"broken": reason}}
