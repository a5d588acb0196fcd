"""What a smoke run can train on. Apart from the engines, so that `check --no-smoke` need not load them."""

from typing import Literal

Engine = Literal["torch", "paddle"]
Device = Literal["auto", "cpu", "cuda"]
