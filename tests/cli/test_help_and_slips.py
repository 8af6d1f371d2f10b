"""Help by headings, and suggestions for what was mistyped."""

import re

import numpy as np
import pytest

import softdraw
from cli.running import refusal, run
from softdraw._base.ids import IdTable, as_ids
from softdraw._cli.item_finder import ItemFinder
from softdraw._cli.suggestions import N_COMPARED_IDS, suggest_id


def help_by_heading(command):
    _, *parts = re.split(r"^(\w[\w ]*):$", run(f"{command} --help").stdout, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize(
    ("command", "flag", "heading"),
    [
        ("sample", "--slate", "Options"),
        ("sample", "--like", "Queries"),
        ("sample", "--exclude-pairs", "Filters"),
        ("sample", "--at-most", "Rules and exploration"),
        ("sample", "--rtol", "Propensities"),
        ("partition", "--json", "Output"),
        ("build", "--backend", "Index"),
        ("fit", "--observed", "Options"),
        ("audit", "--queries", "Queries"),
        ("info", "--delimiter", "Reading a vector file"),
        ("bench", "--backend", "What to measure"),
        ("bench", "--repeats", "Timing"),
    ],
)
def test_a_flag_stands_under_one_heading(command, flag, heading):
    assert [name for name, text in help_by_heading(command).items() if f"\n  {flag} " in text] == [heading]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("sample", "Draws for each query. [default: 1;"),
        ("sample", "[default: verify]"),
        ("info", "[default: no-verify]"),
        ("demo", "the draws. [default: 0;"),
        ("bench", "its interval. [default: 5;"),
    ],
)
def test_help_shows_a_default_once(command, words):
    text = " ".join(run(f"{command} --help").stdout.split())
    assert words in text
    assert not re.search(r"\[default:[^]]*\] \[default:", text)


@pytest.fixture
def shop(tmp_path):
    """The file and the flag that reads its brands."""
    path = tmp_path / "shop.csv"
    path.write_text("id,brand,x,y\nking,acme,1,0\nqueen,bolt,0,1\n")
    return f"{path} --attributes brand"


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("smaple", "sample"),
        ("bnech", "bench"),
        ("sample {} --like kng", "king"),
        ("sample {} --like king --exclude quen", "queen"),
        ("fit {} --observed KING", "king"),
        ("sample {} --like king --backend quantised", "quantized"),
        ("sample {} --like king --unknown ignroe", "ignore"),
        ("info {} --format parqet", "parquet"),
        ("sample {} --like king --match brnd=acme", "brand"),
        ("sample index --like W599", "w599"),
        ("sample gumbel --keep-liked --like W599", "w599"),
    ],
)
def test_a_slip_gets_the_nearest_name_first(line, meant, shop):
    message = refusal(line.format(shop))
    assert f". Did you mean {meant!r}" in message
    assert message.lower().count("did you mean") == 1


def test_a_mistyped_attribute_value_is_a_warning_with_a_suggestion(shop):
    result = run(f"sample {shop} --like king --match brand=bolt,acem")
    assert "Did you mean 'acme'?" in result.stderr


@pytest.mark.parametrize(
    "line",
    ["zzz", "sample words.txt --like zebra", "sample rows.npy --like 600", "sample words.txt --like w1 --backend zzz"],
)
def test_nothing_is_suggested_when_nothing_is_near(line):
    assert "Did you mean" not in refusal(line)


def test_a_removed_item_is_not_suggested():
    model = softdraw.LogLinear(np.eye(3), ids=["king", "kong", "queen"])
    model.remove(["king"])
    with pytest.raises(softdraw.SoftdrawError, match=r"Did you mean 'kong'\?"):
        ItemFinder(model, "--like").rows(as_ids(["kng"]))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("kng", "king"),
        ("kinng", "king"),
        ("kimg", "king"),
        ("ikng", "king"),
        ("корль", "король"),
        ("elefant", "elephant"),
    ],
)
def test_a_slip_is_found_among_many_ids_without_reading_them_all(typed, meant):
    ids = ["elephant", "дом", *(f"item{row}" for row in range(50_000)), "king", "король"]
    table = IdTable(len(ids), as_ids(ids))
    asked = []

    def find(spellings):
        asked.extend(spellings)
        return table.find(spellings)

    assert suggest_id(typed, find, ids[:N_COMPARED_IDS]) == f". Did you mean {meant!r}?"
    assert len(asked) < 2000
