"""An import hook that checks the jaxtyping annotations of jaxhmt's functions on every call.

Only arrays are checked, for shape and dtype: a NumPy array may stand for a JAX array. The check follows the
call, so an invalid argument still raises the library's own error. A function's arguments and result share
their axis names. Each element of a list or variable-length tuple, and each returned record, has its own.
"""

import ast
import dataclasses
import inspect
import sys
from collections.abc import Sequence
from functools import cache, wraps
from importlib.machinery import PathFinder, SourceFileLoader
from types import UnionType
from typing import Any, TypeAliasType, Union, get_args, get_origin

import jax
import numpy as np
from jaxtyping import AbstractArray, jaxtyped

# These have no shape annotations, and defer their imports, which evaluating an annotation would trigger.
EXCLUDED_MODULES = ("jaxhmt.cli", "jaxhmt.plot", "jaxhmt.__main__")
DECORATOR_NAME = "__check_shapes__"


class ShapeError(AssertionError):
    """An array does not match its annotation."""


def install_import_hook():
    assert not any(name.startswith("jaxhmt.") for name in sys.modules), "jaxhmt was imported before the hook"
    sys.meta_path.insert(0, _Finder)


def check_shapes(function):
    """`function` with the check, or unchanged if it has no shape annotation."""
    checks = {
        name: check
        for name, annotation in function.__annotations__.items()
        if (check := _build_check(annotation, include_records=name == "return"))
    }
    if not checks:
        return function
    parameter_names = function.__code__.co_varnames[: function.__code__.co_argcount]

    @wraps(function)
    def call(*args, **kwargs):
        result = function(*args, **kwargs)
        values = dict(zip(parameter_names, args, strict=False)) | kwargs | {"return": result}
        try:
            _check_together(checks, values, f"{function.__module__}.{function.__qualname__}: ")
        except ShapeError:
            # A conversion may pass on a caller's invalid record, which the library rejects next.
            if not any(type(arg) is type(result) and _is_invalid_record(arg) for arg in args):
                raise
        return result

    return call


def _is_invalid_record(value):
    try:
        if check := _build_check(type(value), include_records=True):
            check(value, "")
    except ShapeError:
        return True
    return False


def _check_together(checks, values, prefix):
    with jaxtyped("context"):
        for name, check in checks.items():
            check(values.get(name), prefix + name)


def _build_check(annotation, include_records):
    """A function of a value and its label that raises `ShapeError`; None if there is nothing to check."""
    if isinstance(annotation, TypeAliasType):
        return _build_check(annotation.__value__, include_records)
    if inspect.isclass(annotation) and issubclass(annotation, AbstractArray):
        return _build_array_check(annotation.dtype, annotation.dim_str)
    if dataclasses.is_dataclass(annotation) or (
        inspect.isclass(annotation) and hasattr(annotation, "_fields")
    ):
        # As arguments, records may be stacked for `vmap`, or invalid on purpose.
        return _build_record_check(annotation) if include_records else None
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin not in (Union, UnionType, tuple, list, Sequence):
        return None
    checks = [_build_check(argument, include_records) for argument in arguments]
    if not any(checks):
        return None

    def check_union(value, label):
        errors = []
        for check in filter(None, checks):
            try:
                return check(value, label)
            except ShapeError as error:
                errors.append(error)
        raise errors[0]

    def check_elements(value, label):
        for index, element in enumerate(value if isinstance(value, tuple | list) else ()):
            if origin is not tuple or ... in arguments:
                with jaxtyped("context"):
                    checks[0](element, f"{label}[{index}]")
            elif checks[index]:
                checks[index](element, f"{label}[{index}]")

    return check_union if origin in (Union, UnionType) else check_elements


@cache
def _build_array_check(dtype, axes):
    annotation = dtype[Any, axes]

    def check(value, label):
        if isinstance(value, jax.Array | np.ndarray) and not isinstance(value, annotation):
            report_mismatch(f"{label} is {value.dtype}{list(value.shape)}, not {dtype.__name__}[{axes}]")

    return check


@cache
def _build_record_check(record_type):
    fields = inspect.get_annotations(record_type).items()
    checks = {name: check for name, annotation in fields if (check := _build_check(annotation, True))}

    def check(value, label):
        if isinstance(value, record_type):
            _check_together(checks, {name: getattr(value, name) for name in checks}, f"{label}.")

    return check if checks else None


def report_mismatch(message):
    raise ShapeError(message)


class _Loader(SourceFileLoader):
    def get_code(self, fullname):
        """The module with `check_shapes` as each function's innermost decorator. No bytecode is cached."""
        tree = ast.parse(self.get_data(self.path), self.path)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                node.decorator_list.append(ast.copy_location(ast.Name(DECORATOR_NAME, ast.Load()), node))
        return compile(tree, self.path, "exec", dont_inherit=True)

    def exec_module(self, module):
        setattr(module, DECORATOR_NAME, check_shapes)
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if not name.startswith("jaxhmt.") or name.startswith(EXCLUDED_MODULES):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(name, spec.origin)
        return spec
