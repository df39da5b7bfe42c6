"""The JSON schemas of the documents that formrisk reads and writes."""

from typing import Any

from formrisk.bundle.documents import DOCUMENTS, build_document_schema
from formrisk.core.errors import InputError, build_suggestion
from formrisk.core.messages import Message
from formrisk.manifest.schema import build_manifest_schema


def schema(document: str = "manifest") -> dict[str, Any]:
    """Return the JSON schema of `manifest` (with all installed plugins), `provenance` or `index`."""
    if document == "manifest":
        return build_manifest_schema()
    if document not in DOCUMENTS:
        suggestion = build_suggestion(document, ["manifest", *DOCUMENTS])
        raise InputError(Message("pipeline.unknown_schema", document=document, suggestion=suggestion))
    return build_document_schema(document)
