# Edits of the jobs in _bases/ (see tests/validate/edits.py). own_recordings.json counts what real Paddle 2.6.2
# did with each; tools/record_faults.py adds to it. `finds` is what validate must say: severity, rule and field.
# An error goes with every verdict but `ok`, unless `differs_because` says why not.
dense_embedx_dim_omitted:
  base: async
  both: {table2.accessor.embedx_dim: null}
  finds: [warning dense-size embedx_dim]
dense_embedx_dim_zero:
  base: async
  both: {table2.accessor.embedx_dim: 0}
  finds: [error dense-size embedx_dim]
dense_embedx_dim_two_on_server:
  base: async
  server: {table2.accessor.embedx_dim: 2}
  finds: [error copies-differ embedx_dim]
dense_fea_dim_smaller_on_server:
  base: async
  server: {table2.accessor.fea_dim: 100}
  finds: [error dense-size fea_dim]
  differs_because: the file contradicts the program, and a load goes by this size
dense_fea_dim_larger_on_server_2x2:
  base: async_2x2
  server: {table2.accessor.fea_dim: 200}
  finds: [error dense-size fea_dim]
dense_dims_wrong_on_worker:
  base: async
  worker: {table2.common.dims: [9, 9, 9, 1, 1, 1]}
  finds: [warning dense-size dims]
dense_rule_unknown_on_worker:
  base: async
  worker: {table2.common.name: momentum}
  finds: [warning unknown-class name]
dense_sparse_accessor:
  base: async
  both: {table2.accessor.accessor_class: SparseAccessor}
  finds: [error table-kind accessor_class]
dense_type_omitted:
  base: async
  both: {table2.type: null}
  finds: [error table-kind type]
dense_type_wrong_on_server:
  base: async
  server: {table2.type: 0}
  finds: [warning table-kind type]
dense_shard_num_zero:
  base: async
  both: {table2.shard_num: 0}
  finds: []
dense_table_num_stale:
  base: async
  both: {table2.common.table_num: 7}
  finds: [warning unread-value table_num]
dense_sum_in_async:
  base: ctr
  both: {table1.common.name: sum}
  finds: [error mode-mismatch name]
dense_summary_for_weights:
  base: ctr
  both: {table1.common.name: summary}
  finds: [error table-kind name]
dense_rate_dim_zero:
  base: ctr
  both: {table1.common.dims: [73, 0]}
  finds: [error dense-size dims]
dense_rate_dim_full:
  base: ctr
  both: {table1.common.dims: [73, 73]}
  finds: [warning unread-value dims]
dense_moment_dim_long:
  base: async
  both: {table2.common.dims.1: 200}
  finds: [warning unread-value dims]
dense_extra_dim:
  base: ctr
  both: {table1.common.dims: [73, 1, 1]}
  finds: [warning unread-value dims]
dense_extra_initializer:
  base: ctr
  both: {table1.common.initializers: [fill_constant&0, fill_constant&0.05, fill_constant&1]}
  finds: [warning unread-value initializers]
dense_initializer_empty:
  base: ctr
  both: {table1.common.initializers.0: ""}
  finds: [error dense-params initializers]
dense_initializer_not_a_number:
  base: ctr
  both: {table1.common.initializers.1: fill_constant&fast}
  finds: [error dense-params initializers]
dense_initializer_short_uniform:
  base: ctr
  both: {table1.common.initializers.0: uniform_random&0&-1}
  finds: [error dense-params initializers]
dense_rate_random:
  base: ctr
  both: {table1.common.initializers.1: uniform_random&1&-1&1}
  finds: [error learning-rate initializers]
dense_beta1_pow_one:
  base: async
  both: {table2.common.initializers.3: fill_constant&1.0}
  finds: []
dense_beta_pows_zero:
  base: async
  both: {table2.common.initializers.3: fill_constant&0, table2.common.initializers.4: fill_constant&0}
  finds: []
dense_beta1_pow_large:
  base: async
  both: {table2.common.initializers.3: fill_constant&9}
  finds: [warning optimizer-value initializers]
dense_moment2_negative:
  base: async
  both: {table2.common.initializers.2: fill_constant&-1}
  finds: [error optimizer-value initializers]
