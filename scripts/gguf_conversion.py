"""Writes a Llama or BERT checkpoint as GGUF, the format that llama.cpp loads.

llama.cpp's own converter needs PyTorch, which is many times the size of the two models that local_model.py fetches.
"""

import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]
Tensor = NDArray[np.float32]

# BERT keeps these for tasks other than embedding.
UNUSED = ("pooler.", "embeddings.position_ids")


def convert(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    family = config["model_type"]
    writer = gguf.GGUFWriter(target, family)
    describe_shape(writer, config)
    {"llama": describe_llama, "bert": describe_bert}[family](writer, config, tokenizer)

    renaming = gguf.TensorNameMap(gguf.MODEL_ARCH[family.upper()], config["num_hidden_layers"])
    for name, tensor in read_tensors(folder / "model.safetensors"):
        stem, _, kind = name.rpartition(".")
        new_name = f"{renaming[stem]}.{kind}"
        if stem.endswith(("q_proj", "k_proj")):
            tensor = pair_rotary_rows(tensor, config["hidden_size"] // config["num_attention_heads"])
        if family == "llama" and tensor.ndim == 2:  # eight bits a weight: generation is bound by memory speed
            eight_bits = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(new_name, gguf.quantize(tensor, eight_bits), raw_dtype=eight_bits)
        else:
            writer.add_tensor(new_name, tensor)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """A safetensors file is the length of a JSON index, the index, and then the data."""
    with path.open("rb") as file:
        (index_length,) = struct.unpack("<Q", file.read(8))
        index = json.loads(file.read(index_length))
        index.pop("__metadata__", None)
        data_start = file.tell()
        for name, entry in index.items():
            if not name.startswith(UNUSED):
                start, end = entry["data_offsets"]
                file.seek(data_start + start)
                yield name, as_float32(file.read(end - start), entry["dtype"]).reshape(entry["shape"])


def as_float32(data: bytes, dtype: str) -> Tensor:
    if dtype != "BF16":
        return np.frombuffer(data, {"F32": "<f4", "F16": "<f2"}[dtype]).astype(np.float32)
    halves = np.zeros((len(data) // 2, 2), "<u2")  # numpy has no bfloat16, which is the upper half of a float32
    halves[:, 1] = np.frombuffer(data, "<u2")
    return halves.view("<f4").ravel()


def pair_rotary_rows(tensor: Tensor, head_size: int) -> Tensor:
    """In each head, the checkpoint rotates row i with row i + half; llama.cpp rotates neighbours."""
    half = head_size // 2
    pairs = [row for first in range(half) for row in (first, first + half)]
    return tensor[[head + row for head in range(0, len(tensor), head_size) for row in pairs]]


def describe_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])


def describe_llama(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    tokens, kinds = vocabulary(tokenizer)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([" ".join(merge) if isinstance(merge, list) else merge for merge in merges])
    writer.add_add_bos_token(False)  # the chat template opens the text itself
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def describe_bert(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    writer.add_causal_attention(False)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(config["type_vocab_size"])

    def respell(token: str, kind: gguf.TokenType) -> str:
        """WordPiece marks the pieces that continue a word; llama.cpp marks those that start one."""
        if kind is gguf.TokenType.CONTROL:
            return token
        return token.removeprefix("##") if token.startswith("##") else f"\N{LOWER ONE EIGHTH BLOCK}{token}"

    tokens, kinds = vocabulary(tokenizer)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(list(map(respell, tokens, kinds)))
    writer.add_token_types(kinds)


def vocabulary(tokenizer: Json) -> tuple[list[str], list[gguf.TokenType]]:
    """The tokens in the order of their ids, and the kind of each."""
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    control = {token["id"] for token in tokenizer["added_tokens"]}
    ids = range(len(by_id))
    return [by_id[n] for n in ids], [gguf.TokenType.CONTROL if n in control else gguf.TokenType.NORMAL for n in ids]
