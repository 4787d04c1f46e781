"""Applications of every op, each with an independent account of its result."""

from . import arrays, networks

FAMILIES = {
    family.__name__: list(family())
    for family in (
        arrays.scalar_functions,
        arrays.fluid_axis,
        arrays.reductions,
        arrays.products,
        arrays.views,
        arrays.constants,
        networks.losses,
        networks.norms,
        networks.attention,
        networks.updates,
        arrays.scans,
        arrays.gathering,
        arrays.windows,
        networks.images,
    )
}
CASES = [case for family in FAMILIES.values() for case in family]
CASES_OF = {name: [c for c in CASES if c.name == name] for name in {case.name for case in CASES}}
