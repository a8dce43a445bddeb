import pandas as pd
import pytest

from flownb.export.checking.snapshots import Snapshots, alike


@pytest.mark.parametrize("rows", [3, 3000])
def test_a_table_is_compared_in_the_same_way_at_every_size(rows):
    table = pd.DataFrame({"n": range(rows)})
    snapshot = Snapshots("__main__").of
    assert alike(snapshot(table), snapshot(table.copy()))
    for other in (table + 1, table.astype("int32"), table.set_axis(range(1, rows + 1))):
        assert not alike(snapshot(table), snapshot(other))
