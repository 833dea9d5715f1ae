"""The registry's rows for `gdperf.textbook`, and for the steps that optimize its epoch."""

from gdperf.study.solver_specs.snippets import TextbookSnippet

# fmt: off
# Columns: name, display name, description, color, marker and code.
TEXTBOOK_ROWS = [
    ("textbook inverse", "solve_by_inverse",
     "gdperf.textbook's (XᵀX)⁻¹Xᵀy, in NumPy.",
     "#56B4E9", "d", TextbookSnippet("solve_by_inverse")),
    ("textbook inverse (Numba)", "solve_by_inverse_numba",
     "The same code as solve_by_inverse, compiled by Numba.",
     "#56B4E9", "P", TextbookSnippet("solve_by_inverse_numba")),
    ("textbook Cholesky", "solve_by_cholesky",
     "gdperf.textbook's normal equation, solved by scipy.linalg.solve.",
     "#0072B2", "p", TextbookSnippet("solve_by_cholesky")),
    ("textbook Cholesky (Numba)", "solve_by_cholesky_numba",
     "A Cholesky factorization of XᵀX and two substitution loops, compiled by Numba.",
     "#0072B2", "P", TextbookSnippet("solve_by_cholesky_numba")),
    ("textbook descent", "run_gradient_descent",
     "gdperf.textbook's gradient descent with a fixed learning rate, in NumPy.",
     "#CC79A7", ">", TextbookSnippet("run_gradient_descent")),
    ("textbook descent (Numba)", "run_gradient_descent_numba",
     "The same descent as run_gradient_descent, written as loops and compiled by Numba.",
     "#CC79A7", "P", TextbookSnippet("run_gradient_descent_numba")),
]
# fmt: on

# The implementations of one gradient, in the order of optimization. Their section describes them.
OPTIMIZATION_STEPS = (
    "Python loops",
    "NumPy products",
    "plain Numba",
    "one fused pass",
    "explicit vectors",
    "threads",
)
# The calls that measure the roofline: reading X, and an epoch's arithmetic in registers.
SERIAL_LIMITS, PARALLEL_LIMITS = ("serial read", "serial arithmetic"), ("read", "arithmetic")