dense_param_misspelt:
  base: ctr
  both: {table1.common.params.1: learning_rate}
  finds: [error dense-params params]
dense_sgd_with_adam_params:
  base: async
  both: {table2.common.name: sgd}
  finds: [warning unread-value name]
dense_rate_one_adam:
  base: async
  both: {table2.common.initializers.5: fill_constant&1.0}
  finds: [error learning-rate-high initializers]
dense_rate_five_sgd:
  base: ctr
  both: {table1.common.initializers.1: fill_constant&5}
  finds: [error learning-rate-high initializers]
dense_rate_tiny:
  base: async
  both: {table2.common.initializers.5: fill_constant&1e-12}
  finds: [error learning-rate initializers]
dense_table_missing:
  base: async
  both: {table2: null}
  finds: [error table-missing downpour_table_param]
sparse_typed_dense:
  base: async
  both: {table1.type: 1}
  finds: [error table-kind type]
sparse_typed_other:
  base: async
  both: {table1.type: 2}
  finds: [error table-kind type]
sparse_merge_accessor:
  base: async
  both: {table1.accessor.accessor_class: CommMergeAccessor}
  finds: [error table-kind accessor_class]
sparse_common_omitted:
  base: async
  both: {table1.common: null}
  finds: []
sparse_table_name_other:
  base: async
  both: {table1.common.table_name: other}
  finds: [warning unread-value table_name]
sparse_table_missing_on_worker:
  base: async
  worker: {table1: null}
  finds: [error table-missing downpour_table_param]
sparse_rule_name_omitted:
  base: async
  both: {table1.accessor.embed_sgd_param.name: null}
  finds: [error unknown-class name]
sparse_rule_unknown_on_worker:
  base: async
  worker: {table1.accessor.embed_sgd_param.name: Adagrad}
  finds: [error unknown-class name]
sparse_bounds_one_value_on_worker:
  base: async
  worker: {table1.accessor.embed_sgd_param.adagrad.weight_bounds: [10]}
  finds: [error weight-bounds weight_bounds]
sparse_rate_zero_on_worker:
  base: async
  worker: {table1.accessor.embed_sgd_param.adagrad.learning_rate: 0}
  finds: [warning learning-rate learning_rate]
sparse_table_class_unknown_on_worker:
  base: async
  worker: {table1.table_class: Sparse}
  finds: [warning unknown-class table_class]
sparse_ctr_accessor_without_cvm:
  base: async
  both: {table1.accessor.accessor_class: CtrCommonAccessor, table1.accessor.embedx_dim: 5, table1.accessor.fea_dim: 8}
  finds: [error cvm-layout accessor_class]
sparse_accessor_under_cvm_fitted:
  base: ctr
  both: {table0.accessor.accessor_class: SparseAccessor, table0.accessor.embedx_dim: 8, table0.accessor.fea_dim: 11}
  finds: [error cvm-layout accessor_class]
sparse_double_on_server:
  base: ctr
  server: {table0.accessor.accessor_class: CtrDoubleAccessor}
  finds: [warning copies-differ accessor_class]
sparse_double_with_adam:
  base: ctr
  both: {table0.accessor.accessor_class: CtrDoubleAccessor, table0.accessor.embedx_sgd_param.name: SparseAdamSGDRule}
  finds: [error accessor-unfit name]
sparse_dymf_on_cpu:
  base: ctr
  both: {table0.accessor.accessor_class: CtrDymfAccessor}
  finds: [error accessor-unfit accessor_class]
sparse_beta1_one:
  base: async
  both: {table0.accessor.embedx_sgd_param.adam.beta1_decay_rate: 1}
  finds: [error optimizer-value beta1_decay_rate]
sparse_beta2_one:
  base: async
  both: {table0.accessor.embedx_sgd_param.adam.beta2_decay_rate: 1}
  finds: [error optimizer-value beta2_decay_rate]
sparse_beta1_zero:
  base: async
  both: {table0.accessor.embedx_sgd_param.adam.beta1_decay_rate: 0}
  finds: []
