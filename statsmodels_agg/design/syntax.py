"""What the text of an expression shows, before it is evaluated."""

import ast

#: A call of one of these deals with the missing values of the variables in it.
_HANDLES_MISSING = frozenset(
    {"binned", "isna", "isnull", "notna", "notnull", "isnan", "isfinite", "fillna", "nan_to_num", "combine_first"}
)
#: These take each row's value from one of their branches, as their first argument says.
_CHOOSES = frozenset({"where", "mask"})


def mentions(code: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names that an expression reads (those in ``Q("...")`` included), and those that it calls."""
    nodes = list(ast.walk(_tree(code)))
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


def needed_names(code: str) -> set[str]:
    """Return the names that a row cannot do without.

    That leaves out those whose missing values the expression deals with, and those that only a branch of a choice
    reads: in ``np.where(employed, wage, 0)`` a missing wage shows in the result wherever it counts.
    """
    tree = _tree(code)
    handled = (_read(node) for node in ast.walk(tree) if _function_of(node) in _HANDLES_MISSING)
    return _outside_branches(tree).difference(*handled)


def calls_inside(code: str, function: str) -> bool:
    """Whether a call of this function is a part of the expression, and not the whole."""
    _, *parts = ast.walk(_tree(code))
    return any(_function_of(node) == function for node in parts)


def _tree(code: str) -> ast.expr:
    try:
        return ast.parse(code.strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(f'{code!r} in the formula is not valid. Write unusual column names as Q("name").') from error


def _function_of(node: ast.AST) -> str | None:
    """Return the name of the function or method that a node calls."""
    return getattr(node.func, "id", getattr(node.func, "attr", None)) if isinstance(node, ast.Call) else None


def _read(node: ast.AST) -> set[str]:
    return set(mentions(ast.unparse(node))[0])


def _outside_branches(node: ast.AST, in_branch: bool = False) -> set[str]:
    """Return the names read outside the branches of choices, or in a comparison, which hides a missing value."""
    function, children = _function_of(node), ast.iter_child_nodes(node)
    if isinstance(node, ast.Compare):
        return _read(node)
    if isinstance(node, ast.Name) or function == "Q":
        return set() if in_branch else _read(node)
    if isinstance(node, ast.Call) and function in _CHOOSES and node.args:
        return _read(node.args[0]).union(*(_outside_branches(child, True) for child in children))
    return set().union(*(_outside_branches(child, in_branch) for child in children))
