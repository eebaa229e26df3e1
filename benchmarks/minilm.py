"""Time the sentence encoder all-MiniLM-L6-v2, imported from ONNX, beside ONNX Runtime, and print a Markdown table.

Run from the repository's root: python -m benchmarks.minilm
It downloads the model, of 90 MB, from the Hugging Face Hub.
"""

import argparse
from functools import partial

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import opwire
from benchmarks.timing import median_milliseconds, print_heading, print_row
from opwire_ops.core.dtypes import Array
from opwire_ops.kernels import threads

OUTPUT = "last_hidden_state"
SHAPES = ((1, 16), (8, 64))
REPEATS = 3
SPINNING = 0.1  # seconds for which ONNX Runtime's idle threads keep their cores


def sentences(count: int, length: int) -> dict[str, Array]:
    """Random tokens. Each sentence is one shorter than the last, and is padded."""
    mask = (np.arange(length) < length - np.arange(count)[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads.count()
    session, encoded = onnxruntime.InferenceSession(path, settings), opwire.from_onnx(path)[OUTPUT]
    print(f"ONNX Runtime {onnxruntime.__version__}, {threads.count()} thread(s) for each contender")
    print_heading("tokens (ms)", "opwire", "ONNX Runtime", "our time over theirs", "largest difference")
    for count, length in SHAPES:
        feeds = sentences(count, length)
        ours, theirs = partial(opwire.run, encoded, feeds=feeds), partial(session.run, [OUTPUT], feeds)
        if not (difference := np.abs(ours() - theirs()[0]).max()) < 1e-4:
            raise SystemExit(f"the results differ by {difference}")
        times = median_milliseconds({"ours": ours, "theirs": theirs}, rounds, REPEATS, settle=SPINNING)
        cells = (f"{time:.1f}" for time in times.values())
        print_row(f"{count} x {length}", *cells, f"{times['ours'] / times['theirs']:.2f}x", f"{difference:.0e}")


if __name__ == "__main__":
    main()
