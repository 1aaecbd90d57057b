"""A plan with the steps of its table as methods, for the report."""

import polars as pl

from cutline.evaluation.passes import Evaluation
from cutline.verbs.choose.goal import TotalCondition
from cutline.verbs.choose.plan import ChoicePlan
from cutline.verbs.choose.tables import joint_choices, separate_choices
from cutline.verbs.choose.tables import policy_of as policy_of
from cutline.verbs.holdout import holdout_sides


class Chooser(ChoicePlan):
    def sides(self, evaluation: Evaluation) -> tuple[Evaluation, Evaluation | None]:
        return holdout_sides(evaluation, self.holdout)

    def choice(self, choosing: Evaluation, held_out: Evaluation | None) -> pl.DataFrame:
        return separate_choices(self, choosing, held_out)

    def together(self, _: TotalCondition, choosing: Evaluation, held_out: Evaluation | None) -> pl.DataFrame:
        return joint_choices(self, choosing, held_out)
