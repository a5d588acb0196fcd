"""What a field does, for the fields that decide no layout. One that is not listed changes behaviour."""

import re

from psdesc._diff.changes import Effect

STILL_LOADS = "Loading does not depend on it."
UNKNOWN_FIELD = Effect(
    "behaviour",
    "The schema has no such field: Paddle stops parsing text at it, and another release may act on it.",
    "Run `psdesc validate` on the new file.",
    inferred=True,
)
IDLE_COMMON = Effect(
    "none", "A sparse table takes its width and its rules from `accessor`, not from `common`."
)
BAD_INITIALIZER = Effect(
    "behaviour",
    "A server stops at an initializer that it cannot read.",
    "Run `psdesc validate` on the new file.",
)


def _behaviour(reason: str, fix: str | None = None) -> Effect:
    return Effect("behaviour", reason, fix)


def _none(reason: str) -> Effect:
    return Effect("none", reason)


_ANY_TABLE = {
    "compress_in_save": _behaviour("New saves change format. A load tells compressed files by their names."),
    r".*_cache.*": _behaviour("It governs the cache files that are saved for serving."),
    r".*table_accessor_save_param.*": _behaviour("Files are piped through these commands on save and load."),
}
_SPARSE = {
    r".*\.embedx_threshold": _behaviour(
        "It decides which rows get an embedx, and a save leaves out the embedx of each row that scores "
        "below it, loaded rows included.",
        "If it rises, keep the old checkpoint: the next one may hold less.",
    ),
    r".*\.weight_bounds": _behaviour("Saved weights load unclipped, and are clipped at their next update."),
    r".*\.(initial_range|zero_init)": _behaviour(f"New rows start differently. {STILL_LOADS}"),
    r".*\.(nonclk|click)_coeff": _behaviour("Scores change, and with them which rows are grown and kept."),
    r".*\.(base_threshold|delta_threshold|delta_keep_days)": _behaviour(
        "It decides which rows go into the saves of modes 1 and 2."
    ),
    r".*\.(show_click_decay_rate|delete_threshold|delete_after_unseen_days)": _behaviour(
        "It decides which rows `fleet.shrink` drops."
    ),
    r".*\.(load|save)_filter_slots": _behaviour("Rows of the listed slots can be left out."),
    r"accessor\.(?!graph_)\w*sgd_param.*": _behaviour(f"Rows are updated differently. {STILL_LOADS}"),
}
_ONE_PS_SPARSE = {
    r"accessor\.fea_dim": _none("The width of a row comes from `embedx_dim` alone."),
}
_DENSE = {
    "shard_num": _none("A dense table is split by the number of servers, not into shards."),
    r"common\.sync": _behaviour("A sync table holds updates back until the barrier releases them."),
    r"common\.attr.*": _none("Servers ignore `attr`: a dense rule's other constants are built in."),
    r"common\.initializers\[Param\]": _none("Trainer 0 overwrites the initial values with its own."),
    r"common\.initializers\[SummaryDecayRate\]": _none("The `summary` rule has its decay built in."),
    r"common\.(table_num|table_dim|entry)": _none("A dense table does not read it."),
    r"common\.(name|initializers).*|accessor\.dense_sgd_param.*": _behaviour(
        f"Dense weights are updated differently. {STILL_LOADS}"
    ),
}
_GEO = {
    r"common\.trainer_num": _behaviour("The table tracks changed rows for this many trainers."),
    "shard_num": _none("A geo table is split by the number of servers, not into shards."),
    r"common\.attr.*": _DENSE[r"common\.attr.*"],
}
_BARRIER = {
    r"common\.(trainer_num|sync)": _behaviour("It decides whom trainers wait for, in sync and geo modes."),
    r"shard_num|compress_in_save|.*_cache.*": _none("A barrier holds no data."),
}
_SETTINGS = {
    r"fs_client_param\..*": _behaviour(
        "Checkpoints are read and written through this client.", "Check that it reaches the old checkpoint."
    ),
    r"worker_param.*": _none("Clients replace `worker_param` with the `server_param` of the same file."),
    r".*service_param\..*": _behaviour(f"Servers and clients start differently. {STILL_LOADS}"),
    r".*skip_ops?": _behaviour("Workers skip each operator whose type contains one of these."),
    r".*(sparse_\w+_name|slot_\w+)": _behaviour(f"Other ids or gradients reach this table. {STILL_LOADS}"),
    r".*dense_grad\w+": _behaviour("Gradients are paired with the dense variables by position."),
    r"(?!dump_slot)\w*dump\w*|fetch_config.*|debug|.*stat_var_names": _behaviour(
        "It governs what trainers log and dump."
    ),
    r"class_name|device_worker_name": _behaviour(f"Trainers run another loop. {STILL_LOADS}"),
    "thread_num": _behaviour(f"Trainers run another number of threads. {STILL_LOADS}"),
    r".*device_num": _behaviour("Dense weights are refreshed only when this many threads have pushed."),
    r"pull_dense_param.*": _behaviour("It decides which dense weights trainers refresh, and how often."),
    r"use_cvm|no_cvm": _behaviour("It decides whether a lookup's output starts with show and click."),
    "dump_slot": _behaviour("It decides whether each pushed row starts with the number of its slot."),
    r"scale_\w+": _behaviour(f"Gradients are scaled differently before they are pushed. {STILL_LOADS}"),
    r".*\]\.(emb|fea)_dim": _behaviour("Workers cut pulled rows by this width, so it must fit the table's."),
    r".*label_var_name": _behaviour("Workers read each sample's click from this variable."),
    r".*(program_config|_table_id|\.push_(sparse|dense)\b).*|.*_table\[\d+\]": _behaviour(
        "It decides which tables workers pull and push; one that is not pushed stops learning."
    ),
    "loss_names": _behaviour("`DownpourWorkerOpt` runs only the operators that lead to these."),
    "check_nan_var_names": _behaviour("Workers stop when one of these is not finite."),
    r"copy_table_config.*": _behaviour("It decides which tables overwrite others during training."),
    r"adjust_ins_weight_config.*": _behaviour("Samples of rarely shown items are weighted differently."),
}
_BY_SCOPE = {
    "one_ps sparse": _ONE_PS_SPARSE | _SPARSE | _ANY_TABLE,
    "pslib sparse": _SPARSE | _ANY_TABLE,
    "one_ps dense": _DENSE | _ANY_TABLE,
    "pslib dense": _DENSE | _ANY_TABLE,
    "one_ps geo": _GEO,
    "one_ps barrier": _BARRIER,
    "settings": _SETTINGS,
}
_OTHERWISE = _behaviour(f"Paddle may act on this setting. {STILL_LOADS}")


def effect_of(name: str, scope: str) -> Effect:
    """`scope` is a dialect and a kind of table, or "settings" for all that lies outside the tables."""
    effects = _BY_SCOPE.get(scope, {})
    return next((effect for names, effect in effects.items() if re.fullmatch(names, name)), _OTHERWISE)