sparse_epsilon_zero:
  base: async
  both: {table0.accessor.embedx_sgd_param.adam.ada_epsilon: 0}
  finds: [warning optimizer-value ada_epsilon]
sparse_epsilon_huge:
  base: async
  both: {table0.accessor.embedx_sgd_param.adam.ada_epsilon: 1.0e+8}
  finds: [error optimizer-value ada_epsilon]
sparse_g2sum_negative:
  base: async
  both: {table1.accessor.embedx_sgd_param.adagrad.initial_g2sum: -3}
  finds: [error optimizer-value initial_g2sum]
  differs_because: the step is NaN once the squared gradients add up to 3
sparse_rate_huge:
  base: async
  both: {table1.accessor.embedx_sgd_param.adagrad.learning_rate: 100}
  finds: [error learning-rate-high learning_rate]
sparse_range_huge:
  base: async
  both: {table1.accessor.embedx_sgd_param.adagrad.initial_range: 100}
  finds: [error optimizer-value initial_range]
sparse_range_zero:
  base: async
  both: {table1.accessor.embedx_sgd_param.adagrad.initial_range: 0}
  finds: []
sparse_range_negative:
  base: async
  both: {table1.accessor.embedx_sgd_param.adagrad.initial_range: -0.01}
  finds: [warning optimizer-value initial_range]
sparse_bounds_three:
  base: async
  both: {table1.accessor.embedx_sgd_param.adagrad.weight_bounds: [-10, 10, 20]}
  finds: [warning weight-bounds weight_bounds]
sparse_bounds_positive:
  base: async
  both: {table1.accessor.embedx_sgd_param.adagrad.weight_bounds: [1, 10]}
  finds: [error weight-bounds weight_bounds]
sparse_bounds_tiny:
  base: async
  both: {table1.accessor.embedx_sgd_param.adagrad.weight_bounds: [-1.0e-6, 1.0e-6]}
  finds: [error weight-bounds weight_bounds]
sparse_coeffs_zero:
  base: ctr
  both: {table0.accessor.ctr_accessor_param: {nonclk_coeff: 0, click_coeff: 0}}
  finds: [error embedx-threshold nonclk_coeff]
sparse_nonclk_negative:
  base: async
  both: {table1.accessor.ctr_accessor_param.nonclk_coeff: -0.1}
  finds: [error embedx-threshold nonclk_coeff]
sparse_nonclk_zero_without_clicks:
  base: async
  both: {table1.accessor.ctr_accessor_param.nonclk_coeff: 0, table1.accessor.embedx_threshold: 1}
  finds: [error embedx-threshold nonclk_coeff]
sparse_threshold_thousand:
  base: ctr
  both: {table0.accessor.embedx_threshold: 1000}
  finds: [error embedx-threshold embedx_threshold]
sparse_revert_rate_two:
  base: async
  both: {table1.enable_revert: true, table1.shard_merge_rate: 2}
  finds: [error storage-setting shard_merge_rate]
sparse_revert_rate_zero:
  base: async
  both: {table1.enable_revert: true, table1.shard_merge_rate: 0}
  finds: []
sparse_revert:
  base: async
  both: {table1.enable_revert: true}
  finds: []
shard_num_zero_on_server:
  base: async
  server: {table1.shard_num: 0}
  finds: [error shard-count shard_num]
shard_num_larger_on_server_2x2:
  base: async_2x2
  server: {table1.shard_num: 16}
  finds: [warning copies-differ shard_num]
shard_num_three_on_worker_2x2:
  base: async_2x2
  worker: {table1.shard_num: 3}
  finds: [warning copies-differ shard_num]
shard_num_four_on_server_2x2:
  base: async_2x2
  server: {table1.shard_num: 4}
  finds: [warning copies-differ shard_num]
shard_num_odd_larger_on_server_2x2:
  base: async_2x2
  server: {table1.shard_num: 15}
  finds: [error copies-differ shard_num]
shard_num_smaller_on_only_server:
  base: async
  server: {table1.shard_num: 3}
  finds: [warning copies-differ shard_num]
barrier_accessor_omitted:
  base: async
  both: {table3.accessor: null}
  finds: [error unknown-class accessor_class]
