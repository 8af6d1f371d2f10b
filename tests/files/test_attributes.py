"""`read_vectors(attributes=...)`."""

import decimal
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from softdraw import read_vectors

NAN = float("nan")
ITEMS = pd.DataFrame(
    {
        "brand": ["NA", None, "Smith, Jones"],
        "sku": ["a", "b", "c"],
        "x": [0.5, 1.5, 2.5],
        "price": [9.99, NAN, 1e-7],
        "y": [0.25, 0.75, 1.25],
        "zip": ["01234", "10115", None],
        "stock": [3, 0, -1],
        "ad": [True, False, False],
        "new": [True, None, False],
    }
)
NAMES = ["brand", "price", "zip", "stock", "ad", "new"]
WRITERS = {
    "csv": lambda path: ITEMS.to_csv(path, index=False),
    "tsv": lambda path: ITEMS.to_csv(path, sep="\t", index=False),
    "excel.csv": lambda path: ITEMS.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig"),
    "parquet": lambda path: ITEMS.astype({"brand": "category", "price": "float32"}).to_parquet(path),
    "feather": lambda path: ITEMS.to_feather(path),
    "json": lambda path: ITEMS.to_json(path, orient="records"),
    "jsonl": lambda path: path.write_text("\n".join(map(json.dumps, ITEMS.to_dict("records")))),
    "folder": lambda path: ITEMS.to_parquet(path, partition_cols=["stock"]),
}


def spelt(values):
    """Compare by spelling, in which 1, 1.0 and True differ, and NaN is itself."""
    return list(map(repr, values))


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_columns_and_none_becomes_a_dimension(suffix, tmp_path):
    WRITERS[suffix](path := tmp_path / f"items.{suffix}")
    found = read_vectors(path, attributes=NAMES)
    order = np.argsort(found.ids)
    assert found.ids[order].tolist() == ["a", "b", "c"]
    assert found.features[order].tolist() == ITEMS[["x", "y"]].to_numpy().tolist()
    assert {name: spelt(column[order].tolist()) for name, column in found.attributes.items()} == {
        "brand": spelt(["NA", None, "Smith, Jones"]),
        "price": spelt([9.99, NAN, 1e-7]),
        "zip": spelt(["01234", "10115", None]),
        "stock": spelt([3, 0, -1]),
        "ad": spelt([True, False, False]),
        "new": spelt([True, None, False]),
    }


@pytest.mark.parametrize(
    ("cells", "due"),
    [
        ("1e+05|NA|2.5", [1e5, NAN, 2.5]),  # R
        ("TRUE|NA|FALSE", [True, None, False]),
        ('"1,299.50"|#N/A|7', [1299.5, NAN, 7.0]),  # Excel
        ('="123"|="007"| x ', ["123", "007", "x"]),
        ("1e3|NA|Acme", ["1e3", "NA", "Acme"]),
        ("NA|NA|", ["NA", "NA", None]),
        ("+4930|+4940|", ["+4930", "+4940", None]),
        ("12345678901234567|1|2", ["12345678901234567", "1", "2"]),
        ("||", [None, None, None]),
    ],
)
def test_a_column_of_text_takes_a_type_only_if_all_its_cells_plainly_have_it(cells, due, write):
    rows = "".join(f"i{row},{cell},0.5,1.5\n" for row, cell in enumerate(cells.split("|")))
    found = read_vectors(write(f"id,note,x,y\n{rows}", "items.csv"), attributes="note")
    assert spelt(found.attributes["note"].tolist()) == spelt(due)


@pytest.mark.parametrize("odd", ["101,102", "$9.50", "#DIV/0!", "true"])
def test_a_warning_names_the_cell_that_keeps_a_column_of_numbers_text(odd, write):
    path = write(f'id,note,x\na,1,0.5\nb,"{odd}",0.5\nc,0,0.5\n', "items.csv")
    with pytest.warns(UserWarning, match=re.escape(f"line 3: kept column 'note' as text, since '{odd}'")):
        assert read_vectors(path, attributes="note").attributes["note"].tolist() == ["1", odd, "0"]


