"""Whether a text is in a language other than English. It takes evidence to say so."""

import re
from collections.abc import Collection

from spanjudge.evaluation.sentences import word_set
from spanjudge.evaluation.turn import Turn

from .words import FUNCTION_WORDS

# The commonest words of the languages written in Latin letters, less those that English also uses.
_FOREIGN = word_set(
    """der das und ist nicht ein eine einen einer einem eines dem den von zu zum zur mit auf für im
    sich auch wird wurde wurden werden sind aus bei nach wie wer wann welche welcher welches warum
    viele viel dass oder über ich sie es wir haben hatte kann gibt wo vom durch als
    il di che è della delle degli dei dello nel nella nei gli una sono con alla anche più quale
    quali quanti quando dove cosa stato stata questo questa si dal dalla sul sulla ha fu lo
    le les des du et est une dans pour qui que sur au aux avec sont pas ce cette quel quelle été
    el los las del en por para como qué cuál fue está más se su la de un
    os da dos não uma em são foi na ao é het een van niet zijn voor wat
    och att är på av og det til ikke się nie jest że je ve bir bu için yang dan untuk dengan
    adalah của và là ja oli az és hogy și în"""
)
# Words that German, Italian or Dutch share with English say nothing either way.
_ENGLISH = FUNCTION_WORDS - {"a", "in", "an", "am", "was", "so", "also", "no", "i", "d", "s", "me"}
_LETTERS = re.compile(r"(?<![\w./-])[^\W\d_]+(?![\w/-]|\.\w)")
_OTHER_SCRIPT = re.compile(r"[^\W\d_a-zA-Z\u00aa-\u036f\u1e00-\u1eff]")
_LATIN = re.compile(r"[a-zA-Z]+")
_SAMPLE = 4_000


def is_foreign(text: str) -> bool:
    text = text[:_SAMPLE]
    other = len(_OTHER_SCRIPT.findall(text))
    listed = _LETTERS.findall(text)
    # Within a sentence, a capital marks a name: "Los Angeles" and "Der Spiegel" occur in English.
    plain = [word.lower() for index, word in enumerate(listed) if word.islower() or index == 0]
    english = sum(word in _ENGLISH for word in plain)
    if other >= 2 and other > len(_LATIN.findall(text)) + 6 * english:
        return True
    foreign = sum(word in _FOREIGN for word in plain)
    only_names = all(word in _FOREIGN or not word.islower() for word in listed) and foreign < 3
    return foreign >= 2 and foreign > 2 * english and 12 * foreign > len(listed) and not only_names


def foreign_part(turn: Turn, read: Collection[str]) -> str | None:
    """The first part of a turn that a metric reads and that is not in English."""
    texts = {
        "question": turn.query or turn.question,
        "answer": turn.answer,
        "reference": " ".join(turn.key_points) or turn.reference or "",
    }
    named = {f"the {name}": text for name, text in texts.items() if name in read}
    # A few words do not show their language, but the turn around them does.
    named["the turn"] = " ".join([*texts.values(), *(each.text for each in turn.contexts[:1])])
    if "contexts" in read:
        named |= {f"context {n}": each.text for n, each in enumerate(turn.contexts, start=1)}
    return next((name for name, text in named.items() if is_foreign(text)), None)
