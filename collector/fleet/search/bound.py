"""The values of a statement that is being written."""


class Bound:
    """Calling it with a value gives the placeholder to write in the SQL."""

    def __init__(self, prefix: str = "v") -> None:
        self._prefix = prefix
        self.values: dict[str, object] = {}
        self._names: dict[tuple[str, str], str] = {}

    def __call__(self, value: object, type: str = "String") -> str:
        name = self._names.setdefault((repr(value), type), f"{self._prefix}{len(self._names)}")
        self.values[name] = value
        return f"{{{name}:{type}}}"
