"""The rows of the benchmark's table."""

from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20


@dataclass(frozen=True)
class Row:
    what: str
    measured: str
    target: str
    outcome: str
    detail: str

    def __str__(self) -> str:
        return f"| {self.what} | {self.measured} | {self.target} | {self.outcome} | {self.detail} |"


def at_least(what: str, value: float, target: float, unit: str, detail: str) -> Row:
    outcome = "met" if value >= target else f"missed by {1 - value / target:.0%}"
    return Row(what, f"{value:.2f}{unit}", f"at least {target:g}{unit}", outcome, detail)


def at_most(what: str, value: float, target: float, unit: str, detail: str) -> Row:
    outcome = "met" if value <= target else f"missed by {value / target - 1:.0%}"
    return Row(what, f"{value:.2f}{unit}", f"at most {target:g}{unit}", outcome, detail)


def system_fact(file: str, key: str) -> str:
    """A line of /proc/cpuinfo or /proc/meminfo."""
    lines = Path("/proc", file).read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith(key)), "unknown")
