"""Ridge, the lasso and Bayes on wide and sparse data, at equal distance from the minimum.

Each contender is timed at the loosest tolerance of a ladder that brings its objective within a
millionth of the least. Peers run in forked processes, which are ended once they cannot win.
"""

import ast
import math
import multiprocessing
import sysconfig
import time
import warnings
from functools import partial
from pathlib import Path

import adelie
import celer
import glum
import limits
import numpy as np
import pandas as pd
import skglm
from harness import Race, flights_file, print_row, seconds, show
from scipy import sparse
from sklearn import linear_model
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

import gramian as gr
from gramian import sklearn as ours

NEAR = 1e-6
LADDER = [2 * 10.0**-digits for digits in range(1, 11)]
"""It avoids the default of 1e-4, at which Gramian goes on to all the digits."""
FORK = multiprocessing.get_context("fork")


def dense(rows, columns, used=50, correlation=0.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    for j in range(1, columns if correlation else 0):
        X[:, j] = correlation * X[:, j - 1] + math.sqrt(1 - correlation**2) * X[:, j]
    return X, X[:, rng.choice(columns, used, False)] @ rng.normal(size=used) + rng.normal(size=rows)


def scattered(rows, columns, each, power):
    """A column's share of the values falls with its rank, to this power."""
    rng, shares = np.random.default_rng(0), np.arange(1.0, columns + 1) ** -power
    chosen = rng.permutation(columns)[rng.choice(columns, rows * each, p=shares / shares.sum())]
    places = np.array([np.repeat(np.arange(rows), each), chosen], np.int32)
    X = sparse.csr_matrix((rng.random(rows * each) + 0.5, tuple(places)), (rows, columns))
    return X, X @ (rng.normal(size=columns) * (rng.random(columns) < 0.05)) + rng.normal(size=rows)


def flights():
    rows = pd.read_csv(flights_file()).dropna().sample(60_000, random_state=0)
    names = ["carrier", "flight", "tailnum", "origin", "dest", "hour", "time_hour"]
    return OneHotEncoder().fit_transform(rows[names]), rows["arr_delay"].to_numpy() / 40


def source_code():
    """Words and pairs of words in the standard library's functions, for their length in lines."""
    texts, lengths = [], []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        lines = (text := path.read_text("utf-8")).splitlines()
        for node in (node for node in ast.walk(ast.parse(text)) if type(node) is ast.FunctionDef):
            texts.append("\n".join(lines[node.lineno - 1 : node.end_lineno]))
            lengths.append(node.end_lineno - node.lineno + 1)
    return TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts), np.log(lengths)


def warm_started(model, X, y, alphas):
    X = X if len(alphas) == 1 else X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)
    return [model.set_params(alpha=alpha).fit(X, y).coef_.copy() for alpha in alphas][-1]


def by_adelie(X, y, alphas, ratio, tol, threads=1):
    matrix = adelie.matrix.sparse(X.tocsc()) if sparse.issparse(X) else np.asfortranarray(X)
    if len(alphas) == 1:  # it is quickest along a short path
        alphas = np.geomspace(largest(X, y, ratio), alphas[0], 6)
    options = {"alpha": ratio, "tol": tol * 1e-4, "early_exit": False, "progress_bar": False}
    options["n_threads"] = threads
    state = adelie.grpnet(matrix, adelie.glm.gaussian(y), lmda_path=np.array(alphas), **options)
    return state.betas[-1].toarray().ravel()


def by_skglm(X, y, alphas, ratio, tol):
    model = skglm.ElasticNet(l1_ratio=ratio, tol=tol * alphas[-1], warm_start=True)
    return warm_started(model, X, y, alphas)


def by_class(kind, X, y, alphas, ratio, tol):
    return warm_started(
        kind(l1_ratio=ratio, tol=tol, warm_start=True, max_iter=10**5), X, y, alphas
    )


def by_glum(X, y, alphas, ratio, tol):
    options = {"l1_ratio": ratio, "gradient_tol": tol * alphas[-1], "warm_start": True}
    return warm_started(glum.GeneralizedLinearRegressor(**options), X, y, alphas)


NETS = {
    "adelie": by_adelie,
    "skglm": by_skglm,
    "scikit-learn": partial(by_class, linear_model.ElasticNet),
    "celer": partial(by_class, celer.ElasticNet),
    "glum": by_glum,
}


