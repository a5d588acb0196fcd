"""The servers and trainers of a smoke run on Paddle."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import paddle
from paddle.distributed import fleet

from psdesc._guest.fleet_job import LOOPBACK, layout_of, minimize, server_hosts
from psdesc._guest.isolation import listening_ports
from psdesc._guest.movement import with_causes
from psdesc._guest.observer import Observer, compare
from psdesc._guest.plan import GIVEN_CHECKPOINT, JOINING, LOCK_STEPS, OWN_CHECKPOINT, SNAPSHOT, ClusterPlan
from psdesc._guest.tables import CPU, DenseTableClient, SparseTableClient
from psdesc._guest.training import Evaluator, Training, frozen_values
from psdesc._processes.reporter import Reporter, RoleError, role_file


def serve(plan: ClusterPlan, rank: int, reporter: Reporter) -> NoReturn:
    if rank == 0 and not plan.reloading:
        # A server needs nothing from it, but each server of the real job has to get through it.
        reporter.phase("running `minimize`")
        _minimize(plan)
    reporter.phase("building its tables")
    server = paddle.framework.core.DistFleetWrapper()
    server.init_server(plan.server_texts[rank], server_hosts(plan), rank, plan.trainers, [])
    reporter.phase("serving")
    server.run_server(LOOPBACK, plan.ports[rank])
    raise RoleError(f"it could not listen on port {plan.ports[rank]}")


def _minimize(plan: ClusterPlan) -> None:
    try:
        minimize(plan, "PSERVER", 0)
    except AssertionError:
        at: Any = next((each.sub_block_at for each in plan.programs if each.sub_block_at), None)
        if at is None:
            raise
        raise RoleError(
            "Paddle's servers stop with an AssertionError on any program with a sub-block",
            at,
            fix="Write the branch or loop without `cond`, `case` or `while_loop`, with `paddle.where` say.",
        ) from None


def train(plan: ClusterPlan, rank: int, reporter: Reporter) -> dict[str, Any]:
    """Trainer 0 also watches the servers, and reports most of the observations."""
    return _Trainer(plan, rank, reporter).run()


class _Trainer:
    def __init__(self, plan: ClusterPlan, rank: int, reporter: Reporter) -> None:
        self.plan, self.rank, self.reporter = plan, rank, reporter
        self.barrier = Barrier(plan, reporter)
        reporter.phase("running `minimize`")
        self.built = minimize(plan, "TRAINER", rank)
        self.runtime = fleet.fleet._runtime_handle
        reporter.phase("reading the TrainerDesc and running the startup program")
        scopes = [paddle.static.global_scope(), *(paddle.static.Scope() for _ in self.built[1:])]
        self.trainings = [Training(b, rank, scope, plan.start_values) for b, scope in zip(self.built, scopes)]
        self.observers: list[Observer] = []

    def run(self) -> dict[str, Any]:
        frozen = [frozen_values(training) for training in self.trainings]
        self._join()
        if self.plan.loads:
            self.reporter.phase("loading the checkpoint")
            fleet.load_model(f"../{GIVEN_CHECKPOINT}", 0)
        self._watch()
        seen = self._train()
        if self.rank == 0:
            seen.update(self._measure())
        self.barrier.trainers()  # comparing geo copies sends rows, which must not pass for training's
        self.reporter.phase("comparing its copies with the servers")
        seen["copies"] = [entry for observer in self.observers for entry in observer.copies(self.rank)]
        seen["frozen"] = [
            compare(f"`{name}` on trainer {self.rank}", None, end, start[name])
            for training, start in zip(self.trainings, frozen)
            for name, end in frozen_values(training).items()
        ]
        self.barrier.trainers()
        if self.plan.saves:
            self._save()
        if self.rank == 0:
            self.reporter.phase("pushing known gradients")
            probed = [entry for observer in self.observers for entry in observer.probe()]
            seen["movements"] = with_causes(seen["movements"], probed)
        return seen

    def _join(self) -> None:
        builder = self.runtime.ps_desc_builder
        if self.plan.geo_step:
            builder.build_worker_desc()  # which is where Paddle notes the id of the barrier table
        builder.build_worker_desc = lambda: self.plan.worker_text
        fleet.util.barrier = self.barrier.trainers
        self.reporter.phase("waiting for the servers")
        self.barrier.servers()
        self.barrier.trainers()
        self.reporter.phase(JOINING)
        # Paddle takes a program once for each of its losses.
        scopes = [each.scope for each in self.trainings for _ in each.plan.losses]
        try:
            fleet.init_worker(scopes)
        except ValueError as error:
            if not (self.plan.geo_step and "SelectedRows" in str(error)):
                raise
            raise RoleError(
                "geo mode cannot upload a `sparse_embedding`, whose variable is a SelectedRows and no tensor",
                fix="In geo mode, use `paddle.nn.Embedding(..., sparse=True)`.",
            ) from None

    def _watch(self) -> None:
        self.reporter.phase("evaluating the model before training")
        self.used_tables: set[int] = set()
        for built, training in zip(self.built, self.trainings):
            layout = layout_of(built, self.runtime)
            self.used_tables.update(layout.dense, layout.sparse)
            evaluator = Evaluator(training, built, layout, self.plan.seed)
            client, clock = self.runtime._worker, self.reporter.clock
            self.observers.append(Observer(self.plan, training, evaluator, layout, client, clock))
        self.barrier.trainers()

    def _train(self) -> dict[str, Any]:
        self.reporter.phase("training")
        ends = self.plan.pass_ends
        losses: list[float] = []
        done = min(self.plan.steps, LOCK_STEPS)
        timed = self._in_lock_step(range(done), ends[-1], losses)
        free = all(each.runs_freely for each in self.trainings)
        for end in ends:
            if end > done and not free:
                timed += self._in_lock_step(range(done, end), end, losses)
            elif end > done:
                timed = [
                    self._pass(each, range(done, end + (done - end) % each.desc.thread_num))
                    for each in self.trainings
                ]
            done = end
            if self.rank == 0:
                self.reporter.progress(end, ends[-1])
            measured = [observer.measure() for observer in self.observers if self.rank == 0]
            if self.barrier.decide(not np.isfinite(measured).all()):
                break
        examples, seconds = map(sum, zip(*timed))
        return {"losses": losses, "steps": done, "examples": examples, "seconds": seconds}

    def _in_lock_step(self, steps: range, planned: int, losses: list[float]) -> list[tuple[int, float]]:
        timed = []
        for step in steps:
            if self.rank == 0:
                self.reporter.progress(step, planned)
                losses.append(sum(observer.before_step(step) for observer in self.observers))
            timed += [self._pass(training, range(step, step + 1)) for training in self.trainings]
        return timed

    def _pass(self, training: Training, steps: range) -> tuple[int, float]:
        """The examples trained on, and the seconds that it took."""
        dataset = training.dataset_for(steps)
        self.barrier.trainers()
        seconds = training.train_from_dataset(training.main, dataset, training.desc)
        self.barrier.trainers()
        return len(steps) * training.plan.batch_size, seconds

    def _measure(self) -> dict[str, Any]:
        self.reporter.phase("evaluating the trained model")
        trained = [observer.trained() for observer in self.observers]
        return {
            "histories": [observer.history() for observer in self.observers],
            "movements": [entry for movements, _ in trained for entry in movements],
            "not_finite": [label for _, labels in trained for label in labels],
            "used_tables": sorted(self.used_tables),
        }

    def _save(self) -> None:
        self.reporter.phase("saving a checkpoint")
        if self.rank == 0:
            arrays: dict[str, Any] = {
                k: v for observer in self.observers for k, v in observer.snapshot().items()
            }
            np.savez(self.reporter.folder / SNAPSHOT, **arrays)
        fleet.save_persistables(paddle.static.Executor(CPU), f"../{OWN_CHECKPOINT}", mode=0)


_PRECISION = {"rtol": 1e-5, "atol": 1e-6}
"""The files keep 6 significant digits, and those of a `summary` table 6 decimals."""


def reload(plan: ClusterPlan, rank: int, reporter: Reporter) -> list[dict[str, Any]]:
    """As a client of fresh servers, load the saved checkpoint and compare what they then return."""
    barrier = Barrier(plan, reporter)
    reporter.phase("waiting for the restarted servers")
    barrier.servers()
    reporter.phase(JOINING)
    client = paddle.framework.core.DistFleetWrapper()
    client.init_worker(plan.worker_text, server_hosts(plan), rank)
    reporter.phase("loading the checkpoint that it saved")
    if rank == 0:
        client.load_model(f"../{OWN_CHECKPOINT}", 0)
    barrier.trainers()
    saved, comparisons = np.load(reporter.folder / SNAPSHOT), []
    for name, wanted in saved.items():
        kind, table_id = name.split("-")[0], int(name.split("-")[1])
        if kind == "dense":
            got = DenseTableClient(client, table_id, len(wanted)).read()
        elif kind == "rows":
            got = SparseTableClient(client, table_id, wanted.shape[1]).read(saved[f"ids-{table_id}"])
        else:
            continue
        comparisons.append(
            compare(f"table {table_id} on trainer {rank}", table_id, got, wanted, **_PRECISION)
        )
    return comparisons


_POLL_S = 0.005


class Barrier:
    """How roles wait for each other. Paddle's own barrier needs gloo, and without it only warns."""

    def __init__(self, plan: ClusterPlan, reporter: Reporter) -> None:
        self._ports, self._reporter = plan.ports, reporter
        self._marks = [
            role_file(reporter.folder, f"trainer {rank}", "marks") for rank in range(plan.trainers)
        ]
        self._own = os.open(
            role_file(reporter.folder, reporter.role, "marks"), os.O_WRONLY | os.O_CREAT, 0o600
        )
        self._count = 0

    def trainers(self, *_: object) -> None:
        """A barrier. Each trainer's file is as long as the number of barriers that it has reached."""
        self._count += os.write(self._own, b".")
        self._wait(lambda: all(file.exists() and file.stat().st_size >= self._count for file in self._marks))

    def decide(self, vote: bool) -> bool:
        """A barrier that tells every trainer whether any voted yes."""
        ballot = role_file(self._reporter.folder, "trainer votes", str(self._count))
        if vote:
            ballot.touch()
        self.trainers()
        return ballot.exists()

    def servers(self) -> None:
        self._wait(lambda: listening_ports().issuperset(self._ports))

    def _wait(self, ready: Callable[[], bool]) -> None:
        self._reporter.waiting(True)
        while not ready():
            time.sleep(_POLL_S)
        self._reporter.waiting(False)
