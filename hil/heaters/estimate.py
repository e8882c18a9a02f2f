"""A measured figure and its uncertainty."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """A value and its standard error. Products and quotients take errors as independent."""

    value: float
    error: float

    def __mul__(self, other: "Estimate | float") -> "Estimate":
        if not isinstance(other, Estimate):
            other = Estimate(float(other), 0.0)
        error = math.hypot(self.error * other.value, self.value * other.error)
        return Estimate(self.value * other.value, error)

    def __pow__(self, power: float) -> "Estimate":
        value = self.value**power
        return Estimate(value, abs(power * value / self.value) * self.error)

    def __str__(self) -> str:
        """Two figures of the error, and the value to the same place."""
        error = max(self.error, 1e-7 * abs(self.value), 1e-300)
        figures = math.floor(math.log10(max(abs(self.value), error))) - math.floor(
            math.log10(error)
        )
        return f"{self.value:#.{figures + 2}g}".rstrip(".") + f" ± {self.error:#.2g}".rstrip(".")
