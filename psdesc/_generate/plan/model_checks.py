"""What Paddle's generators make of the model itself: refusals, crashes, and options that they lose."""

from psdesc._core.catalog.ops import GRADIENT_SUFFIX, LOOKUPS, PULL_SPARSE_OPS, show_click_names
from psdesc._core.catalog.tables import TRAINER_SIDE_MODES, Mode
from psdesc._core.schema.printer import shortest_float32
from psdesc._core.settings import Setting
from psdesc._core.wording import listed
from psdesc._generate.plan import rules
from psdesc._generate.plan.optimizer import SCHEDULER, OptimizerChoice
from psdesc._generate.plan.plan import TABLES, PlanRequest
from psdesc._model.model import Lookup, Program
from psdesc._model.tables import ProgramTables, TableGroup, counting_lookup, remote_lookups


def rate_factor(program: Program, name: str) -> float:
    """`ParamAttr(learning_rate=...)`, which shows as a scaled copy of the optimizer's rate."""
    update = program.optimizer_ops.get(name)
    rate = update and update.input("LearningRate")
    if not rate or rate in program.startup_ops:
        return 1.0
    ops = (op for op in program.blocks[0].ops if op.type == "scale" and op.output("Out") == rate)
    return next((factor for op in ops if isinstance(factor := op.attrs.get("scale"), float)), 1.0)


def note_pretrained(request: PlanRequest, program: Program, name: str) -> None:
    """For a served table. A startup op that is no distribution gives each row a value of its own."""
    if name in program.startup_ops and program.initializer(name) is None:
        message = (
            f"The values that `{name}` is initialised with never reach the servers, where its rows start at "
            "random."
        )
        fix = f"Write them into a checkpoint with `psdesc migrate --vectors {name}=FILE`, and load that."
        request.say(rules.INITIALIZER_LOST, program.source(name), message, fix, table=name)


def make_it_sparse(program: Program) -> str:
    how = "sparse=True" if program.module else "sparse_embedding"
    return f"Make large embeddings sparse tables with `{how}`."


def check_one_ps_model(request: PlanRequest, mode: Mode, served: set[str], choice: OptimizerChoice) -> None:
    """`served` are the sparse tables whose rows trainers pull for each batch."""
    for program in request.model.programs:
        _check_lookups(request, mode, program, served)
        _note_dense_embeddings(request, mode, program)
        if mode != "geo":
            _note_lost_options(request, program, served)
        if mode != "gpubox":
            _note_lost_entries(request, program, served)
        if request.cluster.heter_trainers and mode not in TRAINER_SIDE_MODES:
            _check_heter_stages(request, program)
        _check_sub_blocks(request, program)
    _check_several_programs(request, mode, choice)
    if mode == "geo" and request.cluster.heter_trainers:
        at = request.strategy.values.where("runner.sync_mode")
        message = "Paddle's trainer crashes in geo mode when there are heter trainers."
        request.say(rules.GENERATOR_CRASH, at, message, "Use `heter` mode, or no heter trainers.")
    if mode == "gpubox" and choice.optimizer.kind in ("momentum", "adagrad") and served:
        message = f"Paddle's `minimize` crashes on {choice.optimizer.kind} with a `sparse_embedding`."
        request.say(rules.GENERATOR_CRASH, choice.lines["class"], message, "Use Adam or SGD.")


def _check_lookups(request: PlanRequest, mode: Mode, program: Program, served: set[str]) -> None:
    trained = set(program.trained)
    federated = bool(request.strategy.values.value("runner.local_sparse"))
    for lookup in remote_lookups(program):
        ids, table = program.variables[lookup.ids], lookup.table
        if table not in trained and (mode != "geo" or federated):
            message = (
                f"The sparse table `{table}` gets no gradient, and Paddle's trainer stops with a KeyError."
            )
            fix = "Train it, or make it an ordinary embedding (`sparse=False`)."
            request.say(rules.GENERATOR_CRASH, program.source(table), message, fix, table=table)
        elif table in served and mode == "gpubox":
            _check_gpubox_slot(request, program, lookup)
        elif table in served and len(ids.shape) != 2:
            message = (
                f"Paddle refuses the ids `{ids.name}` of shape {list(ids.shape)}: a sparse "
                "table takes rank 2."
            )
            fix = "Reshape the ids to [-1, 1] before the lookup, and the rows back after it."
            request.refuse(rules.REFUSED_MODEL, program.source(lookup.op), message, fix, table=table)


