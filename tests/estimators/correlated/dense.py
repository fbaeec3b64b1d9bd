"""The textbook's formulas, on the rows' whole covariance matrix."""

import numpy as np


def likelihood(X, y, V, restricted):
    """Its maximum over the coefficients and the scale; with those, and the coefficients' errors."""
    lower = np.linalg.cholesky(V)
    A, b = np.linalg.solve(lower, X), np.linalg.solve(lower, y)
    coef, rows = np.linalg.lstsq(A, b)[0], len(y) - restricted * X.shape[1]
    variance = np.sum((b - A @ coef) ** 2) / rows
    deviance = 2 * np.log(lower.diagonal()).sum() + rows * (1 + np.log(2 * np.pi * variance))
    deviance += restricted * np.linalg.slogdet(A.T @ A)[1]
    return -deviance / 2, coef, variance, np.sqrt(variance * np.linalg.inv(A.T @ A).diagonal())


def shared_covariance(fit, first, second):
    """What the random effects give to the covariance of two tables' rows."""

    def term(rows, name):
        column, _, level = name.removesuffix("]").partition("[")
        return (
            np.ones(len(rows))
            if name == "Intercept"
            else (rows[column] == level if level else rows[name]).to_numpy()
        )

    total = np.zeros((len(first), len(second)))
    for group, a, b, value, *_ in fit.variances()[:-1].rows():
        same = np.all(
            [np.equal.outer(first[k].to_numpy(), second[k].to_numpy()) for k in group.split(":")], 0
        )
        for left, right in {(a, b or a), (b or a, a)}:
            total += value * same * np.outer(term(first, left), term(second, right))
    return total
