"""Telling what an answer asserts from its declining and its small talk.

A refusal is never judged, so doubt goes the other way: a clause that no rule knows is an assertion.
Every pattern is anchored to a clause and bounded, which keeps the time linear.
"""

import re
from collections.abc import Iterator
from typing import Literal

from .sentences import split_sentences


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns), re.IGNORECASE)


def _words(most: int) -> str:
    return rf"(?:\S{{1,30}} ){{0,{most}}}?"


SOURCE = (
    r"(?:(?:the|this|these|those|that|your|my|our|any) )?"
    r"(?:(?:provided|given|available|retrieved|supplied|above|current|following|first|second"
    r"|third|three|other) ){0,2}"
    r"(?:contexts?|passages?|documents?|documentation|texts?|sources?|excerpts?|articles?"
    r"|information|knowledge base|search results)(?: \d{1,2}(?:(?:,| and| &|, and) \d{1,2}){0,5})?"
    r"(?: (?:you (?:have )?)?(?:provided|given|available|above|supplied|I have|I was given))?"
)
"""How an English answer names its contexts."""

_NOT = r"(?:(?:do|does|did) not|don't|doesn't|didn't)"
_CANNOT = r"(?:can ?not|can't|could not|couldn't|won't be able to|(?:un|not )able to)"
_I = r"(?:I|we)(?:'m|'re| am| are| was| were)?(?: \w{1,12}ly| still| just)?"
_FACTS = (
    r"(?:information|info|details?|answers?|mention|instructions|guidance|context|knowledge"
    r"|specifics|explanation|indication|enough data|anything (?:about|on))\b"
)
_TELL = (
    r"(?:mention|specify|say|state|address|discuss|explain|describe|indicate|answer|tell)\b"
    r"(?! that \S+ \S+ )"
)
_TOLD = r"(?:mentioned|specified|stated|provided|given|found|addressed|covered|available|included)"
_QUELLE = r"(?:kontext|text|dokument|quelle|passage|unterlage|information)\w{0,3}"
_FONTE = r"(?:contesto|test[oi]|document[oi]|font[ei]|passagg?i\w?|informazioni)"
_资料 = r"(?:上下文|文档|文本|资料|材料|段落|文中|信息|内容|知识库)"

