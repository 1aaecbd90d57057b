"""Lists as real tools write them: sparse vectors, ranked scores and guesses, and tags in one cell."""

import json
import re

import numpy as np
import polars as pl
import pytest
from class_cases import PETS, one, pets
from sklearn import metrics as sk
from sklearn.preprocessing import MultiLabelBinarizer

import cutline as cl

ROWS = pets(120)
PROBA = ROWS[PETS].to_numpy()
TRUTH = [PETS.index(label) for label in ROWS["label"]]
ORDER = np.argsort(-PROBA, axis=1)
RANKED = ROWS.select("label").with_columns(
    labels=pl.Series(np.array(PETS)[ORDER].tolist()),
    scores=pl.Series(np.take_along_axis(PROBA, ORDER, 1).tolist()),
)
METRICS = "accuracy, top2_accuracy, log_loss"
EXPECTED = {
    "accuracy": sk.accuracy_score(TRUTH, ORDER[:, 0]),
    "top2_accuracy": sk.top_k_accuracy_score(TRUTH, PROBA, k=2),
    "log_loss": sk.log_loss(TRUTH, PROBA),
}


def figures(source, metrics=METRICS, **options):
    return (
        cl.summary(source, metrics=metrics, **options)
        .collect()
        .drop("threshold", strict=False)
        .row(0, named=True)
    )


def saved(rows, folder, format):
    """In CSV, lists are written as Python prints them."""
    path = folder / f"rows.{format}"
    if format == "csv":
        rows.with_columns(
            pl.Series(each.name, map(str, each.to_list())) for each in rows if each.dtype.is_nested()
        ).write_csv(path)
    else:
        rows.write_parquet(path) if format == "parquet" else rows.write_ndjson(path)
    return path


# Spark's vectors

DENSE = [[0.2, 0.5, 0.3], [0, 1, 0], [0, 0, 1], [1, 0, 0], [0.4, 0, 0.6], [0, 0.7, 0.3]]
VECTOR_LABELS = [1, 1, 0, 0, 2, 2]


def vector(number, items):
    if number == 0:
        return {"type": 1, "size": None, "indices": None, "values": items}
    indices = [place for place, item in enumerate(items) if item]
    return {"type": 0, "size": 3, "indices": indices, "values": [float(items[place]) for place in indices]}


def as_spark_prints(vector):
    values = json.dumps(vector["values"], separators=(",", ":"))
    return (
        values if vector["type"] else f"(3,{json.dumps(vector['indices'], separators=(',', ':'))},{values})"
    )


def as_python_prints(vector):
    if vector["type"]:
        return f"DenseVector({vector['values']})"
    return f"SparseVector(3, {dict(zip(vector['indices'], vector['values'], strict=True))})"


@pytest.fixture(params=[None, as_spark_prints, as_python_prints])
def vectors(request, tmp_path):
    """A file whose first vector is sparse, and the expression for their items."""
    cells = [vector(number, items) for number, items in enumerate(DENSE)]
    if request.param is None:
        pl.DataFrame({"label": VECTOR_LABELS, "p": cells}).reverse().write_parquet(tmp_path / "v.parquet")
        return tmp_path / "v.parquet", "p.values"
    pl.DataFrame({"label": VECTOR_LABELS, "p": map(request.param, cells)}).reverse().write_csv(
        tmp_path / "v.csv"
    )
    return tmp_path / "v.csv", "p"


@pytest.mark.parametrize(("item", "place"), [(1, 0), (2, 1), (-1, 2)])
def test_an_item_of_a_sparse_vector_is_the_score_of_that_class(vectors, item, place):
    path, items = vectors
    expected = sk.brier_score_loss(np.equal(VECTOR_LABELS, place), np.array(DENSE)[:, place])
    got = figures(path, "brier", score=f"{items}[{item}]", label=f"label = {place}")
    assert got == pytest.approx({"brier": expected})


def test_sparse_vectors_give_a_score_for_each_class(vectors):
    path, items = vectors
    expected = sk.brier_score_loss(VECTOR_LABELS, DENSE, scale_by_half=False)
    assert figures(path, "brier", classes="all", score=items) == pytest.approx({"brier": expected})