barrier_typed_sparse:
  base: async
  both: {table3.type: 0}
  finds: [warning unread-value type]
barrier_id_other:
  base: async
  both: {table3.table_id: 9}
  finds: [warning table-id table_id]
barrier_trainer_num_high:
  base: async
  both: {table3.common.trainer_num: 4}
  finds: [warning trainer-count trainer_num]
geo_barrier_id_other:
  base: geo
  both: {table2.table_id: 9}
  finds: [error table-id table_id]
geo_barrier_trainer_num_low_2x2:
  base: geo_2x2
  both: {table2.common.trainer_num: 1}
  finds: [warning trainer-count trainer_num]
geo_barrier_trainer_num_zero:
  base: geo
  both: {table2.common.trainer_num: 0}
  finds: [warning trainer-count trainer_num]
geo_barrier_missing_on_worker:
  base: geo
  worker: {table2: null}
  finds: [warning table-missing downpour_table_param]
geo_table_trainer_num_high:
  base: geo
  both: {table0.common.trainer_num: 3}
  finds: [warning trainer-count trainer_num]
geo_dense_trainer_num_high:
  base: geo
  both: {table1.common.trainer_num: 3}
  finds: [warning trainer-count trainer_num]
geo_dims_small:
  base: geo
  both: {table0.common.dims: [4]}
  finds: [error row-width dims]
geo_dims_large:
  base: geo
  both: {table0.common.dims: [8]}
  finds: [error row-width dims]
geo_embedx_dim_small:
  base: geo
  both: {table0.accessor.embedx_dim: 4}
  finds: [error row-width embedx_dim]
geo_embedx_dim_large:
  base: geo
  both: {table0.accessor.embedx_dim: 8}
  finds: [error row-width embedx_dim]
geo_fea_dim_small:
  base: geo
  both: {table0.accessor.fea_dim: 4}
  finds: []
geo_rule_other:
  base: geo
  both: {table0.common.name: sgd}
  finds: [warning unread-value name]
geo_initializer_unknown:
  base: geo
  both: {table0.common.initializers: [xavier&0]}
  finds: []
geo_shard_num_zero:
  base: geo
  both: {table0.shard_num: 0}
  finds: [error shard-count shard_num]
geo_typed_dense:
  base: geo
  both: {table0.type: 1}
  finds: [warning unread-value type]
geo_dense_sync:
  base: geo
  both: {table1.common.sync: true}
  finds: [error mode-mismatch sync]
geo_dense_sgd_complete:
  base: geo
  both: {table1.common: {name: sgd, params: [Param, LearningRate], dims: [67, 1], initializers: [fill_constant&0, fill_constant&0.1]}}
  finds: [error mode-mismatch name]
geo_with_plain_table:
  base: geo
  both: {table0.table_class: MemorySparseTable, table0.accessor: {accessor_class: SparseAccessor, embedx_dim: 5, fea_dim: 8, embed_sgd_param.name: SparseNaiveSGDRule, embedx_sgd_param.name: SparseNaiveSGDRule}}
  finds: [error mode-mismatch table_class]
service_omitted:
  base: async
  both: {service: null}
  finds: [error missing-field service_param]
service_class_omitted:
  base: async
  both: {service.service_class: null}
  finds: [error missing-field service_class]
service_client_class_omitted:
  base: async
  both: {service.client_class: null}
  finds: [error missing-field client_class]
service_server_class_omitted:
  base: async
  both: {service.server_class: null}
  finds: [error missing-field server_class]
service_class_unknown:
  base: async
  both: {service.service_class: PsService}
  finds: [error unknown-class service_class]
service_class_graph:
  base: async
  both: {service.service_class: GraphBrpcService}
  finds: [error mode-mismatch service_class]
service_local_server:
  base: async
  both: {service.server_class: PsLocalServer}
  finds: [error mode-mismatch server_class]
service_local_client:
  base: async
  both: {service.client_class: PsLocalClient}
  finds: [error mode-mismatch client_class]
service_client_unknown_on_server:
  base: async
  server: {service.client_class: Client}
  finds: [warning unknown-class client_class]
