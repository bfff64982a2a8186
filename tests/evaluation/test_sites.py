"""Sites, external test sets, subgroups and covariates, from Python and the command line."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from ssdmm import InputError
from ssdmm.cli import main
from ssdmm.evaluation import Protocol, benchmark, leave_site_out, load_dataset
from ssdmm.evaluation.audits import findings
from ssdmm.evaluation.cohort import subgroups_of
from ssdmm.evaluation.references import FilledParts

QUICK = {"models": [], "estimators": {"near": KNeighborsClassifier()}, "copies": False}


def hospitals():
    """Two sites of 30 patients with two rows each. The disease looks opposite at the second."""
    rng, patient = np.random.default_rng(0), np.arange(60).repeat(2)
    ill, second = patient % 2, patient >= 30
    logs = np.c_[1.0 * (ill ^ second), 2.0 * second, np.zeros(120)] + rng.normal(0, 0.15, (120, 3))
    table = pd.DataFrame(100 * np.exp(logs) / np.exp(logs).sum(1, keepdims=True), columns=[*"abc"])
    return table.assign(
        label=np.where(ill, "ill", "healthy"),
        patient=[f"P{n}" for n in patient],
        site=np.where(second, "=South", "<b>North"),
        age=(30 + 20 * ill + rng.integers(25, size=120)),
        sex=np.where(patient % 3, "F", "M"),
    )


@pytest.fixture
def file(tmp_path):
    hospitals().to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([*map(str, arguments), "--jobs", "1"])
    return stop.value.code


def test_a_site_is_tested_by_a_model_that_saw_neither_it_nor_its_patients():
    sites, y = np.repeat(["A", "b", "B", "C"], 4), np.arange(16) % 2
    splits = leave_site_out(sites, y, groups=[*range(15), 0])
    assert [s.test.tolist() for s in splits] == [[*range(4)], [*range(4, 12)], [*range(12, 16)]]
    assert (splits[0].train.tolist(), splits[2].train.tolist()) == (
        [*range(4, 15)],
        [*range(1, 12)],
    )
    dealt = leave_site_out(np.arange(16) // 2, y, folds=3)
    assert sorted(np.concatenate([s.test for s in dealt])) == [*range(16)] and len(dealt) == 3
    with pytest.raises(InputError, match=r"site C, no row of class 1 .* from that site"):
        leave_site_out(sites, 1 * (sites == "C"))
    with pytest.raises(InputError, match="unique only within a site"):
        leave_site_out(sites, y, groups=np.arange(16) % 4)


def test_the_held_out_site_score_stands_beside_the_pooled_one(file):
    data = load_dataset(file, site="site")
    pooled = benchmark(data, protocol=Protocol(3, 1), **QUICK)
    table = pooled.table(0)
    assert table["accuracy"][0] > 0.9 > 0.55 > table["held_out_site_accuracy"][0]
    assert [f.title for f in findings(pooled, table) if f.alarming] == ["Copies", "Sites"]
    apart = benchmark(data, protocol=Protocol(leave_site_out=True), **QUICK)
    row = apart.table(50).iloc[0]
    assert row.accuracy == table["held_out_site_accuracy"][0] and row.pooled_accuracy > 0.9
    assert np.isnan(row.accuracy_lower)  # Two sites say nothing of a third.
    sites = apart.by_site(50).query("run == 'main'").set_index("site")
    said = apart.results.predictions()
    right = (said["label"] == said["truth"]).groupby(said["site"]).mean()
    assert sites["accuracy"].to_dict() == pytest.approx(right.to_dict())
    assert sites["accuracy_lower"].notna().all() and sites["groups"].tolist() == [30, 30]


def test_a_class_from_one_site_is_an_alarm(file):
    data = load_dataset(file, site="site")
    study = benchmark(dataclasses.replace(data, sites=data.y), protocol=Protocol(2, 1), **QUICK)
    alarms = {f.title: f.text for f in findings(study, study.table(0)) if f.alarming}
    assert "cannot tell that class from that site" in alarms["Sites"]
    assert "'site' (100%)" in alarms["Other columns"]


def test_an_external_set_is_only_tested(tmp_path, capsys):
    table = hospitals().drop(columns=["site", "age", "sex"])
    table[:62].to_csv(tmp_path / "home.csv", index=False)  # Patient 30 is in both.
    table[60:].iloc[:, ::-1].to_csv(tmp_path / "away.csv", index=False)
    run = [
        "benchmark",
        tmp_path / "home.csv",
        "--out",
        tmp_path,
        "--models",
        "Majority",
        "--external",
    ]
    assert command(*run, tmp_path / "away.csv") == 0
    assert "2 training rows share a patient" in capsys.readouterr().err
    said = pd.read_csv(tmp_path / "predictions.csv")
    assert said["patient"].tolist() == table["patient"][60:].tolist()
    assert (set(said["site"]), said["row"].tolist()) == ({"away"}, [*range(1, 61)])
    home, away = (load_dataset(tmp_path / name) for name in ("home.csv", "away.csv"))
    study = benchmark(home, external=away, **QUICK)
    by_hand = KNeighborsClassifier().fit(table[[*"abc"]][:60], table["label"][:60])
    row = study.table(0).iloc[0]
    assert row.accuracy == by_hand.score(table[[*"abc"]][60:], table["label"][60:])
    assert row.internal_accuracy > 0.9
    assert max(split.train.max() for split in study.internal.splits) < 60
    with pytest.raises(InputError, match="has the class ILL"):
        benchmark(
            home, external=dataclasses.replace(away, y=np.strings.replace(away.y, "ill", "ILL"))
        )


def test_the_command_writes_the_tables_of_a_paper(file, tmp_path):
    options = ["--site", "site", "--covariates", "Age", "--subgroups", "sex,age", "--folds", 2]
    run = ["benchmark", file, "--out", tmp_path, "--models", "Covariates,Majority", "--repeats", 1]
    assert command(*run, *options, "--sensitivity", 0.8) == 0
    table, said = hospitals(), pd.read_csv(tmp_path / "predictions.csv")
    said = said.query("model == 'Covariates'").set_index("row").sort_index().set_axis(table.index)
    assert roc_auc_score(said["truth"], said["p_ill"]) > 0.9
    groups = pd.read_csv(tmp_path / "by_subgroup.csv").query("model == 'Covariates'")
    men = table["sex"] == "M"
    assert groups.set_index("level")["auc"]["M"] == pytest.approx(
        roc_auc_score(said["truth"][men], said["p_ill"][men])
    )
    assert groups.groupby("column")["rows"].agg(["size", "sum"]).values.tolist() == [
        [4, 120],
        [2, 120],
    ]
    cohort = pd.read_csv(tmp_path / "cohort.csv").fillna("").set_index(["characteristic", "level"])
    assert cohort.loc["patients", ""].tolist() == ["60", "30", "30"]
    assert cohort.loc["sex", "M"].tolist() == ["40 (33%)", "20 (33%)", "20 (33%)"]
    assert cohort.loc["site", "'=South"]["all"] == "60 (50%)"
    assert (
        float(cohort.loc["age"]["class ill"].item().split()[0])
        == table["age"][table["label"] == "ill"].median()
    )
    assert len(pd.read_csv(tmp_path / "patient_predictions.csv")) == 2 * 60
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;b&gt;North" in page and "<b>North" not in page
    assert "went to Covariates, and not to Majority" in page


def test_the_svm_and_the_mixtures_use_covariates(file):
    data = load_dataset(file, covariates="age,sex").subset(np.arange(60))
    data.X[:] = np.random.default_rng(0).random(data.X.shape)
    options = {"covariates": ["age", "sex"], "mixture": {"n_components": 1}, "audits": False}
    study = benchmark(data, "SVM,DMM-ML", Protocol(2, 1), **options)
    assert (study.table(0)["auc"] > 0.85).all()
    assert not study.clustering.summary(0)["failed_fits"].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--leave-site-out"], "has no sites"),
        (["--leave-site-out", "--folds", 3], "the sites are the folds"),
        (["--covariates", "age"], "None of these models takes covariates"),
        (["--models", "Covariates"], "Name them with --covariates"),
        (["--subgroups", "height"], "height"),
        (["--subgroups", "patient"], "too many for subgroups"),
        (["--sensitivity", 95], "between 0 and 1"),
        (["--sensitivity", 0.99], "needs 99 training patients of ill"),
    ],
)
def test_mistakes_get_a_message(options, message, file, tmp_path, capsys):
    run = ["benchmark", file, "--out", tmp_path, "--models", "Majority", "--group", "patient"]
    assert command(*run, *options) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("column", "options"), [("site", ["--site"]), ("age", ["--covariates"])])
def test_a_blank_site_or_covariate_is_named(column, options, tmp_path, capsys):
    table = hospitals()
    table.assign(**{column: table[column].mask(table.index == 6)}).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert command("benchmark", tmp_path / "t.csv", "--out", tmp_path, *options, column) == 1
    assert "is blank for row 7" in capsys.readouterr().err


def test_subgroups_join_spellings_and_keep_blanks():
    assert list(subgroups_of(pd.Series(["m", "F", None, "M"]))) == ["m", "F", "(unknown)", "m"]
    assert list(subgroups_of(pd.Series([10.0, 2.0])).categories) == ["2", "10"]
    ages = subgroups_of(pd.Series([np.nan, *range(1, 21)]))
    assert ages.value_counts().to_dict() == {
        **dict.fromkeys(["1 to 5", "6 to 10", "11 to 15", "16 to 20"], 5),
        "(unknown)": 1,
    }


def test_an_entry_below_its_limit_is_filled_from_the_limit():
    X, limits = np.array([[0, 10, 10.0], [4, 8, 8]]), np.array([[2, 0, 0.0]] * 2)
    filled = FilledParts().fit_transform(X, limits=limits).to_numpy()
    assert filled == pytest.approx(np.array([[1.3, 10, 10], [4, 8, 8]]) / [[21.3], [20]])


def test_warnings_name_their_runs_and_a_control_that_wins_is_said_to(file):
    data = load_dataset(file, site="site")
    study = benchmark(data, "Majority", Protocol(2, 1), estimators=QUICK["estimators"])
    study.held_out_site.fits[1].convergence = [{"converged": False}]
    near = [dataclasses.replace(fit, model="control") for fit in study.results.finished("near")]
    study.control = dataclasses.replace(study.results, fits=near)
    said = {f.title: f.text for f in findings(study, study.table(0).query("model == 'Majority'"))}
    assert "held-out-site run, 1 of 4 fits did not converge" in said["Fits"]
    assert "Majority (repeat 1 fold 2)" in said["Fits"] and "main" not in said["Fits"]
    assert "95% interval" in said["Outside the lungs"]
    assert (
        "beats every model (against the best, on the first repeat, p = "
        in said["Outside the lungs"]
    )


def test_fit_sets_a_threshold_and_predict_pools_patients_and_gives_intervals(tmp_path, capsys):
    table = hospitals().drop(columns=["site", "age", "sex"])[:60]
    table["a"] *= np.random.default_rng(0).lognormal(0, 0.7, 60)
    table.to_csv(rows := tmp_path / "rows.csv", index=False)
    quick = ["--family", "logistic-normal", "--method", "ml", "--components", 1]
    assert command("fit", rows, "--out", tmp_path / "m", *quick, "--sensitivity", 0.9) == 0
    outputs = ["--out", tmp_path / "p.csv", "--by-patient", tmp_path / "pooled.csv"]
    assert command("predict", tmp_path / "m", rows, *outputs) == 0
    said, pooled = (pd.read_csv(tmp_path / name) for name in ("p.csv", "pooled.csv"))
    detected = (said["label"] == "ill")[table["label"] == "ill"].mean()
    assert detected >= 0.9 and said.query("label == 'ill'")["p_ill"].min() < 0.45
    assert f"sensitivity to ill {detected:.1%} (95% interval" in capsys.readouterr().out
    means = said.groupby("patient", sort=False)["p_ill"].mean()
    assert pooled["p_ill"].tolist() == pytest.approx(means.tolist())
    assert pooled.query("label == 'ill'")["p_ill"].min() < 0.5


def test_a_patient_at_two_held_out_sites_is_not_scored_twice(file):
    data = load_dataset(file, site="site")
    data.groups[-2:] = "P1"
    study = benchmark(data, protocol=Protocol(leave_site_out=True), audits=False, **QUICK)
    assert study.patients.predictions()["patient"].value_counts().tolist() == [1] * 58
    assert study.patients.holds_out_sites
