"""What each shard leaves for the one that publishes, beside its scores."""

from typing import Any

from tfpipe import files
from tfpipe.store.fingerprint import digest_of
from tfpipe.store.run_folder import RunFolder


def save_account(folder: RunFolder, shard: tuple[int, int], account: dict[str, Any]) -> None:
    files.write_json(files.join(folder.progress, f"account-{digest_of(shard)[:32]}.json"), account)


def accounts(folder: RunFolder) -> list[dict[str, Any]]:
    """How each shard's scoring went."""
    names = (name for name, _ in files.entries(folder.progress) if name.startswith("account-"))
    return list(filter(None, (files.read_json(files.join(folder.progress, n)) for n in names)))