def _check_gpubox_slot(request: PlanRequest, program: Program, lookup: Lookup) -> None:
    if not program.variables[lookup.ids].is_feed:
        message, fix = f"gpubox refuses ids that an op computes, as `{lookup.ids}`.", "Feed the ids directly."
    elif not lookup.ids.strip().lstrip("+-").isdecimal():
        message = f"gpubox refuses the slot name `{lookup.ids}`: it must be a number."
        fix = 'Name it like "101".'
    else:
        return
    request.refuse(rules.REFUSED_MODEL, program.source(lookup.op), message, fix, table=lookup.table)


def note_dense_embedding(
    request: PlanRequest, program: Program, lookup: Lookup, *, fatal: bool = False
) -> None:
    effect = " Trainers never initialise it, so Paddle raises in `init_worker`." if fatal else ""
    request.say(
        rules.EMBEDDING_IS_DENSE,
        program.source(lookup.op),
        f"`{lookup.table}` is marked `is_distributed`, but this `{lookup.op.type}` makes no sparse table: "
        f"its {program.variables[lookup.table].size:,} values go into the dense table.{effect}",
        "Use `paddle.static.nn.sparse_embedding`.",
        severity="error" if fatal else None,
    )


def _note_dense_embeddings(request: PlanRequest, mode: Mode, program: Program) -> None:
    sparse = {lookup.table for lookup in remote_lookups(program)}
    for table, lookups in program.lookups_by_table.items():
        if table not in sparse and lookups[0].op.attrs.get("is_distributed"):
            note_dense_embedding(request, program, lookups[0], fatal=mode != "geo")


def _note_lost_options(request: PlanRequest, program: Program, served: set[str]) -> None:
    if not program.optimizer_ops:
        return
    if names := program.regularized:
        message = f"The regularizer of {listed(names)} is lost: servers apply the bare gradient."
        fix = "Add the penalty to the loss instead."
        request.say(rules.PARAMETER_OPTION_LOST, program.source(names[0]), message, fix)
    for name in program.trained:
        factor = rate_factor(program, name)
        if factor != 1 and not (request.as_written and name in served):
            message = (
                f"The learning-rate factor {shortest_float32(factor)} of `{name}` is lost: servers use 1."
            )
            fix = (
                "Write `learning_rate` in the table's rules."
                if name in served
                else "Scale its output instead."
            )
            request.say(rules.PARAMETER_OPTION_LOST, program.source(name), message, fix)


def _note_lost_entries(request: PlanRequest, program: Program, served: set[str]) -> None:
    lookups = [lookup for lookup in remote_lookups(program) if lookup.table in served]
    deciding = counting_lookup(program, served)
    used = show_click_names(deciding.op.attrs.get("entry", "")) if deciding else []
    for lookup in {lookup.table: lookup for lookup in lookups}.values():
        names, at = show_click_names(lookup.op.attrs.get("entry", "")), program.source(lookup.op)
        if unknown := [name for name in names if name not in program.variables]:
            message = (
                f"The `ShowClickEntry` of {TABLES} names {listed(unknown)}, which the program lacks. Paddle "
                "ignores it, and counts one show and no click for each sample."
            )
            fix = "Give it the `name` of a variable, as in `ShowClickEntry(show.name, click.name)`."
            request.say(rules.PARAMETER_OPTION_LOST, at, message, fix, table=lookup.table)
        elif deciding and names and names != used:
            message = (
                f"The `ShowClickEntry` of {TABLES} is ignored: Paddle takes the entry of the last lookup, of "
                f"`{deciding.table}`, for all tables."
            )
            fix = f"Give `{deciding.table}` the same entry."
            request.say(rules.PARAMETER_OPTION_LOST, at, message, fix, table=lookup.table)


def _check_sub_blocks(request: PlanRequest, program: Program) -> None:
    branching = (op for op in program.forward_ops if len(program.blocks) > 1 and "sub_block" in op.attrs)
    if op := next(branching, None):
        message = (
            "Paddle's servers stop in `minimize` with an AssertionError on any sub-block, as of "
            f"this `{op.type}`."
        )
        fix = "Compute both branches and choose with `paddle.where`, or use the PSLib dialect."
        request.say(rules.GENERATOR_CRASH, program.source(op), message, fix)


