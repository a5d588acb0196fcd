"""Each kind of save of a launch, loaded into fresh servers and compared with what the old ones held."""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from psdesc._core.errors import CannotRunError, InputError
from psdesc._core.findings import Finding
from psdesc._core.wording import counted, listed
from psdesc._guest.plan import SNAPSHOT
from psdesc._job.descriptors.tables import Table
from psdesc._processes.cluster import ClusterRun, Launcher
from psdesc._processes.events import role_file
from psdesc._processes.interpreter import guest_command
from psdesc._processes.paddle_logs import cause_in, is_dying
from psdesc._processes.reporter import Reporter
from psdesc._processes.supervisor import ClusterError, Ending
from psdesc._run.rehearsal import rules
from psdesc._run.rehearsal.launch import FIRST_TRAINER, PLAN_FILE, RELOADER, Event, Launch, OnPhase

_SOME_ROWS_MODES = (1, 2)
"""These save only the rows whose scores pass a threshold."""
_PRECISION: dict[str, Any] = {"rtol": 1e-4, "atol": 1e-5}
"""The files keep 6 significant digits, and those of a `summary` table 6 decimals."""
_SHELL_CHARACTERS = frozenset(" \t$&;()<>|'\"`*?[")


class _FreshCluster(ClusterRun):
    stall_s = Launch.stall_s

    def cause_of_death(self, role: str) -> str | None:
        return cause_in(self.log(role)) or super().cause_of_death(role)

    def ending_so_far(self) -> Ending | None:
        """A load returns although its server is dying."""
        ending = super().ending_so_far()
        if ending == Ending("finished") and any(is_dying(self.log(role)) for role in self.roles):
            return None
        return ending


def load_back(reporter: Reporter) -> list[str | None]:
    """The role inside the isolation. Returns for each save how its cluster failed, if it did."""
    plan, failures = json.loads((reporter.folder / PLAN_FILE).read_text()), list[str | None]()
    command = guest_command(plan["python"], "psdesc._guest.reloading")
    roles = [*(f"server {rank}" for rank in range(len(plan["servers"]))), FIRST_TRAINER]
    with Launcher(command, plan["environment"]) as launcher:
        for save in plan["saves"]:
            folder = reporter.folder.parent / save["kept_in"]
            own = {key: plan[key] for key in ("servers", "worker", "ports")} | save
            (folder / PLAN_FILE).write_text(json.dumps(own))
            try:
                launcher.run(
                    _FreshCluster(folder, roles, timeout_s=plan["timeout_s"], wait_for=[FIRST_TRAINER])
                )
                failures.append(None)
            except ClusterError as error:
                failures.append(error.finding.message)
    return failures


def latest_saves(launch: Launch) -> list[Event]:
    """One of each kind."""
    return list({(e["call"], e["mode"], e["table"]): e for e in launch.all("kept_save")}.values())


def reload_findings(
    launch: Launch, tables: list[Table], timeout_s: float, on_phase: OnPhase | None
) -> list[Finding]:
    """Of a launch that ended well."""
    loadable = {table.id: table for table in tables if table.kind in ("sparse", "dense")}
    saves: list[Event] = [
        save | {"tables": [i for i in save["tables"] if i in loadable]} for save in latest_saves(launch)
    ]
    if not saves:
        return []
    if on_phase:
        on_phase("saves", "loading them into fresh servers")
    if launch.input.all_data:
        timeout_s = math.inf
    texts = {
        role: role_file(launch.folder, role, "prototxt").read_text()
        for role in (*launch.servers, FIRST_TRAINER)
    }
    plan = launch.kept(saves[0]["surroundings"]) | {
        "servers": [texts[role] for role in launch.servers],
        "worker": texts[FIRST_TRAINER],
        "ports": launch.input.ports[: len(launch.servers)],
        "saves": saves,
        "timeout_s": timeout_s,
    }
    run = ClusterRun(launch.next_folder(plan), [RELOADER], timeout_s=timeout_s)
    try:
        failures = launch.run_next(run)[RELOADER]
    except CannotRunError as error:
        return list(error.findings)
    except ClusterError as error:
        failures = [error.finding.message] * len(saves)
    found = []
    for save, failure in zip(saves, failures, strict=True):
        if failure:
            message = f"Fresh servers cannot load what was saved in `{save['shown']}`. {failure}"
            found.append(
                rules.SAVE.finding(launch.without_logins(message), launch.place(save["at"]), fix=_fix(save))
            )
        else:
            found += _compared(launch, save, loadable)
    return found


