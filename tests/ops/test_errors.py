import pytest
import torch

import gnnkernels as gk

tensor, ones = torch.tensor, torch.ones


def edges():
    return tensor([[0, 1], [1, 0]])


def csr(ptr, col):
    return torch.sparse_csr_tensor(ptr, col, ones(len(col)), (2, 2), check_invariants=False)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gk.scatter(ones(2), tensor([0, 2]), dim_size=2), IndexError, r"holds 2, outside the range \[0, 2\)"),
        (lambda: gk.scatter(ones(2), tensor([0, -1]), dim_size=2), IndexError, "holds -1"),
        (lambda: gk.scatter(ones(2), tensor([0, -1])), IndexError, "holds -1"),
        (lambda: gk.scatter(ones(2), tensor([0, 10**12])), IndexError, "holds 1000000000000.*torch.unique"),
        (lambda: gk.scatter(ones(2), tensor([0, 2**32]), dim_size=2), IndexError, "holds 4294967296"),
        (lambda: gk.scatter(ones(2), tensor([0, 1]), dim_size=10**12), ValueError, "dim_size must be between"),
        (lambda: gk.scatter(ones(2), tensor([0, 1]), dim_size=2.5), TypeError, "dim_size must be an integer"),
        (lambda: gk.scatter(ones(3), tensor([0, 1])), ValueError, "length 2 but src has size 3"),
        (lambda: gk.scatter(ones(2), tensor([0.0, 1])), TypeError, "int32 or int64, got torch.float32"),
        (lambda: gk.scatter(ones(2, 2), edges()), ValueError, "one dimension"),
        (lambda: gk.scatter(ones(2), tensor([0, 1]), dim=1), IndexError, "dim is 1"),
        (lambda: gk.scatter(ones(2), gk.Index(tensor([0, 1])), dim_size=3), ValueError, "prepared for 2"),
        (lambda: gk.scatter(tensor([1, 2]), tensor([0, 1]), reduce="var"), TypeError, "got torch.int64"),
        (lambda: gk.scatter(ones(2), tensor([0, 1]), correction=1), ValueError, "only for var and std"),
        (lambda: gk.gather(ones(2), tensor([2])), IndexError, "holds 2"),
        (lambda: gk.gather(ones(2), gk.Index(tensor([2]))), ValueError, "3 groups but src has size 2"),
        (lambda: gk.segment(ones(3), tensor([0, 2, 1, 3])), ValueError, r"ptr\[1\] is 2 and the next is 1"),
        (lambda: gk.segment(ones(3), tensor([0, 4])), IndexError, r"holds 4, outside the range \[0, 3\]"),
        (lambda: gk.segment(ones(3), tensor([-1, 2])), IndexError, "holds -1"),
        (lambda: gk.segment(ones(3), tensor([], dtype=torch.int64)), ValueError, "at least one offset"),
        (lambda: gk.spmm(tensor([[0], [2]]), ones(2)), IndexError, r"\(targets\) holds 2"),
        (lambda: gk.spmm(tensor([[-1], [0]]), ones(2)), IndexError, r"\(sources\) holds -1"),
        (lambda: gk.spmm(tensor([[0, 1]] * 3), ones(2)), ValueError, r"\[2, edges\], got shape \[3, 2\]"),
        (lambda: gk.spmm([[0], [1]], ones(2)), TypeError, "got list"),
        (lambda: gk.spmm(gk.Graph(edges()), ones(3)), ValueError, "3 rows but the graph has 2 source"),
        (lambda: gk.spmm(edges(), tensor([1, 2])), TypeError, "got torch.int64"),
        (lambda: gk.spmm(edges(), tensor(1.0)), ValueError, "scalar"),
        (lambda: gk.spmm(edges(), ones(2, device="meta")), ValueError, "meta"),
        (lambda: gk.spmm(edges(), ones(2), ones(2, device="meta")), ValueError, "edge_weight is on meta"),
        (lambda: gk.spmm(edges(), ones(2, 4), ones(3)), ValueError, r"\[2\] or \[2, 4\], got \[3\]"),
        (lambda: gk.spmm(edges(), ones(2, 4), ones(2, 2)), ValueError, r"got \[2, 2\]"),
        (lambda: gk.spmm(edges(), ones(2), reduce="avg"), ValueError, "sum, mean, max, min; got 'avg'"),
        (lambda: gk.spmm(csr([0, 1, 2], [0, 1]), ones(2), ones(2)), ValueError, "values are its edge weights"),
        (lambda: gk.spmm(csr([0, 1, 2], [0, 9]), ones(2)), IndexError, "holds 9"),
        (lambda: gk.spmm(csr([0, 5, 2], [0, 1]), ones(2)), ValueError, "must not decrease"),
        (lambda: gk.spmm(csr([0, 1, 1], [0, 1]), ones(2)), ValueError, "3 offsets from 0 to 2"),
        (lambda: gk.sddmm(edges(), ones(2, 3), ones(2, 4)), ValueError, "same trailing shape"),
        (lambda: gk.sddmm(gk.Graph(edges()), ones(2), ones(1)), ValueError, "1 rows but the graph has 2 target"),
        (lambda: gk.softmax(ones(2)), ValueError, "an index or a ptr"),
        (lambda: gk.gat_attention(edges(), ones(2, 3), ones(2), ones(2)), ValueError, r"\[nodes, heads, width\]"),
        (lambda: gk.gat_attention(edges(), ones(2, 3, 4), ones(1, 3), ones(2, 3)), ValueError, "score_src must have"),
        (lambda: gk.gat_attention(edges(), ones(2, 1, 1), *ones(3, 2, 1), dropout=2), ValueError, "between 0 and 1"),
        (
            lambda: gk.gatv2_attention(edges(), *ones(2, 2, 3, 4), ones(3, 5)),
            ValueError,
            r"att must have shape \[3, 4\]",
        ),
        (lambda: gk.dot_attention(edges(), *ones(3, 2, 3, 4), ones(1, 3, 4)), ValueError, "edge_attr must have"),
        (lambda: gk.Graph(edges(), 10**12), ValueError, "between 0 and 2147483647"),
        (lambda: gk.Graph(edges(), (2, 1)), IndexError, r"\(targets\) holds 1"),
        (lambda: gk.Graph(edges(), (2, 2, 2)), ValueError, "pair"),
        (lambda: gk.backend("opencl").__enter__(), ValueError, "unknown back end 'opencl'"),
    ],
)
def test_bad_input_is_named_and_harms_nothing(backend, call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert gk.spmm(edges(), tensor([2.0, 6])).tolist() == [6, 2]
