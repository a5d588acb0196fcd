"""The `psdesc` process. The commands are in `_cli`."""

import gc


def main() -> None:
    # Imports and commands build many objects and few cycles, so collecting early only costs time.
    gc.set_threshold(200_000)
    from psdesc._cli.commands import cli

    try:
        cli(prog_name="psdesc")
    finally:
        gc.freeze()  # the last collection would take half a second once torch is imported


if __name__ == "__main__":
    main()
