"""What the text of an expression shows, before it is evaluated."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from statsmodels_agg.design import habits

#: A call of one of these deals with the missing values of the variables in it.
_HANDLES_MISSING = frozenset(
    {"binned", "isna", "isnull", "notna", "notnull", "isnan", "isfinite", "fillna", "nan_to_num", "combine_first"}
)
#: These take each row's value from one of their branches, as their first argument says.
_CHOOSES = frozenset({"where", "mask"})
_OWN_SCOPE = ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@lru_cache(8192)
def tree(code: str) -> ast.expr:
    """Parse an expression. The tree is shared, so leave it unchanged."""
    try:
        return ast.parse(code.strip(), mode="eval").body
    except SyntaxError:
        advice = habits.advice(code) or ' Write unusual column names as Q("name").'
        raise ValueError(f"{code!r} in the formula is not valid.{advice}") from None


def outer_nodes(root: ast.AST) -> list[ast.AST]:
    """Return the nodes outside lambdas and comprehensions, parents first."""
    nodes = [root]
    for node in nodes:
        nodes += [child for child in ast.iter_child_nodes(node) if not isinstance(child, _OWN_SCOPE)]
    return nodes


def function_of(node: ast.AST) -> str | None:
    """Return the name of the function or method that a node calls."""
    return getattr(node.func, "id", getattr(node.func, "attr", None)) if isinstance(node, ast.Call) else None


@lru_cache(8192)
def functions(code: str) -> frozenset[str | None]:
    return frozenset(map(function_of, ast.walk(tree(code))))


@lru_cache(8192)
def mentions(code: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names that an expression reads (those in ``Q("...")`` included), and those that it calls."""
    return names_in(tree(code))


def names_in(root: ast.AST) -> tuple[tuple[str, ...], tuple[str, ...]]:
    nodes = list(ast.walk(root))
    calls = {id(node.func): node for node in nodes if isinstance(node, ast.Call)}
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    read, called = [], []
    for node in nodes:
        if not isinstance(node, ast.Name) or node.id in bound:
            continue
        if id(node) not in calls:
            read.append(node.id)
        elif node.id == "Q":
            read += [str(argument.value) for argument in calls[id(node)].args if isinstance(argument, ast.Constant)]
        else:
            called.append(node.id)
    return tuple(dict.fromkeys(read)), tuple(dict.fromkeys(called))


def operands(code: str) -> set[str]:
    """Return the names that stand as values, where one of Python's own, such as ``type``, must be a lost column."""
    root = tree(code)
    parents = (node for node in ast.walk(root) if isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare))
    values = [root, *(child for parent in parents for child in ast.iter_child_nodes(parent))]
    values += root.args[:1] if isinstance(root, ast.Call) and function_of(root) in ("C", "I") else []
    return {node.id for node in values if isinstance(node, ast.Name)}


@lru_cache(8192)
def needed_names(code: str) -> frozenset[str]:
    """Return the names that a row cannot do without.

    That leaves out those whose missing values the expression deals with, and those that only a branch of a choice
    reads: in ``np.where(employed, wage, 0)`` a missing wage shows in the result wherever it counts.
    """
    handled = (names_in(node)[0] for node in ast.walk(tree(code)) if function_of(node) in _HANDLES_MISSING)
    return frozenset(_outside_branches(tree(code))).difference(*handled)


def _outside_branches(root: ast.AST) -> Iterator[str]:
    """Yield the names read outside the branches of choices, or in a condition, which hides a missing value."""
    pending = [(root, False)]
    for node, in_branch in pending:
        function = function_of(node)
        logical = isinstance(getattr(node, "op", None), ast.boolop | ast.Not | ast.Invert | ast.BitAnd | ast.BitOr)
        if isinstance(node, ast.Compare) or (logical and in_branch):
            yield from names_in(node)[0]
        elif isinstance(node, ast.Name) or function == "Q":
            yield from () if in_branch else names_in(node)[0]
        else:
            if isinstance(node, ast.Call) and function in _CHOOSES and node.args:
                yield from names_in(node.args[0])[0]
                in_branch = True
            pending += [(child, in_branch) for child in ast.iter_child_nodes(node)]


@lru_cache(8192)
def only_compares(code: str) -> bool:
    """Whether an expression does no arithmetic."""
    operators = (node.op for node in ast.walk(tree(code)) if isinstance(node, ast.BinOp))
    logical = all(isinstance(operator, ast.BitAnd | ast.BitOr) for operator in operators)
    return logical and functions(code) <= {None, "I", "Q", "isin", "between"}


def calls_inside(code: str, function: str) -> bool:
    """Whether a call of this function is a part of the expression, and not the whole."""
    _, *parts = ast.walk(tree(code))
    return any(function_of(node) == function for node in parts)


@lru_cache(8192)
def check_meaning(code: str) -> None:
    """Refuse valid Python that does not mean what the same text does in R or Stata."""
    source = code.strip().encode()
    if isinstance(tree(code), ast.Tuple):
        habits.refuse(code, "Join terms with +. Options are keywords of the model or of fit.")
    for node in ast.walk(tree(code)):
        if isinstance(node, ast.Call) and function_of(node) == "I" and (len(node.args) != 1 or node.keywords):
            habits.refuse(code, "I() takes one expression. Compare with ==, and write a decimal with a point.")
        if isinstance(node, ast.Call):
            _check_arguments(code, node)
        fixed = [isinstance(child, ast.Constant) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        bits = isinstance(getattr(node, "op", None), ast.BitOr | ast.BitAnd)
        if ((bits and all(fixed)) or (isinstance(node, ast.BoolOp) and any(fixed))) and node in outer_nodes(tree(code)):
            habits.refuse(code, "Write a choice of values as k.isin([1, 2]).")
        if not isinstance(node, ast.Compare):
            continue
        sides = [node.left, *node.comparators]
        # A side is bare where the text between it and its comparison holds no bracket.
        gaps = [source[a.end_col_offset : b.col_offset] for a, b in pairwise(sides)]
        bare = [side for side, gap in zip(sides, gaps, strict=False) if b")" not in gap]
        bare += [side for side, gap in zip(sides[1:], gaps, strict=True) if b"(" not in gap]
        if any(isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr) for side in bare):
            habits.refuse(code, "Python takes & and | before comparisons. Add parentheses: (a == 1) & (b == 2).")
        if any(isinstance(kind, ast.Is | ast.IsNot) for kind in node.ops) and node in outer_nodes(tree(code)):
            habits.refuse(code, "Compare with ==, and test for a missing value with x.isna().")


def _check_arguments(code: str, call: ast.Call) -> None:
    """Refuse an argument that Python would take for a place to put the result, or for the start of a sum."""
    name = function_of(call) or ""
    if isinstance(call.func, ast.Name) and name == "sum" and len(call.args) > 1:
        habits.refuse(code, "Add columns with I(a + b).")
    of_numpy = isinstance(call.func, ast.Attribute) and getattr(call.func.value, "id", "") in ("np", "numpy")
    if of_numpy and isinstance(function := vars(np).get(name), np.ufunc) and len(call.args) > function.nin:
        remedy = "For another base, write np.log10(x) or np.log2(x)." if name == "log" else ""
        if function.nin == 2:
            remedy = f"For three, write np.{name}(a, np.{name}(b, c))."
        habits.refuse(code, f"np.{name} takes only {'one value' if function.nin == 1 else 'two values'}. {remedy}")