_DECLINES = _any_of(
    rf"I(?: \w{{1,12}}ly)? {_NOT} (?:really )?know\b|{_NOT} know$|I have no (?:idea|way)\b",
    r"(?:I(?:'m| am) )?(?:not (?:sure|certain)|unsure)(?:$| (?:about|of|wh|how|if))",
    r"I(?:'m| am) not (?:aware|familiar)\b|I (?:must|have to) decline",
    rf"{_I} (?:{_NOT} (?:have|see|find)|have no|found no|lack) {_words(5)}{_FACTS}",
    rf"I {_NOT} have (?:access|the ability)\b",
    rf"(?:{_I} )?{_CANNOT} (?:\w{{1,12}}ly )?(?:answer|determine|be (?:answered|determined))\b",
    rf"I(?:'m| am| was)? {_CANNOT} (?:\w{{1,12}}ly )?"
    r"(?:find|provide|give|say|tell|help|assist|confirm|locate|verify|offer|share|comment)\b"
    r"(?! enough| \w{1,20}ing\b(?<!thing))",
    rf"(?:{SOURCE}) {_NOT} (?:\w{{1,12}}ly |seem to |appear to )?{_TELL}",
    rf"(?:{SOURCE}|they|it) (?:{_NOT} (?:\w{{1,12}}ly |seem to |appear to )?"
    rf"(?:contain|provide|include|have|offer|give)|(?:contain|provide|give)s? no|lacks?) "
    rf"{_words(5)}{_FACTS}",
    rf"{SOURCE} (?:(?:is|are) (?:insufficient|not (?:enough|sufficient)|silent)|says? nothing)",
    rf"(?:the )?(?:(?:provided|given|retrieved) \w{{1,12}}|contexts?|passages?|text) {_NOT} "
    r"(?:contain|provide|include|give) (?:the|his|her|its|their) ",
    rf"(?:it(?: is|'s) )?(?:not clear|unclear) from {SOURCE}|there isn't (?:any|enough) {_FACTS}",
    rf"(?:none of|nothing in|neither of) {SOURCE} (?:\w{{1,12}}ly )?"
    r"(?:mention|specif|say|state|address|discuss|explain|answer|contain|provide)",
    r"(?:there(?: is|'s| are| was) )?(?:no|not enough|insufficient) "
    r"(?:(?:specific|relevant|such|clear|direct|explicit|further|sufficient) ){0,2}"
    r"(?:information|mention|context|answer)"
    rf"(?:$| (?:in|on|about|of|to|regarding|for|(?:is |was )?(?:{_TOLD}|made))\b)",
    rf"{_words(14)}(?:not|isn't|aren't|wasn't|{_CANNOT} be) (?:\w{{1,12}}ly )?"
    rf"(?:(?:{_TOLD}|present|contained|answered|determined) )?(?:in|from|by|within) {SOURCE}$",
    rf"(?:the |this |that |your )?(?:question|answer|information) (?:{_CANNOT} be "
    rf"(?:answered|determined|found)|is (?:unanswerable|unknown|unavailable|not {_TOLD}))",
    r"(?:it(?: is|'s) )?(?:not possible|impossible) to (?:answer|determine|say)\b"
    rf"(?=.{{0,200}}(?:question|{SOURCE})|$)",
    r"(?:unanswerable|unknown|no idea|n/a|not (?:mentioned|specified|stated|found)"
    r"|empty response)$",
    # German
    rf"(?:das |dazu |darauf )?(?:ich wei(?:ß|ss)|wei(?:ß|ss) ich) {_words(3)}nicht\b|keine ahnung",
    rf"{_words(3)}(?:ich kann|kann ich|ich konnte|konnte ich|lässt sich|frage kann) {_words(12)}"
    rf"(?:nicht|keine) {_words(6)}(?:beantworte[nt]|sagen|finden|helfen|geben|machen)\b",
    rf"{_words(3)}(?:ich habe|habe ich|ich finde|finde ich|liegen mir|mir liegen|es gibt|gibt es"
    rf"|{_QUELLE}) {_words(6)}(?:keine|nicht genug|nicht genügend) {_words(2)}"
    r"(?:information|angabe|antwort|hinweis)",
    rf"{_words(6)}{_QUELLE} {_words(4)}nicht (?:erwähnt|genannt|angegeben|hervor|enthalten)$",
    # Italian
    r"non (?:lo )?so\b|non ne ho idea|non (?:posso|riesco a|sono in grado di|è possibile) "
    r"(?:rispondere|risponderti|aiutarti|trovare|fornire (?:una risposta|informazioni))",
    rf"(?:{_words(3)}{_FONTE} {_words(2)})?non (?:ho|dispongo|trovo|ci sono|c'è|cont[ie]\w{{2,6}}"
    rf"|fornisc\w{{1,3}}) {_words(3)}(?:informazion|rispost|dettagli)",
    rf"{_words(2)}{_FONTE} {_words(2)}non (?:lo )?(?:menziona|specifica|indica|dic[eo])",
    rf"{_words(6)}non (?:è|sono|viene) \w{{4,12}} ne[il] {_FONTE}(?: fornit[oi])?$",
    # Chinese
    r"(?:根据.{0,12})?我?们?(?:也|并|还|目前|暂时)?(?:不知道|不清楚|不确定$|(?:无法|不能)"
    r"(?:(?:根据|从).{0,14})?(?:回答|确定|得知|找到|提供.{0,12}(?:答案|信息)))",
    rf".{{0,10}}{_资料}[中里]?并?(?:没有|未|不包含|不足以).{{0,3}}?"
    r"(?:提到|提及|说明|回答|.{0,30}(?:信息|答案))",
    r"我?(?:没有|未)(?:找到|足够|相关|关于).{0,30}(?:信息|答案|资料|内容)",
)
_SMALL_TALK = _any_of(
    r"(?:(?:I(?:'m| am) )?(?:so |very |really )?(?:sorry|afraid)|I apologi[sz]e|(?:my )?apologies)"
    r"(?: (?:for|about) (?:the|any|that) ?\w{0,20})?$",
    r"(?:on the other hand|in addition|additionally)$",
    r"(?:unfortunately|sure(?: thing)?|certainly|of course|ok(?:ay)?|hello|hi(?: there)?|hmm|well"
    r"|therefore|thus|so|however|in (?:summary|conclusion|short)|to summari[sz]e|that's it"
    r"|(?:great|good) question|you(?:'re| are) (?:very )?welcome"
    r"|good luck|stay safe|enjoy|no problem|have a \w{1,12} day|answer|note|as an AI.{0,30})$",
    r"thank(?:s| you)(?: (?:very|so) much)?(?: for (?:asking|your \w{1,12}|the question))?$",
    r"(?:I )?hope (?:this|that|it|the|these)(?: \w{1,12})? (?:help|answer|clarif|is helpful)",
    r"(?:I(?:'m| am|'d be| would be|'ll be| will be) )?(?:happy|glad|here) "
    r"(?:to (?:help|assist)|I could help)|I can help(?: you)?(?: with that)?$",
    r"(?:please |just )?(?:let me know(?:$| (?:if|wh|how))"
    r"|(?:feel free|don't hesitate|do not hesitate) to "
    r"(?:ask|reach out|let me know))|is there anything else|would you like (?:me|to know|more)",
    r"how (?:can|may) I (?:help|assist)|(?:if|should) you (?:have|need) (?:any )?"
    r"(?:more |other |further |additional )?(?:questions|help|assistance|information)\D{0,50}$",
    r"(?:(?:could|can|if) you (?:could |can )?(?:please )?|please )"
    r"(?:rephrase|clarify|(?:provide|give|share)(?: me)? (?:more|additional|further) "
    r"(?:context|details|information))",
    rf"(?:based (?:solely |only )?on|according to|from|given|in|with) {SOURCE}(?: in {SOURCE})?$",
    r"(?:leider|entschuldigung|(?:es )?tut mir leid|gerne?|hallo|danke|vielen dank)$",
    r"ich hoffe$|das hilft(?: \w{1,8}){0,2}$",
    rf"(?:laut|anhand|basierend auf) {_words(2)}{_QUELLE}$",
    r"(?:mi (?:di)?spiace|purtroppo|scusa|certo|certamente|ciao|grazie)$|spero (?:che|di) .{0,30}"
    rf"(?:aiut|util)|(?:in base a\w{{0,3}}|secondo) {_words(1)}{_FONTE}(?: fornit[oie])?$",
    rf"(?:很|非常)?(?:抱歉|对不起|遗憾|不好意思|你好|您好|好的|当然|谢谢|因此|所以)$"
    rf"|希望.{{0,12}}帮助|根据.{{0,8}}{_资料}$|请提供更多",
)
# After declining, pointing elsewhere or naming what the contexts do cover is part of the refusal,
# unless it gives a number or a link.
_REFERS = _any_of(
    r"(?:please|you (?:may|might|could|can|should)(?: want to| wish to| need to)?|try"
    r"|I(?: would|'d)? (?:recommend|suggest)(?: that)?(?: you)?|it(?: is|'s| would be) best to) "
    r"(?:contact|consult|check|refer|reach|ask|try|search|look)(?:[^\d@/.]){0,100}$",
    rf"(?:{SOURCE}|it|they) (?:only )?(?:mentions?|discuss(?:es)?|covers?|(?:is|are) about) "
    r"(?:(?!\b(?:that|is|are|was|were|has|as)\b)\D){0,100}$",
    r"for (?:more|further|accurate|specific) (?:information|details)$",
    r"bitte (?:wenden|kontaktieren|fragen)\D{0,80}$|(?:ti|le) consiglio di\D{0,80}$",
    r"(?:请|建议您?)(?:咨询|联系|查阅)\D{0,20}$",
)
_REGRETS = _any_of(r"^(?:(?:I(?:'m| am) )?(?:sorry|afraid)(?: that)?|unfortunately) ")
_BREAK = re.compile(
    r"(?P<turn>[,;，；]? ?(?:\b(?:but|however|although|though|yet|because|except|aber|jedoch"
    r"|sondern|weil|ma|però|tuttavia)\b,?|但是?|不过|然而|因为|可是)"
    r"|[;；:：—（]|\((?!(?-i:[A-Z]{2,8})\))"
    r"| [-–] |, (?:as|since|so|therefore)\b| since(?= (?:the|it|they) ))"
    r"|[,，] ?(?:and\b)?| (?:and|und|e) ",
    re.IGNORECASE,
)
_CONTINUES = _any_of(
    r"(?:such as|including|like|or|nor|e\.g|specifically|wh(?:at|en|ere|y|ether)|how|wer|wann|wie"
    r"|was|wo|ob|warum|welche\w?|um|oder|chi|quando|come|dove|o)\b"
)
_INTRODUCES = _any_of(r"(?:if|regarding|as (?:for|to)|without|to answer)\b")
_ASSERTS = _any_of(
    r"\b(?:is|are|was|were|has|have|had|will|would|can|must|it|he|she|they|you|I|\w{2,20}ed|probably"
    r"|maybe|perhaps|likely|possibly|ist|war|sind|hat|wurde|vielleicht|wohl|è|era|sono|ha|fu|forse)\b",
    r"[\d\u4e00-\u9fff]",
)
_LIST_GOES_ON = re.compile(r"\b(?:and|or|und|oder|e|o)\b")
_TRIM = " \t.!?。！？…\"'“”*_)）"
_LONGEST_CLAUSE = 400

