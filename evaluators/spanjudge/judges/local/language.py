"""Whether a text is in a language other than English. It takes evidence to say so."""

import re
from collections.abc import Collection

from spanjudge.evaluation.sentences import word_set
from spanjudge.evaluation.turn import Turn

from .words import FUNCTION_WORDS

# The commonest words of the languages written in Latin letters, less those that English also uses.
_FOREIGN = word_set(
    """die per non hat
    der das und ist nicht ein eine einen einer einem eines dem den von zu zum zur mit auf für im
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
# These also turn up in English, as loans, units or locale codes, and prove nothing alone.
_WEAK = word_set("die per non hat de se en es da el la los las un et est os em di du au par na ja")
# Words that German, Italian or Dutch share with English say nothing either way.
_ENGLISH = FUNCTION_WORDS - {"a", "in", "an", "am", "was", "so", "also", "no", "i", "d", "s", "me"}
_LETTERS = re.compile(r"(?<![\w./-])[^\W\d_]+(?![\w/-]|\.\w)")
_OTHER_SCRIPT = re.compile(r"[^\W\d_a-zA-Z\u00aa-\u02ff\u1e00-\u1eff]|[\u0900-\u0e7f]")
_OTHER_WORD = re.compile(f"(?:{_OTHER_SCRIPT.pattern}){{2,}}")
_NAME_PARTICLES = re.compile(r"(?<=[a-z]) (?:v[ao]n|d[aei]|del)(?: de[nrm]| la)? (?=[A-Z])")
_SAMPLE = 4_000


def is_foreign(text: str) -> bool:
    text = text[:_SAMPLE]
    listed = _LETTERS.findall(_NAME_PARTICLES.sub(" ", text))
    # Within a sentence, a capital marks a name: "Los Angeles" and "Der Spiegel" occur in English.
    plain = [word.lower() for word in listed[:1] + list(filter(str.islower, listed[1:]))]
    english = sum(word in _ENGLISH for word in plain)
    # English may quote a name in its own script, and Chinese is full of Latin product names.
    other = sum(map(len, _OTHER_WORD.findall(text)))
    if other > 30 * sum(word in FUNCTION_WORDS for word in plain) and 12 * other > len(text):
        return True
    foreign = [word for word in plain if word in _FOREIGN]
    return len(foreign) > max(1, 2 * english, len(listed) / 12) and not _WEAK.issuperset(foreign)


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
