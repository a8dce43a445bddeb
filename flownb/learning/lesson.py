"""What a student has learned, and its file: an .npz archive of the weights and a JSON header."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
from pydantic import TypeAdapter

from flownb.core.errors import UsageError
from flownb.core.system.files import make_folder_for, replacing
from flownb.learning.classifier import Classifier
from flownb.learning.features import Vocabulary
from flownb.learning.question import Frame
from flownb.learning.report import StudentReport
from flownb.values.text import digest

VERSION = 1


@dataclass
class About:
    report: StudentReport
    # The spec that names the model, if one does, and the name of what made the vectors.
    spec: str | None = None
    embedder: str | None = None
    marks: dict[str, str] = field(default_factory=dict)
    frame: Frame | None = None


_ABOUT = TypeAdapter(About)


@dataclass
class Lesson:
    about: About
    classifier: Classifier | None = None

    def save(self, path: Path) -> None:
        header = {"version": VERSION, "about": _ABOUT.dump_python(self.about)}
        arrays: dict[str, Any] = {}
        if (classifier := self.classifier) is not None:
            terms = list(classifier.vocabulary.columns)
            header |= {"terms": terms, "answers": classifier.answers, "least_known": classifier.least_known}
            arrays = {"rarity": classifier.vocabulary.rarity, "weights": classifier.weights}
        make_folder_for(path)
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez_compressed(file, student=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: Path) -> Lesson:
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                header = json.loads(arrays["student"].tobytes())
                if header["version"] == VERSION:
                    return cls(_ABOUT.validate_python(header["about"]), _classifier(header, arrays))
        except (ValueError, LookupError, TypeError, EOFError, BadZipFile, ZlibError):
            raise UsageError(f"{path} is damaged, or is not from `LearnedProvider.save`. Save it again.") from None
        raise UsageError(f"{path} has format {header['version']}, and this flownb reads {VERSION}. Upgrade flownb.")

    def identity(self) -> str:
        """A digest that is equal for students that answer alike, as after learning again on the same table."""
        findings = self.about.report.findings
        if self.classifier is None or findings is None:
            return "uncertified"
        weights = sha256(self.classifier.weights.tobytes()).hexdigest()
        return digest([weights, findings.threshold, self.about.report.agree, self.about.marks])[-16:]

    def fingerprint_parts(self, namespace: Mapping[str, Any]) -> tuple[Any, set[str]]:
        """The audit's figures tell one classifier from another, and are quicker to digest than its weights."""
        return _ABOUT.dump_python(self.about), set()


def _classifier(header: dict[str, Any], arrays: Mapping[str, Any]) -> Classifier | None:
    if "weights" not in arrays:
        return None
    vocabulary = Vocabulary(header["terms"], arrays["rarity"])
    return Classifier(vocabulary, header["answers"], arrays["weights"], header["least_known"])
