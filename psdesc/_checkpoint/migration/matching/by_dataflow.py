"""The placement where both programs can be followed, and the refusals that follow from them."""

import math

import numpy as np

from psdesc._checkpoint.migration.labels import is_transposed
from psdesc._checkpoint.migration.matching.embeddings import Embeddings, Obstacle
from psdesc._checkpoint.migration.matching.features import feature_places
from psdesc._checkpoint.migration.matching.graph import Graph, Task
from psdesc._checkpoint.migration.matching.guess import Guess, Loss
from psdesc._checkpoint.migration.matching.moves import Hints, Move, Placement
from psdesc._checkpoint.migration.matching.old_model import Question
from psdesc._checkpoint.migration.matching.resets import PREDICTIONS, Resets, flags, slices
from psdesc._checkpoint.migration.matching.rules import MIGRATION_UNPROVEN
from psdesc._checkpoint.migration.matching.search import Match, columns_only_for, match
from psdesc._checkpoint.migration.matching.starts import Start
from psdesc._checkpoint.migration.matching.trace import LINEAR, ZERO, Use
from psdesc._checkpoint.migration.parameters import JobParameters, Parameter
from psdesc._checkpoint.migration.rules import MIGRATION_DIFFERS
from psdesc._core.catalog.ops import LOOKUPS
from psdesc._core.findings import Finding
from psdesc._core.wording import counted, listed
from psdesc._model.graph import Op


