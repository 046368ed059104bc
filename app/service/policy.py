"""How long the service waits, and for what."""

from dataclasses import dataclass

LONGEST_POLL_S = 2.0


@dataclass(frozen=True)
class Policy:
    """The options of the same names. Both waits count from a study's last image."""

    quiet_s: float
    incomplete_s: float
    expected_passes: int | None
    job_s: float
    keep_s: float
    reserve_gb: float | None

    @property
    def poll_s(self) -> float:
        return min(max(self.quiet_s / 10, 0.05), LONGEST_POLL_S)