def test_the_last_of_many_rows_can_keep_a_column_text(write):
    rows = "".join(f"i{row},{10_000 + row},0.5\n" for row in range(5000))
    found = read_vectors(write(f"id,zip,x\n{rows}last,01234,0.5\n", "items.csv"), attributes="zip")
    assert found.attributes["zip"][[0, -1]].tolist() == ["10000", "01234"]


def test_a_row_of_totals_has_no_attributes(write):
    with pytest.warns(UserWarning, match="skipped 'Total'"):
        found = read_vectors(write("id,n,x\na,1,0.5\nb,2,1.5\nTotal,all,2.0\n", "items.csv"), attributes="n")
    assert found.attributes["n"].tolist() == [1, 2]


def test_the_ids_and_the_bias_stay_what_they_are_and_other_attributes_do_not_compete_with_them(write):
    path = write("brand_id,sku,bias,position_bias,x\n7,a,0.5,1,0.1\n7,b,1.5,2,0.2\n", "items.csv")
    found = read_vectors(path, attributes="brand_id,sku,*bias")
    assert (found.ids.tolist(), found.bias.tolist(), found.features.shape) == (["a", "b"], [0.5, 1.5], (2, 1))
    assert list(found.attributes) == ["brand_id", "sku", "bias", "position_bias"]


def test_a_table_without_a_header_names_its_attributes_by_position(write):
    found = read_vectors(write("a,0.5,1.5,red\nb,2.5,3.5,blue\n", "items.csv"), attributes=-1)
    assert (found.features.shape, found.attributes["3"].tolist()) == ((2, 2), ["red", "blue"])


def test_json_may_leave_a_field_out_of_its_first_records(write):
    rows = [{"id": row, "vector": [0.5, 1.5]} | ({"ad": True} if row == 40 else {}) for row in range(50)]
    found = read_vectors(write("\n".join(map(json.dumps, rows)), "items.jsonl"), attributes="ad")
    assert found.attributes["ad"].tolist() == [None] * 40 + [True] + [None] * 9


def test_typed_columns_keep_their_types(tmp_path):
    columns = {"zip": ["1", "2"], "price": [decimal.Decimal("9.99"), None], "code": [2**60 + 1, 1]}
    pq.write_table(pa.table({"id": [1, 2], "x": [0.5, 1.5], **columns}), path := tmp_path / "items.parquet")
    found = read_vectors(path, attributes=list(columns)).attributes
    assert spelt(one.tolist() for one in found.values()) == spelt([["1", "2"], [9.99, NAN], [2**60 + 1, 1]])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, "x"], "line 2: column 'note' holds 'x', but its first value is a number"),
        ([None, ["x"]], "line 2: column 'note' holds a list"),
        ([2**60 + 1, None], "would be rounded"),
    ],
)
def test_a_column_that_no_attribute_could_hold_is_refused(values, message, write, refusal):
    rows = (json.dumps({"id": row, "x": 0.5, "note": value}) for row, value in enumerate(values))
    assert message in refusal(write("\n".join(rows), "items.jsonl"), attributes="note")


@pytest.mark.parametrize("suffix", ["tsv", "parquet", "jsonl"])
def test_an_unknown_name_is_refused_with_the_columns_that_there_are(suffix, tmp_path, refusal):
    WRITERS[suffix](path := tmp_path / f"items.{suffix}")
    assert "no column 'colour' for attributes; its columns are 'brand', 'sku'" in refusal(path, attributes="ad,colour")
    assert "'price' is chosen twice" in refusal(path, attributes="price", vector_columns="x:y")


def test_a_file_that_is_no_table_has_no_attributes(tmp_path, refusal):
    np.save(path := tmp_path / "rows.npy", np.eye(3))
    assert "attributes does not apply to a binary file" in refusal(path, attributes=0)
    assert read_vectors(path).attributes is None