service_server_unknown_on_worker:
  base: async
  worker: {service.server_class: Server}
  finds: [warning unknown-class server_class]
service_threads_zero:
  base: async
  both: {service.server_thread_num: 0}
  finds: [warning unread-value server_thread_num]
service_port_huge:
  base: async
  both: {service.start_server_port: 99999}
  finds: [warning unread-value start_server_port]
gflags_unknown:
  base: async
  both: {init_gflags: -no_such_flag=1}
  finds: []
trainer_multi_in_async:
  base: async
  trainer: {class_name: MultiTrainer}
  finds: [error worker-unfit class_name]
trainer_hogwild_in_async:
  base: async
  trainer: {device_worker_name: HogwildWorker}
  finds: [error worker-unfit device_worker_name]
trainer_downpour_in_async:
  base: async
  trainer: {device_worker_name: DownpourWorker}
  finds: []
trainer_opt_in_async:
  base: async
  trainer: {device_worker_name: DownpourWorkerOpt}
  finds: [error worker-unfit device_worker_name]
trainer_worker_unknown:
  base: async
  trainer: {device_worker_name: DownpourLite}
  finds: [error unknown-class device_worker_name]
trainer_heter_in_async:
  base: async
  trainer: {class_name: HeterPipelineTrainer}
  finds: [error worker-unfit class_name]
trainer_dist_in_geo:
  base: geo
  trainer: {class_name: DistMultiTrainer}
  finds: [error worker-unfit class_name]
trainer_lite_in_geo:
  base: geo
  trainer: {device_worker_name: DownpourLiteWorker}
  finds: [error worker-unfit device_worker_name]
trainer_threads_above_dataset:
  base: async
  trainer: {thread_num: 4}
  finds: [warning thread-count device_num]
trainer_threads_negative:
  base: async
  trainer: {thread_num: -1}
  finds: [error thread-count thread_num]
  differs_because: the recorder uses a QueueDataset, and an InMemoryDataset is divided by it
trainer_threads_zero_geo:
  base: geo
  trainer: {thread_num: 0}
  finds: [error thread-count thread_num]
  differs_because: the recorder uses a QueueDataset, and an InMemoryDataset is divided by it
trainer_device_num_zero:
  base: async
  trainer: {pull_dense_param.device_num: 0}
  finds: [error thread-count device_num]
trainer_device_num_high:
  base: async
  trainer: {pull_dense_param.device_num: 4}
  finds: [error thread-count device_num]
trainer_pull_threshold_huge:
  base: async
  trainer: {pull_dense_param.threshold: 1000000}
  finds: [error trainer-setting threshold]
trainer_pull_threshold_zero:
  base: async
  trainer: {pull_dense_param.threshold: 0}
  finds: []
trainer_pull_threshold_negative:
  base: async
  trainer: {pull_dense_param.threshold: -1}
  finds: [error trainer-setting threshold]
trainer_pull_sleep_long:
  base: async
  trainer: {pull_dense_param.sleep_time_ms: 3600000}
  finds: [error trainer-setting sleep_time_ms]
trainer_pull_dense_omitted:
  base: async
  trainer: {pull_dense_param: null}
  finds: [error table-not-exchanged dense_table]
trainer_program_config_omitted:
  base: async
  trainer: {downpour_param: null}
  finds: [error missing-field program_config]
trainer_pull_id_omitted:
  base: async
  trainer: {downpour_param.program_config.0.pull_dense_table_id: null}
  finds: [error table-not-exchanged pull_dense_table_id]
trainer_push_id_omitted:
  base: async
  trainer: {downpour_param.program_config.0.push_dense_table_id: null}
  finds: [error table-not-exchanged push_dense_table_id]
trainer_pull_id_wrong:
  base: async
  trainer: {downpour_param.program_config.0.pull_dense_table_id: [7]}
  finds: [error table-reference pull_dense_table_id]
trainer_push_id_wrong:
  base: async
  trainer: {downpour_param.program_config.0.push_dense_table_id: [7]}
  finds: [error table-reference push_dense_table_id]
trainer_push_id_extra:
  base: async
  trainer: {downpour_param.program_config.0.push_dense_table_id: [2, 7]}
  finds: [error table-reference push_dense_table_id]
