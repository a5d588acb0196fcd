"""Cutting a script's training loops and waits short, so that it still reaches the code after them.

The user's modules are compiled with a watch on each loop. A loop in which nothing trains runs as written.
"""

from __future__ import annotations

import ast
import builtins
import math
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from psdesc._guest.script.journal import clock, here, is_users, record, settings, sleep, stack, wait

PASS = 30
"""The work of a pass over a dataset, in steps. A loop of single steps does this much."""
SAMPLES: list[tuple[list[str], list[str]]] = []
"""The latest file lists that were cut, each with its sample."""
ON_LEAVING: list[Callable[[], None]] = []
"""Called where a loop is left before its last round."""
_NAME = "__psdesc_loops__"
_SHORT_PERIOD = 12
"""A loop runs through a period up to this long, and jumps to the end of a longer one."""
_UNWATCHED_PASSES = 6
_WAIT_FOR_DATA_S = 60
"""After a sleep this long, a script may count on files that are not there yet."""
_PADDLES_POLL_S, _POLL_S, _FIRST_WAIT_S = 0.05, 0.2, 2.0


class _State(threading.local):
    """For each thread, so that the loops of a monitor or of a data loader are left alone."""

    def __init__(self) -> None:
        self.work = 0
        self.unwatched: Counter[object] = Counter()
        """By call stack, the work since a watched loop last saw any."""
        self.periods: dict[int, int] = {}
        """For each divisor in a test such as `epoch % 5 == 0`, the work done when it was last used."""
        self.cut: set[object] = set()
        self.slept: dict[object, int] = {}
        """For each line that sleeps, the work done when it last did."""
        self.new_lists = 0
        self.listing_ends_s = math.inf


_STATE = _State()


def count_work(amount: int) -> None:
    """Before a pass or a step. It ends the role if that repeats in a loop that is not watched."""
    _STATE.work += amount
    places = tuple(stack())
    _STATE.unwatched[places] += amount
    if _STATE.unwatched[places] > PASS * max(_UNWATCHED_PASSES, settings().rounds):
        stop()


def count_new_list() -> None:
    """Before a pass over files that the script has not listed before, or over none."""
    _STATE.new_lists += 1
    if settings().listing_s:
        _STATE.listing_ends_s = min(_STATE.listing_ends_s, clock() + settings().listing_s)
        if clock() > _STATE.listing_ends_s:
            stop()


def stop() -> NoReturn:
    record("stopped", at=here())
    record("exit")
    os._exit(0)


class Loop:
    """One run of one loop."""

    def __init__(self) -> None:
        self._start = self._seen = _STATE.work
        self._rounds, self._new_lists = 0, _STATE.new_lists

    def _periods(self) -> list[int]:
        return [period for period, work in _STATE.periods.items() if work > self._start]

    def has_enough(self, to_come: int = 0) -> bool:
        """Asked before each round. `to_come` rounds will be run in any case."""
        if _STATE.work == self._seen:
            return False
        self._seen, self._rounds = _STATE.work, self._rounds + 1
        _STATE.unwatched.clear()
        if settings().listing_s and self._new_lists < _STATE.new_lists:
            self._rounds, self._new_lists = 0, _STATE.new_lists
            return False
        if self._seen - self._start < PASS:
            return False
        if here() in _STATE.cut:  # an inner loop, whose first run was the thorough one
            return True
        short = (period + 1 for period in self._periods() if period <= _SHORT_PERIOD)
        return self._rounds >= max([settings().rounds - to_come, *short])

    def _note_cut(self, planned: int | None) -> None:
        _STATE.cut.add(here())
        record("cut", at=here(), rounds=self._rounds, planned=planned)
        if planned is None:
            for callback in ON_LEAVING:
                callback()

    def goes_on(self) -> bool:
        """Of a `while` loop whose own test holds."""
        if enough := self.has_enough():
            self._note_cut(None)
        return not enough

    def over(self, items: Any) -> Iterator[Any]:
        """Of a sequence, the last round is kept, and those in which something periodic happens."""
        if type(items) is list:
            items = next((sample for files, sample in SAMPLES if files is items), items)
        has_last = isinstance(items, (range, list, tuple))
        for done, item in enumerate(items):
            if self.has_enough(to_come=1 if has_last else 0):
                if not has_last:
                    return self._note_cut(None)
                count = _length(items)
                periodic = () if here() in _STATE.cut else self._periods()
                wanted = {count - 1, *(p - back for p in periodic for back in (0, 1) if p > _SHORT_PERIOD)}
                kept = sorted(index for index in wanted if done <= index < count)
                if len(kept) < count - done:
                    self._rounds += len(kept)
                    self._note_cut(count)
                yield from (items[index] for index in kept)
                return None
            yield item
        return None

    @staticmethod
    def period(divisor: Any) -> Any:
        if type(divisor) is int and divisor > 1:
            _STATE.periods[divisor] = _STATE.work
        return divisor


