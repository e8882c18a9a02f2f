"""A stored run, as `hil.load` gives it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hil.chip import Description, Floats
from hil.chipfile import ChipFile
from hil.config import override, validate
from hil.errors import InputError
from hil.job import Job
from hil.network import Network
from hil.optimisers.state import State
from hil.problems.fields import Tables
from hil.recipe import Recipe
from hil.runs import places
from hil.runs.model import Model
from hil.runs.reader import Reader

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Points = ArrayLike | Mapping[str, ArrayLike] | Path


class Run:
    """A training or calibration run. Each property reads what is stored now."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.reader = Reader(folder)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def facts(self) -> dict[str, Any]:
        """The resolved recipe, the chip and its description, versions, seeds and so on."""
        return self.reader.facts()

    def fact(self, key: str) -> Any:
        """A fact that the run must have."""
        found = self.reader.facts(key, "kind")
        if key not in found:
            raise InputError(
                f"{self.folder} has no {key!r}: it is a {found.get('kind', 'damaged')} run"
            )
        return found[key]

    @property
    def summary(self) -> dict[str, Any]:
        """The figures that `--json` prints."""
        facts = self.reader.facts("id", "status", "summary", "warm_start")
        summary = facts.pop("summary", {})
        return {"run": str(self.folder.resolve()), **facts, **summary}

    @property
    def steps(self) -> "pd.DataFrame":
        """Each step's figures."""
        import pandas as pd

        return pd.DataFrame(self.reader.steps())

    @property
    def solution(self) -> "pd.DataFrame":
        """The scored points, with what the chip gave there and any reference values."""
        import pandas as pd

        subject, arrays = self.job.subject, self.reader.arrays("solution")
        columns = {
            "points": subject.inputs,
            "predicted": subject.outputs,
            "truth": [f"{name}_reference" for name in subject.outputs],
        }
        parts = [pd.DataFrame(arrays[k], columns=v) for k, v in columns.items() if k in arrays]
        return pd.concat(parts, axis=1).dropna(axis=1, how="all") if parts else pd.DataFrame()

    def plot(self) -> "Figure":
        """The solution, its error and the learning curve; or a calibration's errors and maps."""
        if self.fact("kind") == "calibration":
            from hil.calibration.plots import plot_calibration
            from hil.calibration.stored import load_calibration

            return plot_calibration(load_calibration(self))
        from hil.runs.plots import summary_figure

        return summary_figure(self)

    @cached_property
    def job(self) -> Job:
        tables: Tables = {}
        for name, values in self.reader.arrays("tables").items():
            table, _, column = name.partition("/")
            tables.setdefault(table, {})[column] = values
        recipe = validate(Recipe, self.fact("recipe"), str(self.folder))
        chip = ChipFile(**self.fact("chip"))
        return Job(self.fact("label"), recipe, chip, self.fact("seed"), tables, self.fact("units"))

    def chip_file(
        self,
        chip: str | Path | None = None,
        chip_seed: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> ChipFile:
        """The run's own chip, with its seed and settings, unless `chip` names another.

        An emulated chip keeps the run's seed either way, unless `chip_seed` is given.
        """
        own = ChipFile(**self.fact("chip"))
        chip = own.name if chip is None else chip
        if str(chip) == own.name and not own.remote:
            changes = {**(settings or {}), **({} if chip_seed is None else {"seed": chip_seed})}
            return replace(own, tables=override(own.tables, changes))
        seed = self.fact("description")["settings"].get("seed", self.fact("seed"))
        return ChipFile.read(chip, seed, chip_seed, settings)

    def refuse_other(self, found: Description) -> None:
        """Refuse any chip but the run's own."""
        own = self.fact("description")
        if found.identity != own["identity"]:
            raise InputError(
                f"{self.folder} was made on {own['name']} ({own['identity']}), and this is "
                f"another chip, {found.name} ({found.identity}): its phases mean nothing here"
            )

    @property
    def network(self) -> Network:
        return validate(Network, self.fact("network"), str(self.folder))

    @property
    def state(self) -> State:
        """The last checkpoint. Its `setting` holds the phases and electronic parameters."""
        try:
            return State.of(self.reader.arrays("checkpoint"))
        except TypeError:
            raise InputError(f"{self.folder} has no checkpoint of a training run") from None

    @property
    def model(self) -> Model:
        """The network as its matrices were measured at the end of the run."""
        network, arrays = self.network, self.reader.arrays("model")
        if not arrays:
            raise InputError(
                f"{self.folder} has not measured its network yet: finish it with hil resume, "
                "or predict through its chip with --chip"
            )
        return Model.of(network, arrays)

    def points(self, points: Points) -> Floats:
        """(N, inputs) from an array, a table's file, or columns by name such as a DataFrame."""
        names = self.job.subject.inputs
        if isinstance(points, str | Path):
            from hil.tables import read_table

            return read_table(Path(points)).columns(names)
        try:
            if hasattr(points, "keys"):
                columns: Any = points
                points = np.column_stack(np.broadcast_arrays(*(columns[name] for name in names)))
            values = np.asarray(points, dtype=np.float64)
            values = values.reshape(-1, len(names)) if values.ndim < 2 else values
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"the points need numbers for {', '.join(names)}: {error!r}") from None
        if values.shape[1:] != (len(names),) or not np.isfinite(values).all():
            raise InputError(f"each point needs a finite number for each of {', '.join(names)}")
        return values

    def predict(self, points: Points) -> Floats:
        """(N, outputs) in the problem's own units, from the measured matrices."""
        subject, model, values = self.job.subject, self.model, self.points(points)
        subject.refuse_outside(values)
        return subject.decode(values, model(subject.encode(values)))


def load(run: "str | Path | Run") -> Run:
    """Open a run, by its folder or its id."""
    opened = run if isinstance(run, Run) else Run(places.find(run))
    opened.fact("id")
    return opened
