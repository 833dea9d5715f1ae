import math
from dataclasses import dataclass

from gdperf.arrays import Array
from gdperf.linalg import compute_scaled_norm
from gdperf.tables.encoding import Encoder
from gdperf.tables.ingestion_report import IngestionReport, check_row_count
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import Cells
from gdperf.tables.solver_adapters import Solver, TableFit
from gdperf.tables.training import build_table


@dataclass(frozen=True)
class TableModel:
    """With `log_target`, `result` and `rmse` refer to the target's logarithm."""

    result: TableFit
    encoder: Encoder
    report: IngestionReport
    rmse: float  # on the training rows
    log_target: bool
    column_count: int  # of the training file
    decimal: str | None = None  # the training file's mark, if it was given or inferred

    @property
    def coefficients(self) -> dict[str, float]:
        terms = self.encoder.schema.get_term_names()
        return dict(zip(terms, self.result.coefficients.tolist(), strict=True))


def fit_cells(solver: Solver, cells: Cells, options: TableOptions, log_target: bool) -> TableModel:
    table = build_table(cells, options, log_target)
    encoder = Encoder(table.features)
    X = encoder.encode_features(table.features)
    result = solver(X, table.y)
    check_row_count(cells.source, result.row_count or len(X), len(cells))
    rmse = compute_rms(result.predict(X) - table.y) if result.rmse is None else result.rmse
    width = len(cells.header)
    return TableModel(result, encoder, table.report, rmse, log_target, width, table.decimal)


def compute_rms(errors: Array) -> float:
    return compute_scaled_norm(errors) / math.sqrt(len(errors))