trainer_program_id_other:
  base: async
  trainer: {downpour_param.program_config.0.program_id: "12345"}
  finds: []
trainer_push_dense_off:
  base: async
  trainer: {downpour_param.push_dense: false}
  finds: [error table-not-exchanged push_dense]
trainer_push_sparse_off:
  base: async
  trainer: {downpour_param.push_sparse: false}
  finds: [warning unread-value push_sparse]
trainer_dense_last_name_missing:
  base: async
  trainer: {pull_dense_param.dense_table.0.dense_value_name.3: null}
  finds: [error dense-variables dense_value_name]
trainer_print_period_zero:
  base: async
  trainer: {fetch_config.print_period: 0}
  finds: [warning trainer-setting print_period]
trainer_print_period_zero_fetching:
  base: async
  trainer: {fetch_config: {print_period: 0, fetch_var_names: [mean_0.tmp_0], fetch_var_str_format: [loss]}}
  finds: [error trainer-setting print_period]
trainer_fetch_unknown:
  base: async
  trainer: {fetch_config: {print_period: 10, fetch_var_names: [auc], fetch_var_str_format: [auc]}}
  finds: [warning unknown-variable fetch_var_names]
trainer_fetch_format_missing:
  base: async
  trainer: {fetch_config: {print_period: 10, fetch_var_names: [mean_0.tmp_0]}}
  finds: [error trainer-setting fetch_var_str_format]
trainer_check_nan_unknown:
  base: async
  trainer: {check_nan_var_names: [nothing]}
  finds: [warning unknown-variable check_nan_var_names]
trainer_stat_var_unknown:
  base: async
  trainer: {downpour_param.stat_var_names: [nothing]}
  finds: [warning unknown-variable stat_var_names]
trainer_stat_var_unknown_geo:
  base: geo
  trainer: {hogwild_param.stat_var_names: [nothing]}
  finds: [warning unknown-variable stat_var_names]
trainer_dump_unknown:
  base: async
  trainer: {dump_fields: [nothing], dump_param: [nothing], dump_fields_path: dump}
  finds: [warning unknown-variable dump_fields, warning unknown-variable dump_param]
trainer_dump_without_path:
  base: async
  trainer: {dump_fields: [mean_0.tmp_0]}
  finds: [warning trainer-setting dump_fields]
trainer_dump_file_num_zero:
  base: async
  trainer: {dump_fields: [y], dump_fields_path: dump, dump_file_num: 0}
  finds: [warning trainer-setting dump_file_num]
trainer_dump_mpi_size_zero:
  base: async
  trainer: {dump_fields: [y], dump_fields_path: dump, mpi_size: 0}
  finds: [error trainer-setting mpi_size]
trainer_dump_interval_zero:
  base: async
  trainer: {dump_fields: [y], dump_fields_path: dump, enable_random_dump: true, dump_interval: 0}
  finds: [error trainer-setting dump_interval]
trainer_dump_mode_unknown:
  base: async
  trainer: {dump_fields: [y], dump_fields_path: dump, dump_fields_mode: r}
  finds: [warning trainer-setting dump_fields_mode]
trainer_mpi_size_other:
  base: async
  trainer: {mpi_size: 4, mpi_rank: 7}
  finds: [warning trainer-count mpi_size]
trainer_thread_barrier:
  base: async
  trainer: {thread_barrier: true}
  finds: []
trainer_ps_gpu_on_cpu:
  base: async
  trainer: {use_ps_gpu: true}
  finds: [warning mode-mismatch use_ps_gpu]
trainer_use_cvm:
  base: async
  trainer: {use_cvm: true}
  finds: []
trainer_copy_batch_num_zero:
  base: async
  trainer: {copy_table_config: {need_copy: true, batch_num: 0}}
  finds: [error trainer-setting batch_num]
trainer_adjust_without_slots:
  base: async
  trainer: {adjust_ins_weight_config.need_adjust: true}
  finds: [warning trainer-setting need_adjust]
trainer_skips_everything:
  base: async
  trainer: {downpour_param.skip_ops: [""]}
  finds: [error op-skipped skip_ops]
