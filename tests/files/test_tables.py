import gzip

import numpy as np
import pytest

from softdraw import read_vectors

IDS = ["007", "NA", "9223372036854775807", "café"]
VALUES = np.array([[0.5, -1.25, 1234.5], [1.5, 2, 0.25], [0.001, 3.5, -7], [4.5, 0.75, 0.125]], np.float32)
ROWS = "007,0.5,-1.25,1234.5\nNA,1.5,2.0,0.25\n9223372036854775807,0.001,3.5,-7.0\ncafé,4.5,0.75,0.125\n"
BARE = "".join(line.partition(",")[2] + "\n" for line in ROWS.splitlines())
HEADER = "id,d0,d1,d2\n"


def each_line(change, text=ROWS):
    return "".join(change(line) + "\n" for line in text.splitlines())


def with_lists(template, separator=", "):
    return each_line(lambda line: template.format(line.split(",")[0], separator.join(line.split(",")[1:])))


def assert_clean(vectors, ids=IDS):
    assert vectors.ids.tolist() == ids
    assert np.array_equal(vectors.features, VALUES)


UNTIDY = {
    "clean": str,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": lambda text: text.replace(",", "\t"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "thousands points": lambda text: text.replace(",", ";").replace(".", ",").replace("1234,", "1.234,"),
    "thousands commas": lambda text: text.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": lambda text: each_line(lambda line: '"' + line.replace(",", '","') + '"', text).replace(
        ".", ","
    ),
    "pipes": lambda text: text.replace(",", "|"),
    "padding": lambda text: text.replace(",", " , "),
    "a padded id": lambda text: text.replace("NA", " NA "),
    "empty rows": lambda text: ",,,\n" + text.replace("\n", "\n,,,\n\n"),
    "trailing delimiters": lambda text: text.replace("\n", ",\n"),
    "excel hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "excel text": lambda text: text.replace("007", '="007"'),
    "comment": lambda text: "# model 1.5, step 0.25\n" + text,
    "minus sign": lambda text: text.replace("-", "−"),
}


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("name", UNTIDY)
def test_untidy_tables_read_as_clean(write, header, name):
    assert_clean(read_vectors(write(UNTIDY[name](header + ROWS), "table")))


@pytest.mark.parametrize(
    "content",
    [
        "Item vectors,,,\nExported,2024-01-31\n\n" + HEADER + ROWS,
        ",0,1,2\n" + ROWS,
        "movie,0,1,2\n" + ROWS,
        "word 0 1 2\n" + ROWS.replace(",", " "),
        "x,y,z\n" + ROWS,
        each_line(lambda line: ",".join(line.split(",")[::-1]), HEADER + ROWS),
        "id,vector\n" + with_lists('{},"[{}]"'),
        "id,vector\n" + with_lists("{},[{}]"),
        "id,vector\n" + with_lists('{},"[ {}]"', "\n "),
        "id,vector\n" + with_lists('{},"array([{}], dtype=float32)"'),
        "id,vector\n" + with_lists('{},"[np.float32({})]"', "), np.float32("),
        with_lists("{}\t{}", ","),
        with_lists("{},{}", " "),
    ],
)
def test_layouts(write, content):
    assert_clean(read_vectors(write(content, "table")))


@pytest.mark.parametrize(
    "content",
    [
        BARE,
        "x,y,z\n" + BARE,
        "0,1,2\n" + BARE,
        "# x y z\n" + BARE.replace(",", " "),
        BARE.replace(",", " "),
        BARE.replace(",", ";").replace(".", ","),
        with_lists('"[{1}]"'),
        with_lists("[{1}]", " "),
        ",0,1,2\n" + "".join(f"{row},{line}\n" for row, line in enumerate(BARE.splitlines())),
    ],
)
def test_rows_are_numbered_when_there_are_no_ids(write, content):
    vectors = read_vectors(write(content, "table"))
    assert_clean(vectors, [0, 1, 2, 3])
    assert vectors.ids.dtype == np.int64


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (HEADER + ",-,-,-\n" + ROWS, "line 2: skipped ' - - -' as a row of units"),
        (HEADER + "unit,m,m,kg\n" + ROWS, "line 2: skipped 'unit m m kg' as a row of units"),
        (HEADER + ROWS.replace("NA,", HEADER + "NA,"), "line 3: skipped this and any later repeat of the header"),
        (each_line(lambda line: "," + line), "left out of the vector: column 0"),
        (
            "," + HEADER + "".join(f"{row},{line}\n" for row, line in enumerate(ROWS.splitlines())),
            "left out of the vector: column 0",
        ),
        (
            HEADER.replace("\n", ",note\n") + ROWS.replace("\n", ',"two\nlines, and ""quotes"""\n', 3),
            "left out of the vector: 'note'",
        ),
        ("id,year,vector\n" + with_lists('{},1999,"{{{}}}"', ","), "left out of the vector: 'year'"),
        ("Item vectors\n" + ROWS, "line 1: skipped 'Item vectors' as a title"),
        (ROWS + "Total,6.501,5,1227.875\n", "line 5: skipped 'Total'"),
        (HEADER.replace("\n", ",price\n") + ROWS.replace("\n", ",9.5\n"), "left out of the vector: 'price'"),
        ("id,x,y,z,key\n" + ROWS.replace("\n", ",9\n"), "left out of the vector: 'key'"),
    ],
)
def test_what_is_left_out_is_named(write, content, warning):
    with pytest.warns(UserWarning, match=warning):
        assert_clean(read_vectors(write(content, "table.csv")))