def test_polars_own_pick_from_the_values_is_refused_once_a_vector_is_sparse():
    rows = pl.DataFrame({"label": [0, 1, 1], "p": [vector(*each) for each in enumerate(DENSE[:3])]})
    last = pl.col("p").struct.field("values").list.last()
    assert figures(rows.head(1), "brier", score=last) == pytest.approx({"brier": 0.09})
    with pytest.raises(cl.DataError, match="sparse"):
        figures(rows, "brier", score=last)


def test_a_vector_of_zeros_has_items_and_none_past_its_size():
    rows = pl.DataFrame({"label": [0, 1, 1], "p": ["(2,[],[])", "[0.5,0.5]", None]})
    assert figures(rows.head(2), "brier", score="p[2]") == {"brier": 0.125}
    with pytest.raises(cl.DataError, match="3 rows have no score"):
        figures(rows, "brier", score="p[3]")


def test_an_item_of_text_that_holds_no_numbers_is_refused():
    rows = pl.DataFrame({"label": [0, 1], "score": [0.1, 0.9], "tags": ["['a']", "['b']"]})
    with pytest.raises(cl.CutlineError):
        figures(rows, "brier", by="tags[1]")


# Scores beside their names


@pytest.mark.parametrize("format", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize(
    "options", [{"classes": "all"}, {"classes": PETS}, {"classes": PETS, "predicted": "labels"}]
)
def test_ranked_scores_go_by_the_names_beside_them(tmp_path, format, options):
    assert figures(saved(RANKED, tmp_path, format), score="scores", **options) == pytest.approx(EXPECTED)


@pytest.mark.parametrize("score", ["output", "output.scores"])
def test_the_two_lists_can_be_fields_of_one_struct(score):
    rows = RANKED.select("label", output=pl.struct("labels", "scores", sequence=pl.lit("text")))
    assert figures(rows, classes="all", score=score) == pytest.approx(EXPECTED)


def test_the_indices_of_topk_name_its_values():
    rows = RANKED.select("scores").with_columns(label=pl.Series(TRUTH), indices=pl.Series(ORDER))
    assert figures(rows, classes="all", score="scores") == pytest.approx(EXPECTED)


def test_the_list_of_candidates_is_not_taken_for_the_names():
    rows = RANKED.with_columns(candidates=pl.lit(PETS))
    assert figures(rows, classes="all", score="scores") == pytest.approx(EXPECTED)


def test_ranked_guesses_do_not_reorder_scores_that_keep_their_places():
    rows = RANKED.with_columns(scores=pl.Series(PROBA.tolist()))
    assert figures(rows, classes=PETS, score="scores") == pytest.approx(EXPECTED)


def test_names_in_one_order_serve_for_all_classes():
    rows = RANKED.with_columns(scores=pl.Series(PROBA.tolist()), labels=pl.lit(PETS))
    assert figures(rows, classes="all", score="scores") == pytest.approx(EXPECTED)
    with pytest.raises(cl.ArgumentError, match='predicted="labels"'):
        figures(rows, classes=PETS[::-1], score="scores")


def test_shuffled_names_beside_unsorted_scores_must_be_named():
    order = np.random.default_rng(0).permuted(ORDER, axis=1)
    rows = RANKED.with_columns(
        labels=pl.Series(np.array(PETS)[order].tolist()),
        scores=pl.Series(np.take_along_axis(PROBA, order, 1).tolist()),
    )
    with pytest.raises(cl.ArgumentError, match='predicted="labels"'):
        figures(rows, classes=PETS, score="scores")
    assert figures(rows, classes=PETS, score="scores", predicted="labels") == pytest.approx(EXPECTED)


def test_ranked_scores_with_no_names_are_refused():
    with pytest.raises(cl.DataError, match="sorted from its highest score down"):
        figures(RANKED.drop("labels"), classes=PETS, score="scores")


def test_ranked_scores_of_many_labels_need_their_names_too():
    rows = RANKED.with_columns(pl.concat_list("label"))
    with pytest.raises(cl.DataError, match="sorted from its highest score down"):
        figures(rows.drop("labels"), "macro_roc_auc", classes=PETS, score="scores")
    expected = sk.roc_auc_score(np.eye(4)[TRUTH], PROBA)
    with pytest.warns(cl.CutlineWarning, match="exactly one label"):
        result = figures(rows, "macro_roc_auc", classes=PETS, score="scores")
    assert result == pytest.approx({"macro_roc_auc": expected})


@pytest.mark.parametrize("score", ["scores", "scores[2]"])
def test_for_two_classes_a_ranked_score_is_picked_by_name(score):
    names = [["POSITIVE", "no"], ["no", "POSITIVE"], ["no", "POSITIVE"]]
    rows = pl.DataFrame(
        {"label": [1, 1, 0], "labels": names, "scores": [[0.75, 0.25], [0.5, 0.5], [1.0, 0.0]]}
    )
    with pytest.raises(cl.ArgumentError, match="sorted by rank") as refusal:
        figures(rows, "brier", score=score)
    advice = re.search(r'score="(.*)"', str(refusal.value))[1]
    assert figures(rows, "brier", score=advice) == pytest.approx({"brier": (1 / 16 + 1 / 4) / 3})


def test_a_model_that_rightly_always_answers_the_first_class_is_not_refused():
    first = np.linspace(0.7, 0.9, 50)
    rows = pl.DataFrame({"label": [0] * 40 + [1] * 6 + [2] * 4, "p": np.c_[first, 0.95 - first, [0.05] * 50]})
    assert figures(rows, "accuracy", classes="all", score="p") == {"accuracy": 0.8}


@pytest.mark.parametrize("shape", ["wide", "long"])
def test_one_model_with_ranked_scores_is_refused_beside_another(shape):
    rows = RANKED.select("label", a=pl.Series(PROBA.tolist()), b="scores")
    options = {"score": ["a", "b"]}
    if shape == "long":
        rows = rows.unpivot(index="label", variable_name="model", value_name="score")
        options = {}
    with pytest.raises(cl.DataError, match="sorted from its highest score down"):
        cl.summary(rows, classes=PETS, **options).collect()


def test_names_that_change_their_order_late_are_followed():
    first = RANKED.with_columns(scores=pl.Series(PROBA.tolist()), labels=pl.lit(PETS))
    rows = pl.concat([*[first] * 9, first.with_columns(pl.col("labels", "scores").list.reverse())])
    assert figures(rows, classes=PETS, score="scores") == pytest.approx(EXPECTED)


def test_ranked_guesses_are_refused_as_the_names_of_unsorted_scores():
    rows = RANKED.with_columns(scores=pl.Series(PROBA.tolist()))
    with pytest.raises(cl.ArgumentError, match="keep their places"):
        figures(rows, classes=PETS, score="scores", predicted="labels")


def test_the_advice_for_one_of_two_ranked_models_has_its_own_names():
    names = [["pos", "neg"], ["neg", "pos"]]
    scores = [[0.75, 0.25], [0.6, 0.4]]
    rows = pl.DataFrame(
        {"label": [1, 0], "old_labels": names[::-1], "new_labels": names, "new_scores": scores}
    )
    with pytest.raises(cl.ArgumentError, match=re.escape("new_labels[1] = 'pos'")):
        figures(rows, "brier", score="new_scores[2]")


@pytest.mark.parametrize("options", [{"classes": "all", "score": "p"}, {"score": "p[1]"}])
def test_the_keys_of_a_dict_as_text_are_no_scores(options):
    rows = pl.DataFrame({"label": [0, 1], "p": ["{0: 0.9, 1: 0.1}", "{0: 0.2, 1: 0.8}"]})
    with pytest.raises(cl.CutlineError):
        figures(rows, "log_loss", **options)


def test_only_the_top_few_scores_are_refused_with_the_way_out():
    rows = RANKED.with_columns(pl.col("labels", "scores").list.head(2))
    with pytest.raises(cl.DataError, match="only the top few"):
        figures(rows, classes=PETS, score="scores")


def test_counts_of_named_scores_take_the_same_options_again():
    options = {"classes": PETS, "score": "scores", "predicted": "labels"}
    assert figures(cl.count(RANKED, **options).collect(), **options) == pytest.approx(EXPECTED)


def test_a_choice_on_named_scores_never_flags_by_place():
    choice = cl.choose(RANKED, classes=PETS, score="scores", maximize="f1").collect()
    with pytest.raises(cl.ArgumentError, match="beside a list of their names"):
        RANKED.select(cl.flag(choice, score=pl.col("scores").list.head(9)))
    for score in (None, pl.struct("labels", "scores")):
        flags = RANKED.select(cl.flag(choice, score=score)).unnest("flagged")
        assert (flags[PETS].to_numpy() == (choice["threshold"].to_numpy() < PROBA)).all()


# Ranked guesses

GUESSES = RANKED.select("label", guesses=pl.col("labels").list.head(3))
OF_GUESSES = {
    "accuracy": EXPECTED["accuracy"],
    "top2_accuracy": EXPECTED["top2_accuracy"],
    "top3_accuracy": sk.top_k_accuracy_score(TRUTH, PROBA, k=3),
    "macro_f1": sk.f1_score(TRUTH, ORDER[:, 0], average="macro"),
}


@pytest.mark.parametrize("format", ["parquet", "jsonl", "csv"])
def test_ranked_guesses_give_top_k_accuracy(tmp_path, format):
    got = figures(saved(GUESSES, tmp_path, format), list(OF_GUESSES), classes="all", predicted="guesses")
    assert got == pytest.approx(OF_GUESSES)


def test_guesses_may_be_short_repeated_or_no_class():
    rows = pl.DataFrame(
        {"label": [*"abab"], "g": [["b"], ["a", "?", "b"], ["b", "a", "a"], ["b", "b"]], "w": [1, 2, 3, 4]}
    )
    got = figures(rows, "accuracy, top2_accuracy, top3_accuracy", classes="all", predicted="g", weight="w")
    assert got == {"accuracy": 0.4, "top2_accuracy": 0.7, "top3_accuracy": 0.9}
    assert cl.confusion(rows, classes="all", predicted="g").collect()["count"].to_list() == [0, 2, 1, 1]


def test_guesses_may_come_with_their_scores():
    guesses = pl.col("guesses").list.eval(
        pl.struct(label=pl.element(), score=pl.element().str.len_chars() / 9)
    )
    got = figures(GUESSES.with_columns(guesses), list(OF_GUESSES), classes=PETS, predicted="guesses")
    assert got == pytest.approx(OF_GUESSES)


def test_a_matrix_of_guesses_serves_from_arrays():
    got = figures(cl.from_arrays(TRUTH, predicted=ORDER[:, :3]), list(OF_GUESSES))
    assert got == pytest.approx(OF_GUESSES)


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int8, pl.Float32])
def test_one_hot_predictions_are_not_taken_for_guesses(dtype):
    rows = pl.DataFrame({"label": [0, 1, 1], "g": [[1, 0], [0, 1], [1, 0]]}).cast({"g": pl.List(dtype)})
    with pytest.raises(cl.ArgumentError, match="only 0 and 1"):
        figures(rows, "accuracy", classes="all", predicted="g")
    assert figures(rows, "accuracy", classes="all", score="g") == {"accuracy": 2 / 3}