def largest(X, y, ratio):
    return np.abs(X.T @ (y - y.mean())).max() / len(y) / ratio


def objective(X, y, alpha, ratio, slopes):
    penalty = ratio * np.abs(slopes).sum() + (1 - ratio) * np.square(slopes).sum() / 2
    return (y.T - (X @ slopes.T).T).var(axis=-1).sum() / 2 + alpha * penalty


def forked(works, patience):
    """The results of calls made side by side; None if one fails or takes too long."""
    pipes = [FORK.Pipe(False) for _ in works]

    def child(work, pipe):
        warnings.simplefilter("ignore")
        try:
            pipe.send(work())
        except Exception:
            pipe.send(None)

    children = [
        FORK.Process(target=child, args=(w, p[1])) for w, p in zip(works, pipes, strict=True)
    ]
    end = time.perf_counter() + patience
    for each in children:
        each.start()
    found = [p.recv() if p.poll(max(end - time.perf_counter(), 0)) else None for p, _ in pipes]
    for each in children:
        each.kill()
    return None if None in found else found


def timed(fit, cost, least, tol):
    start = time.perf_counter()
    slopes = fit(tol)
    best = time.perf_counter() - start
    if (reached := cost(slopes)) <= least * (1 + NEAR) and best < 1:
        best = min(best, seconds(partial(fit, tol), 0.4)[0])
    return best, reached


def climbed(run, least):
    """The time and the tolerance that first come near enough."""
    for tol in LADDER:
        if (found := run(tol)) is None:
            return None
        if found[1] <= least * (1 + NEAR):
            return found[0], tol
    return None


def one_penalty(work, own, peers, cost, target, limit=None):
    """Returns the tolerances that sufficed, for the peers that came within reach of the fastest."""
    least, times, tolerances = cost(own(1e-10)), {}, {}
    time_of_ours, tolerances["ours"] = climbed(partial(timed, own, cost, least), least)
    for name, peer in peers.items():

        def run(tol, peer=peer):
            patience = 2 * min(times.values(), default=30) + 1.2
            return (forked([partial(timed, peer, cost, least, tol)], patience) or [None])[0]

        if found := climbed(run, least):
            times[name], tolerances[name] = found
    if times:
        Race(work, time_of_ours, times, []).report(target, limit=limit)
    else:
        print_row(work, show(time_of_ours), "none in a minute", "", f"{target}×", True)
    return tolerances


def with_folds(work, X, y, alphas, ratio, tolerances):
    """A peer's six paths are shared between two processes."""
    options = {
        "l1_ratio": ratio,
        "alphas": alphas,
        "tol": tolerances.pop("ours"),
        "max_iter": 10**5,
    }
    start = time.perf_counter()
    ours.ElasticNetCV(**options).fit(X, y)
    own, times = time.perf_counter() - start, {}
    trains = [train for train, _ in KFold().split(y)] + [slice(None)]

    def paths(name, half):
        with threadpool_limits(1):
            return [
                len(NETS[name](X[t], y[t], alphas, ratio, tolerances[name]))
                for t in trains[half::2]
            ]

    for name in filter(NETS.__contains__, tolerances):
        start, patience = time.perf_counter(), min(times.values(), default=3 * own)
        if forked([partial(paths, name, half) for half in range(2)], patience):
            times[name] = time.perf_counter() - start
    if times:
        Race(work, own, times, []).report(2)
    else:
        print_row(work, show(own), f"all over {show(3 * own)}", "over 3×", "2×", True)


def nets(label, X, y, share, target=2, ratios=(1.0, 0.5), folds=True):
    for ratio in ratios:
        top, kind = largest(X, y, ratio), "Lasso" if ratio == 1 else "Elastic net"
        own, *theirs = (
            partial(fit, X, y, [top * share], ratio)
            for fit in (partial(by_class, ours.ElasticNet), *NETS.values())
        )
        work, cost = f"{kind}, {label}", partial(objective, X, y, top * share, ratio)
        peers = dict(zip(NETS, theirs, strict=True))
        peers["adelie on 2 threads"] = partial(peers["adelie"], threads=2)
        tolerances = one_penalty(
            f"{work}, at {share:g} of the largest penalty", own, peers, cost, target
        )
        if folds:
            alphas = top * np.geomspace(1, share, 30)
            with_folds(f"{work}, 30 penalties and 5 folds", X, y, alphas, ratio, tolerances)


