"""A problem's tables of numbers: fields, measurements and reference values."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from hil.chip import Floats
from hil.errors import InputError
from hil.problems.names import Names
from hil.problems.spec import SOLVERS, ProblemSpec

Tables = dict[str, dict[str, Floats]]
"""Columns by name, under "measurements", "reference" and "field NAME". A run stores them."""

SHIPPED_FIELD = "darcy"


def read_tables(spec: ProblemSpec, folder: Path) -> Tables:
    """Every table that `spec` names. Paths are relative to the recipe's `folder`."""
    names = Names(spec)
    wanted = {f"field {name}": file for name, file in spec.fields.items() if file != SHIPPED_FIELD}
    if spec.measurements:
        wanted["measurements"] = spec.measurements
    if spec.reference and spec.reference not in SOLVERS:
        wanted["reference"] = spec.reference
    return {
        key: _read(key, folder / Path(file).expanduser(), names) for key, file in wanted.items()
    }


def _read(key: str, path: Path, names: Names) -> dict[str, Floats]:
    from hil.tables import read_table

    table = read_table(path)
    if key.startswith("field "):
        inputs, values = list(filter(table.has, names.inputs)), [key.removeprefix("field ")]
    else:
        inputs, values = names.inputs, list(filter(table.has, names.outputs))
    # Asking for every candidate, where none is there, gives the message that names the column.
    columns = (inputs or names.inputs) + (values or names.outputs)
    return dict(zip(columns, table.columns(columns).T, strict=True))


def lookup(
    name: str, spec: ProblemSpec, names: Names, tables: Tables
) -> Callable[[Floats], Floats]:
    """The field `name`, as a function from points (P, D) to values (P,)."""
    if spec.fields[name] == SHIPPED_FIELD:
        from hil.references import permeability

        if len(names.space) != 2:
            raise InputError(f"problem.fields.{name}: the shipped field needs two inputs")
        return lambda points: permeability(*points.T[list(names.space)])
    from scipy.spatial import KDTree

    table = tables[f"field {name}"]
    axes = [axis for axis, column in enumerate(names.inputs) if column in table]
    places = np.column_stack([table[names.inputs[axis]] for axis in axes])
    extent = np.ptp(places, axis=0)
    extent[extent == 0] = 1
    tree = KDTree(places / extent)
    return lambda points: np.asarray(table[name][tree.query(points[:, axes] / extent)[1]])
