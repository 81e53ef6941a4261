"""A run's final answer as the type that the host asked for."""

from typing import Any

from remit.core import values
from remit.core.schemas.describing import resolved
from remit.core.schemas.shapes import Schema, Shape


class Output:
    """The schema goes in the instructions and the check is ours, so every provider can serve it."""

    def __init__(self, annotation: Any) -> None:
        """Take a type, or an object that has a `Shape`'s `schema` and `parse`."""
        self.shape: Shape | None = None
        if {"schema", "parse"} <= set(dir(type(annotation))):
            self.shape = annotation
        elif annotation is not str:
            self.shape = Shape(annotation, "output")

    @property
    def instructions(self) -> str:
        if self.shape is None:
            return ""
        schema = values.encode(self.shape.schema).decode()
        return f"Your final answer must be JSON alone, matching this JSON Schema:\n{schema}"

    def parse(self, text: str) -> Any:
        """Raises `ValueError` with a message for the proposer."""
        if self.shape is None:
            return text
        from remit.core.schemas.answers import json_in

        try:
            text = json_in(text, array=_may_be_array(self.shape.schema))
            data = values.parse(text)
        except ValueError as error:
            raise ValueError(f"it is not valid JSON: {error}") from None
        return self.shape.parse(text.encode(), data)


def _may_be_array(schema: Schema) -> bool:
    return bool(resolved(schema, schema.get("$defs", {})).get("type") != "object")
