"""Which embeddings of the new job may go on from which of the old one."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property

from psdesc._checkpoint.migration.matching.moves import Hints
from psdesc._checkpoint.migration.matching.old_model import Ancestor
from psdesc._checkpoint.migration.matching.resets import Resets, flags
from psdesc._checkpoint.migration.parameters import JobParameters, Parameter
from psdesc._core.errors import cannot_run
from psdesc._model.wiring import is_numbered

Obstacle = Callable[[Parameter, Parameter], str | None]
"""Why the files cannot bring the values of an old parameter to a new one, if they cannot."""


class Embeddings:
    """One with a name that Paddle made up goes by its slots. Any other needs its name, or else its place."""

    def __init__(
        self, old: JobParameters, new: JobParameters, hints: Hints, resets: Resets, obstacle: Obstacle
    ) -> None:
        self._old, self._new, self._hints, self._resets, self._obstacle = old, new, hints, resets, obstacle
        self.heirs: dict[str, Parameter] = {}
        """By new name, the old embedding that it is likeliest to go on from."""
        waiting = [p for name, p in old.embeddings.items() if name not in resets]
        for each in waiting:
            name = hints.renames.get(each.name, each.name)
            is_free = name not in self.heirs or each.name in hints.renames
            if self._is_named(each) and name in new.embeddings and is_free:
                self.heirs[name] = each
        for find in (self._by_slots, self._by_made_up_name):
            paired = {each.name for each in self.heirs.values()}
            for each in waiting:
                if each.name not in paired and (heir := find(each)):
                    self.heirs[heir] = each
        paired = {each.name for each in self.heirs.values()}
        for each in waiting:
            if each.name not in paired:
                self._refuse_missing(each)
        for name, each in list(self.heirs.items()):
            if name not in hints.vectors:
                self._refuse_misfit(each, new.by_name[name])
            if each.name in resets:
                del self.heirs[name]

    def _is_named(self, old: Parameter) -> bool:
        return old.name in self._hints.renames or not is_numbered(old.name) or not self._old.network

    def slots_of(self, old: Parameter) -> set[str]:
        """By their new names, without those that are given up."""
        slots = self._old.network.feeds_of.get(old.name, ()) if self._old.network else ()
        return {self._hints.renames.get(slot, slot) for slot in slots if slot not in self._resets}

    @cached_property
    def _readers(self) -> dict[str, list[str]]:
        """By slot, the new embeddings."""
        found: dict[str, list[str]] = {}
        for name in self._new.embeddings:
            for slot in self._slots_read_by(name):
                found.setdefault(slot, []).append(name)
        return found

    def _slots_read_by(self, name: str) -> set[str]:
        return self._new.network.feeds_of.get(name, set()) if self._new.network else set()

    def _on_its_slots(self, old: Parameter) -> list[str]:
        """The new embeddings that read a slot of `old`, the likeliest first."""
        shared = Counter(name for slot in sorted(self.slots_of(old)) for name in self._readers.get(slot, ()))

        def distance(name: str) -> tuple[bool, int, int, bool]:
            width = self._new.by_name[name].width
            return width < old.width, -shared[name], abs(width - old.width), name != old.name

        return sorted(shared, key=distance)

    def _by_slots(self, old: Parameter) -> str | None:
        free = [name for name in self._on_its_slots(old) if name not in self.heirs]
        slots = self.slots_of(old)
        read = [slots & self._slots_read_by(name) for name in free]
        is_split = slots not in read and slots == set().union(*read)
        if free and (is_split or not self._is_named(old)):
            return free[0]
        return next((name for name in free if self._has_only_a_new_name(old, self._new.by_name[name])), None)

    def _has_only_a_new_name(self, old: Parameter, new: Parameter) -> bool:
        """Paddle goes by a table's id, so it would load these rows there too."""
        same_table = bool(old.table and new.table and old.table.id == new.table.id)
        same_use = old.shape == new.shape and self.slots_of(old) == self._slots_read_by(new.name)
        return same_table and same_use and new.name not in self._old.embeddings

    def _by_made_up_name(self, old: Parameter) -> str | None:
        """For one whose slots are all gone, or have new names."""
        is_free = old.name in self._new.embeddings and old.name not in self.heirs
        return old.name if is_free and not self._is_named(old) else None

    def _refuse_missing(self, old: Parameter) -> None:
        same_width = (name for name, new in self._new.embeddings.items() if new.shape[-1] == old.shape[-1])
        likely = self._on_its_slots(old) if self._old.network else same_width
        name = next((name for name in likely if name not in self.heirs), None)
        rename = f"If it is now `{name}`, give {flags('rename', [f'{old.name}={name}'])}" if name else ""
        self._resets.refuse([old.name], f"The new job has no embedding `{old.name}`.", old.at, rename)

    def _refuse_misfit(self, old: Parameter, new: Parameter) -> None:
        if reason := self._obstacle(old, new):
            self._resets.refuse([old.name], reason, new.at)
            return
        excess, given = dict(_excess(old, new)), self._resets.parts.get(old.name, [])
        if any(excess.get(axis) != span for axis, span in given):
            message = (
                f"`--reset` can cut off only those rows and columns of `{old.name}` that `{new.name}` lacks."
            )
            raise cannot_run(message, new.at, fix="Leave it out, and the refusal names them.")
        for axis, span in excess.items():
            if (axis, span) in given:
                continue
            if axis:
                message = f"`{old.name}` narrows from {old.width:,} weights in a row to {new.width:,}."
            else:
                message = f"`{old.name}` shrinks from {old.shape[0]:,} rows to {new.shape[0]:,}."
            self._resets.refuse([f"{old.name}[{':,' if axis else ''}{span.start}:]"], message, new.at)

    def ancestors(self) -> dict[str, list[Ancestor]]:
        """By new embedding. One that has no name to go by may be a copy of any old one on its slots."""
        found: dict[str, list[Ancestor]] = {}
        certain = {
            name for name, old in self.heirs.items() if self._is_named(old) and not self._is_split(name)
        }
        for heir, old in self.heirs.items():
            slots, width = self.slots_of(old), min(old.width, self._new.by_name[heir].width)
            for name in dict.fromkeys([heir, *self._on_its_slots(old)]):
                new = self._new.by_name[name]
                if name == heir or (name not in certain and self._can_copy(old, new, width)):
                    shared = frozenset(slots & self._slots_read_by(name))
                    is_certain = name == heir and (name in certain or not shared)
                    ancestor = Ancestor(old.name, width, shared, heir, is_certain)
                    found.setdefault(name, []).insert(0 if name == heir else len(found[name]), ancestor)
        return found

    def _is_split(self, heir: str) -> bool:
        old = self.heirs[heir].name
        return self._hints.renames.get(old, old) != heir

    def _can_copy(self, old: Parameter, new: Parameter, width: int) -> bool:
        fits = min(old.width, new.width) == width and 0 not in dict(_excess(old, new))
        return fits and new.name not in self._hints.vectors and not self._obstacle(old, new)


def _excess(old: Parameter, new: Parameter) -> Iterator[tuple[int, range]]:
    """By axis, what `old` has more than `new`."""
    if "sparse" not in (old.kind, new.kind) and new.shape[0] < old.shape[0]:
        yield 0, range(new.shape[0], old.shape[0])
    if new.width < old.width:
        yield 1, range(old.counters + new.width, old.shape[-1])
