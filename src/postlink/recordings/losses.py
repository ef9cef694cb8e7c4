"""What the kernel sampled but could not hand over."""

from dataclasses import dataclass

from postlink.core.errors import warn


@dataclass
class LostSamples:
    #: Of any kind, that found perf's buffer full.
    records: int = 0
    #: Those that the hardware dropped. As it exits, perf adds the ones in `records` once more.
    samples: int = 0

    @property
    def count(self) -> int:
        return max(self.records, self.samples)

    def report(self, name: str, samples_kept: int) -> None:
        if self.count:
            share = self.count / (self.count + samples_kept)
            warn(
                f"{name}: the kernel lost {self.count:,} of {self.count + samples_kept:,} samples "
                f"({share:.1%}), so counts may be skewed; record with a lower rate or a larger -m"
            )