def test_more_guesses_than_any_list_has_are_refused():
    with pytest.raises(cl.ArgumentError, match="top4_accuracy needs scores, or rows with ranked lists"):
        figures(GUESSES, "top4_accuracy", classes="all", predicted="guesses")


def test_an_empty_list_of_guesses_is_a_missing_prediction():
    rows = pl.DataFrame({"label": [*"abab"], "g": [["a"], [], None, ["a", "b"]]})
    with pytest.raises(cl.DataError, match="2 rows have no prediction"):
        figures(rows, "accuracy", classes="all", predicted="g")


def test_counts_keep_the_first_guess():
    counts = cl.count(GUESSES, classes="all", predicted="guesses").collect()
    assert figures(counts, "accuracy") == pytest.approx({"accuracy": EXPECTED["accuracy"]})
    with pytest.raises(cl.ArgumentError, match="top2_accuracy"):
        figures(counts, "top2_accuracy")


def test_top_k_of_two_lists_of_guesses_gets_a_paired_test():
    rows = GUESSES.with_columns(reversed=pl.col("guesses").list.reverse())
    options = {"classes": PETS, "predicted": ["guesses", "reversed"], "metrics": "top2_accuracy"}
    result = one(cl.compare(rows, baseline="reversed", **options))
    of_reversed = np.mean([truth in row[1:3] for truth, row in zip(TRUTH, ORDER, strict=True)])
    assert result["difference"] == pytest.approx(EXPECTED["top2_accuracy"] - of_reversed)


