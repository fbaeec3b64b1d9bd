"""The command that compares saved models."""

from json import dumps

import gramian as gr
from gramian.cli.styles import Style, styled
from gramian.errors import GramianError


def compare(
    *models: str, side_by_side: bool = False, style: Style = "text", json: bool = False
) -> None:
    """Test a saved fit against a larger one, or show several models side by side.

    Example: gramian compare small.json large.json

    Parameters
    ----------
    models
        Files written by --save.
    side_by_side
        Print one table of all the models, in place of the test between two.
    style
        How to write the table.
    json
        Print one JSON object instead of the table.
    """
    loaded = [gr.load(path) for path in models]
    if not side_by_side and len(loaded) != 2:
        raise GramianError("Name two model files to test, or add --side-by-side.")
    result = gr.side_by_side(*loaded, labels=models) if side_by_side else gr.compare(*loaded)
    print(dumps(result.to_dict(), allow_nan=False) if json else styled(result, style))
