from typing import Literal, NamedTuple


class Change(NamedTuple):
    name: str  # as in `named_modules`
    layer: str  # its class
    action: Literal["swapped", "aggregation", "left"]
    reason: str  # why no more was done


class Report(list[Change]):
    """What `accelerate` did to each of PyG's layers."""

    def __str__(self) -> str:
        if not self:
            return "no PyG layers found"
        rows = [change._replace(name=change.name or "(model)") for change in self]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