trainer_skips_lookup:
  base: async
  trainer: {downpour_param.skip_ops: [lookup_table]}
  finds: [error op-skipped skip_ops]
trainer_skips_gradients:
  base: async
  trainer: {downpour_param.skip_ops: [_grad]}
  finds: [error op-skipped skip_ops]
trainer_skips_lookup_gradient:
  base: async
  trainer: {downpour_param.skip_ops: [lookup_table_grad]}
  finds: []
trainer_skips_optimizer:
  base: async
  trainer: {downpour_param.skip_ops: [adam]}
  finds: []
trainer_skips_activation:
  base: async
  trainer: {downpour_param.skip_ops: [tanh]}
  finds: [error op-skipped skip_ops]
trainer_skips_in_unread_block:
  base: async
  trainer: {hogwild_param.skip_ops: [send]}
  finds: [warning unread-value skip_ops]
trainer_skips_send_geo:
  base: geo
  trainer: {hogwild_param.skip_ops: [send]}
  finds: [error op-skipped skip_ops]
trainer_skips_optimizer_geo:
  base: geo
  trainer: {hogwild_param.skip_ops: [sgd, adam]}
  finds: [error op-skipped skip_ops]
dense_embedx_dim_omitted_2x2:
  base: async_2x2
  both: {table2.accessor.embedx_dim: null}
  finds: [error dense-size embedx_dim]
dense_rate_half_adam:
  base: async
  both: {table2.common.initializers.5: fill_constant&0.5}
  finds: [warning learning-rate-high initializers]
  differs_because: whether this rate is too high depends on the model
dense_rate_one_sgd:
  base: ctr
  both: {table1.common.initializers.1: fill_constant&1}
  finds: [warning learning-rate-high initializers]
  differs_because: whether this rate is too high depends on the model
dense_moment1_large:
  base: async
  both: {table2.common.initializers.1: fill_constant&100}
  finds: [error optimizer-value initializers]
dense_d2sum:
  base: async
  both: &d2sum
    table2.common:
      name: adam_d2sum
      params: [Param, D2Sum, G2Sum, Moment, MomentDecayRate, AdaDecayRate, AdaEpsilon, LearningRate]
      dims: [153, 153, 153, 153, 1, 1, 1, 1]
      initializers: [fill_constant&0, fill_constant&0, fill_constant&0, fill_constant&0, fill_constant&0.99, fill_constant&0.9999, fill_constant&1e-8, fill_constant&0.02]
  finds: []
dense_d2sum_momentum_one:
  base: async
  both: {<<: *d2sum, table2.common.initializers.4: fill_constant&1}
  finds: [error optimizer-value initializers]
dense_d2sum_epsilon_zero:
  base: async
  both: {<<: *d2sum, table2.common.initializers.6: fill_constant&0}
  finds: [error optimizer-value initializers]
  differs_because: a weight becomes NaN only if its first gradient is zero
dense_d2sum_decay_two:
  base: async
  both: {<<: *d2sum, table2.common.initializers.5: fill_constant&2}
  finds: [error optimizer-value initializers]
  differs_because: the sums overflow only after more pushes than the recorder makes
dense_class_on_sparse_table:
  base: async
  both: {table1.table_class: MemoryDenseTable}
  finds: [error table-kind table_class]
dense_table_as_sparse_class:
  base: async
  both: {table2.table_class: MemorySparseTable}
  finds: [error table-kind table_class]
sparse_rate_five_adam:
  base: async
  both: {table0.accessor.embedx_sgd_param.adam.learning_rate: 5}
  finds: [warning learning-rate-high learning_rate]
sparse_rate_ten:
  base: async
  both: {table1.accessor.embedx_sgd_param.adagrad.learning_rate: 10}
  finds: [warning learning-rate-high learning_rate]
sparse_range_ten:
  base: async
  both: {table1.accessor.embedx_sgd_param.adagrad.initial_range: 10}
  finds: [error optimizer-value initial_range]
sparse_bounds_from_zero:
  base: async
  both: {table1.accessor.embedx_sgd_param.adagrad.weight_bounds: [0, 10]}
  finds: [error weight-bounds weight_bounds]
