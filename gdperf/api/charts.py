"""The report's charts, as Matplotlib figures."""

from collections.abc import Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure

from gdperf.errors import InputError
from gdperf.study.report.canvas import STYLE
from gdperf.study.report.findings import Findings
from gdperf.study.results.run import Run


def chart_names(run: Run | Sequence[Run]) -> list[str]:
    """List the charts that a run has the measurements for, in the report's order.

    Parameters
    ----------
    run : Run or list of Run
        From `load_run` or `sweep`. Several have the charts on which they can be compared.

    Returns
    -------
    list of str
        Names for `chart`.

    Examples
    --------
    >>> import gdperf
    >>> "scaling" in gdperf.chart_names(gdperf.load_run())
    True
    """
    return [item.name for item in Findings(_to_run_list(run)).charts]


def chart(run: Run | Sequence[Run], name: str | None = None) -> Figure:
    """Draw one of the report's charts, to restyle or to save.

    Parameters
    ----------
    run : Run or list of Run
        From `load_run` or `sweep`. Several runs are plotted together.
    name : str, optional
        One of `chart_names`. The default is the first.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure, which a notebook displays automatically. Its panels are in ``axes``, and its
        legend in ``legends``. Matplotlib's settings and pyplot's open figures are unchanged.

    Raises
    ------
    InputError
        If the run has no such chart.

    Examples
    --------
    >>> import gdperf
    >>> figure = gdperf.chart(gdperf.load_run(), "scaling")
    >>> title = figure.suptitle("Lecture 4: the cost of a fit", x=0.01, ha="left")
    >>> figure.axes[0].grid(False)
    """
    findings = Findings(_to_run_list(run))
    charts = {item.name: item for item in findings.charts}
    name = next(iter(charts), "") if name is None else name
    if name not in charts:
        available = ", ".join(charts) or "too few measurements for any"
        subject = f"chart {name!r}" if name else "chart"
        raise InputError(f"the run has no {subject}: it has {available}")
    figure = charts[name].build_figure(findings.source)
    with rc_context(STYLE):
        figure.draw_without_rendering()  # the first draw creates the ticks, in the active style
    return figure


def _to_run_list(run: Run | Sequence[Run]) -> list[Run]:
    runs = list(run) if isinstance(run, list | tuple) else [run]
    if not runs or not all(isinstance(item, Run) for item in runs):
        raise InputError(f"expected a run from gdperf.load_run, or a list of them, not {run!r:.60}")
    return runs  # type: ignore[return-value]
