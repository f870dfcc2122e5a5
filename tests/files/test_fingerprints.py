import io
from contextlib import suppress

import numpy as np
import pytest

from sgg.files import fingerprints
from sgg.files.fingerprints import checked_arrays, digest, file_digest, file_digests, find
from tests.cache.extraction import flip_bit


def test_a_digest_tells_where_values_end_but_not_the_order_of_keys():
    assert digest(b"ab", b"c") != digest(b"a", b"bc")
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1}) != digest({"a": 2, "b": 1})


def test_find_gives_the_first_position_or_minus_one():
    assert find(np.array([5, 9, 0, 3]), np.array([3, 5, 5])).tolist() == [1, -1, -1, 0]
    assert find(np.array([5]), np.array([])).tolist() == [-1]


def test_only_changed_files_are_read_again_and_a_damaged_memo_costs_only_time(tmp_path, monkeypatch):
    paths, memo, read = [tmp_path / name for name in "abc"], tmp_path / "memo.npz", []
    monkeypatch.setattr(fingerprints, "file_digest", lambda path: read.append(path.name) or file_digest(path))
    for path in paths[:2]:
        path.write_text(path.name)
    first = file_digests(paths, memo)
    flip_bit(paths[1])
    second = file_digests(paths, memo)
    assert sorted(read) == ["a", "b", "b"] and (first == second).tolist() == [True, False, True] and first[2] == b""
    memo.write_bytes(b"PK")
    assert (file_digests(paths, memo) == second).all()


def test_no_flipped_bit_in_the_headers_of_an_npz_file_gives_other_arrays():
    file, values = io.BytesIO(), np.arange(9999)
    np.savez(file, values=values)
    for bit in (*range(8 * 200), *range(-8 * 100, 0)):
        data = bytearray(file.getvalue())
        data[bit // 8] ^= 1 << bit % 8
        with suppress(ValueError, KeyError):
            assert np.array_equal(checked_arrays(bytes(data))["values"], values)


def test_an_npz_file_cannot_run_code():
    np.savez(file := io.BytesIO(), values=np.array([print], object))
    with pytest.raises(ValueError, match="pickle"):
        checked_arrays(file.getvalue())
