"""The registry of the experiments: their scenarios, report sections and charts.

An experiment is a scenario file in bench/, and the module or package of the same name in
`gdperf.study.experiments`. The registry holds only names, so that it can be read before NumPy is
loaded, and so that the harness and the report import no experiment.
"""

from enum import StrEnum, auto
from typing import NamedTuple


class Scenario(StrEnum):
    """The key of every scenario: `Scenario.RACE` is produced by `test_race` in bench/.

    A run fails at startup if a test has no key here, and the report selects measurements only by
    these keys, so a rename cannot silently drop a section.
    """

    # The normal equation compared with gradient descent.
    SCALING = auto()
    GROWING_ROWS = auto()
    SWEEP = auto()
    USER_TABLE = auto()
    CROSSOVER = auto()
    TIME_TO_ACCURACY = auto()
    EPOCHS_NEEDED = auto()
    LEARNING_RATE = auto()
    STOCHASTIC = auto()
    DESCENT_PATHS = auto()
    SYNTHETIC = auto()
    HOUSE_PRICES = auto()
    KAGGLE_SCORE = auto()
    REAL_TABLES = auto()
    REAL_WIDE = auto()
    LAG_SWEEP = auto()
    SIGNAL = auto()
    THIRD_METHOD = auto()
    DIGITS = auto()
    MODEL_SEARCH = auto()
    STREAM = auto()
    STANDARD_ERRORS = auto()
    TEXTBOOK = auto()
    OPTIMIZATION_STEPS = auto()

    # The cost model behind `advise`.
    CALIBRATION = auto()
    HELD_OUT = auto()

    # Benchmarks of gdperf's own solvers.
    RACE = auto()
    CONDITIONED = auto()
    FLOAT32 = auto()
    WIDE = auto()
    MANY_TARGETS = auto()
    CATEGORIES = auto()
    ONE_HOT = auto()
    FORMS = auto()
    SMALL = auto()
    SMALL_FIT = auto()
    SMALL_STOCHASTIC = auto()
    HARD = auto()
    PREDICT = auto()
    DESCENT = auto()
    EPOCH_BY_FEATURES = auto()
    EPOCH_BY_ROWS = auto()
    SMALL_EPOCH = auto()
    START_UP = auto()
    ROOFLINE = auto()
    THREAD_SCALING = auto()
    SPARSE = auto()
    SPARSE_ONE_HOT = auto()
    TABLE = auto()
    CLUSTER = auto()
    LARGER_THAN_MEMORY = auto()


# A scenario in the user's own file is saved as FILE.FUNCTION, which no key above can equal.
USER_SCENARIO_SEPARATOR = "."


def is_user_scenario(name: str) -> bool:
    return USER_SCENARIO_SEPARATOR in name


class SectionEntry(NamedTuple):
    module: str  # relative to `gdperf.study.experiments`
    function: str  # from one run to a `Section`
    chart_names: tuple[str, ...] = ()  # all that it can draw


type Chapters = dict[str, list[SectionEntry]]  # by title, in reading order