def ridges(label, X, y, alphas, target):
    def fit(kind, alpha, solver, tol):
        return kind(alpha, solver=solver, tol=tol).fit(X, y).coef_

    def factor():
        return np.linalg.cholesky(
            (X @ X.T if len(X) < X.shape[1] else X.T @ X) + np.eye(min(X.shape))
        )

    limit = partial(limits.of_part, "forming and factoring the products in NumPy", factor)
    for alpha in alphas:
        solvers = ("sparse_cg", "lsqr") if sparse.issparse(X) else ("cholesky", "lsqr")
        peers = {f"scikit-learn's {s}": partial(fit, linear_model.Ridge, alpha, s) for s in solvers}
        peers["skglm"] = partial(by_skglm, X, y, [alpha / len(y)], 1e-12)
        own, cost = (
            partial(fit, ours.Ridge, alpha, "auto"),
            partial(objective, X, y, alpha / len(y), 0),
        )
        one_penalty(
            f"Ridge, {label}, penalty {alpha:g}",
            own,
            peers,
            cost,
            target,
            None if sparse.issparse(X) else limit,
        )


def functions():
    X, y = dense(200, 3000)
    for name, own, theirs, target in (
        ("gr.ridge", partial(gr.ridge, penalty=1), linear_model.Ridge(), 1),
        ("gr.bayes", gr.bayes, linear_model.BayesianRidge(), 10),
    ):
        times = seconds(partial(own, X, y))[0], seconds(partial(theirs.fit, X, y))[0]
        Race(f"`{name}`, 200 × 3,000", times[0], {"scikit-learn": times[1]}, []).report(target)
    X, y = dense(500, 50_000)
    own = seconds(partial(gr.bayes, X, y))[0]
    peer = forked([lambda: bool(linear_model.BayesianRidge().fit(X, y))], 12 * own)
    print_row(
        "`gr.bayes`, 500 × 50,000",
        show(own),
        f"scikit-learn, {'under' if peer else 'over'} {show(12 * own)}",
        f"{'under' if peer else 'over'} 12×",
        "10×",
        not peer,
        "its covariance would take 20 GB",
    )


def several_targets(rows, columns):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(rows, columns))
    Y = X @ rng.normal(size=(columns, 10)) + rng.normal(size=(rows, 10))

    def fit(kind, tol):
        return kind(0.01, tol=tol).fit(X, Y).coef_

    peers, cost = (
        {"scikit-learn": partial(fit, linear_model.Lasso)},
        partial(objective, X, Y, 0.01, 1),
    )
    one_penalty(
        f"Lasso, {rows:,} × {columns}, 10 targets", partial(fit, ours.Lasso), peers, cost, 1
    )


def compile_skglm():
    for X, y in (dense(30, 60), scattered(30, 60, 5, 0)):
        by_skglm(X, y, [0.1], 0.5, 0.1)


def smaller():
    for label, data in (
        ("1,000 × 500", dense(1000, 500)),
        ("sparse 20,000 × 1,000", scattered(20_000, 1000, 20, 0)),
    ):
        nets(label, *data, 0.01, 1, [1.0], False)
        ridges(label, *data, [1], 1)
    several_targets(1000, 20)
    several_targets(1000, 500)
    nets("5,000 × 3,000 correlated", *dense(5000, 3000, correlation=0.9), 1e-4, 1, [1.0], False)


def main():
    compile_skglm()
    functions()
    for label, data, share, alphas, target in (
        ("500 × 50,000", partial(dense, 500, 50_000), 0.02, [1], 1.5),
        (
            "sparse 100,000 × 200,000",
            partial(scattered, 100_000, 200_000, 50, 1),
            1e-3,
            [0.01, 1, 100],
            2,
        ),
        ("60,000 one-hot flights", flights, 0.003, [0.1], 2),
        ("TF-IDF of source code", source_code, 0.01, [0.1], 2),
    ):
        nets(label, *(made := data()), share)
        ridges(label, *made, alphas, target)
    smaller()