# Digits as text


def twelve_classes(order):
    """Scores that are right in five cases of six, in this order of the classes."""
    labels = [str(case % 12) for case in range(72)]
    tops = [order.index(label) if case % 6 else 5 for case, label in enumerate(labels)]
    return pl.DataFrame({"label": labels, "p": np.eye(12)[tops] * 0.64 + 0.03})


AS_NUMBERS = [str(number) for number in range(12)]


@pytest.mark.parametrize("dtype", [pl.String, pl.Int64])
def test_scores_in_the_order_of_digits_as_text_are_not_taken_for_numbered(dtype):
    rows = twelve_classes(sorted(AS_NUMBERS)).cast({"label": dtype})
    with pytest.raises(cl.DataError, match="0,1,10,11,2,3"):
        figures(rows, "accuracy", classes="all", score="p")
    assert figures(rows, "accuracy", classes=sorted(AS_NUMBERS), score="p") == {"accuracy": 5 / 6}


def test_digits_as_text_are_numbered_only_where_the_rows_show_it():
    rows = twelve_classes(AS_NUMBERS)
    assert figures(rows, "accuracy", classes="all", score="p") == {"accuracy": 5 / 6}
    with pytest.raises(cl.DataError, match="cannot tell the order"):
        figures(rows.head(4), "accuracy", classes="all", score="p")


