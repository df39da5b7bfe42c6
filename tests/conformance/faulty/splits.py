from formrisk.api import Fold, Split
from tests.conformance.faulty import expect_check_failure


class ValidPlugin(Split):
    def folds(self, groups):
        return [self.fold("first", groups, {min(groups.values())})]


@expect_check_failure("folds", "conformance_evaluation.unknown_cases")
class ReturnsGroupNames(Split):
    def folds(self, groups):
        return [Fold("first", ("2", "3"), ("1",))]


@expect_check_failure("folds", "conformance_evaluation.no_usable_fold")
class NoFolds(Split):
    def folds(self, groups):
        return []


@expect_check_failure("disjoint", "conformance_evaluation.group_leakage", fold="half")
class IgnoresGroups(Split):
    def folds(self, groups):
        cases = tuple(sorted(groups))
        return [Fold("half", cases[::2], cases[1::2])]


@expect_check_failure("disjoint", "conformance_evaluation.case_tested_repeatedly", count=2)
class TestsCasesTwice(Split):
    def folds(self, groups):
        return [self.fold(name, groups, {"1"}) for name in "ab"]


@expect_check_failure("train-only cases", "conformance_evaluation.held_out_group_trains")
class TrainsOnHeldOutGroups(Split):
    def folds(self, groups):
        return ValidPlugin().folds(groups)

    def may_train(self, value, held_out):
        return True


@expect_check_failure("order invariance", "conformance_evaluation.folds_depend_on_order")
class DependsOnCaseOrder(Split):
    def folds(self, groups):
        return [self.fold("first", groups, {next(iter(groups.values()))})]


@expect_check_failure("determinism", "conformance_evaluation.folds_differ_between_processes")
class DependsOnHashSeed(Split):
    def folds(self, groups):
        return [self.fold("half", groups, sorted(set(groups.values()), key=hash)[:6])]
