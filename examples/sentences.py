"""Sentence embeddings by all-MiniLM-L6-v2, with rawfuse for all but attention.

Needs `pip install sentence-transformers`. It downloads the model from Hugging Face, unless given a folder that has it.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from common import ON_GPU, compare, timed, xp
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from sentence_transformers import SentenceTransformer

import rawfuse as rf

NAME = sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2"
WIDTH, HEADS, LAYERS = 384, 12, 6
state = load_file(
    Path(NAME, "model.safetensors") if Path(NAME).is_dir() else hf_hub_download(NAME, "model.safetensors")
)


def loaded(model, prefix, rename=None):
    model.load_state_dict(state, prefix=prefix, rename=rename)
    return model.eval()


def encoder_layer(prefix):
    projections = [
        loaded(rf.Linear(WIDTH, WIDTH), f"{prefix}.attention.self.{name}") for name in ("query", "key", "value")
    ]
    mixing = loaded(rf.Linear(WIDTH, WIDTH), f"{prefix}.attention.output.dense")
    feed_forward = rf.Residual(rf.Linear(WIDTH, 4 * WIDTH), rf.GELU(), rf.Linear(4 * WIDTH, WIDTH))
    rest = rf.Sequential(rf.LayerNorm(WIDTH, 1e-12), feed_forward, rf.LayerNorm(WIDTH, 1e-12))
    keys = {
        "attention.output.LayerNorm": "0",
        "intermediate.dense": "1.0",
        "output.dense": "1.2",
        "output.LayerNorm": "2",
    }
    return projections, mixing, loaded(rest, prefix, keys | {"attention": None})


words, positions, kinds = (
    xp.asarray(state[f"embeddings.{name}_embeddings.weight"]) for name in ("word", "position", "token_type")
)
first_norm, softmax = loaded(rf.LayerNorm(WIDTH, 1e-12), "embeddings.LayerNorm"), rf.Softmax()
encoder = [encoder_layer(f"encoder.layer.{number}") for number in range(LAYERS)]


def embed(tokens, real):
    x = first_norm(words[tokens] + positions[: tokens.shape[1]] + kinds[0])
    hidden = xp.where(real, np.float32(0), np.float32(-np.inf))[:, None, None]
    for projections, mixing, rest in encoder:
        q, k, v = (linear(x).reshape(*tokens.shape, HEADS, -1).swapaxes(1, 2) for linear in projections)
        attended = softmax(q @ k.swapaxes(2, 3) * (WIDTH // HEADS) ** -0.5 + hidden) @ v
        x = rest(x + mixing(attended.swapaxes(1, 2).reshape(x.shape)))
    total = (x * real[..., None]).sum(1)
    return total / xp.linalg.norm(total, axis=1, keepdims=True)


parts = [
    ["A pilot", "The old engineer", "My neighbour's cat", "Nobody"],
    ["measured", "dreamed of", "kept asking about", "forgot"],
    ["the drag of a wing", "a bowl of soup", "rounding errors in long sums", "the last train"],
    ["at dawn.", "twice.", "while the rain went on and on.", "for no good reason."],
]
sentences = [" ".join(each) for each in itertools.product(*parts)]
sentences = sentences * 4 if ON_GPU else sentences[::17]

source = SentenceTransformer(NAME)
batch = source.tokenizer(sentences, padding=True, return_tensors="pt").to(source.device)
tokens, real = xp.from_dlpack(batch["input_ids"]), xp.from_dlpack(batch["attention_mask"]) > 0
ours = timed(
    f"rawfuse on {xp.__name__}, {len(tokens)} sentences of {tokens.shape[1]} tokens", lambda: embed(tokens, real)
)
source.eval().requires_grad_(False)
theirs = timed(f"sentence-transformers on {source.device}", lambda: source(dict(batch))["sentence_embedding"])
compare("each embedding", ours, theirs.cpu().numpy(), 2e-6)