def test_a_text_file_does_not_say_that_its_digits_were_numbers(tmp_path):
    rows = twelve_classes(AS_NUMBERS).cast({"label": pl.Int64}).head(4)
    assert figures(rows, "accuracy", classes="all", score="p") == {"accuracy": 3 / 4}
    with pytest.raises(cl.DataError, match="cannot tell the order"):
        figures(saved(rows, tmp_path, "csv"), "accuracy", classes="all", score="p")


def test_arrays_with_digits_as_text_are_in_scikit_learns_order():
    rows = twelve_classes(sorted(AS_NUMBERS))
    assert figures(cl.from_arrays(rows["label"].to_list(), rows["p"].to_numpy()), "accuracy") == {
        "accuracy": 5 / 6
    }


# No class in common


@pytest.mark.parametrize("spelled", [["LABEL_0", "LABEL_1", "LABEL_2"], ["neg", "mid", "pos"]])
def test_predictions_that_share_no_class_with_the_truth_are_refused(spelled):
    rows = pl.DataFrame({"label": [0, 1, 2], "guess": spelled})
    with pytest.raises(cl.DataError, match="no value in common"):
        figures(rows, "accuracy", classes="all", predicted="guess")


@pytest.mark.parametrize("column", ["guess", "pairs"])
def test_the_advice_for_default_names_gives_the_right_accuracy(column):
    guesses = [0, 1, 1, 0]
    pairs = [
        [{"label": f"LABEL_{k}", "score": 0.8 if k == top else 0.1} for k in range(3)] for top in guesses
    ]
    rows = pl.DataFrame({"label": [0, 1, 2, 0], "guess": [f"LABEL_{top}" for top in guesses], "pairs": pairs})
    options = {"classes": "all", "predicted" if column == "guess" else "score": column}
    with pytest.raises(cl.DataError) as refusal:
        figures(rows, "accuracy", **options)
    label = re.search(r'label="(.*?)"\.', str(refusal.value))[1]
    assert figures(rows, "accuracy", label=label, **options) == {"accuracy": 0.75}


def test_one_model_that_shares_no_class_is_named():
    rows = pl.DataFrame({"model": [*"aabb"], "label": [0, 1] * 2, "guess": ["0", "1", "no one", "else"]})
    with pytest.raises(cl.DataError, match='of the model "b"'):
        figures(rows, "accuracy", classes="all", predicted="guess")


