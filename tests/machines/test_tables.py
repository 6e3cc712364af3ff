import pytest

from stateward.machines.tables import Row, Table


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_rows_are_the_same_wherever_the_bytes_are_cut(encoding):
    table = Table({"a": ["a"], "b": ["b"]}, needs=[["a"], ["b"]])
    raw = "Title\r\nA;B\r\n\r\né;😀\r\n1;2".encode(encoding)
    rows = list(table.rows((bytes([byte]) for byte in raw), live=True))
    assert rows == [Row("line 4", {"a": "é", "b": "😀"}), Row("line 5", {"a": "1", "b": "2"})]
