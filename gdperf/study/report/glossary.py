"""The terms that the report defines at first use. docs/glossary.md is generated from them."""

import re
from typing import NamedTuple

from gdperf.study.experiment_registry import Scenario
from gdperf.study.results.run import Run


class Term(NamedTuple):
    name: str
    pattern: str  # a regular expression that matches its uses
    definition: str  # full sentences of plain text, with typical magnitudes where they apply

    @property
    def anchor(self) -> str:
        return "term-" + "-".join(re.findall(r"\w+", self.name.lower()))

    def find_first_use(self, text: str) -> re.Match[str] | None:
        return re.search(rf"(?<![\w'’-])(?:{self.pattern})(?![\w-])", text)


CONDITION = Term(
    "Condition number κ",
    r"κ|[Cc]ondition numbers?",
    "It measures how nearly one column of the table is a linear combination of the others. It is 1 "
    "for uncorrelated columns, 10 for two with a correlation of 0.98, and 100 at 0.9998.",
)
TERMS = (
    Term(
        "Rows m and features n",
        r"m|n|n[²³]|mn²?",
        "The table X has m rows, one for each example, and n columns, called features. For house "
        "prices, a row is a house and a feature is its floor area.",
    ),
    Term(
        "Normal equation",
        r"[Nn]ormal[ -]equations?",
        "This formula, w = (XᵀX)⁻¹Xᵀy, gives the best coefficients w directly. XᵀX is the n × n "
        "matrix of dot products between the columns.",
    ),
    Term(
        "Inverse",
        r"[Ii]nverse|[Ii]nvert(?:s|ing)?",
        "Inverting a matrix is like dividing by it. The inverse of XᵀX takes about 2n³ "
        "operations: two billion for a thousand features.",
    ),
    Term(
        "Gradient descent",
        r"[Gg]radient descent|[Dd]escent",
        "It starts from a guess of the coefficients, and takes many small steps that each reduce "
        "the error.",
    ),
    Term(
        "Epoch",
        r"[Ee]pochs?",
        "An epoch is one pass of descent over all the rows. A fit may need ten or many thousands.",
    ),
    CONDITION,
    Term(
        "Exponent",
        r"[Ee]xponents?",
        "It is the p in “time grows as n to the power p”. Twice the features take twice the time "
        "when p is 1, and eight times the time when p is 3.",
    ),
    Term(
        "NumPy and Numba",
        r"Numba",
        "NumPy runs Python's array arithmetic one operation at a time. Numba compiles a whole loop "
        "to machine code, which can save passes over the data.",
    ),
    Term(
        "Coefficients",
        r"[Cc]oefficients",
        "These are the numbers that a fit finds, one for each feature. A prediction is the sum of "
        "each feature times its coefficient, plus a constant called the intercept.",
    ),
    Term(
        "Digits",
        r"[Dd]igits",
        "They count how many leading digits of a solution match the exact one. Six digits is a "
        "relative error of one in a million, and a float64 number holds about sixteen.",
    ),
    Term(
        "Held-out rows",
        r"[Hh]eld[ -]out",
        "These rows are excluded from the fit, and then used to test its predictions.",
    ),
    Term(
        "RMSE",
        r"RMSE",
        "The root mean squared error is the typical size of a prediction's error, in the units of "
        "what is predicted.",
    ),
    Term(
        "R²",
        r"R²",
        "It is the fraction of the target's variance that the fit explains, from 0 for none to 1.",
    ),
    Term(
        "Loss",
        r"(?<!\ba )[Ll]oss|J\(w\)",  # "a loss" refers to a benchmark result
        "The loss J(w) is the mean squared error on the rows being fitted. Least squares finds the "
        "coefficients that make it smallest.",
    ),
    Term(
        "Learning rate",
        r"[Ll]earning rates?",
        "It sets the size of descent's steps. Too small a rate converges slowly, and too large a "
        "rate overshoots further at each step, which is called diverging.",
    ),
    Term(
        "Momentum",
        r"[Mm]omentum",
        "Each step adds a fraction of the previous step. That reduces the epochs from about κ² to "
        "about κ for each digit.",
    ),
    Term(
        "Stochastic descent",
        r"[Ss]tochastic|SGD",
        "It takes a step after each small random batch of rows, so it makes many noisy steps in "
        "one epoch.",
    ),
    Term(
        "Conjugate gradient",
        r"[Cc]onjugate gradient",
        "Like descent it only reads X, but it chooses each step so as not to undo earlier ones.",
    ),
    Term(
        "Sketch",
        r"[Ss]ketch(?:es)?",
        "A sketch is a much shorter table whose rows are random sums of the real rows. It keeps "
        "the correlations between the columns roughly, and is far cheaper to solve.",
    ),
    Term(
        "Preconditioning",
        r"[Pp]recondition(?:s|ed|ing|er)?",
        "It rescales each step by a rough inverse of XᵀX, so that the step gains about as much "
        "along every direction. Far fewer steps are then needed.",
    ),
    Term(
        "Standardized",
        r"[Ss]tandardi[sz](?:ed|ing|e)",
        "Each column is shifted to a mean of 0 and scaled to a standard deviation of 1, so that "
        "its units no longer matter.",
    ),
    Term(
        "One-hot",
        r"[Oo]ne-hot",
        "A column of categories becomes one column of 0s and 1s for each category.",
    ),
    Term(
        "Dependent columns",
        r"[Dd]ependent",
        "One column is an exact linear combination of others. XᵀX then has no inverse, and many "
        "sets of coefficients fit equally well.",
    ),
    Term(
        "Cholesky and QR",
        r"[Cc]holesky|QR|qr",
        "Both solve the problem through triangular factors, with no inverse. Cholesky factors XᵀX "
        "and is faster; QR factors X and loses fewer digits.",
    ),
    Term(
        "Singular values",
        r"[Ss]ingular values?",
        "They say how much X stretches each direction. The largest over the smallest is κ.",
    ),
    Term(
        "Ridge",
        r"ridge",
        "A ridge is a penalty on large coefficients, which stabilizes a fit of many features.",
    ),
    Term(
        "LeastSquares",
        r"LeastSquares",
        "This is gdperf's own solver, which chooses a method to suit the data.",
    ),
    Term(
        "Baseline",
        r"[Bb]aselines?",
        "A baseline is a solver that gdperf is compared with: one from another library, or a few "
        "lines of code that an expert would write.",
    ),
    Term(
        "Route",
        r"[Rr]outes?",
        "In saved runs and CSV files, the route names the method that a solver actually used.",
    ),
    Term(
        "Geometric mean",
        r"[Gg]eometric mean",
        "It is the appropriate mean for ratios: twice as fast and half as fast average to 1.",
    ),
    Term(
        "Row-major and column-major",
        r"(?:[Rr]ow|[Cc]olumn)-major",
        "A table is stored in memory row after row, as is usual in NumPy, or column after column, "
        "as in pandas.",
    ),
    Term(
        "Gram matrix",
        r"Gram",
        "This is another name for XᵀX, the n × n matrix of dot products between the columns.",
    ),
    Term(
        "Kernel",
        r"[Kk]ernels?",
        "A kernel is a small inner loop, tuned for the processor, in which most time is spent.",
    ),
    Term(
        "BLAS",
        r"(?:Open)?BLAS",
        "It is the library of tuned matrix arithmetic that NumPy and SciPy call.",
    ),
    Term("GFLOP/s", r"GFLOP/s", "It counts billions of additions and multiplications a second."),
    Term(
        "float64 and int16",
        r"float64|float32|int16",
        "These are ways to store a number: float64 keeps about sixteen digits in eight bytes, "
        "float32 seven in four, and int16 four in two.",
    ),
    Term(
        "Sparse",
        r"[Ss]parse",
        "A sparse table is mostly zeros, and only its other entries are stored.",
    ),
    Term(
        "Dask",
        r"Dask",
        "This library partitions a table into blocks, and distributes them to worker processes.",
    ),
    Term(
        "Profile",
        r"[Pp]rofiles?",
        "The profile is the size of the study that was run: quick, default or full.",
    ),
)