def _check_heter_stages(request: PlanRequest, program: Program) -> None:
    trained = set(program.trained)
    for op in program.forward_ops:
        if str(op.attrs.get("op_device", "")).startswith(("gpu", "xpu")) and op.type not in LOOKUPS:
            for name in trained.intersection(op.input_names):
                message = (
                    f"The parameter `{name}` is used on the heter stage, which crashes Paddle's trainer."
                )
                fix = 'Keep every parameter under `device_guard("cpu")`.'
                request.say(rules.GENERATOR_CRASH, program.source(op), message, fix)
                return


def _check_several_programs(request: PlanRequest, mode: Mode, choice: OptimizerChoice) -> None:
    programs = request.model.programs
    if len(programs) < 2:
        return
    trained = [set(program.trained) for program in programs]
    shared = sorted(
        {name for index, names in enumerate(trained) for other in trained[:index] for name in names & other}
    )
    if shared and choice.optimizer.kind != "sgd" and request.target == "2.6":
        message = (
            f"Paddle 2.6 crashes on {choice.optimizer.kind} for {listed(shared)}, which several "
            "programs train."
        )
        request.say(rules.GENERATOR_CRASH, choice.lines["class"], message, "Use SGD.")
    if SCHEDULER in request.strategy.values.sections and mode not in TRAINER_SIDE_MODES:
        message = "With a scheduler, Paddle's trainer stops with a KeyError at the second program."
        at, fix = request.strategy.values.where(f"{SCHEDULER}.class"), "Remove `lr_scheduler`."
        request.say(rules.GENERATOR_CRASH, at, message, fix)
    tables = [{lookup.table for lookup in remote_lookups(program)} for program in programs]
    uneven = sorted(set().union(*tables) - set.intersection(*tables))
    if uneven and mode != "geo":
        at = next(program.source(uneven[0]) for program in programs if uneven[0] in program.variables)
        message = (
            f"Paddle crashes unless all programs use the same sparse tables; not all use {listed(uneven)}."
        )
        request.say(rules.GENERATOR_CRASH, at, message, "Look every table up in every program.")


def check_pslib_model(request: PlanRequest, layouts: list[ProgramTables]) -> None:
    last = {use.id for use in layouts[-1].sparse}
    for program, layout in zip(request.model.programs, layouts, strict=True):
        sparse = {use.name for use in layout.sparse}
        for table, lookups in program.lookups_by_table.items():
            if table not in sparse and lookups[0].op.attrs.get("is_distributed"):
                note_dense_embedding(request, program, lookups[0])
        for use in layout.sparse:
            name = use.name
            _check_slots(request, program, use)
            note_pretrained(request, program, name)
            if use.id not in last:
                message = f"The last program does not use `{name}`, so Paddle stops with a KeyError."
                fix = "Put a program that uses every table last."
                request.say(rules.GENERATOR_CRASH, program.source(name), message, fix, table=str(use.id))


def _check_slots(request: PlanRequest, program: Program, use: TableGroup) -> None:
    name, pushed = use.name, set(use.gradients)
    later = [program.reached_by(loss) for loss in program.losses[1:]]
    for slot in use.slots:
        if slot.output + GRADIENT_SUFFIX not in pushed and any(
            {slot.output, name} <= reached for reached in later
        ):
            message = (
                f"Only a later loss reads the slot `{slot.ids}`, so its rows of `{name}` are never trained."
            )
            fix = "Add the losses up into one."
            request.say(rules.SLOT_NEVER_PUSHED, program.source(slot.op), message, fix, table=str(use.id))
    if use.parameters[0].stop_gradient:
        message = f"`{name}` is frozen, but it is still listed for push; without gradients nothing is sent."
        request.say(rules.PARAMETER_OPTION_LOST, program.source(name), message, severity="note")
    op, section = use.slots[0].op, request.strategy.tables.get(name)
    chosen = section.get("sparse_accessor_class") if section else Setting(None)
    if op.type in PULL_SPARSE_OPS and chosen.value not in (None, op.attrs.get("AccessorClass")):
        message = (
            f"{chosen.value} reaches the pull ops of {TABLES}, but its push ops keep "
            f"{op.attrs.get('AccessorClass')}."
        )
        request.say(rules.KEY_DROPPED, chosen.at, message, "Leave the accessor at its default.", table=name)