@pytest.mark.parametrize("typed", ["café.", "\uff43afé", "cafe\u0301"])
def test_one_class_in_two_spellings_is_not_taken_for_two(typed):
    rows = pl.DataFrame({"label": ["café", "café", "tea"], "guess": ["café", typed, "tea"]})
    with pytest.raises(cl.DataError, match="one class in two spellings"):
        figures(rows, "accuracy", classes="all", predicted="guess")


def test_a_filter_may_leave_only_wrong_answers():
    rows = pl.DataFrame({"label": [*"abb"], "guess": [*"bba"]})
    assert figures(rows, "accuracy", classes="all", predicted="guess", where="label = 'a'") == {"accuracy": 0}


# Tags in one cell

TAGS = [["rust"], ["rust", "scab"], [], ["leaf spot"], ["scab", "leaf spot"], []]
GUESSED = [["rust"], ["scab"], [], ["leaf spot", "rust"], [], ["scab"]]
BINARIZER = MultiLabelBinarizer().fit(TAGS)
OF_TAGS = {
    "rows": 6,
    "micro_f1": sk.f1_score(BINARIZER.transform(TAGS), BINARIZER.transform(GUESSED), average="micro"),
    "subset_accuracy": 2 / 6,
}


def joined(separator):
    cells = {"label": TAGS, "guess": GUESSED}
    columns = {name: [separator.join(tags) or None for tags in lists] for name, lists in cells.items()}
    return pl.DataFrame(columns).with_row_index("id")


@pytest.mark.parametrize(
    ("format", "written", "separator"), [("csv", ";", ";"), ("parquet", " | ", "|"), ("csv", ", ", ",")]
)
def test_tags_in_one_cell_are_split_and_an_empty_cell_has_none(tmp_path, format, written, separator):
    path = saved(joined(written), tmp_path, format)
    got = figures(path, list(OF_TAGS), classes="all", predicted="guess", tag_separator=separator)
    assert got == pytest.approx(OF_TAGS)


@pytest.mark.parametrize("classes", ["all", ["rust", "scab", "leaf spot"]])
@pytest.mark.parametrize("separator", [";", "|", ","])
def test_joined_tags_are_not_taken_for_classes(classes, separator):
    with pytest.raises(cl.DataError, match=re.escape(f'tag_separator="{separator}"')):
        figures(joined(separator).drop_nulls(), "accuracy", classes=classes, predicted="guess")


def test_names_with_spaces_and_slashes_stay_whole():
    names = ["[0, 5)", "tiger", "cat", "tiger cat", "very good", "news|sport", "news|world"]
    rows = pl.DataFrame({"label": names, "guess": names[:4] + names[:3]})
    assert figures(rows, "accuracy", classes="all", predicted="guess") == {"accuracy": 4 / 7}


def test_a_case_that_the_late_labels_lack_is_unlabelled_and_not_without_tags(tmp_path):
    rows = joined(";")
    labels = saved(rows.select("id", "label"), tmp_path, "csv")
    scored = pl.concat(
        [rows.drop("label"), pl.DataFrame({"id": [9], "guess": ["rust"]})], how="vertical_relaxed"
    )
    options = {"classes": "all", "predicted": "guess", "tag_separator": ";", "labels": labels, "id": "id"}
    with pytest.warns(cl.CutlineWarning, match="1 row has no label"):
        assert figures(scored, list(OF_TAGS), missing="drop", **options) == pytest.approx(OF_TAGS)


def test_numpy_prints_tags_with_spaces_between_them():
    rows = pl.DataFrame({"label": ["[0 2]", "[1]", "[ 2 10]"], "guess": ["[0]", "[1]", "[2]"]})
    assert figures(rows, "micro_f1", classes="all", predicted="guess") == {"micro_f1": 6 / 8}


def test_the_word_null_is_no_tag():
    rows = joined(";").with_columns(pl.col("label").replace("rust", "NULL"))
    with pytest.raises(cl.DataError, match="1 row has no label"):
        figures(rows, "micro_f1", classes="all", predicted="guess", tag_separator=";")


@pytest.mark.parametrize("options", [{"tag_separator": ";"}, {"tag_separator": "", "classes": "all"}])
def test_a_tag_separator_that_cannot_serve_is_refused(options):
    with pytest.raises(cl.ArgumentError, match="tag_separator"):
        cl.Predictions(joined(";"), predicted="guess", **options)
