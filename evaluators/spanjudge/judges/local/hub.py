"""From a model's name to a folder of files, with no request when they are already here."""

import hashlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from spanjudge.evaluation.errors import InputError, UnavailableError
from spanjudge.evaluation.interface import digest

PINNED = {
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli": "6f5cf0a2b59cabb106aca4c287eed12e357e90eb",
    "cross-encoder/nli-deberta-v3-small": "fa2804872c3b4bd748f38c0185cc85775361e735",
    "cross-encoder/nli-deberta-v3-xsmall": "a150876415327c80daeff35ca6f68f5ed8cf5c24",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    "deepset/tinyroberta-squad2": "12b287c9df677e28b07f0a023850dba68c997dbf",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
_DESCRIPTION = ["*config.json", "*token*.json", "vocab.*", "merges.txt", "*.model", "*.jinja"]
_WEIGHTS = "model.safetensors"
_COMMIT = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class Source:
    """One exact model."""

    name: str
    revision: str
    """The hub's commit, or a digest of the folder's files."""
    folder: Path | None = None


def pin(model: str) -> Source:
    """Settle what `NAME`, `NAME@REVISION` or a folder means, so that a version can name it.

    Only a hub model without a commit that was never used before costs a request.
    """
    folder = Path(model).expanduser()
    if os.path.isdir(folder):
        return Source(model, _fingerprint(folder), folder.resolve())
    if model.startswith(("/", ".", "~")):
        raise InputError(f"The model folder {model!r} does not exist.")
    name, _, revision = model.partition("@")
    revision = revision or PINNED.get(name, "main")
    if not _COMMIT.fullmatch(revision):
        found = _cached(name, revision, "config.json") or _download(name, revision, ["config.json"])
        revision = found.name
    return Source(name, revision)


def fetch(source: Source) -> Path:
    if found := source.folder or _cached(source.name, source.revision, _WEIGHTS):
        return found
    print(f"Downloading {source.name} (once)", file=sys.stderr)
    # The weights come last, so that having them proves an interrupted download complete.
    _download(source.name, source.revision, _DESCRIPTION)
    return _complete(_download(source.name, source.revision, [_WEIGHTS]), source.name)


def _complete(folder: Path, name: str) -> Path:
    for file in ("config.json", _WEIGHTS):
        if not (folder / file).is_file():
            raise InputError(f"The model {name!r} has no {file}.")
    return folder


def _fingerprint(folder: Path) -> str:
    _complete(folder, str(folder))
    hashes = []
    for path in sorted({path for each in [*_DESCRIPTION, _WEIGHTS] for path in folder.rglob(each)}):
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(hashes)


def _cached(name: str, revision: str, file: str) -> Path | None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read when the library is imported
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(name)
    except HFValidationError as error:
        raise InputError(f"{name!r} is neither a folder nor a model's name on the hub.") from error
    path = try_to_load_from_cache(name, file, revision=revision)
    return Path(path).parent if isinstance(path, str) else None


def _download(name: str, revision: str, files: list[str]) -> Path:
    from huggingface_hub import HfApi, hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

    try:
        info = HfApi().model_info(name, revision=revision, timeout=60)
        listed = [file.rfilename for file in info.siblings or ()]
        wanted = list(filter_repo_objects(listed, allow_patterns=files))
        paths = [hf_hub_download(name, file, revision=revision) for file in wanted]
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
            raise InputError(
                f"The hub has no model {name!r} at revision {revision}, or it needs HF_TOKEN. "
                "Check the name, or give a folder."
            ) from error
        raise UnavailableError(
            f"Cannot download the model {name!r} ({type(error).__name__}: {error}). "
            "Connect once, or give a folder that holds it."
        ) from error
    if not paths:
        raise InputError(f"The model {name!r} has no {files[0]}.")
    return Path(paths[0]).parents[wanted[0].count("/")]
