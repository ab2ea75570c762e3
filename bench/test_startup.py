"""How long a new process waits: for the import, and for the first `spmm` with a cold and a warm compile cache."""

import json
import os
import subprocess
import sys

SCRIPT = """
import json, time, torch
edge_index, x, weight = torch.randint(3000, (2, 20_000)), torch.randn(3000, 64), torch.rand(20_000)
edge_index[1, :5000] = 0  # a hub, which takes a kernel more
start = time.perf_counter()
import gnnkernels as gk
imported = time.perf_counter()
gk.spmm(edge_index, x, weight)
print(json.dumps([imported - start, time.perf_counter() - imported]))
"""


def test_startup(tmp_path, notes):
    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment))

    (_, cold), (importing, warm) = run(), run()
    assert list(tmp_path.rglob("*.nbc")), "the second run found no cache, so it was not warm"
    notes.append(f"Import after torch: {importing:.2f} s. First spmm: {cold:.2f} s cold, {warm:.2f} s warm.")
