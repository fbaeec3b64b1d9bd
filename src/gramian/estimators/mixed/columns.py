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

Spellings = dict[str, tuple[str, ...]]
"""By factor, its levels as a formula spells them."""

_MOST_COLUMNS = 30


def _literals(gram: Gram, source: str, dates: set[str]) -> tuple[str, ...]:
    """A factor's levels, as a formula spells them."""
    levels = gram.fitted().levels[gram.layout.factor_numbers[source]]
    if (source, TEXT) not in gram.fitted().stored_as and source not in dates:
        return tuple(levels)
    for level in (level for level in levels if '"' in level and "'" in level):
        raise GramianError(f"The level {level} of {source} has both kinds of quote. Rename it.")
    return tuple(f"'{level}'" if '"' in level else f'"{level}"' for level in levels)


def _factor(pick: Choice, levels: Spellings) -> str:
    if pick.factor is None:
        return random_slope((pick.atom,)).text
    source = pick.atom.input.text
    if pick.code < 0:
        raise GramianError(f"Random slopes take no contrasts, so write {source} as it is.")
    return f"as.numeric({source} == {levels[source][pick.code]})"


def written_out(
    text: str, summarize: Callable[[str], Gram]
) -> tuple[str, dict[str, str], Spellings]:
    """The formula with a term for each random column; the columns' names; and the levels."""
    parts, random, names, levels = parts_of(text), [], {}, Spellings()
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
        levels |= {each: _literals(gram, each, dates) for each in gram.layout.factor_numbers}
        columns = [str(int(gram.formula.intercept))]
        for name, _, picks in columns_with_choices(gram.layout, gram.fitted().levels):
            if factors := [_factor(pick, levels) for pick in picks]:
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
    return parts._replace(random=tuple(random)).written(), names, levels