def _fix(save: Event) -> str:
    if _SHELL_CHARACTERS.intersection(save["shown"]):
        return "Save to a path without spaces or shell characters: Paddle pastes it into shell commands."
    return "Run `psdesc smoke --engine paddle` on the `--out` folder, to see if the tables' settings are why."


def _compared(launch: Launch, save: Event, tables: dict[int, Table]) -> Iterator[Finding]:
    import numpy as np

    folder, at = launch.folder / save["kept_in"], launch.place(save["at"])
    with np.load(folder / SNAPSHOT) as held_file, np.load(folder / "reloaded.npz") as reloaded_file:
        held, reloaded = dict(held_file), dict(reloaded_file)
    reloaded |= _dense_by_name(folder / save["name"], save, held)
    for name, got in reloaded.items():
        table, wanted = tables[int(name.partition("-")[2])], held[name]
        differs = ~np.isclose(got, wanted, **_PRECISION) & ~np.isnan(wanted)
        what = "values"
        if table.kind == "sparse":
            if save["mode"] in _SOME_ROWS_MODES:
                differs &= _are_saved(folder / save["name"], table, held[f"ids-{table.id}"])[:, None]
            embedx = slice(save["first_weight"][str(table.id)] + 1, None)
            dropped = differs[:, embedx].any(axis=1) & ~got[:, embedx].any(axis=1)
            differs[dropped, embedx] = False
            differs, what = differs.any(axis=1), "trained rows that were compared"
            if dropped.any() and not differs.any():
                message = (
                    f"In `{save['shown']}`, {counted(int(dropped.sum()), 'row')} of {table.label} lost their "
                    "embedx: a save drops it where `shrink` has taken the score below `embedx_threshold`."
                )
                yield rules.SAVE.finding(message, at, table=table.key, severity="note")
        if differs.any():
            message = (
                f"Loaded into fresh servers, `{save['shown']}` is not the model that was saved, and no "
                f"error says so: in {table.label}, {differs.sum():,} of the {len(differs):,} {what} differ."
            )
            yield rules.SAVE.finding(message, at, fix=_fix(save), table=table.key)
    if save["left_out"]:
        labels = listed((tables[i].label for i in save["left_out"] if i in tables), quote="")
        message = f"Of `{save['shown']}`, not loaded back for its size: {labels}."
        yield rules.DATA_SAMPLED.finding(message, at, fix="`--all-data` loads every table.")


def _saved(folder: Path) -> Any:
    from psdesc._checkpoint.saved import SavedCheckpoint
    from psdesc._checkpoint.storage import StoredPath

    return SavedCheckpoint(StoredPath.unresolved(folder))


def _are_saved(folder: Path, table: Table, ids: Any) -> Any:
    import numpy as np

    found = np.zeros(len(ids), bool)
    with contextlib.suppress(InputError):
        saved = _saved(folder)
        for block in (block for part in saved.parts(table.id) for block in saved.blocks(part)):
            found |= np.isin(ids.view(np.uint64), block.keys)
    return found


def _dense_by_name(folder: Path, save: Event, held: dict[str, Any]) -> dict[str, Any]:
    """The dense tables of an inference model. What its program does not need is left as it was held."""
    found = {}
    for table_id, sizes in save["variables"].items():
        saved, values, start = _saved(folder), held[f"dense-{table_id}"].copy(), 0
        for name, size in sizes.items():
            if name in saved.named_files:
                values[start : start + size] = saved.tensor(name).ravel()
            start += size
        found[f"dense-{table_id}"] = values
    return found
