"""Files from Hugging Face, each at a fixed revision and with a known hash."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from .errors import MlffError, require


@dataclass(frozen=True)
class HubFile:
    repository: str
    name: str
    revision: str
    sha256: str

    def fetch(self, instead: str) -> Path:
        """From the hub's cache, once it is there. `instead` says what to do without the hub."""
        hub, source = require("huggingface_hub", "align"), f"{self.repository}/{self.name}"
        try:
            file = Path(hub.hf_hub_download(self.repository, self.name, revision=self.revision))
        except Exception as error:  # the hub client raises many kinds
            raise MlffError(f"cannot download {source}; {instead}: {error}") from error
        if hashlib.sha256(file.read_bytes()).hexdigest() != self.sha256:
            raise MlffError(
                f"{file.resolve()}: this download of {source} has the wrong checksum; delete it"
            )
        return file
