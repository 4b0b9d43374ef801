"""A JSON document and its tensors in one safetensors file, checksummed and written atomically."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from skjet._utils.atomic import replacing


def write(path: Path, kind: str, version: int, document: Any, tensors: dict[str, Tensor]) -> None:
    text = json.dumps(document, allow_nan=False)
    metadata = {
        "format": kind,
        "version": str(version),
        "document": text,
        "sha256": _checksum(text, tensors),
    }
    content = safetensors.torch.save(tensors, metadata)
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def read(path: Path, kind: str, newest_version: int) -> tuple[int, Any, dict[str, Tensor]]:
    """The version of the format, the document and the tensors."""
    path.open("rb").close()  # for Python's own errors about missing files and folders
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata, kind, newest_version)
            # Copies, because the file is mapped and may be overwritten.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is truncated or is not a {kind} ({error}). Copy it again. A weaver-core "
            "checkpoint opens with skjet.pretrained.from_weaver."
        ) from None
    if metadata.get("sha256") != _checksum(metadata.get("document", ""), tensors):
        raise ValueError(f"{path} is damaged: its checksum does not match. Copy it again.")
    return int(metadata["version"]), json.loads(metadata["document"]), tensors


def _check_format(path: Path, metadata: dict[str, str], kind: str, newest_version: int) -> None:
    if metadata.get("format") != kind or not metadata.get("version", "").isdecimal():
        raise ValueError(f"{path} is a safetensors file, but not a {kind}.")
    if int(metadata["version"]) > newest_version:
        raise ValueError(
            f"{path} has format version {metadata['version']}, newer than the {newest_version} "
            "that this skjet reads. Upgrade skjet."
        )


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
