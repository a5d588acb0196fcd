# Mistakes in examples/fleet_script. `edit` replaces text in train.py, and `reader` in reader.py.
# `paddle` is what a plain launch on one server does with Paddle 2.6.2: `python -m tests.rehearse.jobs`.
# The one error must be of `rule`, match `says`, and point at the line that holds `at`. `also` is a second error.
no_init_worker:
  paddle: the trainer segfaults
  edit: {"fleet.init_worker()\n": ""}
  rule: launch-call-order
  says: init_worker
  at: train_from_dataset
no_startup:
  paddle: ends with no batch trained
  edit: {"executor.run(paddle.static.default_startup_program())\n": ""}
  rule: launch-call-order
  says: startup program
  at: init_worker
no_run_server:
  paddle: hangs
  edit: {"    fleet.run_server()\n": ""}
  rule: launch-call-order
  says: run_server
  at: init_server
no_fleet_init:
  paddle: raises an AttributeError
  edit: {"fleet.init()\n": ""}
  rule: launch-call-order
  says: fleet\.init\(\)
  at: distributed_optimizer
plain_optimizer:
  paddle: raises a ValueError
  edit: {"fleet.distributed_optimizer(optimizer, strategy)": "optimizer"}
  rule: no-job
  says: distributed_optimizer
no_epochs_and_no_stop_worker:
  paddle: trains no batch; a trainer that has trained crashes as it exits
  edit: {"range(args.epochs)": "range(args.epochs, 3)", "fleet.stop_worker()": ""}
  rule: launch-no-data
  says: never calls
  also: {rule: launch-call-order, says: without .stop_worker}
async_with_feeds:
  paddle: ends without an error
  edit:
    "executor.train_from_dataset(paddle.static.default_main_program(), dataset)":
      "for step in range(50):\n        ids = paddle.framework.core.LoDTensor()\n        ids.set([[step], [1]], paddle.CPUPlace())\n        executor.run(feed={'click': __import__('numpy').ones((2, 1), 'float32'), 'shopper': ids, 'product': ids})"
  rule: launch-frozen
  says: Executor\.run
  at: feed=
silent_reader:
  paddle: ends without an error, with no batch trained
  reader: {"    print(": "    str.format('', "}
  rule: launch-no-data
  says: prints nothing
slots_swapped:
  paddle: the trainer aborts
  edit: {"use_var=[click, *slots]": "use_var=[*slots, click]"}
  reader: {"1, click, 1": "1, float(click), 1"}
  rule: data-line
  says: "`shopper`"
diverges:
  paddle: trains on with a loss of NaN
  edit: {"strategy = fleet": "loss = loss + paddle.log(loss - 5)\nstrategy = fleet"}
  rule: launch-diverges
  says: NaN
warm_start_of_other_shards:
  paddle: logs the refusal, and trains from nothing
  edit:
    "if fleet.is_server():\n": "if fleet.is_server():\n    Path('old/000').mkdir(parents=True)\n    Path('old/000/part-000-00000').touch()\n"
    "init_server()": "init_server('old')"
  rule: launch-load
  says: shard_num. 4
  at: init_server
warm_start_without_dense:
  paddle: ends without an error, having trained on from untrained layers
  edit:
    "if fleet.is_server():\n": "if fleet.is_server():\n    for table, parts in (('000', [f'000-0000{n}' for n in range(4)]), ('001', ['000'])):\n        Path('old', table).mkdir(parents=True)\n        for part in parts:\n            Path('old', table, f'part-{part}').write_text('0.5 0 0\\n' * 289 if table == '001' else '')\n"
    "init_server()": "init_server('old')"
  rule: warm-start-loses-dense
  says: dense
  at: init_server
load_of_a_missing_folder:
  paddle: the server dies of SIGFPE, and the launch hangs
  edit: {"fleet.init_worker()\n": "fleet.init_worker()\nfleet.load_model('yesterday', 0)\n"}
  rule: launch-load
  says: yesterday
  at: load_model
marker_in_a_table_folder_and_unscaled_input:
  paddle: ends without an error, at a loss in the millions; only a later load is refused
  edit:
    "fleet.stop_worker()": "Path(f'{args.output}/{epoch}/000/_SUCCESS').touch()\nfleet.stop_worker()"
    "paddle.concat(rows, axis=1)": "paddle.concat([*rows, paddle.cast(slots[0], 'float32') * 1e8], axis=1)"
  rule: launch-save
  says: _SUCCESS
  at: save_persistables
  also: {rule: launch-diverges, says: "far above the 0.6931 .*Scale the dense inputs", at: train_from_dataset}
raises_after_the_loop:
  paddle: trains, and then raises a NameError
  edit: {"fleet.stop_worker()": "print(auc)\nfleet.stop_worker()"}
  rule: launch-failed
  says: "NameError.*auc"
  at: print(auc)
one_trainer_waits_alone:
  paddle: hangs
  trainers: 2
  edit:
    "fleet.init()": "__import__('os').environ['PADDLE_WITH_GLOO'] = '1'\nfleet.init(fleet.PaddleCloudRoleMaker())"
    "dataset = paddle": "if fleet.worker_index():\n    __import__('threading').Event().wait()\nfleet.barrier_worker()\ndataset = paddle"
  rule: launch-hang
  says: trainer 0 waits in .barrier
  at: barrier_worker
