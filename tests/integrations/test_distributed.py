from concurrent.futures import ThreadPoolExecutor

import pytest

import mirgen
from tests.projects import python


@pytest.mark.parametrize(
    ("backend", "size"),
    [
        pytest.param("gloo", 2, marks=pytest.mark.slow),
        pytest.param("nccl", 1, marks=pytest.mark.gpu),
    ],
)
def test_shards_agree_with_the_whole(request, tmp_path, backend, size):
    request.getfixturevalue("torch" if backend == "gloo" else "cuda_torch")

    def run(rank):
        arguments = "-m", "tests.integrations.ranks", backend, tmp_path / "store", rank, size
        return python(*arguments, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")

    with ThreadPoolExecutor(size) as pool:
        results = list(pool.map(run, range(size)))
    assert all("agreed" in r.stdout for r in results), "\n".join(r.stderr for r in results)


def test_a_process_group_is_needed(modules):
    with pytest.raises(mirgen.ArgumentError, match="init_process_group"):
        modules.ShardedHead(modules.Head(64, 3))
