"""Sets the process up, and says what it has really loaded. PyTorch is imported only on demand."""

from __future__ import annotations

import ctypes
import gc
import importlib
import importlib.util
import os
import platform
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bnaudit.common.failures import message_of

if TYPE_CHECKING:
    import torch

# Many workers share the cores, and on a GPU the CPU only launches and copies.
GPU_WORKER_THREADS = 2
# New objects between two garbage collections. Importing and compiling make millions that live on,
# and with Python's own threshold some of their time goes into looking at those.
COLLECTION_THRESHOLD = 200_000
# Deterministic algorithms refuse cuBLAS without this variable.
FIXED_WORKSPACE = ("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


def find_conda_headers() -> None:
    """The compiler of conda's builds finds OpenMP's headers through this variable."""
    if Path(sys.prefix, "conda-meta").is_dir():
        os.environ["CONDA_PREFIX"] = sys.prefix


def configure() -> None:
    """Sets what PyTorch reads when it is imported."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    find_conda_headers()
    os.environ.setdefault(*FIXED_WORKSPACE)
    # The profiler starts hundreds of times, and CUPTI does not always survive a restart.
    os.environ.setdefault("TEARDOWN_CUPTI", "0")
    # The log's last line must explain a crash, so chatter stays out of it.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    # Idle threads of LLVM's OpenMP, as in conda's builds, would spin for 200 ms on the cores that
    # a reference or a gate's other side needs. With no spinning at all, small calls seem slower.
    os.environ.setdefault("KMP_BLOCKTIME", "1")
    warnings.simplefilter("ignore")
    gc.set_threshold(COLLECTION_THRESHOLD)


def open_device(name: str) -> torch.device:
    import torch

    if name == "host":
        return torch.device("cpu")
    device = torch.device(name)
    if not torch.backends.cuda.is_built():
        raise RuntimeError(f"PyTorch {torch.__version__} was built without CUDA")
    torch.cuda.init()
    if device.index >= torch.cuda.device_count():
        raise RuntimeError(f"there is no {name}: PyTorch sees {torch.cuda.device_count()} GPUs")
    torch.cuda.set_device(device)
    torch.cuda.synchronize()
    torch.set_num_threads(GPU_WORKER_THREADS)
    return device


def gpu() -> dict[str, Any]:
    import torch

    return {
        "name": torch.cuda.get_device_name(),
        "compute_capability": "{}.{}".format(*torch.cuda.get_device_capability()),
        "cuda": driver_cuda_version(),
        "visible": torch.cuda.device_count(),
        "free_bytes": torch.cuda.mem_get_info(torch.cuda.current_device())[0],
    }


def driver_cuda_version() -> str:
    """The newest CUDA version that the driver supports, as the native worker gives it."""
    number = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    return f"{number.value // 1000}.{number.value % 1000 // 10}"


def cudnn_version() -> str:
    from bnaudit.common import cudnn

    if (version := cudnn.version()) is None:
        raise RuntimeError(f"PyTorch {module_version('torch')} was built without cuDNN")
    return version


def cublas_version() -> str:
    """The library that PyTorch's calls bind to. A preloaded one comes before those that it maps."""
    import torch

    name = f"libcublasLt.so.{str(torch.version.cuda).split('.')[0]}"
    number = ctypes.CDLL(name, os.RTLD_NOLOAD).cublasLtGetVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def module_version(name: str) -> str:
    return str(importlib.import_module(name).__version__)


def attempt(find: Callable[..., Any], *arguments: str) -> dict[str, Any]:
    try:
        return {"Ok": find(*arguments)}
    except Exception as error:
        return {"Err": message_of(error)}


def components(import_error: str | None, is_on_gpu: bool) -> dict[str, Any]:
    found = {
        "python": {"Ok": platform.python_version()},
        "torch": {"Err": import_error} if import_error else attempt(module_version, "torch"),
    }
    if is_on_gpu:
        found["torch-cudnn"] = attempt(cudnn_version)
        # A build that links cuBLAS statically has no library to ask.
        if "Ok" in (cublas := attempt(cublas_version)):
            found["cublas"] = cublas
        if importlib.util.find_spec("triton"):
            found["triton"] = attempt(module_version, "triton")
    return found
