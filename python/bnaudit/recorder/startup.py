"""Starts the recorder in each Python process of a job under `bnaudit capture` or `impact`.

BNAUDIT_CAPTURE names the folder that holds the settings. PyTorch is imported only by the job.
"""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bnaudit.recorder.imports import when_imported

# A line of at most this size reaches a pipe in one piece.
MESSAGE_BYTES = 512


@dataclass(frozen=True)
class Settings:
    # The folder for the records of calls.
    records: str
    # A named pipe to bnaudit, which works even when the disk is full.
    pipe: str
    tensors: str | None = None
    steps: int | None = None

    @functools.cache  # noqa: B019
    def tell(self, message: str) -> None:
        """Says each thing once."""
        with suppress(OSError):
            pipe = os.open(self.pipe, os.O_WRONLY | os.O_NONBLOCK)
            try:
                line = " ".join(message.split()).encode(errors="replace")
                os.write(pipe, line[: MESSAGE_BYTES - 1] + b"\n")
            finally:
                os.close(pipe)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """A failure of the recorder's own goes to bnaudit, and never to the job."""
        try:
            yield
        except OSError as error:
            self.tell(f"failed {error.strerror or error}")
        except Exception as error:
            self.tell(f"failed {type(error).__name__}: {error}")


def start() -> None:
    given = json.loads(Path(os.environ["BNAUDIT_CAPTURE"], "settings.json").read_bytes())
    arm = given.pop("arm", None)
    settings = Settings(**given)
    if arm is None:
        start_capture(settings)
    else:
        start_arm(settings, arm)


def start_arm(settings: Settings, arm: dict[str, Any]) -> None:
    from bnaudit.impact import seeds

    def route() -> None:
        with settings.guard():
            from bnaudit.impact.arm import Arm

            Arm(settings, arm).start()

    seeds.vary(arm["seed"], settings.guard)
    when_imported("torch", route)


def start_capture(settings: Settings) -> None:
    def record() -> None:
        with settings.guard():
            from bnaudit.recorder.capture import Capture

            Capture(settings).start()

    when_imported("torch", record)
