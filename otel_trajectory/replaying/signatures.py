"""From recorded JSON back to what a function declares, and from a recorded error back to an exception."""

from __future__ import annotations

import builtins
import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from pydantic import BaseModel, TypeAdapter

from otel_trajectory.model.json_values import to_json
from otel_trajectory.recording.interception import FunctionForm
from otel_trajectory.recording.tool_spec import globals_of, resolve_annotation
from otel_trajectory.recording.values import error_message, plain

Restore = Callable[[Any], Any]


class ToolSignature:
    """One tool's declared types, as functions that convert recorded JSON to them."""

    def __init__(self, function: Callable[..., Any], form: FunctionForm) -> None:
        self.form, self.yields = form, form.endswith("generator")
        self.namespace = globals_of(function)
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # some built-in functions have none
            signature = inspect.Signature()
        parameters = signature.parameters.values()
        self._defaults = {p.name: plain(p.default) for p in parameters if p.default is not p.empty}
        self._parameters = {p.name: _restorer(_type_of(p.annotation, function)) for p in parameters}
        returned = _type_of(signature.return_annotation, function)
        self.result = _restorer(next(iter(typing.get_args(returned)), Any) if self.yields else returned)
        """Gives a recorded result, or one item of a generator's, its declared type."""

    def as_received(self, arguments: Any, given: list[str]) -> Any:
        """Arguments as the function would see them: converted to their types, and without the defaults.

        Other instrumentations record what the model wrote, which a framework then validates. It may also
        spread the fields of a lone parameter, which is the one in `given`.
        """
        is_by_name = isinstance(arguments, dict) and not self._parameters.keys().isdisjoint(arguments)
        if len(given) == 1 and arguments and not is_by_name:
            arguments = {given[0]: arguments}
        if not isinstance(arguments, dict):
            return arguments
        converted = {name: plain(self._parameters.get(name, _same)(item)) for name, item in arguments.items()}
        return {name: item for name, item in converted.items() if item != self._defaults.get(name)}


def _type_of(annotation: Any, function: Callable[..., Any]) -> Any:
    """The declared type without its constraints, which a pseudonym may fail, or `Any` if it is unknown."""
    hint = resolve_annotation(annotation, function)
    if typing.get_origin(hint) is typing.Annotated:
        return typing.get_args(hint)[0]
    return Any if hint is inspect.Signature.empty or isinstance(hint, str) else hint


def _same(value: Any) -> Any:
    return value


def _as_text(value: Any) -> str | None:
    """Other instrumentations' JSON text is stored decoded. It is spaced as `json.dumps` would have it."""
    return value if value is None or isinstance(value, str) else to_json(value, indent=0)


def _restorer(hint: Any) -> Restore:
    if hint is Any:
        return _same
    if hint is str:
        return _as_text
    converters: list[Restore] = [lambda value: msgspec.convert(value, hint, strict=False)]
    with suppress(Exception):  # a type that pydantic does not know
        adapter: TypeAdapter[Any] = TypeAdapter(hint)
        converters[:0] = [adapter.validate_python, lambda value: adapter.validate_json(to_json(value))]
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        converters.append(lambda value: hint.model_construct(**value))  # a pseudonym may fail a field's rule

    def restore(value: Any) -> Any:
        for convert in converters:
            with suppress(Exception):
                return convert(value)
        return value

    return restore


def exception_of(type_name: str | None, message: str | None, namespace: dict[str, Any]) -> Exception:
    """An exception with the recorded name and message, that the real class catches if that is imported."""
    name, message = (type_name or "Exception").rpartition(".")[2], message or ""
    kind = _exception_class(name, namespace)
    with suppress(Exception):
        if kind.__name__ == name and error_message(made := kind(message)) == message:
            return made
    # Its constructor wants more than a message, or rewrites the message.
    members = {"__init__": Exception.__init__, "__str__": lambda _: message, "__module__": kind.__module__}
    arguments = (message, [Exception(message)]) if issubclass(kind, ExceptionGroup) else (message,)
    try:
        imitation: Exception = type(name, (kind,), members)(*arguments)
    except TypeError:  # a class that cannot be subclassed, as many that are written in C or Rust
        return Exception(message)
    return imitation


def _exception_class(name: str, namespace: dict[str, Any]) -> type[Exception]:
    for near in (namespace.get(name), getattr(builtins, name, None)):
        if isinstance(near, type) and issubclass(near, Exception):
            return near
    # Of several with one name, prefer that of a package which the tool's own module uses.
    modules = (getattr(item, "__module__", getattr(item, "__name__", "")) for item in namespace.values())
    packages = {str(module).partition(".")[0] for module in modules}
    kinds: list[type[Exception]] = [Exception]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    named = [kind for kind in kinds if kind.__name__ == name]
    used = [kind for kind in named if kind.__module__.partition(".")[0] in packages]
    return next(iter(used or named), Exception)
