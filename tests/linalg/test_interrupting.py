import signal
import threading

import numpy as np
import pytest

import gramian as gr


@pytest.mark.parametrize(
    ("slow", "estimator"),
    [
        ("estimators.elastic_net.minimize_along", gr.lasso_path),
        ("gram.solutions.spectrum._by_eigenvalues", gr.bayes),
    ],
)
def test_ctrl_c_does_not_wait_for_a_wide_solve(monkeypatch, slow, estimator):
    released, solvers = threading.Event(), []

    def never_ending(*_):
        solvers.append(threading.current_thread())
        signal.raise_signal(signal.SIGINT)
        released.wait(20)

    monkeypatch.setattr(f"gramian.{slow}", never_ending)
    X = np.random.default_rng(0).normal(size=(600, 501))
    with pytest.raises(KeyboardInterrupt):
        estimator(gr.summarize(X[:, 1:], X[:, 0]))
    assert solvers[0].daemon and solvers[0].is_alive()
    released.set()
