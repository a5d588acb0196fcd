"""What the CPU wheels of Paddle's releases lack."""

from psdesc._core.schema.messages import Target

_GONE_IN_3_0 = """
array_to_lod_tensor bicubic_interp bilateral_slice box_decoder_and_assign bpr_loss deformable_psroi_pooling
density_prior_box detection_map dropout_nd fill_zeros_like fill_zeros_like2 fsp fused_embedding_seq_pool
fused_softplus fusion_seqexpand_concat_fc generate_mask_labels generate_proposal_labels iou_similarity isinf
isnan linear_chain_crf linear_interp locality_aware_nms lod_rank_table lod_tensor_to_array max_sequence_len
merge_lod_tensor mine_hard_examples minus modified_huber_loss moe multiclass_nms2 pad2d polygon_box_transform
positive_negative_pair precision_recall pull_box_extended_sparse pull_sparse rank_loss recurrent
reorder_lod_tensor_by_rank retinanet_detection_output retinanet_target_assign rpn_target_assign sampling_id
sequence_concat sequence_enumerate sequence_erase sequence_expand_as sequence_pad sequence_reshape
sequence_reverse sequence_scatter sequence_slice sequence_unpad shrink_rnn_memory similarity_focus
split_lod_tensor spp teacher_student_sigmoid_loss trilinear_interp unique_with_counts unzip var_conv_2d
"""
MISSING_OPS: dict[Target, frozenset[str]] = {
    "2.6": frozenset(),
    "3.0": frozenset(_GONE_IN_3_0.split()),
    "3.3": frozenset([*_GONE_IN_3_0.split(), "data_norm", "soft_relu"]),
}
"""The forward ops that 2.6.2 registers and the release does not, less the parameter server's own."""

EARLY_CLASSES = ("CommonSparseTable", "CommonDenseTable", "SparseGeoTable")
"""The tables that early Paddle 2 releases wrote, before the `Memory` classes."""


def target_of(version: str) -> Target:
    """The target whose descriptors `paddle.__version__` reads. A build from source calls itself 0.0.0."""
    return "3.0" if version.startswith("3.0.") else "3.3" if version.startswith("3.") else "2.6"
