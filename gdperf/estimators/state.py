"""The pickled state of an estimator: plain values under explicit keys, with a version.

Parameters, public attributes and attributes that others have set are stored under their own names.
The private attributes in `_RECORDS` are converted and stored under `STATE_KEY`, so that a pickle
names no internal module, class or field. The string keys in this module are the stored format: to
change one, increment `VERSION` and convert the previous version in `migrations`.
"""

from typing import Any

from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.streaming_qr import StreamingQR
from gdperf.backends.sufficient_statistics import SufficientStatistics
from gdperf.errors import InputError
from gdperf.fitting.streaming import StreamState
from gdperf.fitting.translation import Translation
from gdperf.inputs.origins import Origins
from gdperf.inputs.schema import Schema
from gdperf.solvers.iterative.coordinates import RunningStatistics
from gdperf.solvers.iterative.shrinkage import ValidationMoments
from gdperf.solvers.iterative.stochastic_descent import SGDStreamState
from gdperf.solvers.sentinels import ColumnExtremes
from gdperf.solvers.solution import MethodHistory

type State = dict[str, Any]

STATE_KEY = "gdperf_state"
VERSION = 2


class _PublicModuleName(str):
    """The text "gdperf", which as a key of the loaded modules finds the one defining a class.

    `pickle` writes a class's `__module__`, and `inspect` reads the file of the module under that
    key. Neither has a hook, so this one value has to give them different modules.
    """

    defining_module: str

    def __hash__(self) -> int:
        return hash(self.defining_module)

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self.defining_module)

    __ne__ = object.__ne__  # the negation of `__eq__`, which that of `str` is not

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def set_public_module[T: type](cls: T) -> T:
    """Make pickles refer to `cls` as an attribute of `gdperf`, and keep its source inspectable."""
    module_name, first_line = _PublicModuleName("gdperf"), vars(cls)["__firstlineno__"]
    module_name.defining_module = cls.__module__
    cls.__module__ = module_name  # which deletes `__firstlineno__`
    setattr(cls, "__firstlineno__", first_line)  # noqa: B010 (mypy does not know the attribute)
    return cls


class _Record:
    """Converts a named tuple to and from a dictionary with explicit keys.

    `keys` are stored keys whose fields have the same name. `fields` maps any other field to its
    key, to a key and its own record, or to a record whose keys are merged into this one's.
    """

    def __init__(
        self, cls: type, *keys: str, **fields: str | tuple[str, _Record] | _Record
    ) -> None:
        self.cls, self.fields = cls, {key: key for key in keys} | fields

    def encode_value(self, value: Any) -> Any:
        if value is None:
            return None
        state: State = {}
        for name, field in self.fields.items():
            match field:
                case str():
                    state[field] = getattr(value, name)
                case key, record:
                    state[key] = record.encode_value(getattr(value, name))
                case _Record():
                    state |= field.encode_value(getattr(value, name))
        return state

    def decode_value(self, state: State | None) -> Any:
        if state is None:
            return None
        values = {}
        for name, field in self.fields.items():
            match field:
                case str():
                    values[name] = state[field]
                case key, record:
                    values[name] = record.decode_value(state[key])
                case _Record():
                    values[name] = field.decode_value(state)
        return self.cls(**values)


SCHEMA = _Record(Schema, "column_count", "precision", "levels", names="column_names")
_ORIGINS = "origins", _Record(Origins, "features", "targets")
_SCALING = "scaling", _Record(ColumnScaling, "shift", "scale")
_PRODUCTS = _Record(
    SufficientStatistics, "gram", "cross_products", "target_squares", scaling=_SCALING
)
_EXTREMES = _Record(ColumnExtremes, "magnitudes", "extreme_squares", "other_squares")
_QR_FACTOR = _Record(
    StreamingQR,
    "precision",
    scaling=_SCALING,
    rows="factor",
    m="row_count",
    statistics=("products", _PRODUCTS),
)
_SGD_STATISTICS = _Record(
    RunningStatistics, "row_count", weight="total_weight", mean="means", std="standard_deviations"
)
_MOMENT_KEYS = "prediction_squares", "products", "target_squares", "product_variance"
_VALIDATION = _Record(ValidationMoments, *_MOMENT_KEYS, "weight", "squared_weight")

# By stored key; the attribute's name has a leading underscore. Every private attribute that an
# estimator sets needs an entry. None marks a plain value.
_RECORDS = {
    "schema": SCHEMA,
    "level_weights": None,
    "imputation_weights": None,
    "translation": _Record(Translation, "intercept_error", origins=_ORIGINS),
    "method_history": _Record(MethodHistory, "method", "previous_methods"),
    "qr_stream": _Record(
        StreamState,
        "is_target_1d",
        factor=_QR_FACTOR,
        schema=("schema", SCHEMA),
        origins=_ORIGINS,
        extremes=("extremes", _EXTREMES),
    ),
    "sgd_stream": _Record(
        SGDStreamState,
        "last_iterate",
        "averaged_iterate",
        "visit_count",
        statistics=_SGD_STATISTICS,
        validation=("validation", _VALIDATION),
    ),
}


def encode_state(attributes: State) -> State:
    """Return the state to pickle for an estimator whose `__dict__` is `attributes`."""
    state, encoded = dict(attributes), {"version": VERSION}
    for key, record in _RECORDS.items():
        if (value := state.pop(f"_{key}", None)) is not None:
            encoded[key] = record.encode_value(value) if record else value
    return state | {STATE_KEY: encoded}


def decode_state(state: State) -> State:
    """Invert `encode_state`. Raise InputError if `state` has a version above `VERSION`."""
    attributes = dict(state)
    encoded = attributes.pop(STATE_KEY)
    if encoded["version"] > VERSION:
        raise InputError(
            f"The estimator was pickled with state version {encoded['version']}, but this gdperf "
            f"reads versions up to {VERSION}. Upgrade gdperf to load it."
        )
    for key, record in _RECORDS.items():
        if key in encoded:
            attributes[f"_{key}"] = record.decode_value(encoded[key]) if record else encoded[key]
    return attributes