def build_terms(run: Run) -> tuple[Term, ...]:
    """Return `TERMS`, adding the range of κ of the run's real tables to its definition."""
    conditions = {
        float(f"{result.condition:.2g}")
        for scenario in (Scenario.REAL_TABLES, Scenario.HOUSE_PRICES, Scenario.REAL_WIDE)
        for result in run.select_measurements(scenario)
        if result.condition and result.n > 1
    }
    if len(conditions) < 2:
        return TERMS
    examples = (
        f"The real tables in this report have κ from {min(conditions):,g} to {max(conditions):,g}."
    )
    condition = CONDITION._replace(definition=f"{CONDITION.definition} {examples}")
    return tuple(condition if term is CONDITION else term for term in TERMS)


class TermTracker:
    """Track which terms have not yet appeared, as the report is built in reading order."""

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self._undefined_terms = list(terms)

    def pop_new_terms(self, text: str) -> list[Term]:
        """Remove and return the terms that first appear in `text`, in order of appearance."""
        prose = re.sub(r"`[^`]*`|\]\([^)]*\)", "", text)  # skip inline code and link targets
        positions = {
            term: match.start()
            for term in self._undefined_terms
            if (match := term.find_first_use(prose))
        }
        self._undefined_terms = [term for term in self._undefined_terms if term not in positions]
        return sorted(positions, key=positions.__getitem__)