def _length(items: Any) -> int:
    """`len` refuses a range past 2**63."""
    return int(items.index(items[-1]) + 1 if isinstance(items, range) else len(items))


def _call(function: ast.expr, *arguments: ast.expr) -> ast.expr:
    return ast.Call(function, list(arguments), [])


def _method(owner: ast.expr, name: str) -> ast.expr:
    return ast.Attribute(owner, name, ast.Load())


class _Watched(ast.NodeTransformer):
    """A loop without a call cannot train, and a generator's is ended by the loop that reads it."""

    @staticmethod
    def _may_train(loop: ast.For | ast.While) -> bool:
        kinds = {type(node) for statement in loop.body for node in ast.walk(statement)}
        return ast.Call in kinds and not kinds & {ast.Yield, ast.YieldFrom}

    def visit_For(self, node: ast.For) -> Any:
        if self._may_train(node):
            watched = _call(_method(_call(ast.Name(_NAME, ast.Load())), "over"), node.iter)
            node.iter = ast.copy_location(watched, node.iter)
        return self.generic_visit(node)

    def visit_While(self, node: ast.While) -> Any:
        if not self._may_train(node):
            return self.generic_visit(node)
        self.generic_visit(node)
        name = f"__psdesc_loop_{node.lineno}__"
        test = ast.BoolOp(ast.And(), [node.test, _call(_method(ast.Name(name, ast.Load()), "goes_on"))])
        node.test = ast.copy_location(test, node.test)
        begin = ast.Assign([ast.Name(name, ast.Store())], _call(ast.Name(_NAME, ast.Load())))
        return [ast.copy_location(begin, node.test), node]

    def visit_If(self, node: ast.If) -> Any:
        for part in list(ast.walk(node.test)):
            if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Mod):
                noted = _call(_method(ast.Name(_NAME, ast.Load()), "period"), part.right)
                part.right = ast.copy_location(noted, part.right)
        return self.generic_visit(node)


def compiled(source: bytes, file: str) -> Any:
    tree = _Watched().visit(ast.parse(source, file))
    return compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)


def _short_sleep(seconds: float) -> None:
    caller = sys._getframe(1).f_code.co_filename
    if "/paddle/distributed/" in caller:  # it polls for its peers every few seconds
        seconds = min(seconds, _PADDLES_POLL_S)
    elif is_users(caller) and threading.current_thread() is threading.main_thread() and seconds > 0:
        record("sleep", at=here())
        if settings().listing_s and _STATE.work:
            if seconds >= _WAIT_FOR_DATA_S or _STATE.slept.get(here()) == _STATE.work:
                stop()
            seconds = min(seconds, _PADDLES_POLL_S)
        seconds = min(seconds, _POLL_S if _STATE.work or here() in _STATE.slept else _FIRST_WAIT_S)
        _STATE.slept[here()] = _STATE.work
        if seconds >= _POLL_S:  # it may be waiting for a slow peer, and give up after some tries
            wait(seconds)
            return
    sleep(seconds)


def install() -> None:
    setattr(builtins, _NAME, Loop)
    time.sleep = _short_sleep  # type: ignore[assignment]
