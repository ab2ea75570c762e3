"""Visits a model's modules, and decides for each of PyG's layers how much of it can be ours."""

from torch import nn
from torch_geometric import nn as pyg

from gnnkernels.nn.convert import aggregation
from gnnkernels.nn.convert.obstacles import why_not_swap
from gnnkernels.nn.convert.report import Change, Report
from gnnkernels.nn.convert.swap import swap


class Walk:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.converted: dict[nn.Module, nn.Module] = {}  # so that a module used twice stays one module

    def convert(self, module: nn.Module, name: str) -> nn.Module:
        if module in self.converted:
            return self.converted[module]
        is_layer = isinstance(module, pyg.MessagePassing | pyg.HeteroConv)
        result = self.converted[module] = self._convert_layer(module, name) if is_layer else module
        for key, child in result._modules.items():  # unlike `named_children`, this lists a shared child each time
            new = None if child is None else self.convert(child, f"{name}.{key}" if name else key)
            if new is not child:
                result._modules[key] = new
        return result

    def _convert_layer(self, layer: nn.Module, name: str) -> nn.Module:
        kind, obstacle = type(layer).__name__, why_not_swap(layer)
        if obstacle is None:
            try:
                new = swap(layer, self.converted)
            except ValueError as error:  # from our constructor, before anything has changed
                obstacle = f"ours refuses its options: {error}"
            else:
                self.report.append(Change(name, kind, "swapped", ""))
                return new
        if not isinstance(layer, pyg.MessagePassing):
            self.report.append(Change(name, kind, "left", obstacle))
        elif second_obstacle := aggregation.install(layer):
            self.report.append(Change(name, kind, "left", f"{obstacle}; {second_obstacle}"))
        else:
            self.report.append(Change(name, kind, "aggregation", obstacle))
        return layer
