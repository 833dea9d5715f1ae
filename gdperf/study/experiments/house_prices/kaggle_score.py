"""The section on Kaggle's score for House Prices, by cross-validation."""

from gdperf.study.experiments import Run, Scenario, Section, Table
from gdperf.study.experiments.shared.saved_values import CaseParameters, Results
from gdperf.study.report.document import escape_markdown, require_measured


class KaggleCase(CaseParameters):
    alpha: float


class KaggleScore(Results):
    log_rmse: float


def build_kaggle_section(run: Run) -> Section:
    results = run.select_measurements(Scenario.KAGGLE_SCORE)
    scored = require_measured(filter(KaggleScore.find_results, results))
    scores = {
        KaggleCase.read_case(result).alpha: KaggleScore.read_results(result).log_rmse
        for result in scored
    }
    best = min(scores, key=scores.__getitem__)
    rows = [[f"{alpha:g}", f"{scores[alpha]:.4f}"] for alpha in sorted(scores)]
    return Section(
        "What would Kaggle score it?",
        f"With `gdperf fit --log-target --alpha {best:g}`, the RMSE of the log price is "
        f"**{scores[best]:.4f}**, by five-fold cross-validation on "
        f"{escape_markdown(scored[0].data.source)}. `--alpha` sets a ridge, which shrinks the "
        "coefficients.",
        Table("The score by ridge", ["--alpha", "RMSE of the log price"], rows),
    )
