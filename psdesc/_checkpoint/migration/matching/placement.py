"""What becomes of each table and parameter, and what is refused. No row is read for this."""

import math
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from fnmatch import fnmatchcase

import numpy as np

from psdesc._checkpoint.migration import rows
from psdesc._checkpoint.migration.matching.guess import NewTrace, Question, match
from psdesc._checkpoint.migration.matching.moves import Hints, Move, Placement
from psdesc._checkpoint.migration.matching.trace import ZERO, Graph, Network
from psdesc._checkpoint.migration.parameters import JobParameters, Parameter
from psdesc._checkpoint.migration.rules import MIGRATION_DIFFERS, MIGRATION_LOSES, MIGRATION_UNSURE
from psdesc._core.errors import cannot_run
from psdesc._core.findings import Finding, Location
from psdesc._core.wording import counted, listed, suggest
from psdesc._model.graph import Op
from psdesc._model.wiring import is_numbered, scrambled, unpacked_wiring

PREDICTIONS = "predictions"
"""What `--reset` calls the promise that the new job predicts what the old one did."""


Obstacle = Callable[[Parameter, Parameter], str | None]


def place(old: JobParameters | None, new: JobParameters, request: Hints, obstacle: Obstacle) -> Placement:
    """Without an `old` job, everything is new. Raises `CannotRunError` for a name that neither job has."""
    for name in request.vectors:
        _require_name("--vectors", name, new.embeddings, "an embedding of the new job")
    if old is not None:
        return _Planner(old, new, request, obstacle).plan
    moves = {name: Move(p, vectors=request.vectors.get(name)) for name, p in new.by_name.items()}
    return Placement(
        {name: m._replace(start=ZERO) if m.new.kind == "sparse" else m for name, m in moves.items()}
    )


def _require_name(option: str, name: str, names: Collection[str], what: str) -> None:
    if name not in names:
        raise cannot_run(f"`{option}` names `{name}`, which is not {what}.", fix=suggest(name, names))


def _flags(option: str, values: Collection[str]) -> str:
    return f"`{' '.join(f'--{option} {shlex.quote(value)}' for value in values)}`"


def _shape(parameter: Parameter) -> str:
    return " x ".join(f"{size:,}" for size in parameter.shape)


