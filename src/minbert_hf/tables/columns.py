"""Which of a table's columns hold the texts, the label and the id."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from minbert_hf.model.errors import MinBertError, suggest
from minbert_hf.recipes.sections import Columns
from minbert_hf.tables.names import (
    ALL_TEXT_NAMES,
    ID_NAMES,
    LABEL_NAMES,
    PAIR_NAMES,
    TAG_NAMES,
    TEXT_NAMES,
    WORD_NAMES,
    plain_name,
)
from minbert_hf.tables.table import Table, numbered_columns

RENAMED = "input_"  # `predict` puts this before an input column whose name its answer needs


def answer_columns(columns: Sequence[str]) -> list[int]:
    """The indices of the answers that `predict` wrote among these `columns`, known by their neighbours."""
    names = [re.sub(f"^({RENAMED})+", "", column) for column in columns]  # `predict` may have read its own output
    answers = []
    for index, (name, following) in enumerate(pairwise(names)):
        if name == "score" and (following.startswith("p(") or following in ("probabilities", "label_2", "problem")):
            has_label = index > 0 and names[index - 1] == "label"
            answers += [index - 1, index] if has_label else [index]
        if name == "labels" and (following.startswith("p(") or following in ("probabilities", "label_1")):
            answers.append(index)
        if (name, following) == ("spans", "problem"):
            answers.append(index)
    for index, column in enumerate(columns):
        # Beside other tasks, an answer is `TASK.score`, or in JSON an object that has taken the task's own name.
        is_of_several = column.endswith((".score", ".labels", ".spans")) and "problem" in columns
        took_its_name = RENAMED + column in columns and (column == "score" or columns[-1] == "problem")
        if is_of_several or (took_its_name and not column.startswith(RENAMED)):
            answers.append(index)
    return answers


@dataclass(frozen=True)
class HeaderNames:
    """The plain names by which a header row is told from a title or from data."""

    texts: frozenset[str]
    others: frozenset[str]

    @classmethod
    def of(cls, named: Columns) -> Self:
        """The usual names, and those that the user has `named`."""
        usual_texts: list[str | None] = [*ALL_TEXT_NAMES]
        texts = [named.text, named.text_pair] if named.text else usual_texts
        others = [*usual_texts, *LABEL_NAMES, *ID_NAMES, named.label, named.id]
        return cls(
            texts=frozenset(plain_name(name) for name in texts if name),
            others=frozenset(plain_name(name) for name in others if name),
        )

    def matches(self, cells: Iterable[object]) -> int:
        """How many known names the `cells` of a row hold; 0 unless one of them is a text's."""
        names = {plain_name(cell) for cell in cells if cell is not None}
        return len(names & (self.texts | self.others)) if names & self.texts else 0


