"""The disclosure check of a linear model: which of its terms are hidden, and why.

A regression is fitted exactly, and a hidden term's figures are never opened. A penalised model is
fitted without its hidden terms. Every computing role learns which they are.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import msgspec
import numpy as np

from unpooled.arrays import Flags, Indices
from unpooled.models.linear.openings import HIDDEN_TERMS, KERNEL_SIZE, OUTSTANDING_ROWS
from unpooled.models.linear.secure.check_settings import CheckSettings
from unpooled.models.linear.secure.inputs import (
    FEW_CANDIDATES,
    candidate_tables,
    pooled_inputs,
    row_counts,
    sizes_of,
)
from unpooled.models.linear.secure.matched import matched_table
from unpooled.models.linear.secure.problem import Refusal
from unpooled.models.linear.secure.settings import Settings
from unpooled.models.linear.secure.thin import without_thin_cells
from unpooled.mpc.engine import Engine
from unpooled.mpc.exit import decide
from unpooled.mpc.functions import any_of
from unpooled.mpc.job import Inputs
from unpooled.mpc.opened import REFUSAL
from unpooled.mpc.secret import Secret, concatenate, stack
from unpooled.mpc.tall import stacked
from unpooled.privacy.disclosure.leverage import Columns, Leverages, some_row_stands_out
from unpooled.privacy.disclosure.outside import is_short, is_thin, outside_sizes
from unpooled.stats.secure_moments import Moments, flags, ones_of

_MOST_ROUNDS = 6  # of hiding the terms that single out a row, after which all are hidden

Tables = Sequence[Mapping[str, Secret]]


class Verdict(msgspec.Struct, frozen=True):
    """What the check has found of each encoded column."""

    thin: list[bool]  # it rests on few rows, or is measured against a cell that does
    hidden: list[bool]
    averaged: list[bool]  # it is hidden, and the intercept takes it at its mean and not at 0
    singling: list[bool]  # it is hidden because one row stands out in it
    empty: list[bool]  # it is known to hold nothing
    omitted: bool  # whether some rows have lost a thin level or flag


def _decide_as_one(found: Secret, is_sharp: Flags) -> Flags:
    """Open these flags, with one answer for all sharp terms.

    Each such term could ask a question about one person, which its being hidden would answer.
    """
    if is_sharp.sum() > 1:
        found |= (found[is_sharp].sum() > 0) * is_sharp
    return decide(HIDDEN_TERMS, found)


class Hiding:
    """Finds the joint moments, and what may be opened of each encoded column.

    Its flags are those of `Verdict`. With the check switched off, nothing is hidden.
    """

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        self._settings, self._inputs, width = settings, inputs, settings.width
        self.hidden, self.averaged, self.singling, self._held_others = np.zeros((4, width), bool)
        self.omitted = False
        self._scarce_cells: Secret | None = None
        tables: Tables = [matched_table(settings, inputs)] if settings.by_columns else inputs
        self._counts = [row_counts(settings, size) for size in sizes_of(settings, inputs)]
        thin = None
        if (check := settings.check) is not None:
            tables, thin = self._find_thin(check, tables)
        self.moments = moments = Moments(
            tables, self._counts, settings.columns, settings.min_count, thin
        )
        if any(moments.support.too_fine):
            raise Refusal("too fine", np.array(moments.support.too_fine))
        moments.join()
        self.thin = moments.support.rare[:width]
        self.absent = np.logical_and(moments.support.constant, moments.support.few_nonzero)[:width]
        if check is not None:
            self._hide_thin(check)
            self._hide_dominated(check)

    def row_counts(self, samples: Tables | None = None) -> list[Indices]:
        """Return for each party how many rows each handed-in row stands for, or each sample."""
        return [np.ones(len(own["rows"]), np.intp) for own in samples] if samples else self._counts

    def verdict(self) -> Verdict:
        return Verdict(
            thin=self.thin.tolist(),
            hidden=self.hidden.tolist(),
            averaged=self.averaged.tolist(),
            singling=self.singling.tolist(),
            empty=(self.absent & ~self._held_others).tolist(),
            omitted=self.omitted,
        )

    def _find_thin(self, check: CheckSettings, tables: Tables) -> tuple[Tables, Secret | None]:
        settings = self._settings
        others = outside_sizes(sizes_of(settings, self._inputs))
        # Only a model that leaves a party out can have a party with no outside rows.
        if ((others > 0) & (others < check.least_outside)).any():
            raise Refusal("few outside")
        is_feature = np.arange(len(settings.columns)) < settings.width
        thin = (
            is_thin(stack([own["counts"][:3] for own in tables]), settings.min_count) * is_feature
        )
        if not check.penalised:
            return tables, self._none_like_few(check, tables, thin)
        found = decide(
            HIDDEN_TERMS, concatenate([thin.sum().reshape(1) > 0, thin[1, check.others]])
        )
        self.omitted, self._held_others[check.others] = bool(found[0]), found[1:]
        return without_thin_cells(tables, settings.columns, thin) if self.omitted else tables, None

    def _none_like_few(self, check: CheckSettings, tables: Tables, thin: Secret) -> Secret:
        """If a formula's cell or term is thin, add those in which some party has no outside row.

        A party could otherwise fill every cell with rows of its own, and read from the hidden ones
        where the others' few rows lie. This also finds the reference cells that are scarce.
        """
        if not (check.crossed or check.cells):
            return thin
        fewest, shape = self._settings.min_count, thin.shape
        counts = stack([own["counts"][:3].reshape(-1) for own in tables])
        is_crossed, thin = np.tile(np.isin(range(shape[1]), check.crossed), 3), thin.reshape(-1)
        if check.cells:
            cells = stack([own["cells"] for own in tables])
            counts = concatenate([counts, cells], axis=1)
            thin = concatenate([thin, is_thin(cells, fewest)])
            is_crossed = np.append(is_crossed, [not cell.of_one_site for cell in check.cells])
        thin |= is_short(counts, fewest) * is_crossed * ((thin * is_crossed).sum() > 0)
        if check.cells:
            self._scarce_cells = thin[math.prod(shape) :] | (cells.sum(axis=0) < 1)
        return thin[: math.prod(shape)].reshape(*shape)

    def _hide_thin(self, check: CheckSettings) -> None:
        settings, support = self._settings, self.moments.support
        if check.penalised:  # what is still rare is constant, and only a column of ones is needed
            centred = flags(settings.columns, "centred")
            self.hidden |= self.thin & (centred | support.few_nonzero)[: settings.width]
            return
        self.averaged |= np.logical_or(support.seldom, support.few_not_one)[: settings.width]
        contrasts = settings.contrasts
        if settings.intercept != "none":
            is_reference = np.isin(
                range(settings.width), contrasts.references(self.thin, self.absent)
            )
            thin_references = contrasts.unfit(self.thin) | (is_reference & self.thin)
            self.averaged |= contrasts.whole_factors(thin_references)
        if (is_scarce := self._scarce_cells) is not None:
            for cell in (check.cells[k] for k in np.flatnonzero(decide(HIDDEN_TERMS, is_scarce))):
                self.thin[cell.columns] = True
                self.averaged[cell.columns] |= cell.is_origin
        self.hidden |= self.thin | self.averaged
        self.averaged |= self.hidden & (settings.intercept != "free")

    def _hide_dominated(self, check: CheckSettings) -> None:
        width, places = self._settings.width, np.arange(len(self._settings.columns))
        judged = np.isin(places, np.setdiff1d(check.numbers, np.flatnonzero(self.thin)))
        judged |= places >= width
        if not judged.any():
            return
        dominated = np.zeros(len(judged), bool)
        parts = [at for at, columns in enumerate(check.parts, width) if max(columns) < width]
        is_sharp = np.isin(places, check.sharp + parts)
        dominated[judged] = _decide_as_one(self.moments.dominated(judged), is_sharp[judged])
        for place, columns in enumerate(check.parts, width):
            if dominated[place] and max(columns) < width:  # else it is a part of the offset
                dominated[columns], dominated[place] = ~self.thin[columns], False
        if dominated[width:].any():
            raise Refusal("singled out", dominated & (places >= width))
        self._hide_singling(dominated[:width])

    def _hide_singling(self, columns: Flags) -> None:
        self.hidden |= columns
        self.averaged |= columns
        self.singling |= columns

    def shown(self, fitted: Flags) -> Flags:
        return fitted & ~self.hidden & ~self.thin

    def hide_as_thin(self, columns: Flags) -> None:
        self.thin |= columns
        self.hidden |= columns

    def hide_local_terms(self, is_needed: Secret) -> None:
        """If that is needed, hide the factors and terms in which some party has no outside row."""
        settings, rest = self._settings, ~self.hidden & ~self.absent
        is_local = is_short(self.moments.nonzero[:, : settings.width], 1)
        local = decide(HIDDEN_TERMS, is_local * is_needed * rest)
        local |= settings.contrasts.whole_factors(local)
        self.hidden |= local
        self.averaged |= local

    def most_components(self, engine: Engine) -> int:
        """Return how many Fourier features a kernel may have: no more than the outside rows.

        With many more, each row is a peak of its own in the model, which a search finds. The limit
        is a power of two, so that it tells little of the largest party's size.
        """
        wanted, others = self._settings.components, outside_sizes(self.moments.sizes)
        if self._settings.check is None or wanted <= (fewest := int(others[others > 0].min())):
            return wanted
        engine.opened.enter(KERNEL_SIZE)
        return 1 << (fewest.bit_length() - 1)

    def judge_support(self, support: Callable[[], Secret]) -> None:
        """Refuse a model that has too few outside support vectors, of which it is a weighted sum.

        The width of a tube, or `nu`, can aim at the most extreme rows. A classifier of well-parted
        classes has only a few by nature, so as with a class, only a single one is refused.
        """
        if (settings := self._settings).check is None:
            return
        sizes, fewest = self.moments.sizes, 2 if settings.classes else settings.min_count
        is_support, parts = support(), zip(sizes, np.cumsum(sizes), strict=True)
        counts = stack([is_support[end - size : end].sum(axis=0) for size, end in parts])
        if decide(REFUSAL, any_of(is_thin(counts, fewest))):
            raise Refusal("few supports")

    def judge_classes(self) -> None:
        """Refuse a class that has one outside row. Two classes are judged as a column is."""
        if self._settings.check and self._settings.classes > 2:
            sizes = stack([own["classes"].sum(axis=0) for own in self._inputs if "classes" in own])
            if decide(REFUSAL, any_of(is_thin(sizes, 2))):
                raise Refusal("lone class")

    def judge_leverage(
        self, table: Secret, needed: Flags, used: Flags, encoded: Callable[[Tables], Secret]
    ) -> None:
        """Hide the `used` terms that single out a row.

        `table` has the `needed` columns of all parties' rows. `encoded` makes it of other rows.
        """
        settings, moments, check = self._settings, self.moments, self._settings.check
        if check is None or not check.judged:
            return
        beside = np.arange(len(settings.columns)) >= settings.width
        for place, columns in enumerate(check.parts, settings.width):
            beside[place] = not np.append(self.hidden, False)[columns].all()
        # No party can tell which of its rows stand out under weights that the engine has made.
        is_reweighted = "row weights" in self._inputs[0]
        samples = None if settings.by_columns or is_reweighted else self._candidates()
        if samples is not None and not samples:
            return
        further = moments.standardised(beside)
        is_weight = np.array([name == "weights" for name in (*settings.beside, "label")])
        is_weight = is_weight[np.flatnonzero(beside) - settings.width]
        if is_reweighted:
            further = concatenate([further, pooled_inputs(self._inputs, "row weights")], axis=1)
            is_weight = np.append(is_weight, True)
        parts = [(table, further, self._counts)]
        if samples:
            counts = self.row_counts(samples)
            parts.append((encoded(samples), moments.standardised(beside, samples), counts))
        judged = used & np.isin(range(settings.width), check.judged)
        for _ in range(_MOST_ROUNDS):
            fitted = judged & ~(self.hidden & check.penalised)
            order = np.concatenate([np.flatnonzero(fitted & flag) for flag in self._by_origin()])
            tables = [self._to_judge(*part, is_weight, needed, order) for part in parts]
            if is_reweighted and not decide(
                HIDDEN_TERMS, some_row_stands_out(tables[0], moments.rows)
            ):
                return
            roles = self._roles(order, int((~is_weight).sum()))
            leverages = Leverages(tables[0], tables[-1], roles, moments.rows)
            by_terms, by_label = decide(HIDDEN_TERMS, leverages.verdict())
            if by_label and not by_terms:
                raise Refusal("singled out", beside)
            if not by_terms:
                return
            shown = order[~self.hidden[order]]
            is_sharp = np.isin(shown, check.sharp)
            blamed = shown[_decide_as_one(leverages.blamed()[: len(shown)], is_sharp)]
            if not len(blamed) and not (self.hidden & fitted & ~self.averaged).any():
                break
            # Otherwise, with no term to blame, it is the intercept that stands for one row.
            self.averaged |= self.hidden & (not len(blamed))
            self._hide_singling(np.isin(range(settings.width), blamed))
        self._hide_singling(judged & ~self.hidden)

    def _candidates(self) -> Tables:
        """Return each party's rows that may be singled out, or no table if there are none."""
        some, many = decide(
            OUTSTANDING_ROWS, any_of(stack([own["outstanding"] for own in self._inputs]))
        )
        return candidate_tables(self._inputs, None if many else FEW_CANDIDATES) if some else []

    def _by_origin(self) -> tuple[Flags, Flags]:
        """Flag the columns that the intercept takes at their mean, and those that it takes at 0."""
        at_zero = self.hidden & ~self.averaged
        return ~at_zero, at_zero

    def _to_judge(
        self,
        table: Secret,
        beside: Secret,
        counts: list[Indices],
        is_weight: Flags,
        needed: Flags,
        order: Indices,
    ) -> list[Secret]:
        """Return each party's rows of these columns, of those beside them, and of any ones.

        If a column beside them holds weights, the others are multiplied by it.
        """
        at_zero, places = self._by_origin()[1][order], (np.cumsum(needed) - 1)[order]
        column, sizes = ones_of(np.concatenate(counts)), list(map(len, counts))
        zeros = self.moments.zeros[order[at_zero]].rounded()

        def arranged(rows: slice) -> Secret:
            moved = table[rows][:, places[at_zero]] - zeros * column[rows]
            ones = table.engine.constant(column[rows, : int(self._settings.intercept != "none")])
            further = concatenate([moved, ones, beside[rows][:, ~is_weight]], axis=1).as_factor()
            part = concatenate([table[rows][:, places[~at_zero]], further], axis=1)
            return (part * beside[rows][:, is_weight]).rounded() if is_weight.any() else part

        whole = stacked(table.shape, arranged, as_factor=True)
        return [whole[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]

    def _roles(self, order: Indices, beside: int) -> Columns:
        ones = int(self._settings.intercept != "none")
        hidden = np.append(self.hidden[order], np.zeros(ones + beside, bool))
        is_beside = np.arange(len(hidden)) >= len(order) + ones
        return Columns(~hidden & ~is_beside, hidden, is_beside)