class _Planner:
    """Whatever is refused then counts as reset, so that one run names all that would have to be."""

    def __init__(self, old: JobParameters, new: JobParameters, request: Hints, obstacle: Obstacle) -> None:
        self._out_of_reach = obstacle
        self.old, self.new, self.request = old, new, request
        self.plan = Placement()
        self._check_renames()
        self.resets = {name for pattern in request.resets for name in self._named_by(pattern)}
        if given_up := [name for name in (*old.by_name, *old.feeds) if name in self.resets]:
            message = f"What was learned for {listed(given_up, most=12)} is given up, so predictions change."
            self.plan.findings.append(MIGRATION_LOSES.finding(message, severity="warning"))
        self.pairs = self._paired_embeddings()
        if old.network and new.network:
            self._by_dataflow(old.network, new.network)
        else:
            self._by_position()
        kept = {move.old.name for move in self.plan.moves.values() if move.old and not move.vectors}
        self.plan.lost = [each for name, each in old.by_name.items() if name not in kept]
        replaced = {move.old.name for move in self.plan.moves.values() if move.old}
        if rest := [p for p in self.plan.lost if p.name not in self.resets | replaced and p.is_loaded]:
            names = [parameter.name for parameter in rest]
            self._refuse(names, f"The new job has no place for {listed(names)}.", rest[0].at)
        self.plan.findings += self._doubts()

    def _check_renames(self) -> None:
        old, new, renames = self.old, self.new, self.request.renames
        for was, now in renames.items():
            _require_name("--rename", was, [*old.by_name, *old.feeds], "a parameter or a slot of the old job")
            if was in old.embeddings:
                _require_name("--rename", now, new.embeddings, "an embedding of the new job")
            elif was in old.by_name:
                dense = [name for name in new.by_name if name not in new.embeddings]
                _require_name("--rename", now, dense, "a dense parameter of the new job")
            else:
                _require_name("--rename", now, new.feeds, "a slot of the new job")
            if list(renames.values()).count(now) > 1:
                raise cannot_run(f"`--rename` gives the name `{now}` twice.")

    def _named_by(self, pattern: str) -> list[str]:
        """A name, a layer's name or a shell pattern."""
        names = [*self.old.by_name, *self.old.feeds]
        if pattern in (*names, PREDICTIONS):
            return [pattern]
        found = [name for name in names if fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")]
        if not found:
            _require_name("--reset", pattern, [*names, PREDICTIONS], "a parameter or a slot of the old job")
        return found

    def _refuse(self, names: Collection[str], message: str, at: Location, otherwise: str = "") -> None:
        reset = f"give up what was learned with {_flags('reset', names)}."
        fix = f"{otherwise}, or {reset}" if otherwise else f"Undo the change, or {reset}"
        self.plan.findings.append(MIGRATION_LOSES.finding(message, at, fix=fix, table=next(iter(names))))
        self.resets.update(names)

    def _paired_embeddings(self) -> dict[str, Parameter]:
        """By new name. A name that the user chose must stay, or be renamed."""
        renames, free = self.request.renames, dict(self.new.embeddings)
        waiting = [p for name, p in self.old.embeddings.items() if name not in self.resets]
        pairs: dict[str, Parameter] = {}
        for old in sorted(waiting, key=lambda p: (p.name not in renames, is_numbered(p.name))):
            name = renames.get(old.name, old.name)
            if is_numbered(old.name) and old.name not in renames:
                name = next(filter(is_numbered, self._on_the_same_slots(old, free)), name)
            if name in free:
                pairs[free.pop(name).name] = old
        for old in (old for old in waiting if old not in pairs.values()):
            same_shape = (name for name, new in free.items() if new.shape[-1] == old.shape[-1])
            likely = next(iter(self._on_the_same_slots(old, free) if self.old.network else same_shape), None)
            rename = (
                f"If it is now `{likely}`, give {_flags('rename', [f'{old.name}={likely}'])}"
                if likely
                else ""
            )
            self._refuse([old.name], f"The new job has no embedding `{old.name}`.", old.at, rename)
        for name, old in list(pairs.items()):
            if name not in self.request.vectors and (reason := self._misfit(old, self.new.by_name[name])):
                self._refuse([old.name], reason, self.new.by_name[name].at)
                del pairs[name]
        return pairs

    def _on_the_same_slots(self, old: Parameter, among: Mapping[str, Parameter]) -> list[str]:
        """The likeliest first."""
        if not self.old.network or not self.new.network:
            return []
        slots = {self.request.renames.get(n, n) for n in self.old.network.feeds_of.get(old.name, ())}
        shared = {name: len(slots & self.new.network.feeds_of.get(name, set())) for name in among}

        def distance(name: str) -> tuple[int, int, bool]:
            return -shared[name], abs(among[name].width - old.width), name != old.name

        return sorted((name for name in among if shared[name]), key=distance)

    def _misfit(self, old: Parameter, new: Parameter) -> str | None:
        if new.width < old.width:
            return f"`{old.name}` narrows from {old.width:,} weights in a row to {new.width:,}."
        if "sparse" not in (old.kind, new.kind) and new.shape[0] < old.shape[0]:
            return f"`{old.name}` shrinks from {old.shape[0]:,} rows to {new.shape[0]:,}."
        return self._out_of_reach(old, new)

    def _embedding_move(self, name: str) -> Move:
        return Move(self.new.by_name[name], self.pairs.get(name), vectors=self.request.vectors.get(name))

    def _by_position(self) -> None:
        moves = self.plan.moves
        for name, new in self.new.by_name.items():
            moves[name] = self._embedding_move(name) if name in self.new.embeddings else Move(new)
        for name, old in self.old.by_name.items():
            if name in self.old.embeddings or name in self.resets:
                continue
            now = self.new.by_name.get(name)
            members = [table.members for table in (old.table, now and now.table) if table]
            same_variables = not all(members) or members[0] == members[-1]
            if (
                now
                and now.shape == old.shape
                and same_variables
                and (self.request.same_order or not self._is_rewired())
            ):
                moves[name] = Move(now, old, by_position=True)
                continue
            change = "has other variables or inputs" if now and now.shape == old.shape else "is gone"
            if now and now.shape != old.shape:
                change = f"goes from {_shape(old)} values to {_shape(now)}"
            message = f"The table `{name}` {change}, and only the programs can say where its weights belong."
            self._refuse([name], message, (now or old).at, "Give `--old-program` and `--program`")

    def _is_rewired(self) -> bool:
        """As far as the manifests show. Their digests depend on the tables' ids."""
        was, now = self.old.job.descriptors.manifest, self.new.job.descriptors.manifest
        if (
            not was
            or not now
            or [self.request.renames.get(n, n) for n in was.table_names] != [*now.table_names]
        ):
            return False
        return bool(scrambled(unpacked_wiring(was.wiring), unpacked_wiring(now.wiring)))

    def _by_dataflow(self, old: Network, new: Network) -> None:
        self._refuse_unread_slots(old, new)
        while True:
            question = Question(
                old=old,
                new=new,
                embeddings={name: was.name for name, was in self.pairs.items()},
                renames=self.request.renames,
                resets=self.resets,
                sparse={name for name, p in self.new.by_name.items() if p.kind == "sparse"},
                given={
                    n for n, p in self.new.by_name.items() if not p.is_loaded or n in self.request.vectors
                },
            )
            found = match(question)
            if not (self._refuse_unreachable(found) or self._refuse_lost(found)):
                break
        for name, parameter in self.new.by_name.items():
            noise = rows.NUDGE if name in found.stalled else 0
            if origin := found.origins.get(name):
                was = self.old.by_name[origin.old] if origin.old else None
                move = Move(parameter, was, origin.places, noise=noise, by_position=origin.by_position)
            elif name in self.new.embeddings:
                move = self._embedding_move(name)._replace(start=found.starts.get(name, ZERO), noise=noise)
            else:
                move = self._idle_move(parameter, old)
            self.plan.moves[name] = move
        replaced = any(move.vectors and move.old for move in self.plan.moves.values())
        self.plan.proven = found.is_exact and not self.resets - {PREDICTIONS} and not replaced
        # With a layer given up, there is nothing left to compare.
        if not found.predicts_the_same and not any(name in found.old.parameters for name in self.resets):
            self.plan.findings.append(self._difference(found))

    def _idle_move(self, new: Parameter, network: Network) -> Move:
        """For a parameter that no loss depends on, so that only its name is left to go by."""
        old = self.old.by_name.get(new.name)
        if (
            old
            and old.shape == new.shape
            and old.name not in self.resets
            and old.name not in network.feeds_of
        ):
            return Move(new, old, np.arange(math.prod(new.shape)), by_position=True)
        return Move(new)

    def _refuse_unread_slots(self, old: Network, new: Network) -> None:
        def readers(network: Network, resets: Collection[str]) -> dict[str, str]:
            """By feed, the first parameter that meets it. Ids are met by their embeddings alone."""
            ids = {feed for name in network.embeddings for feed in network.feeds_of.get(name, ())}
            return {
                feed: name
                for name, feeds in reversed(network.feeds_of.items())
                for feed in sorted(feeds)
                if name not in resets and (name in network.embeddings or feed not in ids)
            }

        read, was_read = readers(new, ()), readers(old, self.resets)
        unused = [
            feed for feed in read if feed not in old.feeds and feed not in self.request.renames.values()
        ]
        for feed, reader in was_read.items():
            if self.request.renames.get(feed, feed) not in read and feed not in self.resets:
                message = f"The new job does not read the slot `{feed}`, which the old one fed to `{reader}`."
                rename = (
                    f"If it has a new name, such as `{unused[0]}`, give `--rename {feed}=NEW`"
                    if unused
                    else ""
                )
                self._refuse([feed], message, self.old.by_name[reader].at, rename)

    def _refuse_unreachable(self, found: NewTrace) -> bool:
        count = len(self.resets)
        for name, origin in found.origins.items():
            new = self.new.by_name[name]
            if origin.old and (reason := self._out_of_reach(self.old.by_name[origin.old], new)):
                self._refuse([origin.old], reason, new.at)
        return len(self.resets) > count

    def _refuse_lost(self, found: NewTrace) -> bool:
        """Only the first cause, since nothing behind it can be matched until that is given up."""
        parameters = found.old.parameters
        if idle := [name for name in found.lost if not parameters[name].active.any()]:
            message = f"What {listed(idle)} learned rests on weights that are given up."
            self._refuse(idle, message, self.old.by_name[idle[0]].at)
            return True
        first = next(iter(found.lost), None)
        if first is None:
            return False
        names = [name for name in found.lost if parameters[name].use.op is parameters[first].use.op]
        old = self.old.by_name[first]
        new = next((self.new.by_name[n] for n, origin in found.origins.items() if origin.old == first), None)
        if new:
            message = (
                f"{counted(found.lost[first], 'weight')} of `{first}` ({_shape(old)}) would have no place in "
                f"`{new.name}` ({_shape(new)}): it has fewer outputs, or no longer reads the same inputs."
            )
        else:
            op = parameters[first].use.op.type
            message = f"No `{op}` of the new model reads what {listed(names)} read in the old one."
        if found.differences and found.differences[0][1] is not parameters[first].use.op:
            message += f" The first result that differs is that of {self._described(*found.differences[0])}."
        self._refuse(names, message, (new or old).at)
        return True

    def _described(self, graph: Graph, op: Op) -> str:
        """With its embedding, if it reads only one."""
        feeds = graph.feeds_behind[op]
        feeds_of = self.old.network.feeds_of if self.old.network else {}
        names = [name for name in self.old.embeddings if feeds & feeds_of.get(name, set())]
        return f"a `{op.type}`" + (f" on {listed(names)}" if len(names) == 1 else "")

    def _difference(self, found: NewTrace) -> Finding:
        graph, op = found.differences[0] if found.differences else found.old.results[-1][:2]
        message = (
            f"Every weight has a place, but predictions change: the new model does not compute what "
            f"{self._described(graph, op)} did in the old one."
        )
        if PREDICTIONS in self.resets:
            return MIGRATION_DIFFERS.finding(message, graph.program.source(op), severity="warning")
        fix = f"Undo the change, or carry the weights over all the same with `--reset {PREDICTIONS}`."
        return MIGRATION_DIFFERS.finding(message, graph.program.source(op), fix=fix)

    def _doubts(self) -> Iterator[Finding]:
        moves = self.plan.moves.values()
        if not self.new.network and any(move.by_position for move in moves):
            message = (
                "Dense weights keep their positions, which is right only if the model reads the same inputs."
            )
            yield MIGRATION_UNSURE.finding(
                message, fix="Give `--old-program` and `--program` to have it checked."
            )
        for name, old in self.pairs.items() if self.old.network and self.new.network else ():
            was, now = (
                {op.attrs.get("padding_idx", -1) for op in side.network.embeddings.get(each, ())}
                for side, each in ((self.old, old.name), (self.new, name))
                if side.network
            )
            if was != now:
                message = f"The `padding_idx` of `{name}` changes, and with it what that id is looked up as."
                yield MIGRATION_UNSURE.finding(message, self.new.by_name[name].at)
