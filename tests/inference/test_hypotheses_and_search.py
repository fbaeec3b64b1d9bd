"""Hypotheses, analysis of variance, nested models and search."""

import pickle
import random
from contextlib import suppress
from fractions import Fraction
from itertools import combinations

import numpy as np
import polars as pl
import pytest

import gramian as gr

FUZZ_CASES = 2000
BASE = {
    "x": np.arange(1.0, 9),
    "y": np.array([2.3, 4.1, 5.6, 8.4, 9.7, 12.5, 13.6, 16.4]),
    "g": list("aabbbccc"),
}


def sample(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    data = dict(zip("abcde", rng.normal(size=(5, rows)) + rng.normal(size=rows), strict=True))
    data["g"] = rng.choice(["p, q", "r=s", "t-u"], rows)
    data["y"] = data["a"] + 0.3 * data["b"] + 0.2 * data["c"] + rng.normal(size=rows)
    return pl.DataFrame(data)


def test_pitfall_sequential_anova_keeps_the_formula_order():
    found = gr.fit("y ~ x + g", BASE).anova()
    assert found.terms == ("x", "g", "Residuals")
    np.testing.assert_allclose(found.sum_sq, [168.4002381, 0.1503174603, 0.8844444444], rtol=1e-9)


@pytest.mark.parametrize("name", ["AtmWtAg", "SiRstv", *(f"SmLs0{n}" for n in range(1, 10))])
def test_nist_anova_has_13_digits(name, shared_data):
    values = np.loadtxt(shared_data / "nist_anova" / f"{name}.dat", skiprows=60)
    groups = [[Fraction(y) for y in values[values[:, 0] == g, 1]] for g in set(values[:, 0])]
    explained = sum(sum(group) ** 2 / len(group) for group in groups)
    between = explained - sum(map(sum, groups)) ** 2 / len(values)
    within = sum(y * y for group in groups for y in group) - explained
    expected = float(between / (len(groups) - 1) / (within / (len(values) - len(groups))))
    fit = gr.fit("y ~ C(g)", {"g": values[:, 0], "y": values[:, 1]})
    for f in (fit.anova().f[0], fit.anova(2).f[0], fit.f, fit.test("C(g)").f):
        assert f == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize(
    ("text", "rows", "values"),
    [
        ("a = b, I(c^2) = 0", [[0, 1, -1, 0, 0, 0], [0, 0, 0, 1, 0, 0]], [0, 0]),
        ("a == b = 1", [[0, 1, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0]], [1, 1]),
        ("-2*(a - 1e-1)/4 + 3 b = (Intercept)", [[-1, -0.5, 3, 0, 0, 0]], [-0.05]),
        ("g[r=s] - g[t-u]", [[0, 0, 0, 0, 1, -1]], [0]),
        ("g = 0; `a` = 1", [[0, 0, 0, 0, 1, 0], [0, 0, 0, 0, 0, 1], [0, 1, 0, 0, 0, 0]], [0, 0, 1]),
    ],
)
@pytest.mark.parametrize("se", [None, "hc3"])
def test_hypothesis_is_the_wald_form(text, rows, values, se):
    fit, rows = gr.fit("y ~ a + b + I(c^2) + g", sample(), se=se), np.array(rows)
    gap = rows @ fit.coef - values
    expected = gap @ np.linalg.solve(rows @ fit.vcov @ rows.T, gap) / len(rows)
    found = pickle.loads(pickle.dumps(fit.test(text)))
    assert (found.f, found.df, found.df_resid) == (pytest.approx(expected), len(rows), 114)


@pytest.mark.parametrize("se", [None, "hc1"])
def test_joint_tests_keep_their_digits_on_timestamps(se):
    origin = 1_750_000_000_000
    near, far = (gr.fit(BASE["x"] + shift, BASE["y"], se=se) for shift in (0, origin))
    for there, here in (
        ("Intercept, x1", "Intercept, x1"),
        (f"Intercept + {origin}*x1 = 1", "Intercept = 1"),
    ):
        assert far.test(there).f == pytest.approx(near.test(here).f, rel=1e-10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("aa = 0", "no coefficient 'aa'"),
        ("a * b = 0", "not linear"),
        ("a > 0", "has no place"),
        ("a =", "ends too soon"),
        ("", "ends too soon"),
        ("(a = 1", "not closed"),
        ("a / 0", "divides by zero"),
        ("a = 1e999", "too large"),
        ("0.1*a + 0.2*a = 0.3*a", "restricts no coefficient"),
        pytest.param("1e300*" * 9999 + "a", "too many digits", id="huge product"),
        ("a - a = 1", "restricts no coefficient"),
        ("a = 0, 2*a = 1", "Equation 2 .* repeats or contradicts"),
        ("g = 1", "name one coefficient"),
        ("(" * 99 + "a", "nested too deeply"),
        (np.eye(2), "as text"),
    ],
)
def test_bad_hypotheses(text, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.fit("y ~ a + b + g", sample()).test(text)


@pytest.mark.filterwarnings("ignore:Collinear")
@pytest.mark.parametrize("se", [None, "hc3"])
def test_any_text_gives_a_test_or_a_gramian_error(se):
    fit, rng = gr.fit("y ~ a * g + b + I(2*b) + poly(c, 2)", sample(), se=se), random.Random(0)
    names = [*fit.names, *fit.anova().terms, "(Intercept)", "`a`"]
    numbers = ["0", "2", ".5", "1e308", "1e-320", "1e-999999999", "9" * 400]
    strays = [*"()`[]:;^<.e\\\0\n\x1b\ud800²٣ ", "``", "==", "nan", "1e", ""]
    answered = 0
    for _ in range(FUZZ_CASES):
        pieces = []
        for _ in range(rng.randint(1, 5)):
            pieces += [rng.choice(rng.choice([names, names, numbers])), rng.choice("+-*/=,")]
        for _ in range(rng.choice([0, 0, 1, 4])):
            pieces[rng.randrange(len(pieces))] = rng.choice(strays)
        with suppress(gr.GramianError):
            found = fit.test(rng.choice(["", " "]).join(pieces[:-1]))
            assert found.df > 0 and 0 <= found.f < np.inf and 0 <= found.p <= 1
            answered += 1
    assert answered > 100


def test_an_aliased_fit_tests_only_what_it_determines():
    data = sample().with_columns(s=pl.col("a") + pl.col("b"))
    with pytest.warns(gr.GramianWarning):
        fit = gr.fit("y ~ a + b + s + c", data)
    plain = gr.fit("y ~ a + b + c", data)
    assert fit.test("a + s = 1, c").f == pytest.approx(plain.test("a = 1, c").f)
    assert fit.test("a = b").f == pytest.approx(plain.test("a = b").f)
    for text in ("s = 0", "a = 0"):
        with pytest.raises(gr.GramianError, match="s is aliased"):
            fit.test(text)
    assert fit.anova(2).df.tolist() == [0, 0, 0, 1, 116]


def test_drop_keeps_the_larger_models_rows_and_says_so(tmp_path):
    data = sample().with_columns(pl.when(pl.int_range(120) >= 5).then("b")).rename({"c": "c d"})
    small = gr.fit("y ~ a*`c d` + b + C(g, ref='t-u') + offset(e)", data).drop("b", "`c d` : a")
    direct = gr.fit("y ~ a + `c d` + C(g, ref='t-u') + offset(e)", data[5:])
    assert small.names == direct.names
    np.testing.assert_allclose(small.stderr, direct.stderr, rtol=1e-12)
    small.save(tmp_path / "small.json")
    loaded = gr.load(tmp_path / "small.json")
    assert "rows used by the larger model" in str(loaded)
    assert loaded.influence(data)["leverage"].null_count() == 5
    with pytest.raises(gr.GramianError, match="no term 'z'"):
        small.drop("z")


def test_a_robust_fit_asks_for_its_rows():
    data = sample()
    X, y, groups = data.select("a", "b", "d").to_numpy(), data["y"].to_numpy(), np.arange(120) // 3
    fit = gr.fit(X, y, cluster=groups)
    for attempt in (lambda: fit.drop("x3"), fit.stepwise, fit.best_subset):
        with pytest.raises(gr.GramianError, match="pass the rows again"):
            attempt()
    with pytest.raises(gr.GramianError, match="cluster= was an array"):
        fit.drop("x3", source=(X, y))
    small = fit.drop("x2", source=(X, y), cluster=groups)
    np.testing.assert_allclose(small.stderr, gr.fit(X[:, ::2], y, cluster=groups).stderr)
    assert fit.stepwise(source=X, y=y, cluster=groups).se == "cluster"
    found = gr.compare(small, fit)
    assert found.p == pytest.approx(fit.p[2]) and np.isnan(found.lr)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("y ~ a", "y ~ poly(a, 3)"),
        ("y ~ b + offset(a)", "y ~ a + b"),
        ("y ~ g", "y ~ 0 + g + g:a"),
        ("y ~ 0", "y ~ a"),
    ],
)
def test_nesting_is_judged_by_the_span(small, large):
    small, large = gr.fit(small, sample()), gr.fit(large, sample())
    expected = (small.sse - large.sse) / (large.rank - small.rank) / large.sigma**2
    found = gr.compare(large, small)
    assert (found.f, found.lr) == pytest.approx((expected, 2 * (large.loglik - small.loglik)))


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ a", sample(119), {}, "one has 119"),
        ("y ~ a", sample(seed=1), {}, "other values"),
        ("y ~ a", sample().with_columns(pl.col("y") + 1), {}, "other values"),
        ("y ~ a", sample(), {"weights": np.full(120, 2)}, "weights differ"),
        ("e ~ a", sample(), {}, "different responses"),
        ("y ~ d", sample(), {}, "not within"),
        ("y ~ c", sample(), {}, "not within"),
        ("y ~ b:c + a", sample(), {}, "same model"),
        ("y ~ a", sample(), {"se": "hc1"}, "hc1 standard errors"),
    ],
)
def test_compare_refuses(formula, data, options, message):
    with pytest.raises(gr.GramianError, match=message):
        gr.compare(gr.fit(formula, data, **options), gr.fit("y ~ a + b:c", sample()))


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize("intercept", ["1", "0"])
@pytest.mark.parametrize("seed", range(3))
def test_best_subset_is_the_least_of_all(criterion, intercept, seed):
    data, terms = sample(40, seed), ["a", "b", "c", "g", "b:c"]
    subsets = [s for size in range(6) for s in combinations(terms, size)]
    allowed = [s for s in subsets if "b:c" not in s or {"b", "c"} <= set(s)]
    least = min(
        getattr(gr.fit(f"y ~ {' + '.join((intercept, *s))}", data), criterion) for s in allowed
    )
    best = gr.fit(f"y ~ {' + '.join((intercept, *terms))}", data).best_subset(criterion)
    assert getattr(best, criterion) == pytest.approx(least)
    assert "too optimistic" in str(best)


