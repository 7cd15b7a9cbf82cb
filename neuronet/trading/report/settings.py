"""The page's tables of the settings, and of the runs that it pools."""

from collections.abc import Iterator, Mapping, Sequence

from neuronet.trading.report.blocks import Report, Section, Table, label


def runs_section(runs: Sequence[Report]) -> Section:
    rows = [dict(_flat(run)) for run in runs]
    for row in rows:
        row |= {name: f"{x:,.2f}" for name, x in row.items() if "profit" in name and isinstance(x, float)}
    names = list(dict.fromkeys(name for row in rows for name in row))
    table = Table([name.capitalize() for name in names], [[row.get(name) for name in names] for row in rows])
    return Section("Folds and seeds", [table] if rows else [])


def settings_tables(settings: Report) -> list[Table]:
    """One for the plain settings, and one for each group."""
    groups = {name: value for name, value in settings.items() if isinstance(value, Mapping)}
    groups = {"run": {name: value for name, value in settings.items() if name not in groups}} | groups
    return [Table([label(name).capitalize(), ""], list(_flat(group))) for name, group in groups.items() if group]


def _flat(values: Report, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{label(key)}: ")
        else:
            yield prefix + label(key), value
