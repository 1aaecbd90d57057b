"""The adverse impact ratio: each group's rate of the favourable outcome, over that of a reference group."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import ENDS, UNLABELLED
from cutline.engine.groups import SEEN
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError, DataError, listing
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.schema import with_ends
from cutline.evaluation.sweeps import sweep_table
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.keys import Keys
from cutline.metrics.record import Array, with_metrics
from cutline.policies.policy import Policy
from cutline.sources.classes import canonical
from cutline.spelling import spell
from cutline.stats.inference import Level, Rates, ratio_ends
from cutline.wording import group_text, key_text

RATIO = "adverse_impact_ratio"
RATE = "favourable_rate"
REFERENCE_GROUP = "reference_group"
FIGURES = (RATE, RATIO, *(RATIO + end for end in ENDS))


def compared_within(predictions: BoundPredictions) -> BoundPredictions:
    """The predictions by the keys within which groups are compared. The other keys tell the groups apart."""
    period = predictions.keys.period
    if all(key is period for key in predictions.keys.segments):
        raise ArgumentError(f"Name the groups to compare, with {spell('--by')} or {spell('--bands')}.")
    return predictions.by([period.name] if period else [])


@dataclass(frozen=True)
class AdverseImpact:
    favours_flagged: bool
    reference: object  # As the user named it, or None for the highest.
    segments: tuple[str, ...]  # The keys of the groups, and any period.

    @classmethod
    def of(
        cls,
        predictions: BoundPredictions,
        favourable: "str | AdverseImpact | None",
        reference: object,
        given: Keys,
    ) -> "AdverseImpact | None":
        """From a verb's options. None if they do not ask for it.

        The groups are those of the `given` keys, if the user gave any. A rule's own keys do not split them.
        """
        if isinstance(favourable, AdverseImpact):  # A report's.
            return favourable
        if favourable is None:
            if reference is not None:
                raise ArgumentError(f"{spell('--reference-group')} is for {RATIO}. {needs_favourable()}")
            return None
        if favourable not in ("flagged", "unflagged"):
            raise ArgumentError(f'{spell("--favourable")} is flagged or unflagged, not "{favourable}".')
        compared_within(predictions)
        keys = predictions.keys
        has_groups = any(key is not given.period for key in given.segments)
        segments = (given if has_groups else keys).segments
        return cls(favourable == "flagged", reference, tuple(key.name for key in segments))

    @staticmethod
    def columns(level: Level | None) -> Schema:
        return {RATE: pl.Float64, **with_ends({RATIO: pl.Float64}, level), REFERENCE_GROUP: pl.String}

    def table(
        self, evaluation: Evaluation, policy: Policy, level: Level | None, min_rows: int = 0
    ) -> pl.DataFrame:
        """The keys and the `columns` of each group. One of under `min_rows` is never taken as the highest."""
        if policy.has_review:
            raise ArgumentError(
                f"{RATIO} needs each case's outcome, and that of a reviewed case is not known. Give one "
                f"{spell('--threshold')}, or the final decisions as {spell('--predicted')}."
            )
        evaluation = evaluation.by([name for name in evaluation.keys.names if name in self.segments])
        predictions = evaluation.predictions
        within = compared_within(predictions).keys.names
        own_keys = [name for name in predictions.keys.names if name not in within]
        (sums,) = evaluation.sums(CountSpec((), ("rows",)))
        keys = sums.groups.keys
        comparison = sums.groups.merged(within)[1]
        rates = self._rates(evaluation, policy, level, int(np.bincount(comparison).max()))
        is_eligible = (sums.groups.sizes(sums.array("rows"))[SEEN].to_numpy() >= min_rows) & ~np.isnan(
            rates.value
        )
        names = [group_text(row, own_keys) for row in keys.iter_rows(named=True)]
        is_reference = self._is_reference(keys[own_keys], names)

        figures = np.full((3, len(keys)), np.nan)
        references: list[str | None] = [None] * len(keys)
        for members in pl.DataFrame({"of": comparison}).with_row_index().group_by("of").agg("index")["index"]:
            groups = members.to_numpy()
            candidates = is_eligible[groups] if self.reference is None else is_reference[groups]
            values = rates.value[groups]
            if len(groups) < 2 or not np.nansum(values * candidates):
                continue
            best = int(np.nanargmax(np.where(candidates, values, -1)))
            figures[0, groups] = values / values[best]
            if level is not None:
                of_groups = Rates(*(each[groups] for each in rates))
                low, high = ratio_ends(of_groups, None if self.reference is None else best, candidates)
                figures[1:, groups] = (
                    np.minimum(low, figures[0, groups]),
                    np.maximum(high, figures[0, groups]),
                )
            for group in groups:
                references[group] = names[groups[best]]
        if None in references:
            predictions.observer.warn(
                f"{RATIO} is undefined where there is only one group, or where the reference group is absent "
                "or never has the favourable outcome."
            )
        columns = dict(zip(FIGURES, [rates.value, *figures], strict=True))
        table = keys.hstack(pl.DataFrame(columns, nan_to_null=True))
        return table.with_columns(
            pl.Series(REFERENCE_GROUP, references, pl.String), sums.groups.described()[UNLABELLED]
        )

    def _rates(self, evaluation: Evaluation, policy: Policy, level: Level | None, most_groups: int) -> Rates:
        metrics = threshold_metrics(evaluation.predictions, policy).resolve("flag_rate")

        def flag_rate(level: Level | None, *ends: str) -> Array:
            table = with_metrics(sweep_table(evaluation, policy, metrics, level), metrics)
            rates = table[["flag_rate" + end for end in ends]].to_numpy().T
            return rates if self.favours_flagged else 1 - rates[::-1]

        (value,) = flag_rate(None, "")
        if level is None:
            return Rates(value, value, value, value, value)
        evaluation.predictions.observer.used_methods({RATIO: "Newcombe"}, is_guarded=level.is_guarded)
        return Rates(value, *flag_rate(level, *ENDS), *flag_rate(level.among(max(most_groups - 1, 1)), *ENDS))

    def _is_reference(self, keys: pl.DataFrame, names: list[str]) -> Array:
        """A group is named by its values, as in `white` or `white, male`, or as a result names it."""
        if self.reference is None:
            return np.zeros(len(keys), bool)
        given = self.reference
        if isinstance(given, Mapping):
            given = [given.get(name) for name in keys.columns]
        text = ", ".join(map(key_text, given)) if isinstance(given, list | tuple) else key_text(given)
        values = [", ".join(map(key_text, row)) for row in keys.iter_rows()]

        def loosely(name: str) -> list[str | None]:
            return [canonical(piece) for piece in name.split(",")]

        matches = [text in spellings for spellings in zip(values, names, strict=True)]
        if not any(matches):
            matches = [
                loosely(text) in map(loosely, spellings) for spellings in zip(values, names, strict=True)
            ]
        if len({name for name, matched in zip(names, matches, strict=True) if matched}) != 1:
            raise DataError(
                f'{spell("--reference-group")} "{text}" must name one of the groups: '
                f"{listing(dict.fromkeys(names))}."
            )
        return np.array(matches)


def needs_favourable() -> str:
    return (
        f"Say which outcome people want: {spell('--favourable', 'unflagged')} where a flag is a decline, or "
        f"{spell('--favourable', 'flagged')} where it is an offer."
    )
