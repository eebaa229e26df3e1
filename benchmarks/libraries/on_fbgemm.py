"""FBGEMM's ways to pool: its table-batched embeddings for training and for inference, each with one table."""

import logging

import fbgemm_gpu
import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import IntNBitTableBatchedEmbeddingBagsCodegen
from fbgemm_gpu.split_table_batched_embeddings_ops_training import ComputeDevice, SplitTableBatchedEmbeddingBagsCodegen

from benchmarks.libraries import Ways
from opwire_ops.core.dtypes import Array


def prepare(threads: int) -> str:
    torch.set_num_threads(threads)
    logging.disable(logging.WARNING)  # it describes each table that it makes
    return str(fbgemm_gpu.__version__)


def summed_bags(table: Array, ids: Array, bags: Array, count: int, weights: Array | None) -> Ways:
    """It is handed the bags' offsets, and copies the table into memory of its own."""
    rows, kind = torch.from_numpy(table), SparseType.FP16 if table.dtype == np.float16 else SparseType.FP32
    training = SplitTableBatchedEmbeddingBagsCodegen(
        [(*table.shape, EmbeddingLocation.HOST, ComputeDevice.CPU)], weights_precision=kind
    )
    training.split_embedding_weights()[0].copy_(rows)
    inference = IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", *table.shape, kind, EmbeddingLocation.HOST)],
        device="cpu",
        weight_lists=[(rows.view(torch.uint8), None)],
        output_dtype=kind,
    )
    given = [torch.from_numpy(ids), torch.from_numpy(np.searchsorted(bags, np.arange(count + 1)))]
    narrow, scales = [each.int() for each in given], None if weights is None else torch.from_numpy(weights)
    return {
        "training": torch.no_grad()(lambda: training(*given, scales)),
        "inference": lambda: inference(*narrow, scales),
    }
