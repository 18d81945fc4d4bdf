"""GraphML. networkx's reader reorders edges, swaps their ends and merges those that share an id."""

from typing import Any
from xml.etree import ElementTree
from xml.parsers.expat import ErrorString

from polyhedge import InputError
from polyhedge_sets.graphs.draft import Draft
from polyhedge_sets.graphs.records import records_draft


def graphml_draft(text: str, name: str) -> Draft:
    """Values stay text here, whatever type the file declares: OSMnx declares them all strings."""
    root = _parsed(text, name)
    graphs = root.findall(".//{*}graph")
    if len(graphs) != 1 or root.find(".//{*}hyperedge") is not None:
        raise InputError(f"{name} must hold one graph, with no nested graph and no hyperedge")
    keys = root.findall("{*}key")
    titles = {key.get("id"): key.get("attr.name") or key.get("id") for key in keys}

    def defaults(owner: str) -> dict[Any, str]:
        texts = ((key, key.findtext("{*}default")) for key in keys)
        return {
            titles[key.get("id")]: text.strip()
            for key, text in texts
            if text is not None and key.get("for", "all") in (owner, "all")
        }

    def values(element: ElementTree.Element) -> dict[Any, str]:
        return {
            titles.get(data.get("key"), data.get("key")): (data.text or "").strip()
            for data in element
            if data.tag.endswith("data")
        }

    common = defaults("node")
    nodes = [(node.get("id"), common | values(node)) for node in graphs[0].iterfind("{*}node")]
    common, edges, directions = defaults("edge"), [], set()
    directed = "true" if graphs[0].get("edgedefault") == "directed" else "false"
    for edge in graphs[0].iterfind("{*}edge"):
        own = {"id": edge.get("id")} if "id" in edge.attrib else {}
        edges.append((edge.get("source"), edge.get("target"), own | common | values(edge)))
        directions.add(edge.get("directed", directed) in ("true", "1"))
    if len(directions) > 1:
        raise InputError(f"{name} mixes directed and undirected edges; write each way as an edge")
    draft = records_draft(name, nodes, edges, directions.pop() if edges else directed == "true")
    ids = draft.edge_attributes.get("id", ())
    if len(set(ids)) < len(ids) and all(text and text.isdecimal() for text in ids):
        draft.edge_attributes.setdefault("key", ids)  # where networkx and OSMnx put their keys
    return draft


def _parsed(text: str, name: str) -> ElementTree.Element:
    body = text.lstrip()
    if "<!ENTITY" in body:
        raise InputError(f"{name} declares XML entities, which are not read")
    try:
        return ElementTree.fromstring(body)
    except ElementTree.ParseError as error:
        line = error.position[0] + text.count("\n", 0, len(text) - len(body))
        raise InputError(f"{name}, line {line}: not XML: {ErrorString(error.code)}") from None
