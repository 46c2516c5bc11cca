"""Which of a table's columns hold the texts, the label and the id."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from minbert_hf.data.table import Table, numbered_columns
from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.recipes.sections import Columns

# Written as `plain_name` gives them.
TEXT_NAMES = ("text", "sentence", "review", "question", "comment", "message", "body", "content", "tweet")
PAIR_NAMES = (
    ("text", "textpair"),
    *((f"{stem}1", f"{stem}2") for stem in ("text", "sentence", "question", "title", "q")),
    *((f"{stem}a", f"{stem}b") for stem in ("text", "sentence", "question")),
    ("1string", "2string"),
    ("premise", "hypothesis"),
)
LABEL_NAMES = ("label", "labels", "class", "category", "target", "sentiment", "isduplicate", "quality", "similarity")
SCORE_NAMES = ("score", "relatednessscore")
ID_NAMES = ("id", "pairid", "idx", "testid")
RENAMED = "input_"  # `predict` puts this before an input column whose name its answer needs


def plain_name(name: object) -> str:
    return re.sub(r"[\W_]+", "", str(name)).casefold() or str(name).strip()


@dataclass(frozen=True)
class HeaderNames:
    """The names by which a header row is told from a title or from data."""

    texts: frozenset[str]
    others: frozenset[str]

    @classmethod
    def of(cls, named: Columns) -> "HeaderNames":
        usual: list[str | None] = [*TEXT_NAMES, *(name for pair in PAIR_NAMES for name in pair)]
        texts = [named.text, named.text_pair] if named.text else usual
        others = [*usual, *LABEL_NAMES, *SCORE_NAMES, *ID_NAMES, named.label, named.id]
        return cls(*(frozenset(plain_name(name) for name in names if name) for names in (texts, others)))

    def matches(self, cells: Iterable[object]) -> int:
        """How many known names a row holds; 0 unless one of them is a text's."""
        names = {plain_name(cell) for cell in cells if cell is not None}
        return len(names & (self.texts | self.others)) if names & self.texts else 0


@dataclass(frozen=True)
class ColumnFinder:
    table: Table
    named: Columns

    @property
    def columns(self) -> list[str]:
        return self.table.columns

    def texts(self, pair: bool | None) -> tuple[int, ...]:
        """One column or two. With `pair=None`, the table decides."""
        if self.named.text or self.named.text_pair:
            if not self.named.text or pair not in (None, bool(self.named.text_pair)):
                raise self._problem(f"needs {'two text columns' if pair else 'one text column'} for this task", pair)
            return tuple(self._named(name) for name in (self.named.text, self.named.text_pair) if name)
        if self.columns == numbered_columns(1) and not self.table.header_number and not pair:
            return (0,)
        pairs = [(a, b) for first, second in PAIR_NAMES for a in self._all([first]) for b in self._all([second])]
        if pairs and pair is False:
            raise self._problem("holds pairs of texts, but one text is wanted", pair)
        found = pairs if pairs or pair else [(index,) for index in self._all(TEXT_NAMES)]
        if len(found) != 1:
            what = "pair of text columns" if pair or pairs else "text column"
            raise self._problem(f"has {'more than one' if found else 'no'} {what} with a usual name", pair)
        return found[0]

    def label(self, task: str, texts: Sequence[int]) -> int:
        if self.named.label:
            return self._named(self.named.label)
        answers = self._answers()
        usable = [index for index in range(len(self.columns)) if index not in (*texts, *answers)]
        names = {index: plain_name(self.columns[index].removeprefix(RENAMED)) for index in usable}
        found = [index for index in usable if plain_name(task) in (names[index], plain_name(self.columns[index]))]
        found = found or [index for index in usable if names[index] in (*LABEL_NAMES, *SCORE_NAMES)]
        if len(found) == 1:
            return found[0]
        problem = f"has {'more than one' if found else 'no'} label column with a usual name."
        if answers and not found:
            problem += f" The column {self.columns[min(answers)]!r} holds a model's answers."
        raise MinBertError(
            f"{self.table.name} {problem} {self._listing} "
            f"Name the label with --label-column, or `columns.label` in a recipe.{'' if found else self._header_advice}"
        )

    def _answers(self) -> list[int]:
        """The columns that `predict` wrote, known by their neighbours. Scoring against them would score nothing."""
        names = [re.sub(f"^({RENAMED})+", "", column) for column in self.columns]
        answers = []
        for index, name in enumerate(names):
            following = names[index + 1] if index + 1 < len(names) else ""
            if name == "score" and (following.startswith("p(") or following in ("probabilities", "label_2")):
                answers += [index - 1, index]
            elif name == "score" and following == "problem":
                answers.append(index)
        if "score" in self.columns and f"{RENAMED}score" in self.columns:
            answers.append(self.columns.index("score"))
        return answers

    def id(self) -> int | None:
        if self.named.id:
            return self._named(self.named.id)
        return next((index for name in ID_NAMES for index in self._all([name])), None)

    def _all(self, names: Sequence[str]) -> list[int]:
        return [index for index, column in enumerate(self.columns) if plain_name(column) in names]

    def _named(self, name: str) -> int:
        found = [index for index, column in enumerate(self.columns) if column == name] or self._all([plain_name(name)])
        if len(found) > 1:
            raise MinBertError(f"{self.table.name} has more than one column {name!r}. {self._listing}")
        if not found:
            raise MinBertError(
                f"{self.table.name} has no column {name!r}. {suggest(name, self.columns)}{self._header_advice}"
            )
        return found[0]

    @property
    def _listing(self) -> str:
        return f"Its columns are: {', '.join(f'{column:.40}' for column in map(repr, self.columns[:40]))}."

    @property
    def _header_advice(self) -> str:
        """A table with no usual name at all may have no header. Naming one of its cells would then drop that row."""
        usual = HeaderNames.of(Columns())
        if not self.table.header_number or self._all([*usual.texts, *usual.others]):
            return ""
        return (
            f" If {self.table.unit} {self.table.header_number} is data, the header is missing: "
            "pass --no-header, or set `header: false` in a recipe, and name the columns by number, from 1."
        )

    def _problem(self, problem: str, pair: bool | None) -> MinBertError:
        flags = "--text-column and --pair-column" if pair else "--text-column"
        advice = f"Choose with {flags}, or `columns` in a recipe."
        if self._header_advice:
            advice = f"{self._header_advice.strip()} Otherwise, {advice[0].lower()}{advice[1:]}"
        return MinBertError(f"{self.table.name} {problem}. {self._listing} {advice}")