_Kind = Literal["declines", "idle", "asserts"]


def is_refusal(answer: str) -> bool:
    """True when the answer declines and asserts nothing besides."""
    declined = False
    for sentence in split_sentences(answer):
        for kind, _, _ in _clauses(sentence, declined):
            if kind == "asserts":
                return False
            declined |= kind == "declines"
    return declined


def asserted(sentence: str) -> str:
    """The sentence from its first asserting clause to its last. Empty when it has none."""
    clauses = list(_clauses(sentence, declined=False))
    asserting = [clause for clause in clauses if clause[0] == "asserts"]
    if not asserting:
        return ""
    start = 0 if asserting[0] is clauses[0] else asserting[0][1]
    end = len(sentence) if asserting[-1] is clauses[-1] else asserting[-1][2]
    return sentence[start:end].strip()


def _clauses(sentence: str, declined: bool) -> Iterator[tuple[_Kind, int, int]]:
    sentence = sentence.replace("’", "'")
    breaks = list(_BREAK.finditer(sentence))
    starts = [0, *(each.end() for each in breaks)]
    ends = [*(each.start() for each in breaks), len(sentence)]
    texts = [sentence[start:end].strip(_TRIM) for start, end in zip(starts, ends, strict=True)]
    declining = [len(text) <= _LONGEST_CLAUSE and _declines(text) for text in texts]
    in_refusal = False
    for index, text in enumerate(texts):
        if not text:
            continue
        # A comma or an "and" may only go on with the list of what is not known.
        in_refusal = in_refusal and not breaks[index - 1]["turn"]
        kind: _Kind = "asserts"
        if declining[index]:
            kind, declined, in_refusal = "declines", True, True
        elif len(text) <= _LONGEST_CLAUSE and (
            _SMALL_TALK.match(text)
            or (declined and _REFERS.match(text))
            or (in_refusal and _goes_on(text, sentence, breaks[index - 1].start()))
            or (any(declining[index + 1 : index + 2]) and _INTRODUCES.match(text))
        ):
            kind = "idle"
        in_refusal = in_refusal and kind != "asserts"
        yield kind, starts[index], ends[index]


def _declines(clause: str) -> bool:
    return _DECLINES.match(_REGRETS.sub("", clause)) is not None


def _goes_on(clause: str, sentence: str, position: int) -> bool:
    if _CONTINUES.match(clause):
        return True
    is_list = _LIST_GOES_ON.search(sentence, position, position + _LONGEST_CLAUSE)
    return bool(is_list) and len(clause.split()) <= 6 and not _ASSERTS.search(clause)
