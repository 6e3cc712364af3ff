from concurrent.futures import ThreadPoolExecutor

from stateward.machines.mail.outbox import write_once


def test_of_many_writers_one_wins_and_nothing_else_is_left(tmp_path):
    path = tmp_path / "new" / "reply.eml"
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: write_once(path, bytes([n]) * 100_000), range(8)))
    assert won.count(True) == 1
    assert path.read_bytes() == bytes([won.index(True)]) * 100_000
    assert list(path.parent.iterdir()) == [path]
