import sys

import numpy as np
import pytest
import scipy.sparse

from gnnkernels.io import GraphFileError, read_graph

BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize(
    ("name", "options", "num_nodes", "num_edges"),
    [
        ("cora/cora.npz", {}, 2708, 10556),
        ("tolokers/tolokers.npz", {}, 11758, 519000),
        ("cora-raw/cora.cites", {}, 2708, 5429),
        ("MUTAG/MUTAG_A.txt", {}, 3371, 7442),
        ("ppi/PPI.ungraph", {}, 3890, 38739),
        ("cane-cora/graph.txt", {"num_nodes": 2277}, 2277, 5214),
        ("acm/pa.txt", {"bipartite": True}, (4019, 7167), 13407),
        ("lastfm/trustnetwork.txt", {}, 1892, 25434),
        ("road-ne/NE.gr.xz", {}, 1524453, 1934010),
        ("web-cnr-2000/cnr-2000.txt.gz", {}, 325557, 3216152),
        ("snap-samples/wiki-Vote.txt.gz", {}, 7115, 103689),
        ("matrix-market/jagmesh7.mtx", {}, 1138, 7450),
        ("matrix-market/lp_afiro.mtx", {}, (51, 27), 102),
    ],
)
def test_published_counts(data_dir, name, options, num_nodes, num_edges):
    data = read_graph(data_dir / name, **options)
    assert (data.num_nodes, data.graph.num_edges) == (num_nodes, num_edges)


@pytest.mark.parametrize(
    "name", ["gowalla/train.txt.gz", "los-loop/los_adj.csv", "gatne-amazon/train.txt.gz", "aifb/aifb_stripped.nt.gz"]
)
def test_other_layouts_are_refused(data_dir, name):
    with pytest.raises(GraphFileError, match="line 1"):
        read_graph(data_dir / name)


def test_matrix_rows_are_targets(tmp_path):
    (tmp_path / "a.mtx").write_text(BANNER + "2 3 1\n1 3 .5")
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.csr_array([[0, 0, 0.5], [0, 0, 0]]))
    for data in map(read_graph, [tmp_path / "a.mtx", tmp_path / "a.npz"]):
        assert (data.edge_index.tolist(), data.edge_weight.tolist(), data.num_nodes) == ([[2], [0]], [0.5], (3, 2))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.mtx", BANNER + f"{10**12} {10**12} 1\n1 1 1\n", "nodes are declared"),
        ("a.mtx", BANNER + f"2 2 {10**12}\n1 1 1\n", "size line declares"),
        ("a.mtx", BANNER + "2 2 1\n1 1 1,5\n", "line 3"),
        ("a.npz", "PK", "truncated"),
        ("a.txt.gz", "1 2", "misnamed"),
    ],
)
def test_damaged_files(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(GraphFileError, match=message):
        read_graph(tmp_path / name)


def test_only_npz_loads_without_the_extra(tmp_path, monkeypatch):
    x = {"x_data": [1.0, 2.0], "x_indices": [1, 0], "x_indptr": [0, 2, 2, 2], "x_shape": [3, 2]}
    np.savez(tmp_path / "a.npz", edges=[[0, 1]], pickled=np.array([{}]), **x)
    (tmp_path / "a.csv").write_text("0,1\n")
    for module in ("pandas", "scipy", "scipy.sparse"):
        monkeypatch.setitem(sys.modules, module, None)
    data = read_graph(tmp_path / "a.npz")
    assert (data.num_nodes, list(data.arrays)) == (3, ["x"])
    assert data.arrays["x"].to_dense().tolist() == [[2, 1], [0, 0], [0, 0]]
    with pytest.raises(ImportError, match=r"gnnkernels\[io\]"):
        read_graph(tmp_path / "a.csv")


def test_huge_ids_in_an_archive_are_renumbered(tmp_path):
    np.savez(tmp_path / "a.npz", edge_index=[[10**12], [5]])
    data = read_graph(tmp_path / "a.npz")
    assert (data.edge_index.tolist(), data.node_ids.tolist()) == ([[1], [0]], [5, 10**12])
