"""The commands. Each imports the library only when it runs, so that --help is instant."""

from cyclopts import App, Parameter

import gramian as gr

app = App(
    name="gramian",
    help="Linear regression in one fast, accurate pass over files of any size.",
    help_format="plaintext",
    version=gr.__version__,
    default_parameter=Parameter(negative=(), show_default=False),
    suppress_keyboard_interrupt=False,
)


_COMMANDS = {
    "fit": ("least_squares:fit", "Fit by least squares, and print the regression table."),
    "predict": ("model_files:predict", "Apply a saved model to rows."),
    "export": ("model_files:export", "Print a saved model's prediction as SQL."),
    "merge": ("model_files:merge", "Combine saved models into one fit on all their rows."),
    "compare": (
        "model_files:compare",
        "Test saved fits against each other, or show them together.",
    ),
    "mixed": ("correlated:mixed", "Fit a mixed model, with random intercepts and slopes."),
    "gls": ("correlated:gls", "Fit with AR(1) noise, or with a known covariance."),
    "ridge": ("penalized:ridge", "Fit with a ridge penalty."),
    "lasso": ("penalized:lasso", "Fit with a lasso or elastic-net penalty."),
    "bounded": ("penalized:bounded", "Fit with bounds on the coefficients."),
    "bayes": ("bayesian:bayes", "Give the Bayesian posterior."),
    "descend": ("descend:descend", "Fit by gradient descent."),
    "cross-validate": ("penalized:cross_validate", "Score penalties or sub-models on folds."),
    "groups": ("batched:groups", "Fit each group of rows by itself."),
    "rolling": ("batched:rolling", "Fit a moving window of rows."),
    "describe": (
        "description:describe",
        "Tell each column's kind, distribution and missing values.",
    ),
    "warm": ("warm:warm", "Compile now what first uses would, as for an image or a cluster."),
}
for _order, (_name, (_home, _help)) in enumerate(_COMMANDS.items()):
    app.command(f"gramian.cli.{_home}", name=_name, help=_help, sort_key=_order)