# The first chart of the first section opens the page, beside the verdicts of this part.
STUDY_CHAPTERS: Chapters = {
    "The textbook's question": [
        SectionEntry("cubic.steps", "build_scaling_section", ("scaling",)),
        SectionEntry("cubic.whole_fits", "build_whole_fits_section", ("cubic",)),
        SectionEntry("cubic.whole_fits", "build_break_even_section", ("break_even",)),
        SectionEntry(
            "sweep",
            "build_sweep_section",
            (
                *("time_by_features", "time_by_rows", "time_by_condition"),
                *("time_by_dtype", "time_by_threads", "time_by_solver"),
            ),
        ),
        SectionEntry("sweep", "build_memory_section", ("memory",)),
        SectionEntry(
            "crossover.section", "build_crossover_section", ("crossover", "crossover_by_rows")
        ),
        SectionEntry(
            "accuracy.error_curves",
            "build_error_curves_section",
            ("time_to_predictions", "time_to_accuracy"),
        ),
        SectionEntry("stochastic", "build_stochastic_section", ("stochastic",)),
        SectionEntry("real_tables", "build_real_tables_section", ("real_tables",)),
        SectionEntry("real_wide.section", "build_real_wide_section", ("real_wide",)),
        SectionEntry("real_wide.lag_sweep", "build_lag_sweep_section", ("lag_sweep",)),
        SectionEntry("signal.effect", "build_signal_section", ("signal",)),
        SectionEntry("signal.spectra", "build_spectra_section", ("spectra",)),
        SectionEntry("third_method", "build_third_method_section", ("third_method",)),
        SectionEntry("summaries.user_solvers", "build_user_solvers_section"),
    ],
    "House Prices": [
        SectionEntry(
            "house_prices.fits", "build_house_prices_section", ("solvers", "solvers_predicting")
        ),
        SectionEntry("house_prices.loss_curves", "build_loss_curves_section", ("loss_curves",)),
        SectionEntry("house_prices.kaggle_score", "build_kaggle_section"),
    ],
    "How descent works": [
        SectionEntry("descent_paths.paths", "build_regression_line_section", ("moving_line",)),
        SectionEntry("descent_paths.paths", "build_descent_paths_section", ("descent_paths",)),
        SectionEntry(
            "descent_paths.learning_rate", "build_learning_rate_section", ("learning_rate",)
        ),
        SectionEntry("accuracy.epoch_counts", "build_epoch_count_section", ("epochs",)),
    ],
    "From the textbook's code to fast code": [
        SectionEntry("textbook", "build_textbook_section"),
        SectionEntry(
            "optimization_steps.section", "build_optimization_section", ("optimization_steps",)
        ),
    ],
    "One pass, many answers": [
        SectionEntry("one_pass.sections", "build_model_search_section", ("model_search",)),
        SectionEntry("one_pass.sections", "build_stream_section", ("stream",)),
        SectionEntry("one_pass.sections", "build_standard_errors_section"),
    ],
    "Your own data": [
        SectionEntry("user_table", "build_user_table_section", ("user_table",)),
        # Its charts are named after the user's tests, and begin with "experiment_".
        SectionEntry("summaries.user_experiments", "build_user_experiments_section"),
    ],
}
LIBRARY_CHAPTERS: Chapters = {
    "The benchmarks": [
        SectionEntry("summaries.scoreboard", "build_scoreboard_section", ("scoreboard",)),
        SectionEntry("library.dense", "build_dense_section", ("race",)),
        SectionEntry("library.digits", "build_digits_section", ("digits",)),
        SectionEntry("library.dense", "build_small_and_hard_section"),
        SectionEntry("library.small", "build_small_fit_section"),
        SectionEntry("library.frames", "build_containers_section"),
        SectionEntry("library.dense", "build_predict_and_descent_section"),
        SectionEntry("library.epoch", "build_epoch_cost_section", ("epoch",)),
        SectionEntry("library.roofline", "build_roofline_section", ("roofline",)),
        SectionEntry("library.thread_scaling", "build_thread_scaling_section", ("thread_scaling",)),
        SectionEntry("library.epoch", "build_startup_section"),
        SectionEntry("library.csv_file", "build_csv_section"),
        SectionEntry("library.sparse", "build_sparse_section", ("sparse",)),
        SectionEntry("library.cluster", "build_cluster_section"),
        SectionEntry("library.cost_model", "build_cost_model_section", ("cost_model",)),
        SectionEntry("real_wide.advice", "build_real_advice_section"),
    ]
}
SECTIONS = [entry for entries in (STUDY_CHAPTERS | LIBRARY_CHAPTERS).values() for entry in entries]
CHART_NAMES = [name for entry in SECTIONS for name in entry.chart_names]