def test_best_subset_finds_a_pair_that_forward_steps_miss():
    a, gap, noise, other = np.random.default_rng(0).normal(size=(4, 200))
    data = {"a": a, "b": a + 0.01 * gap, "c": other, "y": gap + 0.5 * noise}
    fit = gr.fit("y ~ a + b + c", data)
    assert fit.stepwise("bic", "forward").names == ("Intercept",)
    assert fit.best_subset("bic").names == ("Intercept", "a", "b")
    assert fit.best_subset("bic", keep="c").names == fit.names


def test_too_many_subsets_are_refused():
    values = np.random.default_rng(0).normal(size=(60, 32))
    with pytest.raises(gr.GramianError, match="31 terms have too many subsets"):
        gr.fit(values[:, 1:], values[:, 0]).best_subset()


@pytest.mark.filterwarnings("ignore:Collinear")
@pytest.mark.parametrize("seed", range(4))
def test_search_among_aliased_terms_finds_the_least_of_all(seed):
    data = sample(40, seed).with_columns(s=pl.col("a") + 0.3 * pl.col("b"), k=pl.lit(0.1))
    data = data.with_columns(h=pl.col("g") == "r=s")
    terms = ["a", "b", "s", "k", "g", "h"]
    subsets = [s for size in range(7) for s in combinations(terms, size)]
    least = min(gr.fit(f"y ~ {' + '.join(('1', *s))}", data).aic for s in subsets)
    fit = gr.fit(f"y ~ {' + '.join(terms)}", data)
    assert fit.best_subset().aic == pytest.approx(least)
    assert not fit.stepwise().aliased


def test_compare_finds_an_arrays_columns_among_anothers():
    X, y = sample().select(*"abcde").to_numpy(), sample()["y"].to_numpy()
    large = gr.fit(X, y)
    assert gr.compare(gr.fit(X[:, [3, 0]], y), large).f == pytest.approx(large.test("x2, x3, x5").f)
    with pytest.raises(gr.GramianError, match="other values"):
        gr.compare(gr.fit(X[::-1, :2], y), large)


@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
def test_each_step_is_the_one_that_refitting_would_take(direction):
    data, terms = sample(30, 5), {*"abcdeg"}

    def aic(chosen):
        return gr.fit(f"y ~ {' + '.join(('1', *sorted(chosen)))}", data).aic

    chosen = set() if direction == "forward" else terms
    while True:
        moves = {"forward": terms - chosen, "backward": chosen, "both": terms}[direction]
        if (best := min([chosen, *(chosen ^ {term} for term in moves)], key=aic)) == chosen:
            break
        chosen = best
    found = gr.fit("y ~ a + b + g + c + d + e", data).stepwise("aic", direction)
    assert set(found.anova().terms[:-1]) == chosen != terms
