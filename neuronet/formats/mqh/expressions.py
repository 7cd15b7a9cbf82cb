"""Evaluates expressions, within a budget of steps and of depth."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from neuronet.formats.mqh import library
from neuronet.formats.mqh.objects import FIELD_TYPES, Description, List
from neuronet.formats.mqh.outline import Function
from neuronet.formats.mqh.syntax import Node
from neuronet.formats.mqh.values import (
    Array,
    Cell,
    Number,
    Refusal,
    Value,
    as_array,
    as_index,
    as_number,
    binary,
    boolean,
    common_type,
    convert,
    integer,
    is_true,
    number_literal,
    result_type,
    spoken,
    text_literal,
    unary,
)
from neuronet.formats.mqh.words import Word

MOST_STEPS = 500_000
MOST_DEPTH = 128  # of statements, expressions and calls together; each costs up to five of Python's frames
CHANGING = ("assign", "step_before", "step_after")


class Expressions(ABC):
    def __init__(self, functions: Sequence[Function], unread: Sequence[str]) -> None:
        self.functions: dict[str, list[Function]] = {}
        for function in functions:
            self.functions.setdefault(function.name, []).append(function)
        self.globals: dict[str, Cell] = {}
        self.scopes = [self.globals]  # the innermost is last
        self._unread = unread
        self._steps = self._depth = 0

    @abstractmethod
    def call_own(self, overloads: list[Function], arguments: list[Node]) -> Value:
        """Calls a function of the source."""

    def spend(self, steps: int, word: Word) -> None:
        self._steps += steps
        if self._steps > MOST_STEPS:
            raise word.limit(f"The evaluation has not ended after {MOST_STEPS:,} steps. Does a loop here ever end?")

    def visit[Result](self, handler: Callable[[Node], Result], node: Node) -> Result:
        """Every node is reached through here, so that all are counted and each refusal gets a place."""
        self.spend(1, node.word)
        if self._depth >= MOST_DEPTH:
            raise node.word.limit(f"Statements, expressions and calls are nested more than {MOST_DEPTH} deep.")
        self._depth += 1
        try:
            return handler(node)
        except Refusal as refusal:
            raise node.word.error(str(refusal)) from None
        finally:
            self._depth -= 1

    def value(self, node: Node) -> Value:
        return self.visit(self._value, node)

    def cell(self, node: Node) -> Cell:
        return self.visit(self._cell, node)

    def _value(self, node: Node) -> Value:
        match node.data, node.children:
            case "number", [text]:
                return number_literal(text)
            case "string", parts:
                self.spend(sum(map(len, parts)) // 10, node.word)
                return "".join(map(text_literal, parts))
            case "character", [text]:
                if len(character := text_literal(text)) != 1:
                    raise Refusal(f"{text[:40]} is not one character.")
                return Number("ushort", ord(character))
            case "name", [name] if self._variable(name) is None:
                return self._constant(str(name))
            case "binary", [left, sign, right]:
                return binary(sign, self.value(left), self.value(right))
            case "logic", [left, sign, right]:
                settled = is_true(self.value(left))
                return boolean(settled if settled == (sign == "||") else is_true(self.value(right)))
            case "signed", [sign, operand]:
                return unary(sign, self.value(operand))
            case "choice", [condition, yes, no]:
                chosen = self.value(yes if is_true(self.value(condition)) else no)
                return convert(chosen, self._type(node)) if isinstance(chosen, Number) else chosen
            case "comma", [first, second]:
                self.value(first)
                return self.value(second)
            case "cast", [type_, *_, operand]:
                return convert(self.value(operand), str(type_))
            case "assign", [target, sign, source]:
                value, cell = self.value(source), self.cell(target)
                return cell.set(value if sign == "=" else binary(sign[:-1], cell.get(), value))
            case ("step_before", [sign, target]) | ("step_after", [target, sign]):
                cell = self.cell(target)
                before = as_number(cell.get())
                after = cell.set(binary(sign[0], before, integer(1)))
                return after if node.data == "step_before" else before
            case "new", [type_]:
                if type_ not in (Description.class_name, List.class_name):
                    raise Refusal(f"Cannot evaluate new {type_}, only a CLayerDescription or a CArrayObj.")
                return Description() if type_ == Description.class_name else List()
            case "call", [name, arguments]:
                return self._call(str(name), arguments.children, node)
            case "method", [owner, name, arguments]:
                subject = self.value(owner)
                values = [subject, *map(self.value, arguments.children)]
                return self._apply(name, library.method(subject, name), values, node)
        return self._cell(node).get()

    def _cell(self, node: Node) -> Cell:
        match node.data, node.children:
            case "name", [name]:
                if cell := self._variable(name):
                    return cell
                raise self._unknown(str(name))
            case "field", [owner, name]:
                layer = self.value(owner)
                if not isinstance(layer, Description) or layer.deleted:
                    raise Refusal(f"The field {name} is taken from {spoken(layer)}.")
                return layer.field(str(name))
            case "element", [array, index]:
                return as_array(self.value(array)).element(as_index(self.value(index)))
        raise Refusal("A variable, a field or an element is needed here.")

    def _variable(self, name: str) -> Cell | None:
        return next((scope[name] for scope in reversed(self.scopes) if name in scope), None)

    def _constant(self, name: str) -> Value:
        if name in library.CONSTANTS:
            return library.CONSTANTS[name]
        if layer_type := library.layer_type(name):
            return layer_type
        raise self._unknown(name)

    def _unknown(self, name: str) -> Refusal:
        hint = f"It may be in an include that was not read: {', '.join(self._unread[:5])}." if self._unread else ""
        return Refusal(f"{name} is not declared, or cannot be evaluated outside MetaTrader. {hint}".strip())

    def _call(self, name: str, arguments: list[Node], node: Node) -> Value:
        if name in self.functions:
            return self.call_own(self.functions[name], arguments)
        if name in library.PRINTING:
            for argument in arguments:
                self.visit(self._effects, argument)
            return None
        if name not in library.FUNCTIONS:
            raise self._unknown(name)
        return self._apply(name, library.FUNCTIONS[name], list(map(self.value, arguments)), node)

    def _apply(self, name: str, function: library.Function, values: list[Value], node: Node) -> Value:
        result = library.call(name, function, values)
        # Whatever was copied or filled is paid for by its size.
        self.spend(sum(value.weight() for value in values if isinstance(value, Array | Description)), node.word)
        return result

    def _effects(self, node: Node) -> None:
        """Of a message, only what may change something is evaluated. The rest often needs the terminal."""
        own_call = node.data == "call" and node.children[0] in self.functions
        if own_call or node.data in (*CHANGING, "method", "logic", "choice"):
            self._value(node)
        else:
            for child in node.children:
                if isinstance(child, Node):
                    self.visit(self._effects, child)

    def _type(self, node: Node) -> str:
        """The type of a number, without evaluating it: `?:` takes the wider type of its two arms."""

        def of(*children: Node) -> str:
            return common_type(*[self.visit(self._type, child) for child in children])

        match node.data, node.children:
            case "number", [text]:
                return number_literal(text).type
            case "name", [name]:
                known = self._variable(name) or library.CONSTANTS.get(name)
                return known.type if isinstance(known, Cell | Number) else "int"
            case "field", [_, name]:
                return FIELD_TYPES.get(name, "int")
            case "cast", [type_, *_]:
                return str(type_)
            case "binary", [left, sign, right]:
                return result_type(sign, of(left), of(right))
            case "choice", [_, yes, no]:
                return of(yes, no)
            case ("signed", ["+" | "-" | "~", inner]) | ("step_before" | "comma", [_, inner]):
                return of(inner)
            case "assign" | "step_after" | "element", [inner, *_]:
                return of(inner)
            case "call", [name, _] if name in self.functions:
                return self.functions[name][0].words[0].value
            case "call", [name, arguments] if name in library.TYPE_KEEPING:
                return of(*arguments.children)
            case "call", [name, _] if name in library.FLOATING:
                return "double"
            case "method", [_, "Size", _]:
                return "uint"
        return "int"