def test_a_first_column_of_whole_numbers(write):
    path = write("5,0.5,1.5\n9,2.5,3.5\n7,4.5,5.5\n", "table.csv")
    assert read_vectors(path).ids.tolist() == ["5", "9", "7"]
    assert read_vectors(path, id_column=0).features.shape == (3, 2)
    assert read_vectors(path, id_column=False).features[:, 0].tolist() == [5, 9, 7]
    assert read_vectors(write("1,2,3\n4,5,6\n", "table.csv")).features.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("name", ["table", "table.txt", "table.tsv"])
@pytest.mark.parametrize(
    "content",
    [
        "1\t0.1,0.2,0.3\n2\t0.4,0.5,0.6",
        "1:0.1 0.2 0.3\n2:0.4 0.5 0.6",
        "1;0.1|0.2|0.3\n2;0.4|0.5|0.6",
        "iid:token\titem_emb:float_seq\n1\t0.1 0.2 0.3\n2\t0.4 0.5 0.6",
    ],
)
def test_one_separator_follows_the_id_and_another_parts_the_values(write, name, content):
    vectors = read_vectors(write(content, name))
    assert vectors.ids.tolist() == ["1", "2"]
    assert np.array_equal(vectors.features, np.float32([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]]))


@pytest.mark.parametrize("one", ["route {}", "user:{}", "doc|{}", "2024-01-0{} 10:00:00"])
def test_a_whole_number_at_the_end_of_an_id_is_not_a_value(write, one):
    ids = [one.format(at) for at in range(1, 5)]
    assert_clean(read_vectors(write("".join(map("{},{}\n".format, ids, BARE.splitlines())), "table")), ids)


def test_a_vocabulary_keeps_its_spaces_quotes_and_words(write):
    ids = [" the", "the", '"', '"a', "#tag", "total"]
    vectors = read_vectors(write("".join(f"{one}\t0.5\t1.5\n" for one in ids), "table.tsv"))
    assert vectors.ids.tolist() == ids


@pytest.mark.parametrize("delimiter", ",;\t")
def test_prose_and_wrapped_vectors_do_not_hide_the_delimiter(write, delimiter):
    values, prose = np.arange(200).reshape(2, 100) / 8, "Sizes 12, 13 and 4.5; more to come. " * 100
    rows = [
        ["id", "text", "vector"],
        *([name, f'"{prose}"', f'"{row}"'] for name, row in zip("ab", values, strict=True)),
    ]
    with pytest.warns(UserWarning, match="left out of the vector: 'text'"):
        vectors = read_vectors(write("".join(delimiter.join(row) + "\n" for row in rows), "table"))
    assert vectors.ids.tolist() == ["a", "b"]
    assert np.array_equal(vectors.features, values)


def test_a_wide_vector_fits_in_one_cell(write):
    values = np.random.default_rng(0).standard_normal((2, 8192)).astype(np.float32)
    text = "".join(f'{name};"{row}"\n' for name, row in zip("ab", values.tolist(), strict=True))
    assert np.array_equal(read_vectors(write(text, "table.csv")).features, values)


@pytest.mark.parametrize("columns", ["e_*", "e_1:e_2", "e_1, e_2", ["e_1", 4], "3:"])
def test_options_choose_the_columns(write, columns):
    path = write("user_id,item_id,prior,e_1,e_2\nu,a,-inf,1,2\nu,b,0.1,3,4\n", "table.csv")
    vectors = read_vectors(path, id_column="item_id", vector_columns=columns, bias_column=2)
    assert vectors.ids.tolist() == ["a", "b"]
    assert vectors.features.tolist() == [[1, 2], [3, 4]]
    assert vectors.bias.tolist() == [-np.inf, 0.1]


