"""Every function that takes arrays. `put` moves one to where it is to be tested."""

import numpy as np

import gramian as gr

_RNG = np.random.default_rng(0)
X, W, G = _RNG.normal(size=(600, 3)), _RNG.uniform(1, 2, 600), _RNG.integers(0, 40, 600)
Y, TIME = X @ [1, 2, 0] + _RNG.normal(size=600) * (1 + np.abs(X[:, 0])), np.arange(600)
ONES, BOTH, THETA = np.c_[np.ones(600), X], np.c_[Y, Y**2], np.ones(4)


def numbers_in(value):
    """Every number in a result, in order."""
    value = value.to_dict() if hasattr(value, "to_dict") else value
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [number for item in items for number in numbers_in(item)]
    return [value] if isinstance(value, int | float) else []


def _robust():
    return gr.fit(X, Y, se="hc3")


SUMMARIES = {
    "responses": lambda put, **o: gr.fit(put(X), put(BOTH), weights=put(W), **o).coef,
    "ridge": lambda put, **o: gr.ridge(put(X), put(Y), **o).coef,
    "ridge path": lambda put, **o: numbers_in(gr.ridge_path(put(X), put(Y), **o)),
    "lasso": lambda put, **o: gr.lasso(put(X), put(Y), **o).coef,
    "lasso path": lambda put, **o: numbers_in(gr.lasso_path(put(X), put(Y), **o)),
    "bounded": lambda put, **o: gr.bounded(put(X), put(Y), upper=1.5, **o).coef,
    "bayes": lambda put, **o: gr.bayes(put(X), put(Y), **o).coef,
    "update": lambda put, **o: gr.bayes(X, Y).update(put(X), put(Y), **o).coef,
    "seeded folds": lambda put, **o: gr.cross_validate(put(ONES), put(Y), **o).rmse,
    "given folds": lambda put, **o: gr.cross_validate(put(X), put(Y), folds=put(G % 3), **o).rmse,
    "descend": lambda put, **o: gr.descend(put(X), put(Y), **o).coef,
    "objective": lambda put, **o: gr.objective(put(X), put(Y), **o)(THETA),
    "score": lambda put, **o: gr.fit(X, Y).score(put(X), put(Y), weights=put(W), **o),
}
PREDICTIONS = {
    "predict": lambda put, **o: gr.fit(X, Y).predict(put(ONES), **o),
    "predict responses": lambda put, **o: gr.fit(X, BOTH).predict(put(X), **o),
    "predict lasso": lambda put, **o: gr.lasso(X, Y, penalty=0.1).predict(put(X), **o),
    "predict robust": lambda put, **o: _robust().predict(put(X), **o),
    "sub-model": lambda put, **o: gr.fit(X, Y).drop("x2").interval(put(X), weights=put(W), **o),
    "mean alone": lambda put, **o: gr.fit(X, Y).drop("x1", "x2", "x3").interval(put(X), **o),
    "credible": lambda put, **o: gr.bayes(X, Y).interval(put(X), **o),
}
ROBUST_INTERVALS = {
    "robust interval": lambda put, **o: _robust().interval(put(X), kind="confidence", **o),
}
FURTHER_PASSES = {
    "hc3": lambda put, **o: gr.fit(put(ONES), put(Y), se="hc3", weights=put(W), **o).stderr,
    "clusters": lambda put, **o: gr.fit(put(X), put(Y), cluster=[put(G), TIME % 31], **o).stderr,
    "stepwise": lambda put, **o: _robust().stepwise(source=put(X), y=put(Y), **o).stderr,
    "influence": lambda put, **o: gr.fit(X, Y).influence(put(X), put(Y), **o).to_numpy(),
    "plot": lambda put, **o: gr.fit(X, Y).plot(put(X), put(Y), **o).axes[0].dataLim.bounds,
    "distribution": lambda put, **o: gr.fit(X, Y).distribution(put(X), **o).std(),
    "hypothesis": lambda put, **o: gr.objective(X, Y).hypothesis(THETA, put(X), **o),
    "density": lambda put, **o: gr.objective(X, Y).density(THETA, 9, put(X), put(Y), **o),
    "describe": lambda put, **o: numbers_in(gr.describe(put(X), **o)),
    "where": lambda put, **o: gr.fit(put(X), put(Y), where="x1 > 0", **o).coef,
    "dict": lambda put, **o: gr.fit("y ~ C(g)", {"g": put(G), "y": put(Y)}, **o).coef,
}
SEQUENTIAL = {
    "hac": lambda put, **o: gr.fit(put(X), put(Y), se="hac", time=put(TIME), **o).stderr,
    "diagnose": lambda put, **o: numbers_in(gr.fit(X, Y).diagnose(put(X), put(Y), **o)),
    "stochastic": lambda put, **o: (
        gr.descend(
            put(X), put(Y), method="stochastic", rate=2e-3, epochs=9, tol=0.01, shuffle=False, **o
        ).coef
    ),
}
EVERY_CALL = SUMMARIES | PREDICTIONS | ROBUST_INTERVALS | FURTHER_PASSES | SEQUENTIAL