@dataclass(frozen=True)
class ColumnFinder:
    """Finds the index of each role's column in a `table`: the one that the user has `named`, or the one usual name."""

    table: Table
    named: Columns

    def texts(self, pair: bool | None) -> tuple[int, ...]:
        """One column, or two for a `pair`. With None, the table decides."""
        if self.named.text or self.named.text_pair:
            return self._named_texts(pair)
        if self.table.columns == numbered_columns(1) and not self.table.header_number and not pair:
            return (0,)
        pairs: list[tuple[int, ...]] = []
        for first_name, second_name in PAIR_NAMES:
            pairs += [(first, second) for first in self._all([first_name]) for second in self._all([second_name])]
        if pairs and pair is False:
            raise self._text_problem("holds pairs of texts, but one text is wanted", pair)
        if pairs or pair:
            found, role = pairs, "pair of text columns"
        else:
            found, role = [(index,) for index in self._all(TEXT_NAMES) or self._all(WORD_NAMES)], "text column"
        if len(found) != 1:
            raise self._text_problem(f"has {_how_many(found)} {role} with a usual name", pair)
        return found[0]

    def label(self, task: str, texts: Sequence[int]) -> int:
        """The column with the name of the `task`, or else a usual one. It is none of the `texts`, and no answer."""
        if self.named.label:
            return self._named(self.named.label)
        answers = answer_columns(self.table.columns)
        found = [index for index in self.named_after(task) if index not in texts]
        for names in (LABEL_NAMES, TAG_NAMES):
            found = found or [index for index in self._labels_named(names) if index not in texts]
        if len(found) == 1:
            return found[0]
        sentences = [f"{self.table.name} has {_how_many(found)} label column with a usual name."]
        if answers and not found:
            sentences.append(f"The column {self.table.columns[min(answers)]!r} holds a model's answers.")
        sentences += [self._listing(), "Name the label with `columns.label`.", self._header_advice()]
        raise MinBertError(" ".join(sentences).strip())

    def indicators(self, task: str, labels: Sequence[str]) -> list[int]:
        """The 0/1 column of each of the `labels`; none if the labels of the `task` stand in one column."""
        if self.named.label:
            return []
        has_own_column = self.named_after(task) and plain_name(task) not in map(plain_name, labels)
        has_usual_column = self._labels_named([*LABEL_NAMES, *TAG_NAMES]) and not self.has_all(labels)
        if has_own_column or has_usual_column or not self._all([plain_name(label) for label in labels]):
            return []
        return [self._named(label) for label in labels]

    def has_all(self, names: Sequence[str]) -> bool:
        """Whether there are some `names`, and each is that of a column."""
        return bool(names) and set(map(plain_name, names)) <= set(map(plain_name, self.table.columns))

    def words(self, texts: Sequence[int]) -> int:
        """The column that may list the words of a text: one of a usual name, or else the first of the `texts`."""
        return next(iter(self._all(WORD_NAMES)), texts[0])

    def named_after(self, task: str) -> list[int]:
        """The columns that may be labels, and have the name of the `task`."""
        return self._labels_named([plain_name(task)])

    def id(self) -> int | None:
        """The column that identifies a row, if there is one."""
        if self.named.id:
            return self._named(self.named.id)
        for name in ID_NAMES:
            if found := self._all([name]):
                return found[0]
        return None

    def _named_texts(self, pair: bool | None) -> tuple[int, ...]:
        if not self.named.text or pair not in (None, bool(self.named.text_pair)):
            raise self._text_problem(f"needs {'two text columns' if pair else 'one text column'} for this task", pair)
        return tuple(self._named(name) for name in (self.named.text, self.named.text_pair) if name)

    def _labels_named(self, names: Sequence[str]) -> list[int]:
        """Never an answer of `predict`, but also a column that it has renamed."""
        answers = answer_columns(self.table.columns)
        return [
            index
            for index, column in enumerate(self.table.columns)
            if index not in answers and {plain_name(column), plain_name(column.removeprefix(RENAMED))} & set(names)
        ]

    def _all(self, names: Sequence[str]) -> list[int]:
        return [index for index, column in enumerate(self.table.columns) if plain_name(column) in names]

    def _named(self, name: str) -> int:
        exact = [index for index, column in enumerate(self.table.columns) if column == name]
        found = exact or self._all([plain_name(name)])
        if len(found) > 1:
            raise MinBertError(f"{self.table.name} has more than one column {name!r}. {self._listing()}")
        if not found:
            advice = f"{suggest(name, self.table.columns)} {self._header_advice()}".strip()
            raise MinBertError(f"{self.table.name} has no column {name!r}. {advice}")
        return found[0]

    def _listing(self) -> str:
        names = [f"{column!r:.40}" for column in self.table.columns[:40]]
        return f"Its columns are: {', '.join(names)}."

    def _header_advice(self) -> str:
        """A table with no usual name at all may have no header. Naming one of its cells would then drop that row."""
        usual = HeaderNames.of(Columns())
        if not self.table.header_number or self._all([*usual.texts, *usual.others]):
            return ""
        return (
            f"If {self.table.unit} {self.table.header_number} is data, the header is missing: "
            "use `header: false`, and name the columns by number, from 1."
        )

    def _text_problem(self, problem: str, pair: bool | None) -> MinBertError:
        options = "`columns.text` and `columns.text_pair`" if pair else "`columns.text`"
        if header_advice := self._header_advice():
            advice = f"{header_advice} Otherwise, choose with {options}."
        else:
            advice = f"Choose with {options}."
        return MinBertError(f"{self.table.name} {problem}. {self._listing()} {advice}")


def _how_many(found: Sequence[object]) -> str:
    return "more than one" if found else "no"