@pytest.mark.parametrize(
    ("content", "cause", "options", "features"),
    [
        ("a;1,234\nb;2,500\n", "line 1: the mark in '1,234' may", {"decimal": "."}, [[1234], [2500]]),
        ("a;1.250\nb;2.500\n", "line 1: the mark in '1.250' may", {"decimal": "."}, [[1.25], [2.5]]),
        ("0,1,2\n3,4,5\n", "line 1: these counting numbers", {"header": True}, [[3, 4, 5]]),
        ("0,1,2\n3,4,5\n", "header=False", {"header": False}, [[0, 1, 2], [3, 4, 5]]),
        ("7,0.5\n7,1.5\n", "may be ids or values", {"id_column": False}, [[7, 0.5], [7, 1.5]]),
        ("age,x,y\n7,0.5,1.5\n", "column 'age' may be ids or values", {"id_column": "age"}, [[0.5, 1.5]]),
        (
            "user_id,item_id,v\nu,a,[1]\n",
            "'user_id', 'item_id' may hold",
            {"id_column": 1, "vector_columns": "v"},
            [[1]],
        ),
        ("7=0.1 0.2\n8=0.3 0.4\n", "'7=0.1' may be an id and a value", {"delimiter": "="}, [[0.1, 0.2], [0.3, 0.4]]),
        ("id,price,e\na,9.5,0.1/0.2\n", "column 'e' may hold the vectors", {"vector_columns": "price"}, [[9.5]]),
        ("id,price,embedding\na,9.5,zczMPQ==\n", "column 'embedding' may hold", {"vector_columns": 1}, [[9.5]]),
        ("id,a1,a2,b1,b2\nx,1,2,3,4\n", "'a1:a2', 'b1:b2'", {"vector_columns": "b1:b2"}, [[3, 4]]),
        ("id,u,v\nx,[1],[2]\n", "set vector_columns", {"vector_columns": "v"}, [[2]]),
        ("a~0.5\nb~1.5\n", "set delimiter", {"delimiter": "~"}, [[0.5], [1.5]]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(write, refusal, content, cause, options, features):
    path = write(content, "table.csv")
    assert cause in refusal(path)
    assert read_vectors(path, **options).features.tolist() == np.float32(features).tolist()


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (HEADER + ROWS + "x,1,2\n", {}, "line 6: has 3 cells, but the header has 4"),
        (ROWS + "x,1,2,3,4\n", {}, "line 5: has 5 cells, but the other rows have 4"),
        ("x,0.5\n" + ROWS, {}, "line 1: has 2 cells"),
        ("x 0.5 1.5 2.5\n" + ROWS, {}, "line 1: has the one cell"),
        ("x,NA,NA,NA\n" + ROWS, {}, "line 1: column 1 is 'NA'"),
        ("x,0.5,oops,oops\n" + ROWS, {}, "line 1: column 2 is 'oops'"),
        ("id,d0\n" + ROWS, {}, "line 2: has 4 cells, but the header has 2"),
        ("id,x,y,z\n" + ROWS.replace("-7.0", "?"), {}, "line 4: column 'z' is '?'"),
        ("id,x,y,z\na,1,2,3\nb,4,5,oops\n", {}, "line 3: column 'z' is 'oops'"),
        ("0.5,1.5\noops,2.5\n3.5,4.5\n", {}, "line 2: column 0 is 'oops'"),
        ("id,x,y\na,,\nb,0.3,0.4\nc,0.5,0.6\nd,0.7,0.8", {}, "line 2: column 'x' is empty"),
        (HEADER + "a,oops,bad,worse\n" + ROWS, {}, "line 2: column 'd0' is 'oops'"),
        (HEADER + "a,1,,3\n", {}, "line 2: column 'd1' is empty"),
        (HEADER + ROWS + ",1,2,3\n", {}, "line 6: the id in column 'id' is empty"),
        (HEADER + ROWS + "\nNA,1,2,3\n", {}, "line 7: repeats the id 'NA' of line 3"),
        (HEADER + '"x,1,2,3\n' + ROWS, {}, "line 2: a quote that opens here"),
        ("a;0,5\nb;0,25\nc;1.5\n", {}, "line 3: column 1 is '1.5', not a number with the decimal mark ','"),
        ('id,v\na,"[1, 2]"\nb,"[1]"\n', {}, "line 3: the vector '[1]' has 1 values, not 2"),
        ("id,v\na,[0.1 0.2 ... 0.9]\n", {}, "line 2: the vector was shortened"),
        ("id,x,x\na,1,2\n", {}, "2 columns are called 'x'"),
        (HEADER, {}, "holds no vectors"),
        (HEADER + ROWS, {"id_column": "sku"}, "no column 'sku' for id_column; its columns are 'id', 'd0'"),
        (HEADER + ROWS, {"vector_columns": "d*", "bias_column": "d0"}, "'d0' is chosen twice"),
        (HEADER + ROWS + "x,1,2,inf\n", {"bias_column": "d2"}, "line 6: the bias is inf"),
        (HEADER + ROWS, {"key": "x"}, "key does not apply"),
        (HEADER + ROWS, {"encoding": "ascii"}, "line 5: is not valid ascii"),
    ],
)
def test_damage_is_named(write, refusal, content, options, cause):
    assert cause in refusal(write(content, "table.csv"), **options)


@pytest.mark.parametrize(
    "option",
    [{"format": "xlsx"}, {"encoding": "hex"}, {"delimiter": ";;"}, {"id_column": True}, {"vector_columns": []}],
)
def test_bad_options_are_named(write, option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must be"):
        read_vectors(write(ROWS), **option)