sparse_bounds_thousandth:
  base: async
  both: {table1.accessor.embedx_sgd_param.adagrad.weight_bounds: [-0.001, 0.001]}
  finds: [error weight-bounds weight_bounds]
sparse_threshold_hundred_without_clicks:
  base: async
  both: {table1.accessor.embedx_threshold: 100}
  finds: [error embedx-threshold embedx_threshold]
sparse_double_with_std_adagrad:
  base: ctr
  both: {table0.accessor.accessor_class: CtrDoubleAccessor, table0.accessor.embedx_sgd_param.name: StdAdaGradSGDRule}
  finds: [error accessor-unfit name]
  differs_because: the state is written over the weights, which this small model survives
sparse_ssd:
  base: ctr
  both: {table0.table_class: SSDSparseTable}
  finds: [warning storage-setting table_class]
sparse_decay_rate_two:
  base: ctr
  both: {table0.accessor.ctr_accessor_param.show_click_decay_rate: 2}
  finds: [warning storage-setting show_click_decay_rate]
barrier_replaced_by_unused_table:
  base: ctr
  both: {table2: {table_id: 5, table_class: MemoryDenseTable, type: 1, accessor.fea_dim: 3, accessor.embedx_dim: 1, common: {name: sgd, params: [Param, LearningRate], dims: [3, 1], initializers: [fill_constant&0, fill_constant&0.1]}}}
  finds: [warning table-missing downpour_table_param, warning table-unused downpour_table_param]
geo_dims_omitted:
  base: geo
  both: {table0.common.dims: null}
  finds: [error row-width dims]
geo_sparse_accessor:
  base: geo
  both: {table0.accessor.accessor_class: SparseAccessor}
  finds: [error table-kind accessor_class]
geo_table_sync:
  base: geo
  both: {table0.common.sync: true}
  finds: [warning unread-value sync]
geo_embedx_dim_small_on_server:
  base: geo
  server: {table0.accessor.embedx_dim: 4}
  finds: [error copies-differ embedx_dim]
geo_embedx_dim_small_on_worker:
  base: geo
  worker: {table0.accessor.embedx_dim: 4}
  finds: [error copies-differ embedx_dim]
trainer_pull_threshold_hundred:
  base: async
  trainer: {pull_dense_param.threshold: 100}
  finds: [warning trainer-setting threshold]
trainer_pull_sleep_second:
  base: async
  trainer: {pull_dense_param.sleep_time_ms: 1000}
  finds: [error trainer-setting sleep_time_ms]
trainer_multi_hogwild_in_async:
  base: async
  trainer: {class_name: MultiTrainer, device_worker_name: HogwildWorker}
  finds: [error worker-unfit class_name]
trainer_dense_name_twice:
  base: async
  trainer: {pull_dense_param.dense_table.0.dense_value_name: [hidden.b_0, hidden.w_0, out.b_0, out.w_0, out.w_0]}
  finds: [error dense-variables dense_value_name]
  differs_because: the file contradicts the program, and only the last place is harmless
trainer_copy_lists_unpaired:
  base: async
  trainer: {copy_table_config.src_sparse_tables: [0]}
  finds: [error trainer-setting dest_sparse_tables]
sparse_g2sum_as_epsilon:
  base: async
  both:
    table1.accessor.embed_sgd_param.adagrad.initial_g2sum: 1.0e-8
    table1.accessor.embedx_sgd_param.adagrad.initial_g2sum: 1.0e-8
  finds: [warning optimizer-value initial_g2sum]
dense_rate_as_epsilon:
  base: async
  both: {table2.common.initializers.5: fill_constant&1e-8}
  finds: [error learning-rate initializers]
sync_flag_on_every_table:
  base: ctr
  both: {table0.common.sync: true, table1.common.sync: true, table2.common.sync: true}
  finds: [error worker-unfit class_name]
trainer_extra_dense_entry:
  base: async
  trainer: {pull_dense_param.dense_table: [{table_id: 2, dense_value_name: [hidden.b_0, hidden.w_0, out.b_0, out.w_0]}, {table_id: 7}]}
  finds: [warning table-reference table_id]
