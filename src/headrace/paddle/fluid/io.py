"""Variables and inference models in the 1.x layout: a folder with a file for each, or one for all."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import paddle
from paddle.base.framework import Parameter, Program, Variable
from paddle.static.io import is_persistable

from headrace.paddle.fluid.compiler import program_of
from headrace.paddle.fluid.mode import static
from headrace.paddle.fluid.names import refuse_others

__all__ = [
    "is_parameter",
    "is_persistable",
    "load_inference_model",
    "load_params",
    "load_persistables",
    "load_vars",
    "save_inference_model",
    "save_params",
    "save_persistables",
    "save_vars",
]

Folder = str | os.PathLike[str]


def is_parameter(var: Any) -> bool:
    return isinstance(var, Parameter)


@static
def save_vars(
    executor: Any,
    dirname: Folder,
    main_program: Any = None,
    vars: Iterable[Any] | None = None,
    predicate: Callable[[Any], bool] | None = None,
    filename: str | None = None,
) -> None:
    program = program_of(main_program)
    chosen = list(filter(predicate, program.list_vars()) if vars is None else vars)
    paddle.static.save_vars(executor, os.fspath(dirname), program, chosen, filename=filename)


@static
def load_vars(
    executor: Any,
    dirname: Folder,
    main_program: Any = None,
    vars: Iterable[Any] | None = None,
    predicate: Callable[[Any], bool] | None = None,
    filename: str | None = None,
) -> None:
    program = program_of(main_program)
    chosen = list(filter(predicate, program.list_vars()) if vars is None else vars)
    files = [filename] if filename else [variable.name for variable in chosen]
    if missing := [file for file in files if not Path(dirname, file).exists()]:
        raise FileNotFoundError(
            f"{os.fspath(dirname)} lacks {len(missing)} of {len(files)} files, such as {missing[0]}\n"
            "  If all were saved in one file, give filename=. To load only some, give load_vars a predicate."
        )
    if chosen:
        paddle.static.load_vars(executor, os.fspath(dirname), program, chosen, filename=filename)
    else:
        warnings.warn(f"no variable was chosen, so nothing is loaded from {os.fspath(dirname)}", stacklevel=3)


def save_params(
    executor: Any, dirname: Folder, main_program: Any = None, filename: str | None = None
) -> None:
    save_vars(executor, dirname, main_program, None, is_parameter, filename)


def load_params(
    executor: Any, dirname: Folder, main_program: Any = None, filename: str | None = None
) -> None:
    load_vars(executor, dirname, main_program, None, is_parameter, filename)


def save_persistables(
    executor: Any, dirname: Folder, main_program: Any = None, filename: str | None = None
) -> None:
    save_vars(executor, dirname, main_program, None, is_persistable, filename)


def load_persistables(
    executor: Any, dirname: Folder, main_program: Any = None, filename: str | None = None
) -> None:
    load_vars(executor, dirname, main_program, None, is_persistable, filename)


@static
def save_inference_model(
    dirname: Folder,
    feeded_var_names: str | Sequence[str],
    target_vars: Any,
    executor: Any,
    main_program: Any = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
) -> list[str]:
    """Save what computes the targets from the fed variables, and return the targets' names."""
    if not export_for_deployment:
        raise NotImplementedError(
            "export_for_deployment=False is not covered, and 1.x could not load it either"
        )
    names = [feeded_var_names] if isinstance(feeded_var_names, str) else list(feeded_var_names)
    targets = list(target_vars) if isinstance(target_vars, (list, tuple)) else [target_vars]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("feeded_var_names must be names, such as [image.name], and not variables")
    if not targets or not all(isinstance(target, Variable) for target in targets):
        raise ValueError("target_vars must be variables, such as [prediction], and not names")
    whole = program_of(main_program)
    program = paddle.static.normalize_program(
        whole, [whole.global_block().var(name) for name in names], targets
    )
    if any(op.type == "py_func" for op in program.global_block().ops):
        warnings.warn(
            "the model has a Python op, which is not saved: only this process can run it", stacklevel=3
        )
    Path(dirname).mkdir(parents=True, exist_ok=True)
    _model_file(dirname, model_filename).write_bytes(program.desc.serialize_to_string())
    if not program_only:
        _transfer(paddle.static.save_vars, executor, dirname, program, params_filename)
    return [target.name for target in targets]


@static
def load_inference_model(
    dirname: Folder,
    executor: Any,
    model_filename: str | None = None,
    params_filename: str | None = None,
    pserver_endpoints: None = None,
) -> list[Any]:
    """Returns the program, the names to feed and the variables to fetch."""
    if dirname is None or pserver_endpoints:
        raise NotImplementedError(
            "loading from memory or from parameter servers is not covered; give a folder"
        )
    if not (file := _model_file(dirname, model_filename)).is_file():
        raise ValueError(
            f"there is no model at {file}\n  If it was saved under another name, give model_filename."
        )
    program = Program.parse_from_string(file.read_bytes())
    _transfer(paddle.static.load_vars, executor, dirname, program, params_filename)
    targets = [program.global_block().var(name) for name in program.desc.get_fetch_target_names()]
    return [program, program.desc.get_feed_target_names(), targets]


def _model_file(folder: Folder, name: str | None) -> Path:
    return Path(folder, Path(name or "__model__").name)


def _transfer(move: Any, executor: Any, folder: Folder, program: Any, name: str | None) -> None:
    if parameters := list(filter(is_persistable, program.list_vars())):
        move(executor, os.fspath(folder), program, vars=parameters, filename=name and Path(name).name)


refuse_others(__name__)