class ByDataflow:
    def __init__(
        self, old: JobParameters, new: JobParameters, hints: Hints, resets: Resets, obstacle: Obstacle
    ) -> None:
        assert old.network and new.network
        self.old, self.new, self.hints, self.resets, self.obstacle = old, new, hints, resets, obstacle
        self.before, self.after = old.network, new.network

    def place(self, embeddings: Embeddings) -> Placement:
        hints, resets = self.hints, self.resets
        self._refuse_unread_slots(embeddings)
        features = feature_places(self.before, self.after, hints, resets)
        while True:
            question = Question(
                old=self.before,
                new=self.after,
                ancestors=embeddings.ancestors(),
                renames=hints.renames,
                features=features,
                resets=resets.names,
                cut={name: resets.mask(name) for name in resets.parts},
                sparse={name for name, p in self.new.by_name.items() if p.kind == "sparse"},
                given={n for n, p in self.new.by_name.items() if not p.is_loaded or n in hints.vectors},
                same_order=hints.same_order,
            )
            found = match(question)
            if not (
                self._refuse_orphans(found) or self._refuse_unreachable(found) or self._refuse_lost(found)
            ):
                break
        moves = {name: self._move(each, found.start, embeddings) for name, each in self.new.by_name.items()}
        changed = [task for task in found.start.changed_tasks if not question.is_given_up(task)]
        if found.rival:
            resets.findings.append(self._ambiguity(found.guess, found.rival))
        if found.needs_vouching and hints.same_order:
            message = (
                "Some dense weights keep their positions on your word: the programs do not show their order."
            )
            resets.findings.append(MIGRATION_UNPROVEN.finding(message, severity="warning"))
        if changed:
            resets.findings.append(self._difference(found.start, changed[0]))
        replaced = any(move.vectors and move.old for move in moves.values())
        is_whole = not (resets.names - {PREDICTIONS} or resets.parts or replaced or features)
        same_tasks = len(self.before.tasks) == len(found.start.tasks) > 0
        return Placement(moves, proven=is_whole and same_tasks and not changed)

    def _move(self, new: Parameter, start: Start, embeddings: Embeddings) -> Move:
        name = new.name
        if name in start.choices:
            choice = start.choices[name]
            old = self.old.by_name[choice.old] if choice.old else None
            return Move(new, old, start.places[name], noise=start.noise(name), by_position=choice.by_position)
        if name in self.new.embeddings:
            old = embeddings.heirs.get(name)
            if name in start.ancestors:
                ancestor = start.ancestors[name]
                old = self.old.by_name[ancestor.name] if ancestor else None
            vectors = self.hints.vectors.get(name)
            return Move(
                new, old, start=start.starts.get(name, ZERO), noise=start.noise(name), vectors=vectors
            )
        # No loss depends on it, so only its name is left to go by.
        old = self.old.by_name.get(name)
        if old and old.shape == new.shape and name not in self.resets and name not in self.before.feeds_of:
            return Move(new, old, np.arange(math.prod(new.shape)), by_position=True)
        return Move(new)

    def _refuse_unread_slots(self, embeddings: Embeddings) -> None:
        """A slot that is gone, or that none of its old rows reach any more."""
        renames, before, after = self.hints.renames, self.before, self.after
        ids = {feed for name in before.embeddings for feed in before.feeds_of[name]}
        readers = {
            feed: name
            for name, feeds in reversed(before.feeds_of.items())
            for feed in sorted(feeds)
            if name not in self.resets and (name in before.embeddings or feed not in ids)
        }
        read = {feed for feeds in after.feeds_of.values() for feed in feeds}
        reached = {slot for each in embeddings.ancestors().values() for old in each for slot in old.slots}
        unused = sorted(read.difference(before.feeds, renames.values()))
        for feed, reader in readers.items():
            now, at = renames.get(feed, feed), self.old.by_name[reader].at
            if feed in self.resets or now in (reached if feed in ids else read):
                continue
            if now in read:
                message = f"The new job no longer looks the slot `{feed}` up in the rows of `{reader}`."
                self.resets.refuse([feed], message, at)
            else:
                message = f"The new job does not read the slot `{feed}`, which the old one fed to `{reader}`."
                rename = (
                    f"If it has a new name, such as `{unused[0]}`, give `--rename {feed}=NEW`"
                    if unused
                    else ""
                )
                self.resets.refuse([feed], message, at, rename)

    def _refuse_orphans(self, found: Match) -> bool:
        """What served only a task that is gone: whole parameters, or outputs of a layer that tasks share."""
        guess, parameters = found.guess, found.guess.old.parameters
        for gone in (task for task in self.before.tasks if task not in guess.tasks and not found.rival):
            names = [name for name in guess.orphans if name in gone.depths]
            last = next(iter(gone.layers), "")
            if not names and last in parameters and any(task.depths.get(last) == 0 for task in guess.tasks):
                use = parameters[last].use
                names = _parts(use, Loss(0, np.zeros(use.rows, bool), columns_only_for(gone, guess)))
            if names:
                message = f"The new job lacks {_named(gone)}, so it has no place for {listed(names)}."
                self.resets.refuse(
                    names, message, gone.graph.program.source(gone.op), self._heir_of(gone, guess)
                )
                return True
        return False

    def _heir_of(self, gone: Task, guess: Guess) -> str:
        """The option by which a new task would go on from it, if there is one."""
        for task in (task for task in self.after.tasks if task not in guess.tasks.values()):
            if gone.label_feeds & task.label_feeds:
                return "If its label is only computed in another way, give `--same-order`"
            if len(gone.label_feeds) == len(task.label_feeds) == 1:
                rename = flags("rename", [f"{min(gone.label_feeds)}={min(task.label_feeds)}"])
                return f"If its label only has a new name, give {rename}"
        return ""

    def _refuse_unreachable(self, found: Match) -> bool:
        refused = False
        for name, choice in found.guess.choices.items():
            new = self.new.by_name[name]
            old = self.old.by_name.get(choice.old or "")
            if old and old.name not in self.resets and (reason := self.obstacle(old, new)):
                self.resets.refuse([old.name], reason, new.at)
                refused = True
        return refused

    def _refuse_lost(self, found: Match) -> bool:
        """Only the first cause, since nothing behind it can be matched until that is given up."""
        lost, parameters = found.guess.lost, found.guess.old.parameters
        if idle := [name for name in lost if not parameters[name].active.any()]:
            message = f"What {listed(idle)} learned rests on weights that are given up."
            self.resets.refuse(idle, message, self.old.by_name[idle[0]].at)
            return True
        if not lost:
            return False
        first = next(iter(lost))
        old, use = self.old.by_name[first], parameters[first].use
        names = [name for name in lost if parameters[name].use.op is use.op]
        new = next((self.new.by_name[n] for n, c in found.guess.choices.items() if c.old == first), None)
        if new and lost[first].rows is not None:
            message = (
                f"{counted(lost[first].size, 'weight')} of `{first}` ({old.shown_shape}) would have no "
                f"place in `{new.name}` ({new.shown_shape}): it has fewer outputs or other inputs."
            )
        else:
            message = f"No `{use.op.type}` of the new model reads what {listed(names)} read in the old one."
        cause = next((op for op in use.graph.ops if op is use.op or found.guess.lacks([op])), use.op)
        if cause is not use.op:
            message += f" The first result that differs is that of {self._described(use.graph, cause)}."
        parts = [part for name in names for part in _parts(parameters[name].use, lost[name])]
        if found.needs_vouching and not self.hints.same_order:
            way_out = "If its inputs still stand in their old order, give `--same-order`"
            self.resets.refuse(parts, message, (new or old).at, way_out)
        else:
            self.resets.refuse(parts, message, (new or old).at)
        return True

    def _described(self, graph: Graph, op: Op) -> str:
        """With its embedding, if it reads only one."""
        names = [
            name for name in self.before.embeddings if graph.feeds_behind[op] & self.before.feeds_of[name]
        ]
        if op.type in LOOKUPS:
            names = [op.inputs["W"][0]]
        return f"a `{op.type}` on `{names[0]}`" if len(names) == 1 else f"a `{op.type}`"

    def _ambiguity(self, guess: Guess, rival: Guess) -> Finding:
        task = next(task for task, now in guess.tasks.items() if rival.tasks.get(task) is not now)
        message = f"Tasks on one label come or go, and nothing shows where {_named(task)} goes on."
        if guess.origins == rival.origins:
            layer, *_ = min(set(guess.moved_outputs) ^ set(rival.moved_outputs))
            fix = f"Put the new outputs of `{layer}` behind its old ones, and give `--same-order`."
            return MIGRATION_UNPROVEN.finding(message, self.new.by_name[layer].at, fix=fix)
        options = [
            {f"{choice.old}={name}": name for name, choice in reversed(each.choices.items()) if choice.old}
            for each in (guess, rival)
        ]
        one, other = (
            next(
                (pair for pair in mine if pair not in theirs and _is_matrix(self.new.by_name[mine[pair]])),
                None,
            )
            or next((pair for pair in mine if pair not in theirs), next(iter(mine)))
            for mine, theirs in (options, options[::-1])
        )
        fix = f"Say where a layer of it goes, as with {flags('rename', [one])} or {flags('rename', [other])}."
        return MIGRATION_UNPROVEN.finding(message, self.new.by_name[options[0][one]].at, fix=fix)

    def _difference(self, start: Start, task: Task) -> Finding:
        op = next((op for op in reversed(list(task.ops)) if start.lacks([op])), next(iter(task.ops), task.op))
        cause = f"the new model does not compute what {self._described(task.graph, op)} did in the old one"
        if op.type in LOOKUPS:
            table = op.inputs["W"][0]
            heirs = [name for name, old in start.ancestors.items() if old and old.name == table]
            paddings = {each.attrs.get("padding_idx") for n in heirs for each in self.after.embeddings[n]}
            if paddings - {op.attrs.get("padding_idx")}:
                cause = f"the `padding_idx` of `{table}` changes, and with it what that id is looked up as"
        message, at = (
            f"Every weight has a place, but predictions change: {cause}.",
            task.graph.program.source(op),
        )
        if PREDICTIONS in self.resets:
            return MIGRATION_DIFFERS.finding(message, at, severity="warning")
        fix = f"Undo the change, or carry the weights over all the same with `--reset {PREDICTIONS}`."
        return MIGRATION_DIFFERS.finding(message, at, fix=fix)


def _is_matrix(parameter: Parameter) -> bool:
    return len(parameter.shape) == 2


def _named(task: Task) -> str:
    if task.label_feeds:
        return f"the prediction that is trained on {listed(sorted(task.label_feeds))}"
    return f"the loss that ends in a `{task.op.type}`"


def _parts(use: Use, loss: Loss) -> list[str]:
    """The least that `--reset` can name of a parameter for this loss."""
    name, rank = use.var.name, len(use.var.shape)
    if loss.rows is None or loss.columns is None or (use.role != LINEAR and rank != 1):
        return [name]
    rows, columns = (1, 0) if use.role == LINEAR and is_transposed(use.op, "Y") else (0, 1)
    return [*slices(name, loss.rows, axis=rows), *slices(name, loss.columns, axis=columns)]
