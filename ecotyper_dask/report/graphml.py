"""The network of components as GraphML, which Cytoscape opens."""

import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import pandas as pd

from ecotyper_dask.results import Metagenes


def write_network(found: Metagenes, path: Path) -> None:
    nodes, hits = found.communities, found.best_hits
    numbers = {
        key: str(i) for i, key in enumerate(zip(nodes["Dataset"], nodes["Component"], strict=True))
    }
    tables = {
        "node": nodes.assign(name=nodes["Dataset"] + ":" + nodes["Component"]),
        "edge": pd.DataFrame(
            {"weight": hits["Correlation"].abs(), "Correlation": hits["Correlation"]}
        ),
    }
    root = Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
    for kind, table in tables.items():
        for name, column in table.items():
            form = "double" if pd.api.types.is_numeric_dtype(column) else "string"
            SubElement(root, "key", {"id": name, "for": kind, "attr.name": name, "attr.type": form})
    graph = SubElement(root, "graph", edgedefault="undirected")

    def add(kind: str, row: pd.Series, **attributes: Any) -> None:
        element = SubElement(graph, kind, attributes)
        for name, value in row.dropna().items():
            SubElement(element, "data", key=name).text = re.sub(r"[\x00-\x1f]", " ", str(value))

    for number, (_, row) in zip(numbers.values(), tables["node"].iterrows(), strict=True):
        add("node", row, id=number)
    for hit, (_, row) in zip(hits.to_numpy(), tables["edge"].iterrows(), strict=True):
        add("edge", row, source=numbers[hit[0], hit[1]], target=numbers[hit[2], hit[3]])
    indent(root)
    ElementTree(root).write(path, "utf-8", xml_declaration=True)
