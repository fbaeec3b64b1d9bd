"""Random slopes on factors and on interactions, written out as numeric columns."""

from __future__ import annotations

from collections.abc import Callable

from gramian.errors import GramianError
from gramian.formula.algebra import random_slope, resolve
from gramian.formula.layout import TIME
from gramian.formula.model_matrix import Choice, columns_with_choices
from gramian.formula.parts import parts_of
from gramian.formula.syntax import parse
from gramian.gram.gram import Gram
from gramian.rows.encoder import TEXT

_MOST_COLUMNS = 30


def _factor(gram: Gram, pick: Choice, dates: set[str]) -> str:
    if pick.factor is None:
        return random_slope((pick.atom,)).text
    if pick.code < 0:
        raise GramianError(
            f"Random slopes take no contrasts, so write {pick.atom.input.text} as it is."
        )
    level, source = gram.fitted().levels[pick.factor][pick.code], pick.atom.input.text
    is_text = (source, TEXT) in gram.fitted().stored_as or source in dates
    quote = "" if not is_text else "'" if '"' in level else '"'
    return f"as.numeric({source} == {quote}{level}{quote})"


def written_out(text: str, summarize: Callable[[str], Gram]) -> tuple[str, dict[str, str]]:
    """The formula with a term for each column of its random parts, and the columns' names."""
    parts, random, names = parts_of(text), [], {}
    terms = [f"({each.terms.text})" for each in parts.random]
    # Each column also as it is, for within C() a file's numbers are read as text.
    terms += [node.text for each in terms for node in resolve(f"~ {each}").inputs]
    whole = summarize(
        parts._replace(random=()).written(None, " + ".join([parts.terms.text, *terms]))
    )
    dates = {text for text, kind in whole.layout.kind_of.items() if kind == TIME}
    for part in parts.random:
        gram = whole.reduced_to(
            whole.formula.rewritten(parts._replace(random=()).written(None, part.terms.text))
        )
        columns = [str(int(gram.formula.intercept))]
        for name, _, picks in columns_with_choices(gram.layout, gram.fitted().levels):
            if factors := [_factor(gram, pick, dates) for pick in picks]:
                columns.append(
                    parse(f"I({' * '.join(factors)})" if factors[1:] else factors[0]).text
                )
                names[parse(columns[-1]).label] = name
            if len(columns) > _MOST_COLUMNS:
                raise GramianError(
                    f"{part.text} has over {_MOST_COLUMNS} random terms for each level, too many "
                    "to estimate their covariance. For a factor f of many levels, write (1 | g:f)."
                )
        random.append(part._replace(terms=parse(" + ".join(columns))))
    return parts._replace(random=tuple(random)).written(), names
